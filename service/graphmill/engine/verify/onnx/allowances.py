"""Disturbs a copy of the original by the bounds of a target's approximations.

The checker accepts an error that is within `NOISE_MARGIN` times what jitter causes. So each approximated tensor is
moved by that fraction of its bound, and the result may then be off by the bound and no more.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from graphmill.engine.formats.onnx.types import DTYPE_CODES
from graphmill.engine.ir import Model, Node, Tensor
from graphmill.engine.ir.dtypes import FLOATS
from graphmill.engine.ir.naming import Names
from graphmill.engine.report.target import Approximation
from graphmill.engine.runtime.compare import NOISE_MARGIN
from graphmill.engine.verify.onnx.edits import InferredTypes, add_node, stand_in_for


class _Allowance(NamedTuple):
    dtype: str
    bound: float
    grows: bool
    """True if the bound is that of an inner step, whose error later steps may scale up with the result."""


class Allowances:
    def __init__(self, model: Model, types: InferredTypes, approximations: Sequence[Approximation]) -> None:
        bounded = [found for found in approximations if found.bound]
        nodes = [node for node in model.graph.all_nodes() if node.outputs] if bounded else []
        by_tensor: dict[str, list[Approximation]] = {node.output.name: [] for node in nodes}
        renamed: dict[str, Approximation] = {}
        for found in bounded:
            if found.tensor in by_tensor:
                by_tensor[found.tensor].append(found)
            else:  # a rule has moved or inlined the node, so it may be any node of its op, or any call
                renamed[found.op] = found
        self._by_tensor: dict[str, _Allowance] = {}
        for node in nodes:
            used = by_tensor[node.output.name]
            used = used or [found for op, found in renamed.items() if node.op == op or model.function_of(node)]
            if used and (dtype := types.dtype(node.output)) in FLOATS:
                bound, grows = sum(found.bound or 0 for found in used), any(found.op != node.op for found in used)
                self._by_tensor[node.output.name] = _Allowance(dtype, bound, grows)

    def add_to(self, copy: Model, names: Names, gain: int) -> None:
        for node in list(copy.graph.all_nodes()) if self._by_tensor else ():
            if node.outputs and (allowance := self._by_tensor.get(node.output.name)):
                _disturb(node, names, allowance, gain * allowance.bound / NOISE_MARGIN)


def _disturb(node: Node, names: Names, allowance: _Allowance, size: float) -> None:
    """Moves each element up or down by `size`. The direction is a hash of the element, which needs no random op."""
    assert node.graph is not None
    add, value, uses = partial(add_node, node.graph, names), node.output, list(node.output.uses)
    numbers = np.array([1e4, 100, 1, 1e-30, size], "float32")
    wave, steepness, one, tiny, scale = (add("Constant", value=Tensor.of(np.array(number))) for number in numbers)
    single = add("Cast", value, to=DTYPE_CODES["float32"])
    phase = add("Add", add("Mul", add("Atan", single), wave), one)
    shift = add("Mul", add("Tanh", add("Mul", add("Sin", phase), steepness)), scale)
    if allowance.grows:  # this is |x| + 1, but it stays finite, so that an infinite element does not become NaN
        inverse = add("Reciprocal", add("Add", add("Abs", single), one))
        shift = add("Div", shift, add("Add", inverse, tiny))
    stand_in_for(value, uses, add("Add", value, add("Cast", shift, to=DTYPE_CODES[allowance.dtype])))
