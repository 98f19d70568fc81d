"""Finds what each output is, from the nodes that make it and from its values. In doubt, two readings apply."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np

from graphmill.engine.accuracy.measuring import OutputSlice, as_array
from graphmill.engine.accuracy.metrics import Array, is_float
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.shapes import shape_of
from graphmill.engine.shapes.inference import end_inference, infer_model

_MOST_SAMPLES, _MOST_ELEMENTS = 64, 2**23
"""How much of one output is looked at."""
_FEW_NUMBERS = 16
_MOST_LOGIT_SPREAD = 20
_UNLIKE_SIZES = 4
_MOST_PARTS = 8
_MOST_QUERIES = 1000
"""A detector with more rows has one for each place in the image."""
_OFFSET_SHARE = 0.9

_MOVES = {"Identity", "Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Slice", "Gather", "Split"}
_KEEPS_LOGITS = {"Add", "Sub", "Mul", "Div", "Where", "Concat", "Resize", "ReduceMean", "GlobalAveragePool"}
_KEEPS_LOGITS |= {"AveragePool", "QuantizeLinear", "DequantizeLinear", "BatchNormalization", "Dropout", "Sum", "Mean"}
_MAKES_LOGITS = {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "MatMulInteger", "QLinearMatMul", "Loop", "Scan"}
_NAMES_OF_VALUES = re.compile("embed|hidden|feature|box|pooler|state|audio|wave", re.IGNORECASE)
_NAMES_OF_CACHES = re.compile("present|past|cache", re.IGNORECASE)
_BOXES_OR_SCORES = "it may hold boxes or scores"

_Spans = list[tuple[int, int, int]]


def find_parts(model: Model, outputs: Sequence[Mapping[str, Any]], given: Mapping[str, str]) -> list[OutputSlice]:
    """Returns the parts of all outputs. `outputs` has their values on samples, and `given` the user's kinds."""
    values = {slot.name: value for slot, value in zip(model.graph.output_slots, model.graph.outputs, strict=True)}
    if unknown := [name for name in given if name not in values]:
        raise InvalidSpecError(f"compress.outputs: the model has no output {unknown[0]!r}; it has {list(values)}")
    joined = [value for name, value in values.items() if not _is_cache(name)]
    if needs_shapes := any(node.is_op("Concat") for value in joined for node in _makers(value)):
        infer_model(model)
    seen = {name: _arrays(name, outputs) for name in values if not _is_cache(name)}
    rows = {name: arrays[0].shape[:-1] for name, arrays in seen.items() if arrays and is_float(arrays[0])}
    boxes = [name for name in rows if _are_boxes(seen[name])]
    detectors = [(name, other) for name in boxes for other in rows if other != name and rows[other] == rows[name]]
    parts = []
    for name, value in values.items():
        arrays = seen[name] if name in seen else _arrays(name, outputs[:2])
        if name in given:
            found = [_as_given(name, given[name], arrays)]
        else:
            found = _split(name, value, arrays) or [_classify(name, value, arrays)]
        has_boxes = len(found) == 1 and any(pair[1] == name for pair in detectors)
        if found[0].reason == _BOXES_OR_SCORES and any(name == one and other not in boxes for one, other in detectors):
            found = [OutputSlice(name, "values", "it holds boxes")] if len(found) == 1 else found
        parts += [_measured(part, [part.of(array) for array in arrays], has_boxes=has_boxes) for part in found]
    if needs_shapes:
        end_inference(model)
    if any(part.kind == "labels" for part in parts):
        judged = _layers_behind([values[part.output] for part in parts if part.kind not in ("labels", "ignore")])
        alone = [part for part in parts if part.kind == "labels" and _layers_behind([values[part.output]]) - judged]
        reason = "it holds no floats, and has layers that no float output has"
        parts = [replace(part, also=("answers",), reason=reason) if part in alone else part for part in parts]
    return parts


def _layers_behind(values: Sequence[Value]) -> set[Node]:
    """Returns the nodes that these values need, and that may hold weights."""
    waiting = [value.producer for value in values if value.producer]
    seen = set(waiting)
    while waiting:
        fresh = [node for node in waiting.pop().predecessors() if node not in seen]
        waiting += fresh
        seen.update(fresh)
    return {node for node in seen if node.subgraphs or any(v.const and len(v.const.shape) > 1 for v in node.inputs)}


def _arrays(name: str, outputs: Sequence[Mapping[str, Any]]) -> list[Array]:
    """Returns an output on the first samples where it has one rank, with 0 for what is not finite."""
    found: list[Array] = []
    for sample in outputs[:_MOST_SAMPLES]:
        array = as_array(sample[name])
        if array.size and (not found or array.ndim == found[0].ndim):
            found.append(np.where(np.abs(array) < 1e9, array, 0) if is_float(array) else array)
        if sum(array.size for array in found) > _MOST_ELEMENTS:
            break
    return found


def _as_given(name: str, kind: str, arrays: Sequence[Array]) -> OutputSlice:
    part = OutputSlice(name, kind, "compress.outputs says so")
    if kind == "ignore" or not arrays:
        return part
    if not is_float(arrays[0]):
        raise InvalidSpecError(f"compress.outputs: {name!r} holds no floats, so it can only be ignored")
    if kind in ("probabilities", "scores") and not _are_fractions(arrays):
        raise InvalidSpecError(f"compress.outputs: {name!r} has values beyond 0 to 1, so they are no {kind}")
    axis = _axis_of_sum(arrays) if kind == "probabilities" else None
    if kind == "probabilities" and axis is None and arrays[0].shape[-1:] > (1,):
        raise InvalidSpecError(f"compress.outputs: {name!r} does not add up to 1 on any axis; is it 'scores'?")
    return replace(part, axis=_class_axis(arrays) if axis is None else axis)


def _classify(name: str, value: Value | None, arrays: Sequence[Array]) -> OutputSlice:
    if not arrays:
        return OutputSlice(name, "values", "it is empty on every sample")
    if not is_float(arrays[0]):
        return OutputSlice(name, "labels", "it holds no floats")
    if not any(array.any() for array in arrays):
        return OutputSlice(name, "values", "it is 0 on every sample")
    if _is_cache(name) and arrays[0].ndim > 3:
        return OutputSlice(name, "values", "it is a decoder's cache", is_cache=True)
    makers = list(_makers(value)) if value else []
    if _are_fractions(arrays):
        if (axis := _axis_of_sum(arrays)) is not None:
            return OutputSlice(name, "probabilities", "it adds up to 1", axis=axis)
        if _are_boxes(arrays):
            return OutputSlice(name, "values", _BOXES_OR_SCORES, also=("scores",))
        if makers and all(node.is_op("Sigmoid", "Softmax") for node in makers):
            return OutputSlice(name, "scores", f"a {makers[0].op} makes it")
        return OutputSlice(name, "scores", "it stays between 0 and 1, but may hold other values", also=("values",))
    if all(array.max() <= 0 for array in arrays) and (axis := _axis_of_sum(list(map(np.exp, arrays)))) is not None:
        return OutputSlice(name, "logits", "it holds the logarithms of probabilities", axis=axis)
    axis = _class_axis(arrays)
    classes = {array.shape[axis] if array.ndim else 1 for array in arrays}
    if "logit" in name.lower():
        also = ("values", "scores") if classes == {1} else ()
        return OutputSlice(name, "logits", "its name says so", axis=axis, also=also)
    is_plausible = 1 not in classes and max(array.std(axis).mean() for array in arrays) < _MOST_LOGIT_SPREAD
    if value and is_plausible and not _NAMES_OF_VALUES.search(name) and _may_make_logits(value):
        return OutputSlice(
            name, "logits", "a linear layer makes it, but it may hold other values", None, axis, ("values",)
        )
    return OutputSlice(name, "values", "nothing suggests logits or scores")


def _split(name: str, value: Value, arrays: Sequence[Array]) -> list[OutputSlice]:
    """Returns the parts of an output that is joined from unlike ones, or nothing."""
    if not arrays or not is_float(arrays[0]) or _is_cache(name) or _axis_of_sum(arrays) is not None:
        return []
    fixed = {axis: size for axis, size in enumerate(arrays[0].shape) if all(a.shape[axis] == size for a in arrays)}
    joins = [node for node in _makers(value, {"Concat"}) if node.is_op("Concat")]
    candidates: list[tuple[_Spans, Sequence[Value | None]]] = []
    for node in joins:
        pieces = _pieces(node)
        sizes = [(shape_of(piece) or {node.attrs["axis"]: None})[node.attrs["axis"]] for piece in pieces]
        ends = [0, *accumulate(size for size in sizes if isinstance(size, int))]
        if len(ends) > len(pieces):
            axes = [axis for axis, size in fixed.items() if size == ends[-1]]
            candidates += [([(axis, *span) for span in pairwise(ends)], pieces) for axis in axes]
    if joins or any(node.is_op("ScatterND") for node in _makers(value)):
        candidates += [(spans, [None] * len(spans)) for axis in fixed if (spans := _runs_of_fractions(arrays, axis))]
    for spans, sources in sorted(candidates, key=lambda candidate: candidate[0][-1][2]):
        if 1 < len(parts := _merged(name, spans, sources, arrays)) <= _MOST_PARTS:
            return parts
    return []


def _pieces(join: Node) -> list[Value]:
    """Returns the inputs of a Concat, with those of the Concats that it continues."""
    pieces, waiting = [], join.inputs[::-1]
    while waiting:
        inner = (piece := waiting.pop()).produced_by("Concat")
        if inner and inner.attrs["axis"] == join.attrs["axis"]:
            waiting += inner.inputs[::-1]
        else:
            pieces.append(piece)
    return pieces


def _runs_of_fractions(arrays: Sequence[Array], axis: int) -> _Spans:
    """Where the graph does not give the sizes, a part ends where the values start or cease to stay within 0 to 1."""
    others = tuple(other for other in range(arrays[0].ndim) if other != axis)
    flags = np.all([((array >= 0) & (array <= 1)).all(others) for array in arrays], axis=0)
    ends = [0, *accumulate(len(list(run)) for _, run in groupby(flags))]
    return [(axis, *span) for span in pairwise(ends)] if 2 < len(ends) <= 4 else []


def _merged(name: str, spans: _Spans, sources: Sequence[Value | None], arrays: Sequence[Array]) -> list[OutputSlice]:
    """Classifies each stretch, and joins neighbours of one kind and of like size."""
    parts: list[OutputSlice] = []
    last_size = 0.0
    for span, source in zip(spans, sources, strict=True):
        own = [OutputSlice(name, "", "", span).of(array) for array in arrays]
        if not own[0].size:
            continue
        axis, size = span[0], float(np.mean([np.abs(array).mean() for array in own]))
        part = replace(_classify(name, source, own), span=span)
        if part.kind == "logits" and part.also and own[0].shape[axis] > 1:
            part = replace(part, axis=axis)
        is_like = parts and parts[-1].kind == part.kind and part.kind != "probabilities"
        if is_like and max(size, last_size) <= _UNLIKE_SIZES * min(size, last_size):
            before = parts.pop()
            assert before.span is not None
            part = replace(before, span=(axis, before.span[1], span[2]), also=tuple({*before.also, *part.also}))
        parts.append(part)
        last_size = size
    return parts


def _measured(part: OutputSlice, arrays: Sequence[Array], *, has_boxes: bool) -> OutputSlice:
    """Adds what the values say about how to read the part. `has_boxes` tells whether boxes stand beside it."""
    if part.kind in ("ignore", "labels") or part.is_cache or not arrays:
        return part
    rows = [part.logits(array) for array in arrays]
    best = [np.partition(row[:: len(row) // 32 + 1], -2)[:, -2:] for row in rows]
    part = replace(part, margin=float(np.mean([np.ptp(pair, axis=1).mean() for pair in best])) or 1)
    if has_boxes and part.kind in ("logits", "probabilities"):
        counts = np.bincount(np.concatenate([row.argmax(-1) for row in rows]))
        has_background = counts.max() > counts.sum() / 2 and counts.argmax() in (0, rows[0].shape[1] - 1)
        background = int(counts.argmax()) if has_background and arrays[0].shape[-1] > 1 else None
        has_queries = arrays[0].shape[1] <= _MOST_QUERIES
        part = replace(part, also=(*part.also, "scores"), background=background, has_queries=has_queries)
    if "scores" in (part.kind, *part.also):
        peak = max(float(part.scores(array).max()) for array in arrays)
        part = replace(part, gain=max(0.5 / peak, 1) if peak > 0 else 1)
    if part.span and part.span[2] - part.span[1] <= 4 and arrays[0].ndim > 2:
        part = replace(part, column_axis=part.span[0])
    elif _are_boxes(arrays) and not _are_fractions(arrays):
        part = replace(part, column_axis=-1)
    return _with_offset(part, [np.atleast_1d(array) for array in arrays])


def _with_offset(part: OutputSlice, arrays: Sequence[Array]) -> OutputSlice:
    if len(arrays) < 2 or len({array.shape[-1] for array in arrays}) > 1:
        return part
    rows = np.concatenate([array.reshape(-1, array.shape[-1]) for array in arrays])
    offset = rows.mean(0, "float64").astype(rows.dtype)
    rest, whole = (float(np.square(values, dtype="float64").sum()) for values in (rows - offset, rows))
    if rest <= 1e-10 * whole:
        return part
    if max(array.size for array in arrays) < _FEW_NUMBERS:
        return replace(part, spread=(rest / (len(arrays) - 1)) ** 0.5)
    return replace(part, offset=offset) if rest < (1 - _OFFSET_SHARE) * whole else part


def _makers(value: Value, through: set[str] | None = None) -> Iterator[Node]:
    """Yields the nodes that compute a value, past those that only move elements. `through` are yielded and passed."""
    waiting, seen = [value], {value}
    while waiting:
        if (node := (value := waiting.pop()).producer) is None:
            continue
        if node.is_op("If"):
            sources = [branch.outputs[value.port] for branch in node.subgraphs.values()]
        elif node.is_op(*_MOVES):
            sources = node.inputs[:1]
        else:
            yield node
            sources = node.inputs if node.is_op(*(through or ())) else []
        waiting += [source for source in sources if source not in seen]
        seen.update(sources)


def _may_make_logits(value: Value) -> bool:
    """An op of another domain, or a function, could be anything. A division by a computed norm makes no logits."""
    if any(node.is_op("Div") and node.inputs[1].const is None and _is_norm(node.inputs[1]) for node in _makers(value)):
        return False
    makers = _makers(value, _KEEPS_LOGITS)
    return any(node.op in _MAKES_LOGITS or (node.domain and "Norm" not in node.op) for node in makers)


def _is_norm(value: Value) -> bool:
    return any(node.is_op("ReduceL2", "Sqrt") for node in _makers(value, {"Expand", "Clip", "Max", "Add"}))


def _is_cache(name: str) -> bool:
    return bool(_NAMES_OF_CACHES.search(name))


def _are_fractions(arrays: Sequence[Array]) -> bool:
    return all(array.min() >= -1e-6 and array.max() <= 1 + 1e-3 for array in arrays)


def _are_boxes(arrays: Sequence[Array]) -> bool:
    return bool(arrays) and all(is_float(array) and array.ndim == 3 and array.shape[-1] == 4 for array in arrays)


def _class_axis(arrays: Sequence[Array]) -> int:
    """Images have their classes first, unless their last axis is the shortest."""
    shape = arrays[0].shape
    return 1 if len(shape) > 3 and not 1 < shape[-1] < min(shape[1:-1]) else -1


def _axis_of_sum(arrays: Sequence[Array]) -> int | None:
    """Returns the axis along which all values add up to 1."""
    for axis in reversed(range(arrays[0].ndim)):
        if all(array.shape[axis] > 1 and np.abs(array.sum(axis) - 1).max() < 0.01 for array in arrays):
            return axis - arrays[0].ndim
    return None
