"""Merges Transposes, and moves them through the ops between them until they cancel."""

from functools import partial
from typing import Any

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.matching import BROADCASTING, UNARY, is_dequantized, is_movable, sole_producer
from graphmill.engine.rules.simplify.reductions import REDUCTIONS, reduce_like
from graphmill.engine.rules.simplify.regions import region_around
from graphmill.engine.rules.simplify.views import VIEWS, reshape_to, with_axes
from graphmill.engine.shapes import Shape, dtype_of, rank_of, shape_of
from graphmill.engine.shapes.dims import product
from graphmill.engine.shapes.operands import axis_of, pad_amounts, permutation, reduced_axes, slice_windows

_MAX_CONSTANT_BYTES = 2**20
_MAX_RANK = 4
"""Runtimes transpose more dims than this on a slow path."""
_MANY_OPERANDS = BROADCASTING | {"Concat", "PRelu"}
_ONE_OPERAND = UNARY | {*REDUCTIONS, "LogSoftmax", "Pad", "Slice", "Softmax", "Split"}


@rule("Transpose")
def merge_transposes(node: Node, rewrite: Rewriter) -> Value | None:
    """Transpose(Transpose(x, p), q) is one Transpose, or none."""
    inner = node.inputs[0].produced_by("Transpose")
    if inner is None or (p := permutation(inner)) is None or (q := permutation(node)) is None or len(p) != len(q):
        return None
    return transposed(rewrite, node.inputs[0], q)


def transposed(rewrite: Rewriter, value: Value, perm: list[int]) -> Value:
    """By a new Transpose, by one in place of that which made it, or by none."""
    inner = value.produced_by("Transpose")
    if inner is not None and (earlier := permutation(inner)) is not None:
        value, perm = inner.inputs[0], [earlier[axis] for axis in perm]
    return value if perm == sorted(perm) else rewrite.op("Transpose", value, perm=perm)


@rule(*VIEWS)
def merge_reshapes_around_transpose(node: Node, rewrite: Rewriter) -> Value | None:
    """Of the reshapes on both sides of a Transpose, one that only joins or splits dims moves over to the other."""
    flip = sole_producer(node.inputs[0], "Transpose")
    first = None if flip is None else flip.inputs[0].produced_by(*VIEWS)
    if flip is None or first is None or (perm := permutation(flip)) is None:
        return None
    data = first.inputs[0]
    source, before, after, target = map(shape_of, (data, first.output, flip.output, node.output))
    if source is None or before is None or after is None or target is None:
        return None
    limit, goes = max(len(perm), _MAX_RANK), first.output.sole_reader is flip
    if len(source) <= limit and (runs := _runs(source, before)) is not None:
        order = [axis for index in perm for axis in runs[index]]
        moved = transposed(rewrite, data, order)
        if (goes or shape_of(moved) == target) and (result := reshape_to(rewrite, moved, target)) is not None:
            return result
    if goes and len(target) <= limit and (runs := _runs(target, after)) is not None:
        order = [axis for index in _inverse(perm) for axis in runs[index]]
        if (result := reshape_to(rewrite, data, [target[axis] for axis in order])) is not None:
            return transposed(rewrite, result, _inverse(order))
    return None


def _runs(fine: Shape, coarse: Shape) -> list[list[int]] | None:
    """For each dim of `coarse`, the neighbouring axes of `fine` that it is the product of."""
    runs: list[list[int]] = []
    axis = 0
    for dim in coarse:
        runs.append([])
        while product(fine[member] for member in runs[-1]) != dim:
            if axis == len(fine):
                return None
            runs[-1].append(axis)
            axis += 1
    if not runs or any(dim != 1 for dim in fine[axis:]):
        return None
    runs[-1].extend(range(axis, len(fine)))
    return runs


@rule("Transpose")
def cancel_transposes(node: Node, rewrite: Rewriter) -> bool | None:
    """Elementwise ops, slices, pads and reductions beside a Transpose change layout, if fewer Transposes remain."""
    perm = permutation(node)
    if perm is None:
        return None
    for order, seeds in ((perm, [node.inputs[0].producer]), (_inverse(perm), node.output.readers[:4])):
        belongs = partial(_can_turn, order, rewrite.opset)
        members = [seed for seed in seeds if seed is not None and seed.graph is node.graph and belongs(seed)]
        region = region_around(members, belongs, _data) if members else []
        if region and _saving(region, order) > 0:
            _turn(rewrite, region, order)
            return True
    return None


@rule(*REDUCTIONS)
def reduce_before_transpose(node: Node, rewrite: Rewriter) -> Value | None:
    """A reduction needs no Transpose that only moves the last axes, which it removes."""
    flip = node.inputs[0].produced_by("Transpose")
    if (
        flip is None
        or node.attrs.get("keepdims", 1)
        or not (perm := permutation(flip))
        or not (axes := reduced_axes(node))
    ):
        return None
    kept = [source for axis, source in enumerate(perm) if axis not in axes]
    if kept != list(range(len(kept))):
        return None
    return reduce_like(rewrite, node, flip.inputs[0], list(range(len(kept), len(perm))))


def _inverse(perm: list[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def _data(node: Node) -> list[Value]:
    """The inputs that have to turn with a node."""
    if node.op not in _MANY_OPERANDS:
        return node.inputs[:1]
    return [value for value in node.inputs if (shape := shape_of(value)) is None or any(dim != 1 for dim in shape)]


def _can_turn(order: list[int], opset: int, node: Node) -> bool:
    """Whether it can work on its inputs transposed by `order`, and no slower."""
    rank = len(order)
    if node.domain != "" or (node.op not in _MANY_OPERANDS and node.op not in _ONE_OPERAND):
        return False
    if rank_of(node.output) != rank or any(rank_of(value) is None or is_dequantized(value) for value in _data(node)):
        return False
    if not all(map(is_movable, (node.inputs[0], node.output))):
        return False
    if node.op in ("Concat", "Split"):
        return axis_of(node, rank) is not None
    if node.op in ("Softmax", "LogSoftmax"):  # before opset 13 it covers all the axes from its own on
        return opset >= 13 and "axis" in node.attrs and axis_of(node, rank) == order[-1]
    if node.op in REDUCTIONS:
        axes = reduced_axes(node)
        return bool(axes) and set(axes or ()) == set(order[-len(axes or ()) :])
    if node.op == "Pad":
        amounts = pad_amounts(node) if node.attrs.get("mode", "constant") == "constant" else None
        return amounts is not None and all(isinstance(amount, int) for pair in amounts for amount in pair)
    return node.op != "Slice" or slice_windows(node) is not None


def _saving(region: list[Node], order: list[int]) -> int:
    """Transposes that go, less those that come."""
    members, saving = set(region), 0
    for value in dict.fromkeys(value for node in region for value in _data(node) if value.producer not in members):
        inner = value.produced_by("Transpose")
        earlier = None if inner is None else permutation(inner)
        if value.const is not None and value.const.nbytes <= _MAX_CONSTANT_BYTES:
            continue
        if inner is None or earlier is None or len(earlier) != len(order):
            saving -= 1 if rank_of(value) == len(order) else 2
        else:
            goes = all(reader in members for reader, _ in value.uses) and inner.inputs[0].producer not in members
            saving += goes - (earlier != _inverse(order))
    for value in (value for node in region for value in node.outputs):
        outside = [reader for reader in value.readers if reader not in members or value not in _data(reader)]
        perms = [permutation(r) if r.is_op("Transpose") and r.graph is value.graph else None for r in outside]
        saving += perms.count(order) - (None in perms)
    return saving


def _turn(rewrite: Rewriter, region: list[Node], order: list[int]) -> None:
    back, turned, exits = _inverse(order), dict[Value, Value](), list[Value]()
    for node in region:
        data = _data(node)
        for value in data:
            if value not in turned:
                turned[value] = _turned_operand(rewrite, value, order)
        inputs = [turned[value] if value in data else value for value in node.inputs]
        results = _turned_node(rewrite, node, inputs, order)
        restored = [rewrite.op("Transpose", result, perm=back) for result in results]
        turned.update(zip(restored, results, strict=True))
        rewrite.replace(node, restored)
        exits += restored
    for value in exits:  # at once, or these pairs would invite turning it all back
        for reader in value.readers:
            if reader.is_op("Transpose") and reader.graph is rewrite.graph and (perm := permutation(reader)):
                rewrite.replace(reader, [transposed(rewrite, value, perm)])


def _turned_operand(rewrite: Rewriter, value: Value, order: list[int]) -> Value:
    missing = len(order) - (rank_of(value) or 0)
    if value.const is not None and value.const.nbytes <= _MAX_CONSTANT_BYTES:
        array = value.const.numpy()
        return rewrite.constant(np.ascontiguousarray(array.reshape((1,) * missing + array.shape).transpose(order)))
    return transposed(
        rewrite, with_axes(rewrite, "Unsqueeze", value, list(range(missing))) if missing else value, order
    )


def _turned_node(rewrite: Rewriter, node: Node, inputs: list[Value], order: list[int]) -> list[Value]:
    place, attrs = _inverse(order), dict[str, Any]()
    if node.op in REDUCTIONS:
        return [reduce_like(rewrite, node, inputs[0], sorted(place[axis] for axis in reduced_axes(node) or ()))]
    if node.op in ("Concat", "Split", "Softmax", "LogSoftmax"):
        attrs["axis"] = place[axis_of(node, len(order)) or 0]
    elif node.op == "Pad":
        amounts = pad_amounts(node) or []
        pads = [amount for side in (0, 1) for axis in order if isinstance(amount := amounts[axis][side], int)]
        if rewrite.opset < 11:
            attrs["pads"] = pads
        else:
            inputs = [inputs[0], rewrite.ints(pads), node.input(2)]
    elif node.op == "Slice":
        axes = [place[window.axis] for window in slice_windows(node) or ()]
        if rewrite.opset < 10:
            attrs["axes"] = axes
        else:
            inputs = [*inputs[:3], rewrite.constant(axes, dtype_of(inputs[1])), node.input(4)]
    if len(node.outputs) == 1:
        return [rewrite.like(node, *inputs, **attrs)]
    return rewrite.node(node.op, inputs, node.attrs | attrs, len(node.outputs)).outputs
