"""Reads the values of constants. A large one is read in chunks, so that it is never in memory as a whole."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graphmill.engine.formats import load_model
from graphmill.engine.formats.graph_json.values import JsonTensor
from graphmill.engine.formats.onnx.arrays import from_raw
from graphmill.engine.formats.onnx.tensors import ProtoTensor, SparseTensor
from graphmill.engine.inspect.index.answers import LISTED_VALUES, Constant, ConstantList, ListedConstant, Statistics
from graphmill.engine.ir import Array, Model, Tensor, Value
from graphmill.engine.ir.dtypes import BITS
from graphmill.engine.ir.naming import tensor_name
from graphmill.engine.job import JobFiles, Limits
from graphmill.engine.ops import Trait, has_trait

_CHUNK_ELEMENTS = 2**16
_BINS = 64
_LONGEST_TEXT = 200


def write_constants(
    files: JobFiles, out: Path, limits: Limits, format: str | None = None, position: int | None = None
) -> None:
    """Writes the list of a graph's constants, or else all about the one at this position in that list."""
    constants = stored_values(load_model(files, limits, format))
    answer = list_constants(constants) if position is None else describe_constant(constants[position])
    out.write_text(answer.model_dump_json(), "utf-8")


def stored_values(model: Model) -> list[Value]:
    return [
        value
        for graph in model.graph.graphs()
        for value in graph.values()
        if value.stored or (value.producer and has_trait(value.producer, Trait.CONSTANT))
    ]


def list_constants(constants: list[Value]) -> ConstantList:
    items = []
    for value in constants:
        is_small = (tensor := value.stored) is None or tensor.size <= LISTED_VALUES
        items.append(
            ListedConstant(
                constant=describe_constant(value) if is_small else _outline(value),
                producer=value.producer.name if value.producer else None,
                is_complete=is_small,
            )
        )
    return ConstantList(items=items)


def describe_constant(value: Value) -> Constant:
    constant, tensor = _outline(value), value.stored
    if tensor is None:
        constant.unavailable = "the file has no values for it that graphmill reads"
    elif isinstance(tensor, SparseTensor):
        constant.unavailable = "it is stored in sparse form"
    elif _is_encoded(tensor) and tensor.dtype not in BITS:
        constant.unavailable = f"the encoding of its {tensor.dtype} elements is not known"
    elif isinstance(tensor, ProtoTensor) and tensor.dtype == "string":  # these need not be UTF-8
        constant.values = [_text(item.decode(errors="replace")) for item in tensor.proto.string_data[:LISTED_VALUES]]
    elif tensor.size:
        first, repeats = next(_chunks(tensor))
        listed = np.repeat(first[:LISTED_VALUES], min(repeats, LISTED_VALUES))
        constant.values = [_text(item) for item in listed]
        if tensor.size > LISTED_VALUES and first.dtype.kind not in "OSU":
            constant.statistics = _statistics(tensor)
    return constant


def _outline(value: Value) -> Constant:
    type = tensor.type if (tensor := value.stored) else value.type
    shape = None if type.shape is None else list(type.shape)
    readers = [node.name for node in value.readers if not node.is_sink]
    return Constant(name=tensor_name(value), dtype=type.dtype, shape=shape, elements=type.elements, readers=readers)


def _text(element: object) -> str:
    text = str(element)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."


def _is_encoded(tensor: Tensor) -> bool:
    """Checks whether the tensor's chunks are its packed elements, as a file holds them."""
    if isinstance(tensor, JsonTensor):
        return isinstance(tensor.record, dict)
    return isinstance(tensor, ProtoTensor) and tensor.span is not None


def _chunks(tensor: Tensor) -> Iterator[tuple[Array, int]]:
    """Yields flat runs of elements, each with the number of times that it repeats."""
    starts = range(0, tensor.size, _CHUNK_ELEMENTS)
    if _is_encoded(tensor):
        for start, raw in zip(starts, tensor.chunks(_CHUNK_ELEMENTS * BITS[tensor.dtype] // 8), strict=True):
            yield from_raw(raw, tensor.dtype, [min(_CHUNK_ELEMENTS, tensor.size - start)]), 1
    elif any((array := tensor.numpy()).strides):
        flat = array.reshape(-1)
        yield from ((flat[start : start + _CHUNK_ELEMENTS], 1) for start in starts)
    else:  # one element fills the shape
        yield array.flat[:1], tensor.size


def _numbers(tensor: Tensor) -> Iterator[tuple[Array, int]]:
    for chunk, repeats in _chunks(tensor):
        with np.errstate(invalid="ignore", over="ignore"):
            numbers = np.abs(chunk.astype(np.complex128)) if chunk.dtype.kind == "c" else chunk.astype(np.float64)
        yield numbers, repeats


def _statistics(tensor: Tensor) -> Statistics:
    low, high, zeros, nans, infinities = np.inf, -np.inf, 0, 0, 0
    for numbers, repeats in _numbers(tensor):
        finite = numbers[np.isfinite(numbers)]
        low, high = float(finite.min(initial=low)), float(finite.max(initial=high))
        zeros += repeats * int(np.count_nonzero(finite == 0))
        nans += repeats * int(np.count_nonzero(np.isnan(numbers)))
        infinities += repeats * int(np.count_nonzero(np.isinf(numbers)))
    has_range = low <= high
    return Statistics(
        min=low if has_range else None,
        max=high if has_range else None,
        zero_share=zeros / tensor.size,
        nans=nans,
        infinities=infinities,
        histogram=_histogram(tensor, low, high) if has_range else [],
    )


def _histogram(tensor: Tensor, low: float, high: float) -> list[int]:
    half_width = high / 2 - low / 2  # the whole width of a float64 range can overflow
    is_integer = tensor.dtype.startswith(("int", "uint", "bool"))
    bins = 1 if half_width == 0 else int(min(high - low + 1, _BINS)) if is_integer else _BINS
    counts = [0] * bins
    for numbers, repeats in _numbers(tensor):
        places = (numbers[np.isfinite(numbers)] / 2 - low / 2) / (half_width or 1) * bins
        found = np.bincount(np.minimum(places.astype(np.int64), bins - 1), minlength=bins)
        counts = [count + repeats * more for count, more in zip(counts, found.tolist(), strict=True)]
    return counts
