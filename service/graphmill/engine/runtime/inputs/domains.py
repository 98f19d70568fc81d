"""What values an input may take, judged from how the graph uses it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.shapes import shape_of

_CARRY_FIRST_INPUT = {
    *("Cast", "CastLike", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Pad", "Reshape"),
    *("Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_INDEXED_BY_SECOND_INPUT = {"Gather", "GatherBlockQuantized", "GatherElements", "Scatter", "ScatterElements"}
_LENGTH_PORTS = {("GRU", 4), ("LSTM", 4), ("RNN", 4), ("ReverseSequence", 1)}
_MAX_LANDMARKS = 4096
_MAX_LANDMARK = 2**18
"""Past any sample rate, and small enough to be harmless if the input is also a size."""


@dataclass
class Domain:
    bound: int | None = None
    """It indexes an axis of this size."""
    is_index: bool = False
    """It indexes an axis, perhaps one of a dynamic size."""
    is_length: bool = False
    is_mask: bool = False
    landmarks: list[float] = field(default_factory=list)
    """The constants that it is compared with."""


def domain_of(source: Value) -> Domain:
    """For an input of a model whose shapes were inferred."""
    name = source.name.lower()
    domain = Domain(is_length="length" in name or name.endswith(("len", "lens")), is_mask="mask" in name)
    for node, port in _uses_of_elements(source):
        if (node.op in _INDEXED_BY_SECOND_INPUT and port == 1) or (node.op == "OneHot" and port == 0):
            domain.is_index = True
            if size := _indexed_size(node):
                domain.bound = min(size, domain.bound or size)
        elif node.op in _COMPARISONS and len(node.inputs) == 2:
            _note_comparison(domain, node.inputs[1 - port])
        elif (node.op, port) in _LENGTH_PORTS:
            domain.is_length = True
    return domain


def _uses_of_elements(source: Value) -> Iterator[tuple[Node, int]]:
    """Uses of the input, and of whatever holds its elements unchanged."""
    seen, pending = {source}, [source]
    while pending:
        for node, port in pending.pop().uses:
            yield node, port
            if (node.op in _CARRY_FIRST_INPUT and port == 0) or node.op == "Concat" or (node.op == "Where" and port):
                fresh = [value for value in node.outputs if value not in seen]
                seen.update(fresh)
                pending += fresh


def _indexed_size(node: Node) -> int | None:
    if node.op == "OneHot":
        depth = node.input(1).array()
        return None if depth is None or depth.size != 1 else max(int(depth.item()), 0)
    shape, axis = shape_of(node.inputs[0]) or (), node.attrs.get("axis", 0)
    size = shape[axis] if isinstance(axis, int) and -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) else None


def _note_comparison(domain: Domain, other: Value) -> None:
    while other.const is None and (node := other.produced_by(*_CARRY_FIRST_INPUT)) is not None:
        other = node.inputs[0]
    if other.produced_by("Range"):
        domain.is_length = True
    elif other.const is not None and other.const.size <= _MAX_LANDMARKS and other.const.numpy().dtype.kind in "iuf":
        numbers = other.const.numpy().ravel()
        domain.landmarks = list(
            dict.fromkeys([*domain.landmarks, *numbers[np.abs(numbers * 1.0) < _MAX_LANDMARK].tolist()])
        )
