"""Plans the memory of a whole model. The tensors of a subgraph lie in a block that is live while its parent runs."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from graphmill.engine.ir import Graph, Model, Node, TensorType, Value
from graphmill.engine.ops import DIALECTS, Trait, has_trait, op_info
from graphmill.engine.ops.aliases import variable_homes
from graphmill.engine.ops.effects import nodes_on_weights
from graphmill.engine.ops.stateful import is_reference, written_ports
from graphmill.engine.plan.memory.arena import Block, plan_arena
from graphmill.engine.plan.streams.happens_before import HappensBefore, Uses
from graphmill.engine.plan.streams.stream_plan import StreamPlan
from graphmill.engine.plan.tasks import FrozenGraph, freeze, with_tensors

Types = Mapping[Value, TensorType]


@dataclass(slots=True)
class Placement:
    """The position of one tensor in the arena."""

    value: Value
    offset: int
    bytes: int
    reuses: Value | None
    first: int
    uses: Uses | None
    """The uses, counted in steps of the graph that the plan is for."""


@dataclass
class MemoryPlan:
    size: int = 0
    lower_bound: int = 0
    placements: list[Placement] = field(default_factory=list)
    unknown_size: list[Value] = field(default_factory=list)
    in_variables: dict[Value, str] = field(default_factory=dict)
    from_weights: list[Value] = field(default_factory=list)


def plan_memory(model: Model, types: Types, alignment: int, streams: StreamPlan | None = None) -> MemoryPlan:
    """Returns a memory plan. Without `streams`, it assumes that the nodes run one at a time in their stored order."""
    plans: dict[Graph, MemoryPlan] = {}
    variables, weights = variable_homes(model.graph), nodes_on_weights(model)
    for graph in reversed(list(model.graph.graphs())):
        frozen = with_tensors(graph, freeze(graph) if streams is None else streams.graphs[graph].frozen, types)
        plans[graph] = _GraphAllocator(frozen, alignment, streams, graph).plan(plans, variables, weights)
    return plans[model.graph]


class _GraphAllocator:
    def __init__(self, frozen: FrozenGraph, alignment: int, streams: StreamPlan | None, graph: Graph) -> None:
        self._frozen, self._alignment = frozen, alignment
        self._steps = list(range(len(frozen.dag)))
        if streams is None:
            self._happens_before = HappensBefore([0] * len(frozen.dag))
        else:
            graph_plan = streams.graphs[graph]
            self._steps = graph_plan.schedule.steps()
            events = [(self._steps[recorded], self._steps[waiter]) for recorded, waiter in graph_plan.events]
            self._happens_before = HappensBefore(
                [graph_plan.schedule.streams[task] for task in graph_plan.schedule.order], events
            )
        self._lifetimes = _Lifetimes(frozen, self._steps, self._happens_before.streams)
        self._plan = MemoryPlan()
        self._blocks: list[Block] = []
        self._contents: list[list[Placement]] = []
        """The tensors in each block, with offsets from the start of the block."""
        self._open: dict[Value, int] = {}
        """The block of each tensor that nothing has overwritten yet."""

    def plan(
        self, bodies: Mapping[Graph, MemoryPlan], variables: Mapping[Value, str], weights: Set[Node]
    ) -> MemoryPlan:
        for value, tensor in zip(self._frozen.values, self._frozen.dag.tensors, strict=True):
            if tensor.producer is None:
                continue
            if value in variables:
                self._plan.in_variables[value] = variables[value]
            elif tensor.bytes is None:
                self._plan.unknown_size.append(value)
            elif value.producer in weights:
                self._plan.from_weights.append(value)
            else:
                self._add_tensor(value, tensor.bytes, self._steps[tensor.producer])
        for node, step in zip(self._frozen.nodes, self._steps, strict=True):
            if node.subgraphs:
                self._add_bodies(
                    [bodies[body] for body in node.subgraphs.values()], step, has_trait(node, Trait.BRANCH)
                )
        arena = plan_arena(self._blocks, self._happens_before)
        for contents, offset in zip(self._contents, arena.offsets, strict=True):
            for placement in contents:
                placement.offset += offset
            self._plan.placements += contents
        self._plan.size, self._plan.lower_bound = arena.size, arena.lower_bound
        return self._plan

    def _add_tensor(self, value: Value, size: int, step: int) -> None:
        aligned, uses = -(-size // self._alignment) * self._alignment, self._lifetimes.uses[value]
        reused = self._overwritable(value, aligned, step)
        if reused is None:
            index = self._add_block(Block(aligned, step, uses))
        else:
            index = self._open.pop(reused)
            self._blocks[index].uses = uses  # the old uses all precede this write, so the new ones replace them
        self._open[value] = index
        self._contents[index].append(Placement(value, 0, size, reused, step, uses))

    def _overwritable(self, value: Value, size: int, step: int) -> Value | None:
        """Returns the input that `value` is marked to overwrite, if it is large enough and no longer in use."""
        if value.producer is None or value.marks.inplace_input is None:
            return None
        offered = value.producer.input(value.marks.inplace_input)
        if offered not in self._open or size > self._blocks[self._open[offered]].size:
            return None
        others = self._lifetimes.uses_besides(offered, value, step)
        is_free = (
            others is not None and self._happens_before.first_after(others, self._happens_before.streams[step]) <= step
        )
        return offered if is_free else None

    def _add_bodies(self, bodies: list[MemoryPlan], step: int, is_choice: bool) -> None:
        """Adds one block for a node's subgraphs.

        They overlap if only one of them runs, and otherwise lie side by side.
        """
        size = max(body.size for body in bodies) if is_choice else sum(body.size for body in bodies)
        least = max(body.lower_bound for body in bodies)
        uses = {self._happens_before.streams[step]: step}
        index, base = self._add_block(Block(size, step, uses, size - least)), 0
        for body in bodies:
            for placement in body.placements:
                placement.offset += base
                placement.first, placement.uses = step, uses
            self._contents[index] += body.placements
            self._plan.unknown_size += body.unknown_size
            self._plan.from_weights += body.from_weights
            self._plan.in_variables |= body.in_variables
            base += 0 if is_choice else body.size

    def _add_block(self, block: Block) -> int:
        self._blocks.append(block)
        self._contents.append([])
        return len(self._blocks) - 1


class _Lifetimes:
    """The uses of each computed tensor of one graph.

    A view gets its own bytes and also keeps its input alive, so the plan is safe whether or not a runtime copies it.
    """

    def __init__(self, frozen: FrozenGraph, steps: Sequence[int], streams: Sequence[int]) -> None:
        """`steps` holds the step of each task, and `streams` holds the stream of each step."""
        self._direct: dict[Value, Uses | None] = {}
        self._aliases: dict[Value, list[Value]] = {}
        for value, tensor in zip(frozen.values, frozen.dag.tensors, strict=True):
            if tensor.producer is not None:
                uses = {streams[steps[tensor.producer]]: steps[tensor.producer]}
                for step in sorted(map(steps.__getitem__, tensor.readers)):
                    uses[streams[step]] = step
                self._direct[value] = None if tensor.is_output else uses
                for source in _aliased_inputs(value):
                    self._aliases.setdefault(source, []).append(value)
        self.uses = dict(self._direct)
        """The uses of each tensor and of its views. None means that the tensor outlives the graph."""
        for value in reversed(self._direct):
            if value in self._aliases:
                self.uses[value] = _joined(self.uses[each] for each in (value, *self._aliases[value]))

    def uses_besides(self, value: Value, successor: Value, step: int) -> Uses | None:
        """Returns the uses of `value` that must have ended before `successor` may overwrite it at `step`."""
        direct = self._direct[value]
        others = None if direct is None else {stream: last for stream, last in direct.items() if last != step}
        return _joined(
            [others, *(self.uses[alias] for alias in self._aliases.get(value, ()) if alias is not successor)]
        )


def _aliased_inputs(value: Value) -> list[Value]:
    """Returns the inputs of a value's producer whose buffer the value may share. An ONNX output never shares one."""
    node = value.producer
    if node is None or node.domain not in DIALECTS:
        return []
    traits = op_info(node.op, node.domain).traits
    if Trait.FORWARDS in traits or is_reference(value):
        return node.inputs
    return node.inputs[:1] if value.port == 0 and (Trait.VIEW in traits or written_ports(node)) else []


def _joined(parts: Iterable[Uses | None]) -> Uses | None:
    joined: Uses = {}
    for uses in parts:
        if uses is None:
            return None
        for stream, step in uses.items():
            joined[stream] = max(step, joined.get(stream, step))
    return joined
