"""Finds out how the graph uses each input, which tells what values the input may take."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from graphmill.engine.formats.onnx.types import DTYPE_NAMES
from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.ops import Trait, ops_with
from graphmill.engine.shapes import shape_of
from graphmill.engine.shapes.inference import end_inference, infer_model
from graphmill.engine.workload.tree_splits import Splits, tree_splits

_KEEP_FIRST_INPUT = ops_with(Trait.MOVES_DATA) - {"Concat"} | {"Cast", "CastLike"}
"""Ops whose outputs hold the elements of their first input."""
_INDEXED_BY_SECOND_INPUT = {"Gather", "GatherBlockQuantized", "GatherElements", "Scatter", "ScatterElements"}
_LENGTH_PORTS = {("GRU", 4), ("LSTM", 4), ("RNN", 4), ("ReverseSequence", 1)}
_READ_ONLY_SHAPES = ("Shape", "Size", "EyeLike", "RandomNormalLike", "RandomUniformLike")
_MAX_THRESHOLDS = 4096
_THRESHOLD_LIMIT = 2**18
"""This is above any audio sample rate, and small enough to be harmless if the input is also used as a size."""


@dataclass
class InputUsage:
    bound: int | None = None
    """The size of the smallest axis that the input indexes, if that is known."""
    is_index: bool = False
    """Whether the input indexes an axis, whose size may be dynamic."""
    is_length: bool = False
    is_mask: bool = False
    only_cast_to: str | None = None
    """The dtype of the Cast that alone reads the input."""
    splits: Splits | None = None
    """Where the tree ensembles that the input feeds split it."""
    thresholds: list[float] = field(default_factory=list)
    """The constants that the input is compared with."""


def input_usages(model: Model) -> dict[Value, InputUsage]:
    """Returns how the model uses each input. Shapes are inferred only if an input indexes a computed tensor."""
    inputs = model.graph.inputs
    tables = (
        node.inputs[0]
        for source in inputs
        for node, port in _uses_of_elements(source)
        if node.op in _INDEXED_BY_SECOND_INPUT and port == 1
    )
    has_integers = any("float" not in (source.type.dtype or "") for source in inputs)
    if has_integers and any(table.const is None for table in tables):
        infer_model(model)
    usages = {source: _usage_of(source) for source in inputs}
    end_inference(model)
    for source, splits in tree_splits(model).items():
        if source in usages:
            usages[source].splits = splits
    return usages


def outputs_that_read_values(model: Model) -> set[str]:
    """Returns the outputs that depend on the values of inputs, and not only on constants and sizes."""
    graph = model.graph
    dependent = set(graph.inputs if model.ir_version >= 4 else (v for v in graph.inputs if v.default is None))
    for node in graph.nodes:
        read = node.inputs[:1] if node.is_op("CastLike") else node.reads()
        if not node.is_op(*_READ_ONLY_SHAPES) and not dependent.isdisjoint(read):
            dependent.update(value for value in node.outputs if value.name)
    return {slot.name for value, slot in zip(graph.outputs, graph.output_slots, strict=True) if value in dependent}


def _usage_of(source: Value) -> InputUsage:
    name = source.name.lower()
    usage = InputUsage(is_length="length" in name or name.endswith(("len", "lens")), is_mask="mask" in name)
    if (reader := source.sole_reader) is not None and reader.is_op("Cast"):
        usage.only_cast_to = DTYPE_NAMES.get(reader.attrs["to"])
    for node, port in _uses_of_elements(source):
        if (node.op in _INDEXED_BY_SECOND_INPUT and port == 1) or (node.op == "OneHot" and port == 0):
            usage.is_index = True
            if size := _indexed_size(node):
                usage.bound = min(size, usage.bound or size)
        elif node.op in ops_with(Trait.COMPARISON) and len(node.inputs) == 2:
            _note_comparison(usage, node.inputs[1 - port])
        elif (node.op, port) in _LENGTH_PORTS:
            usage.is_length = True
    return usage


def _uses_of_elements(source: Value) -> Iterator[tuple[Node, int]]:
    """Yields the uses of the input, and of every tensor that holds its elements unchanged."""
    seen, pending = {source}, [source]
    while pending:
        for node, port in pending.pop().uses:
            yield node, port
            if (node.op in _KEEP_FIRST_INPUT and port == 0) or node.op == "Concat" or (node.op == "Where" and port):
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


def _note_comparison(usage: InputUsage, other: Value) -> None:
    while other.const is None and (node := other.produced_by(*_KEEP_FIRST_INPUT)) is not None:
        other = node.inputs[0]
    if other.produced_by("Range"):
        usage.is_length = True
    elif other.const is not None and other.const.size <= _MAX_THRESHOLDS and other.const.numpy().dtype.kind in "iuf":
        numbers = other.const.numpy().ravel()
        usage.thresholds = list(
            dict.fromkeys([*usage.thresholds, *numbers[np.abs(numbers * 1.0) < _THRESHOLD_LIMIT].tolist()])
        )
