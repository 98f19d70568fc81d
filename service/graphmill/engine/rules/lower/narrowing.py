"""Replaces the dtypes that a target lacks inside the graph. The model's inputs and outputs keep their types."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from graphmill.engine.analysis.intervals import ValueRange
from graphmill.engine.analysis.ranges import Ranges
from graphmill.engine.ir import Graph, Node, Tensor, Value
from graphmill.engine.ir.dtypes import INTEGERS
from graphmill.engine.ir.sorting import sort_graphs
from graphmill.engine.ops import Trait, ops_with
from graphmill.engine.rewrite.legality import signature_at, typed_ports
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import ANY_OP, graph_pass, lowering
from graphmill.engine.rules.lower.narrowing_groups import Group, Use, change_dtype, find_groups
from graphmill.engine.rules.widening import compute_in, wider_dtypes
from graphmill.engine.runtime.kernels import has_kernel_for
from graphmill.engine.shapes import dtype_of
from graphmill.engine.targets import Target

_INT32 = ValueRange.of_dtype("int32")
_MOVING = ops_with(Trait.MOVES_DATA)
_KEEP_LOW_BITS = _MOVING | {"Add", "Sub", "Mul", "Neg", "Where", "Trilu", "If", "Loop", "Scan", "Shape", "Size"}
"""The low 32 bits of these ops' results depend only on the low 32 bits of their data."""
_SIZE_PORTS = {
    **dict.fromkeys(("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"), 1),
    **dict.fromkeys(("Expand", "Reshape", "Split", "TopK"), 1),
    "ConstantOfShape": 0,
}
"""The ports that hold indices or dims. In a run that succeeds they fit into int32, as every dim is trusted to."""


@graph_pass()
def narrow_int64(graph: Graph, rewrite: Rewriter) -> int:
    """Computes in int32 instead of int64 for a target that lacks it, where the numbers are known to fit."""
    groups = _worthwhile_groups(graph, rewrite, "int64", "int32")
    check = _Int32Check(graph)
    # All are judged before any is changed, because the ranges are those of the graph as it is.
    verdicts = [(group, check.overflowing(group), check.unproved(group)) for group in groups]
    changes = 0
    for group, overflowing, unproved in verdicts:
        if overflowing is not None:
            _explain(rewrite.target, group, f"{overflowing.name!r} overflows int32, so it has to stay int64")
        else:
            assumption = f"int64 becomes int32, assuming that {unproved.name!r} fits into int32" if unproved else None
            changes += _change(group, rewrite, "int32", assumption)
    return _finish(graph, changes)


@graph_pass()
def narrow_float64(graph: Graph, rewrite: Rewriter) -> int:
    """Computes in float32 instead of float64 for a target that lacks it and allows approximations."""
    changes = 0
    for group in _worthwhile_groups(graph, rewrite, "float64", "float32"):
        if lost := next((value for value in group.constants if value.const and _exceeds_float32(value.const)), None):
            _explain(rewrite.target, group, f"{lost.name!r} is outside the range of float32, so it has to stay float64")
        else:
            assumption = "float64 becomes float32, assuming that its precision and range are enough"
            changes += _change(group, rewrite, "float32", assumption)
    return _finish(graph, changes)


@graph_pass()
def widen_half_floats(graph: Graph, rewrite: Rewriter) -> int:
    """Computes in float32 instead of float16 or bfloat16 for a target that lacks them."""
    changes = 0
    for dtype in ("float16", "bfloat16"):
        for group in _worthwhile_groups(graph, rewrite, dtype, "float32"):
            if rewrite.can_afford(sum(value.const.nbytes for value in group.constants if value.const)):
                changes += _change(group, rewrite, "float32", None)
            else:
                reason = f"its {dtype} weights would pass the size budget as float32"
                _explain(rewrite.target, group, reason, "raise `optimize.size_budget`")
    return _finish(graph, changes)


@lowering(ANY_OP)
def compute_in_wider_dtype(node: Node, rewrite: Rewriter) -> list[Value] | None:
    """Casts around a node whose op the target runs only in a wider dtype."""
    target, signature = rewrite.target, signature_at(node.op, rewrite.opset, "")
    if node.domain or node.subgraphs or signature is None or not target.has_op(node.op):
        return None
    widened = {}
    for port, value in typed_ports(signature.inputs, node.inputs):
        dtype = dtype_of(value)
        if dtype is None or not target.has_dtype(dtype) or target.runs_in(node.op, dtype):
            continue
        for wider in reversed(wider_dtypes(node.op, port, dtype)):
            if (
                wider in port.dtypes
                and target.runs_in(node.op, wider)
                and has_kernel_for(node.op, wider, rewrite.opset)
            ):
                widened[port.group] = wider
    return compute_in(node, rewrite, signature, widened) if widened else None


def _worthwhile_groups(graph: Graph, rewrite: Rewriter, old: str, new: str) -> list[Group]:
    """Returns the groups after whose change fewer nodes have a dtype that the target lacks, new Casts included."""
    target = rewrite.target
    is_limited = not all(target.runs_in(op, old) for op in ("Cast", *target.spec.limits))
    is_limited |= old == "bfloat16" and target.checks_kernels and old in map(dtype_of, graph.values())
    if graph is not rewrite.model.graph or not is_limited or not target.has_dtype(new):
        return []

    def gain(group: Group) -> int:
        casts = sum(value not in group.made or bool(group.other_uses(value)) for value in group.values)
        freed = sum(target.runs_in(node.op, new) - target.runs_in(node.op, old) for node in group.nodes)
        return freed - (0 if target.runs_in("Cast", old) else casts)

    return [group for group in find_groups(rewrite.model, old, new) if gain(group) > 0]


def _change(group: Group, rewrite: Rewriter, dtype: str, assumption: str | None) -> int:
    """Changes a group's dtype, unless that rests on an assumption that the target does not allow."""
    if assumption is not None:
        if not rewrite.target.approximate:
            _explain(rewrite.target, group, f"it fits only with an approximation: {assumption}", "allow `approximate`")
            return 0
        rewrite.at(group.nodes[0])
        rewrite.approximate(None, assumption)
    change_dtype(group, rewrite, dtype)
    return 1


def _explain(target: Target, group: Group, reason: str, help: str | None = None) -> None:
    for node in group.nodes:
        target.explain(node, reason, help)


def _finish(graph: Graph, changes: int) -> int:
    if changes:
        sort_graphs(graph)
    return changes


def _exceeds_float32(tensor: Tensor) -> bool:
    """Checks whether a number that is finite and not zero would become infinite or zero."""
    array = tensor.numpy()
    with np.errstate(over="ignore"):
        narrow = array.astype(np.float32)
    return bool((np.isinf(narrow) != np.isinf(array)).any() or ((narrow == 0) != (array == 0)).any())


class _Int32Check:
    """Decides whether a group of int64 tensors gives the same results in int32."""

    def __init__(self, root: Graph) -> None:
        self._root = root

    @cached_property
    def _proved(self) -> Ranges:
        return Ranges(self._root)

    @cached_property
    def _usual(self) -> Ranges:
        return Ranges(self._root, usual=True)

    def overflowing(self, group: Group) -> Value | None:
        """Returns a tensor that leaves the range of int32 even on ordinary inputs, or None."""
        bounds = self._slice_bounds(group)
        read = [node.inputs[port] for node, port in group.uses if (node, port) not in bounds]
        computed = [value for value in group.made if not value.produced_by(*_MOVING) or value.uses.keys() - bounds]
        doubtful = (value for value in (*read, *computed) if not self._proved[value].is_within(_INT32))
        return next((value for value in doubtful if not self._usual[value].is_within(_INT32)), None)

    def unproved(self, group: Group) -> Value | None:
        """Returns a tensor whose high bits matter and are not proved to be empty, or None."""
        return next((value for value in self._needed_whole(group) if not self._fits(value, group)), None)

    def _fits(self, value: Value, group: Group) -> bool:
        """Checks a value's range. An open end of a Slice counts as fitting, since its constant is clamped."""
        pending, seen = [value], {value}
        while pending:
            part = pending.pop()
            if part.const is not None or self._proved[part].is_within(_INT32):
                continue  # `overflowing` checks the constants
            node = part.produced_by(*_MOVING)
            if node is None or part not in group.made:
                return False
            sources = [v for port, v in enumerate(node.inputs) if _is_data(node, port) and v not in seen]
            seen.update(sources)
            pending += sources
        return True

    def _needed_whole(self, group: Group) -> Iterator[Value]:
        """Yields the tensors of which more than the low 32 bits reach a result."""
        for value in group.values:
            node = value.producer
            is_exact = node is None or node.op in _KEEP_LOW_BITS or _is_integer_cast(node)
            uses = value.uses if value in group.made else [use for use in value.uses if use in group.uses]
            if (value in group.made and not is_exact) or not all(_ignores_high_bits(use, group) for use in uses):
                yield value

    def _slice_bounds(self, group: Group) -> set[Use]:
        """Returns the ports whose numbers are only passed on to the starts or ends of Slices."""
        bounds = {(node, port) for node, port in group.uses if node.is_op("Slice") and port in (1, 2)}
        pending = [node.inputs[port] for node, port in bounds]
        while pending:
            node = pending.pop().produced_by(*_MOVING)
            if node is not None and all(use in bounds for value in node.outputs for use in value.uses):
                ports = {(node, port) for port in range(len(node.inputs)) if _is_data(node, port)} - bounds
                bounds |= ports
                pending += [node.inputs[port] for _, port in ports]
        return bounds


def _is_data(node: Node, port: int) -> bool:
    """Checks whether a port of an op that moves data holds the elements, and not their places."""
    return port == 0 or node.op == "Concat" or (node.op, port) == ("Pad", 2)


def _is_integer_cast(node: Node) -> bool:
    return node.op == "Cast" and dtype_of(node.inputs[0]) in (*INTEGERS, "bool")


def _ignores_high_bits(use: Use, group: Group) -> bool:
    """Checks whether a reader gives the same result if a number is cut to its low 32 bits, in any run that succeeds."""
    node, port = use
    if not node.domain and _SIZE_PORTS.get(node.op) == port:
        return True
    if use not in group.uses:
        return False
    if node.op == "Cast":
        return dtype_of(node.output) in INTEGERS - {"int64", "uint64"}
    return node.is_sink or (node.op in _KEEP_LOW_BITS and (node.op not in _MOVING or _is_data(node, port)))
