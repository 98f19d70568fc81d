"""Checks a memory plan against the graph, using only the rows of the report.

The check remembers which write last covered each byte. A write must follow every use of the tensor that it replaces. It
then also follows the uses of all earlier tensors on those bytes.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from graphmill.engine.ir import Graph, Model, Node, TensorType, Value
from graphmill.engine.ir.naming import tensor_name
from graphmill.engine.ops import DIALECTS, Effect, Trait, has_trait, op_info
from graphmill.engine.ops.effects import effect_of
from graphmill.engine.ops.stateful import is_reference, written_ports
from graphmill.engine.report.schedule import Buffer, MemoryReport, StreamsReport
from graphmill.engine.verify.plans.replay import PlanFault, Precedence, Replay, Replays, replays

_Steps = tuple[int, ...] | None
"""The last use of a tensor on each stream. None means that the tensor stays in use."""


@dataclass(slots=True, eq=False)
class _Write:
    name: str
    step: int
    start: int
    end: int
    uses: _Steps
    value: Value | None = None
    reuses: str | None = None


def check_memory_plan(
    model: Model, plan: MemoryReport, types: Mapping[Value, TensorType], streams: StreamsReport | Replays | None = None
) -> None:
    """Raises unless the plan lists every computed tensor, and no two that may be live at once overlap.

    `streams` is the stream plan, or the replay of it that its checker made.
    """
    buffers = {(row.graph, row.producer, row.tensor): row for row in plan.buffers}
    if len(buffers) != len(plan.buffers):
        raise PlanFault("a tensor has two buffers")
    unsized = {(row.graph, row.producer, row.tensor) for row in plan.unknown_size}
    in_variables = {(row.graph, row.producer, row.tensor) for row in plan.in_variables}
    from_weights = {(row.graph, row.producer, row.tensor) for row in plan.from_weights}
    apart: set[Value] = set()
    extents: dict[Graph, tuple[int, int]] = {}
    held = _held_in_variables(model.graph) if in_variables else set()
    for path, graph, replay in reversed(streams if isinstance(streams, list) else replays(model.graph, streams)):
        uses, writes = _TensorUsers(replay), list(_writes_of_bodies(replay, extents))
        for step, node in enumerate(replay.nodes):
            for value in node.outputs:
                key = (path, node.name, tensor_name(value))
                if (row := buffers.pop(key, None)) is not None:
                    _check_buffer(row, value, types[value], plan)
                    writes.append(
                        _Write(key[2], step, row.offset, row.offset + row.bytes, uses.of[value], value, row.reuses)
                    )
                elif key in in_variables:
                    if value not in held:
                        raise PlanFault(f"nothing puts tensor {key[2]!r} into a variable")
                elif key in from_weights:
                    apart.add(value)
                elif key not in unsized and (value.name or value.uses):
                    raise PlanFault(f"tensor {key[2]!r} has no buffer")
        writes = sorted((write for write in writes if write.start < write.end), key=lambda write: write.step)
        _check_overwrites(writes, replay, uses)
        if writes:
            extents[graph] = min(write.start for write in writes), max(write.end for write in writes)
    for row in buffers.values():
        raise PlanFault(f"no task computes tensor {row.tensor!r}")
    _check_depend_on_weights(model, apart)


def _check_depend_on_weights(model: Model, values: set[Value]) -> None:
    """Raises unless every path back from these values passes only pure nodes, and ends at a constant."""
    pending, seen = sorted(values, key=tensor_name), set(values)
    for value in pending:
        node = value.producer
        if node is None or effect_of(node, model) is not Effect.PURE or not node.reads():
            raise PlanFault(f"a tensor that is listed as computed from weights depends on {tensor_name(value)!r}")
        sources = [source for source in node.reads() if source.const is None and source not in seen]
        seen.update(sources)
        pending += sources


def _held_in_variables(root: Graph) -> set[Value]:
    held: set[Value] = set()
    for node in root.all_nodes():
        if has_trait(node, Trait.VARIABLE) or (_returns_first_input(node) and node.inputs[0] in held):
            held.update(node.outputs[:1])
        held.update(value for value in node.outputs if value.marks.assign_var_name is not None)
    return held


def _check_buffer(row: Buffer, value: Value, type: TensorType, plan: MemoryReport) -> None:
    if row.bytes != type.nbytes:
        raise PlanFault(f"tensor {row.tensor!r} has {row.bytes} bytes, but takes {type.nbytes}")
    if row.offset < 0 or row.offset % plan.alignment or row.offset + row.bytes > plan.arena_bytes:
        raise PlanFault(f"tensor {row.tensor!r} is not aligned, or lies outside the arena")
    if value.marks.assign_var_name is not None:
        raise PlanFault(f"tensor {row.tensor!r} belongs in variable {value.marks.assign_var_name!r}")


def _writes_of_bodies(replay: Replay, extents: Mapping[Graph, tuple[int, int]]) -> Iterator[_Write]:
    """Yields the arena ranges of subgraphs, as writes of their parent nodes."""
    for step, node in enumerate(replay.nodes):
        spans = [extents[body] for body in node.subgraphs.values() if body in extents] if node.subgraphs else []
        if spans and has_trait(node, Trait.BRANCH):
            spans = [(min(start for start, _ in spans), max(end for _, end in spans))]
        for start, end in spans:
            yield _Write(f"a subgraph of {node.name}", step, start, end, (step,))


class _TensorUsers:
    """Finds the steps that use each tensor: its producer, its readers, and the users of any possible view of it."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self.of: dict[Value, _Steps] = {}
        self._viewers = {node for node in replay.nodes if _may_make_views(node)}
        for node in reversed(replay.nodes):
            for value in node.outputs:
                self.of[value] = self.excluding(value, None)

    def excluding(self, value: Value, successor: Value | None) -> _Steps:
        """Returns the uses of a value, without the read that computes `successor`."""
        assert value.producer is not None
        step_of, streams, graph = self._replay.steps, self._replay.streams, value.producer.graph
        steps = [step_of[value.producer]]
        for nested, port in value.uses:
            reader = nested if nested.graph is graph else nested.within(graph)
            if reader is None or (step := step_of.get(reader)) is None:
                return None  # it is an output, or a taskless node reads it at a time that no plan fixes
            if successor is None or reader is not successor.producer:
                steps.append(step)
            for view in _views(reader, port) if reader is nested and reader in self._viewers else ():
                if view is not successor:
                    if (through := self.of[view]) is None:
                        return None
                    steps += through
        steps.sort()
        return tuple(dict(zip(map(streams.__getitem__, steps), steps, strict=False)).values())


def _may_make_views(node: Node) -> bool:
    """A quick test that spares most nodes the search for their views."""
    return bool(op_info(node.op, node.domain).traits or written_ports(node) or any(map(is_reference, node.outputs)))


def _views(reader: Node, port: int) -> list[Value]:
    if has_trait(reader, Trait.FORWARDS):
        return reader.outputs
    passes_on = port == 0 and _returns_first_input(reader)
    return [value for value in reader.outputs if (passes_on and value.port == 0) or is_reference(value)]


def _returns_first_input(node: Node) -> bool:
    is_view = node.domain in DIALECTS and has_trait(node, Trait.VIEW)  # an ONNX view always writes its output
    return bool(node.inputs) and (is_view or bool(written_ports(node)))


def _check_overwrites(writes: list[_Write], replay: Replay, uses: _TensorUsers) -> None:
    pairs = list(_overwrites(writes))
    precedences: list[Precedence] = []
    for old, new in pairs:
        steps = (
            uses.excluding(old.value, new.value) if new.reuses and old.value and _is_in_place(old, new) else old.uses
        )
        if steps is None:
            raise PlanFault(f"{new.name!r} overwrites {old.name!r}, which is an output")
        precedences.append((steps, new.step))
    if (unmet := replay.first_unmet(precedences)) is not None:
        (old, new), user = pairs[unmet[0]], replay.nodes[unmet[1]]
        raise PlanFault(f"{new.name!r} overlaps {old.name!r}, which node {user.name!r} may still be using")


def _is_in_place(old: _Write, new: _Write) -> bool:
    if new.value is None or new.value.producer is None or (port := new.value.marks.inplace_input) is None:
        return False
    return new.reuses == old.name and new.value.producer.input(port) is old.value and new.start == old.start


def _overwrites(writes: list[_Write]) -> Iterator[tuple[_Write, _Write]]:
    """Yields each pair of an earlier write and a write that replaces some of its bytes.

    `occupants[i]` is the write that holds the bytes from `edges[i]` to the next edge.
    """
    edges: list[int] = [0]
    occupants: list[_Write | None] = [None]
    for write in writes:
        first, stop = bisect_right(edges, write.start) - 1, bisect_left(edges, write.end)
        for old in occupants[first:stop]:
            if old is not None:
                yield old, write
        low = first if edges[first] == write.start else first + 1
        high = stop + 1 if stop < len(edges) and edges[stop] == write.end else stop
        occupants[low:high] = [write, occupants[high - 1]]
        edges[low:high] = [write.start, write.end]
