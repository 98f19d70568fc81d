"""Changes the order of the axes in a whole region of the graph, so that the Transposes around it cancel."""

from functools import partial
from typing import Any

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ops import Trait, ops_with
from graphmill.engine.rewrite.guards import is_dequantized
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.operand_checks import is_movable, is_weight
from graphmill.engine.rules.regions import Region, find_region, in_runnable_order
from graphmill.engine.rules.simplify.reductions import REDUCTIONS
from graphmill.engine.rules.simplify.transposes import inverse, transposed
from graphmill.engine.shapes import dtype_of, rank_of, shape_of
from graphmill.engine.shapes.operands import axis_of, pad_amounts, permutation, reduced_axes, slice_windows

_MAX_CONSTANT_BYTES = 2**20
_MANY_OPERANDS = ops_with(Trait.BROADCASTING) | {"Concat", "PRelu"}
_ANY_LAYOUT = _MANY_OPERANDS | ops_with(Trait.UNARY) | {*REDUCTIONS, "LogSoftmax", "Pad", "Slice", "Softmax", "Split"}


@rule("Transpose")
def cancel_transposes(node: Node, rewrite: Rewriter) -> bool:
    """Moves a Transpose through elementwise ops, slices, pads and reductions, if fewer Transposes then remain."""
    if (perm := permutation(node)) is None:
        return False
    for order, neighbours in ((perm, [node.inputs[0].producer]), (inverse(perm), node.output.readers[:4])):
        belongs = partial(_can_permute, order, rewrite.opset)
        seeds = [seed for seed in neighbours if seed is not None and seed.graph is node.graph and belongs(seed)]
        searched = rewrite.notes.setdefault(("regions without gain", *order), {})
        region, edges = searched.get(tuple(seeds), ({}, None))
        if not seeds or _edges(region) == edges:
            continue
        region, is_complete = find_region(seeds, belongs, _data_inputs)
        if is_complete and _transposes_saved(region, order) > 0:
            _permute_region(rewrite, region, order)
            return True
        # A region that grew from one seed is the same from any of its members.
        keys = [(member,) for member in region] if len(seeds) == 1 else [tuple(seeds)]
        searched.update(dict.fromkeys(keys, (region, _edges(region))))
    return False


def _edges(region: Region) -> list[Any]:
    """Returns the edges in and around a region. While they stay the same, it need not be searched again."""
    values = [value for node in region for value in (*node.inputs, *node.outputs) if value.const is None]
    return [(value, value.fact, *value.uses) if len(value.uses) < 8 else (value, len(value.uses)) for value in values]


def _data_inputs(node: Node) -> list[Value]:
    """Returns the inputs whose axes have to be permuted together with the node's."""
    if node.op not in _MANY_OPERANDS:
        return node.inputs[:1]
    return [value for value in node.inputs if (shape := shape_of(value)) is None or shape != (1,) * len(shape)]


def _can_permute(order: list[int], opset: int, node: Node) -> bool:
    """Checks whether a node can work on inputs that are transposed by `order`, and is no slower for it."""
    rank = len(order)
    if node.op not in _ANY_LAYOUT or node.domain != "" or rank_of(node.output) != rank:
        return False
    # The region ends at a quantized op. The rewriter would refuse the whole region for the sake of that one.
    if any(rank_of(value) is None or is_dequantized(value) for value in _data_inputs(node)):
        return False
    if not is_movable(node.inputs[0]) or not is_movable(node.output):
        return False
    if node.op in ("Concat", "Split"):
        return axis_of(node, rank) is not None
    if node.op in ("Softmax", "LogSoftmax"):  # before opset 13 it covers all the axes from its own to the last
        return opset >= 13 and "axis" in node.attrs and axis_of(node, rank) == order[-1]
    if node.op in REDUCTIONS:
        axes = reduced_axes(node) or []
        return bool(axes) and set(axes) == set(order[-len(axes) :])
    if node.op == "Pad":
        amounts = pad_amounts(node) if node.attrs.get("mode", "constant") == "constant" else None
        return amounts is not None and all(isinstance(amount, int) for pair in amounts for amount in pair)
    return node.op != "Slice" or slice_windows(node) is not None


def _transposes_saved(region: Region, order: list[int]) -> int:
    """Returns the number of Transposes that permuting the region removes, less the number that it adds."""
    saved = 0
    for value in dict.fromkeys(value for inputs in region.values() for value in inputs if value.producer not in region):
        if _is_permutable_constant(value, region):
            continue
        inner = value.produced_by("Transpose")
        if inner is None or (earlier := permutation(inner)) is None or len(earlier) != len(order):
            saved -= 1 if rank_of(value) == len(order) else 2
        else:
            is_removed = all(reader in region for reader, _ in value.uses) and inner.inputs[0].producer not in region
            saved += is_removed - (earlier != inverse(order))
    for value in (value for node in region for value in node.outputs):
        outside = [reader for reader in value.readers if value not in region.get(reader, ())]
        perms = [permutation(r) if r.is_op("Transpose") and r.graph is value.graph else None for r in outside]
        saved += perms.count(order) - (None in perms)
    return saved


def _permute_region(rewrite: Rewriter, region: Region, order: list[int]) -> None:
    permuted, exits = dict[Value, Value](), list[Value]()
    constants = {value for inputs in region.values() for value in inputs if _is_permutable_constant(value, region)}
    for node in in_runnable_order(region):
        data = _data_inputs(node)
        for value in data:
            if value not in permuted:
                permuted[value] = _permuted_operand(rewrite, value, order, value in constants)
        results = _permuted_node(rewrite, node, [permuted[v] if v in data else v for v in node.inputs], order).outputs
        restored = [rewrite.op("Transpose", result, perm=inverse(order)) for result in results]
        permuted.update(zip(restored, results, strict=True))
        rewrite.replace(node, restored)
        exits += restored
    for value in exits:  # these pairs of Transposes merge at once, or this rule would permute the region back
        for reader in value.readers:
            if reader.is_op("Transpose") and reader.graph is rewrite.graph and (perm := permutation(reader)):
                rewrite.replace(reader, [transposed(rewrite, value, perm)])


def _is_permutable_constant(value: Value, region: Region) -> bool:
    """Checks for a small constant. A weight must have no reader outside the region, or it would be stored twice."""
    if value.const is None or value.const.nbytes > _MAX_CONSTANT_BYTES:
        return False
    return not is_weight(value) or all(reader in region for reader, _ in value.uses)


def _permuted_operand(rewrite: Rewriter, value: Value, order: list[int], ahead_of_time: bool) -> Value:
    missing = len(order) - (rank_of(value) or 0)
    if value.const is not None and ahead_of_time:
        array = value.const.numpy()
        return rewrite.constant(np.ascontiguousarray(array.reshape((1,) * missing + array.shape).transpose(order)))
    if missing:
        value = rewrite.for_opset("Unsqueeze", value, axes=list(range(missing))).output
    return transposed(rewrite, value, order)


def _permuted_node(rewrite: Rewriter, node: Node, inputs: list[Value], order: list[int]) -> Node:
    place, changes = inverse(order), dict[str, Any]()
    if node.op in REDUCTIONS:
        changes["axes"] = sorted(place[axis] for axis in reduced_axes(node) or ())
    elif node.op in ("Concat", "Split", "Softmax", "LogSoftmax"):
        changes["axis"] = place[axis_of(node, len(order)) or 0]
    elif node.op == "Pad":
        amounts, inputs = pad_amounts(node) or [], inputs[:3]  # the new pads cover every axis
        changes["pads"] = [amounts[axis][side] for side in (0, 1) for axis in order]
    elif node.op == "Slice":  # its axes must have the dtype of its starts
        axes = [place[window.axis] for window in slice_windows(node) or ()]
        changes["axes"] = rewrite.constant(axes, dtype_of(node.input(1)) or "int64")
    return rewrite.for_opset(node, *inputs, outputs=len(node.outputs), **changes)
