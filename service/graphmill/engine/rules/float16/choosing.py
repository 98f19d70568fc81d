"""Chooses the nodes that compute in float16, and says why each of the others stays float32."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count
from math import inf
from typing import NamedTuple

import numpy as np

from graphmill.engine.dag.min_cut import source_side
from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.ir.dtypes import INTEGERS, largest_float
from graphmill.engine.ops import Trait, ops_with
from graphmill.engine.ops.effects import is_task
from graphmill.engine.rules.lower.narrowing_groups import Group, Use, tied_ports
from graphmill.engine.shapes import dtype_of
from graphmill.engine.targets import Target

_HEADROOM = 2
"""Other inputs may give larger values than the measured ones."""
_LAYERS = {"Attention", "Conv", "ConvTranspose", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN"}
_BOUNDING = ops_with(Trait.COMPARISON) | {"Clip", "Max", "Min"}
"""These ops only compare with a constant, so a huge one may become the largest float16."""
_NEED_EXACT_COUNTS = {"Ceil", "Cos", "Floor", "Mod", "Range", "Resize", "Round", "Sin", "Upsample"}
_COST_OF_FLOAT32_NODE = 0.2
"""In Casts: up to four light nodes stay float32 to save one."""


class _Unit(NamedTuple):
    """Ports that change their dtype together: those of a node, or those that carry one tensor through control flow."""

    node: Node
    uses: list[Use]
    made: list[Value]

    @property
    def values(self) -> list[Value]:
        return [*(reader.inputs[port] for reader, port in self.uses), *self.made]


class PrecisionPlan(NamedTuple):
    group: Group
    """All that becomes float16."""
    kept: dict[Node, str]
    """Why each other node that has float32 tensors keeps them."""


def choose(model: Model, target: Target, peaks: Mapping[Value, float], least: float = 0) -> PrecisionPlan:
    """The values must hold facts. A tensor whose peak is below `least` stays float32 too."""
    units, counting = list(_units(model)), _counting_nodes(model)
    reasons = [
        "it computes sizes or positions" if unit.node in counting else _obstacle(unit, target, peaks, least)
        for unit in units
    ]
    if target.has_dtype("float32"):
        for index in _cheaper_in_float32(units, reasons):
            reasons[index] = reasons[index] or "that saves Casts"
    group, converted = Group(), {unit.node for unit in units}
    others = (node for node in model.graph.all_nodes() if node not in converted and is_task(node))
    kept = {
        node: "it has no float16 form" for node in others if "float32" in map(dtype_of, (*node.inputs, *node.outputs))
    }
    for unit, reason in zip(units, reasons, strict=True):
        if reason:
            kept[unit.node] = reason
        else:
            group.uses |= dict.fromkeys(unit.uses)
            group.made |= dict.fromkeys(unit.made)
    return PrecisionPlan(group, kept)


def _units(model: Model) -> Iterator[_Unit]:
    for node in model.graph.all_nodes():
        if node.domain or model.function_of(node) or node.attrs.get("reduction", "none") != "none":
            continue  # ONNX Runtime scatters float16 only without a reduction
        ties = [_Unit(node, *tie) for tie in tied_ports(node, model.opset, "float16")]
        ties = [tie for tie in ties if set(map(dtype_of, tie.values)) == {"float32"}]
        if node.subgraphs:
            yield from ties
        elif node.op == "Resize":  # runtimes take its region of interest only as float32
            yield from (tie for tie in ties if tie.made)
        elif ties:
            yield _Unit(node, [use for tie in ties for use in tie.uses], [value for tie in ties for value in tie.made])


def _obstacle(unit: _Unit, target: Target, peaks: Mapping[Value, float], least: float) -> str | None:
    if not target.runs_in(unit.node.op, "float16"):
        return f"{target.name} does not run {unit.node.op} in float16"
    for value in unit.values:
        if value.const is None and value.name and value not in peaks:
            return "no input reached it, so its range is not known"
        peak = peaks.get(value, 0) if value.const is None else _finite_peak(value)
        limit = largest_float("float16") / (_HEADROOM**2 if _is_square(value) else _HEADROOM)
        if peak > limit and not (value.const is not None and unit.node.op in _BOUNDING):
            return f"{value.name!r} reaches {peak:.3g}, and float16 is safe for it up to {limit:.0f}"
        if 0 < peak < least:
            return f"{value.name!r} reaches only {peak:.3g}, where float16 has few digits"
    return None


def _is_square(value: Value) -> bool:
    node = value.produced_by("Mul", "Pow", "ReduceSumSquare")
    return node is not None and (node.op != "Mul" or node.inputs[0] is node.inputs[1])


def _finite_peak(constant: Value) -> float:
    assert constant.const is not None
    sizes = np.abs(constant.const.numpy())
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def _counting_nodes(model: Model) -> set[Node]:
    """Returns the float arithmetic on integers whose results must be exact. Float16 counts only up to 2,048."""
    counts: set[Value] = set()
    pending = []
    for node in model.graph.all_nodes():
        floats = [value for value in node.inputs if dtype_of(value) == "float32" and value.const is None]
        is_cast = node.is_op("Cast")
        if (floats and counts.issuperset(floats)) or node.is_op("Range") or (is_cast and _is_integer(node.inputs[0])):
            counts.update(node.outputs)
        if node.op in _NEED_EXACT_COUNTS or (is_cast and _is_integer(node.output)):
            read = floats[1:] if node.op in ("Resize", "Upsample") else floats
            pending += [value.producer for value in read if value in counts]
            pending += [node] if read and read == floats and counts.issuperset(read) else []
    found: set[Node] = set()
    while pending:
        if (last := pending.pop()) is not None and last not in found:
            found.add(last)
            pending += [value.producer for value in last.inputs if value in counts]
    return found


def _is_integer(value: Value) -> bool:
    return dtype_of(value) in INTEGERS


def _cheaper_in_float32(units: list[_Unit], reasons: list[str | None]) -> list[int]:
    """Returns the units that stay float32 in a choice with the fewest Casts in which all layers that can are float16.

    That is a minimum cut, since a tensor needs one Cast if its producer and its readers do not all have one dtype.
    """
    numbers = count(len(units))
    float32, float16 = next(numbers), next(numbers)
    edges: list[tuple[int, int, float]] = []
    touching: dict[Value, list[int]] = defaultdict(list)
    for index, (unit, reason) in enumerate(zip(units, reasons, strict=True)):
        cost = inf if unit.node.op in _LAYERS else _COST_OF_FLOAT32_NODE
        edges.append((float32, index, inf) if reason else (index, float16, cost))
        for value in unit.values:
            touching[value] += [index] if value.const is None else []
    for value, members in touching.items():
        is_fixed = len(members) <= len(value.uses)  # its producer or a reader is in no unit
        into, out_of = next(numbers), next(numbers)
        edges.append((into, out_of, 1))
        for member in (*members, *[float32] * is_fixed):
            edges += [(member, into, inf), (out_of, member, inf)]
    return sorted(index for index in source_side(edges, float32, float16) if index < len(units))
