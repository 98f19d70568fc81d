"""Replaces nodes whose outputs are the same in every run with constants."""

from collections.abc import Sequence
from math import inf, prod

import numpy as np

from graphmill.engine.formats.onnx.tensors import ProtoTensor
from graphmill.engine.ir import Array, Node, Tensor, Value
from graphmill.engine.ir.dtypes import BITS, FLOATS, NATIVE, byte_count
from graphmill.engine.ir.tensor import FileTensor
from graphmill.engine.ops import Effect, Trait, ops_with
from graphmill.engine.ops.effects import effect_of
from graphmill.engine.rewrite.outline import reads_only_constants
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.operand_checks import FEW_ELEMENTS, is_shared_weight, is_weight
from graphmill.engine.runtime.evaluation import evaluate
from graphmill.engine.shapes.facts import dtype_of, fact_of

_VIEWS = ops_with(Trait.VIEW, Trait.IDENTITY)
_MAX_READ_BYTES = 64 * 2**20
"""Folding holds a node's inputs and outputs in memory, so it leaves larger ones to the runtime."""
_MAX_UNSIZED_INPUT_BYTES = 2**16
_MAX_VISITED = 32
_SIZED_BY_VALUES = ("ConstantOfShape", "Expand", "OneHot", "Pad", "Resize", "Tile", "Upsample")
"""A few input bytes can ask these for any amount of memory, so they are folded only when the size is known."""


@rule("*", when=lambda outline: outline.op != "Constant" and reads_only_constants(outline), min_opset=1)
def fold_constants(node: Node, rewrite: Rewriter) -> list[Value | None] | None:
    """Computes pure nodes of constants ahead of time, within the size budget. Weights stay shared and narrow."""
    tried = ("folded", node, *node.inputs)
    if node.subgraphs or tried in rewrite.notes or not _may_fold(node, rewrite):
        return None
    results: Sequence[Array | Tensor | None] | None = _known_result(node)
    if results is None:
        if not _is_affordable(node, rewrite):
            return None
        results = evaluate(node, rewrite.model)
    if results is None:
        rewrite.notes[tried] = True
        return None
    return [
        rewrite.constant(result) if result is not None and value.uses else None
        for result, value in zip(results, node.outputs, strict=True)
    ]


def leave_to_runtime(node: Node, rewrite: Rewriter) -> None:
    """Keeps a new node of constants from being folded, so that its result takes none of the size budget."""
    rewrite.notes[leave_to_runtime, node] = True


def _may_fold(node: Node, rewrite: Rewriter) -> bool:
    if (leave_to_runtime, node) in rewrite.notes:
        return False
    if rewrite.model.function_of(node) is not None or effect_of(node, rewrite.model) is not Effect.PURE:
        return False
    if node.op == "DequantizeLinear" or _widens_weight(node) or _copies_shared_weight(node):
        return False
    return rewrite.opset >= 7 or node.op in _VIEWS


def _widens_weight(node: Node) -> bool:
    """Checks for a cast of a quantized or half-precision weight to wider floats."""
    if node.op not in ("Cast", "CastLike") or not is_weight(node.inputs[0]):
        return False
    source, target = dtype_of(node.inputs[0]) or "", dtype_of(node.output) or ""
    return source != "bool" and target in FLOATS and BITS.get(source, 64) < min(BITS[target], 32)


def _copies_shared_weight(node: Node) -> bool:
    """Checks for a result that would be stored beside a weight, and is over half as large. A smaller part may be."""
    shared = [value for value in node.inputs if is_shared_weight(value)]
    if not shared:
        return False
    sizes = [fact_of(value).static_shape for value in (*node.outputs, *shared)]
    counts = [inf if shape is None else prod(shape) for shape in sizes]
    if 2 * sum(counts[: len(node.outputs)]) <= max(counts[len(node.outputs) :]):
        return False
    # Neither stays if both are only steps on the way to another constant, as in weight standardization.
    return not _depend_only_on_constants([reader for value in (*shared, *node.outputs) for reader in value.readers])


def _depend_only_on_constants(nodes: list[Node]) -> bool:
    """Also returns False if the search grows too large."""
    pending, seen = list(nodes), set(nodes)
    while pending:
        node = pending.pop()
        if node.is_sink or len(seen) > _MAX_VISITED:
            return False
        for value in node.reads():
            if value.const is None and value.producer not in seen:
                if value.producer is None:
                    return False
                seen.add(value.producer)
                pending.append(value.producer)
    return True


def _known_result(node: Node) -> list[Tensor] | None:
    """Returns a result that needs no kernel, such as elements that inference tracks or a view of the same bytes."""
    fact, source = fact_of(node.output), node.input(0).const
    if node.is_op("NonZero") and source is not None and source.dtype == "bool" and 1 < source.size <= FEW_ELEMENTS:
        return [Tensor.of(np.array(np.nonzero(source.numpy()), "int64"))]  # the mask of an index, in PyTorch exports
    shape = fact.static_shape
    if shape is None or len(node.outputs) > 1:
        return None
    if (array := fact.array()) is not None:
        return [Tensor.of(array)]
    if not node.is_op(*_VIEWS) or source is None or source.size != prod(shape) or source.dtype not in NATIVE:
        return None
    span = source.span if isinstance(source, ProtoTensor | FileTensor) else None
    return [Tensor.of(source.numpy().reshape(shape)) if span is None else FileTensor(source.dtype, shape, span)]


def _is_affordable(node: Node, rewrite: Rewriter) -> bool:
    read = sum(value.const.nbytes for value in node.inputs if value.const is not None)
    facts = [fact_of(value) for value in node.outputs if value.name]
    sizes = [None if f.static_shape is None else byte_count(f.dtype, prod(f.static_shape)) for f in facts]
    if None not in sizes:
        written = sum(size or 0 for size in sizes)
        return max(read, written) <= _MAX_READ_BYTES and rewrite.can_afford(written, *node.inputs)
    if node.op == "Range":
        start, limit, delta = (np.float64(np.ravel(np.asarray(value.array()))[0]) for value in node.inputs)
        return bool(delta != 0 and abs(limit - start) / abs(delta) < 2**24)
    return read <= _MAX_UNSIZED_INPUT_BYTES and (node.op not in _SIZED_BY_VALUES or _has_small_operands(node))


def _has_small_operands(node: Node) -> bool:
    """Checks that the operands, taken as sizes or as factors, cannot ask for more than a few million elements."""
    operands = [array.astype("f8").ravel() for value in node.inputs[1:] if (array := value.array()) is not None]
    bound = prod(max(abs(number), 1) for array in operands for number in array.tolist())
    return node.op != "ConstantOfShape" and bound <= 2**12
