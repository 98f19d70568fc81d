"""Asks a target's runtime which nodes of a model it refuses, and finds them if it only refuses the whole."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path

from graphmill.engine.formats import save_model
from graphmill.engine.ir import Graph, Model, Node, Value
from graphmill.engine.ir.copying import ValueMap, copy_nodes, copy_value
from graphmill.engine.ops.effects import is_task
from graphmill.engine.runtime.errors import StoppedError
from graphmill.engine.runtime.isolation.held_files import scratch_folder
from graphmill.engine.runtime.job_runtime import JobRuntime
from graphmill.engine.runtime.protocol import Capability, Refusal
from graphmill.engine.targets.forms import TypeOf, signature

_CONVERSIONS = "QuantizeLinear", "DequantizeLinear"
_MAX_QUESTIONS = 200
_MAX_STOPS = 12
"""After this many crashes or timeouts, the search ends. One timeout ends it at once."""
_FUSED_SUFFIX = re.compile(r"(/[^/]*|_token_\d+)$")
"""ONNX Runtime names a node that it has fused or copied after one of the originals."""


@dataclass
class Answer:
    """What a runtime says of one model."""

    nodes: dict[str, str] = field(default_factory=dict)
    """The reason for each refused node, by its name."""
    forms: dict[str, str] = field(default_factory=dict)
    """The same reasons, by the `signature` of the node."""
    fault: str | None = None
    """A refusal that no node could be found for."""
    loads: bool = True
    """Whether the runtime opens the model, if only by leaving nodes to the CPU."""
    split: tuple[float, float] = (0, 0)
    """The fewest parts that the CPU and the device must get. Less is better, and nothing on the device is worst."""
    own_misfits: int = 0
    """How often the model breaks a condition that the user gave, whatever the runtime says."""


def ask(runtime: JobRuntime, model: Model, type_of: TypeOf) -> Answer:
    """A crash or a hang of the compiler counts as its refusal."""
    asker = _Asker(runtime, model, type_of)
    refusals = asker.refusals(model)
    nodes = {node.name: node for node in model.graph.all_nodes()}
    named = [(_node_meant(refusal.node, nodes), refusal) for refusal in refusals]
    is_partial = Capability.FALL_BACK in runtime.runtime.capabilities
    on_sizes = _nodes_on_sizes(model) if is_partial else set()
    answer = Answer(nodes={node.name: refusal.reason for node, refusal in named if node and node not in on_sizes})
    answer.loads = all(is_partial and refusal.node is not None for refusal in refusals)
    if unnamed := [refusal for node, refusal in named if node is None]:
        suspects = [node for node in model.graph.nodes if node.name not in answer.nodes and node not in on_sizes]
        if answer.loads:  # it names the members of Q/DQ groups, and would refuse them if they were asked about alone
            suspects = [node for node in suspects if not any(map(_is_conversion, (node, *node.predecessors())))]
        answer.nodes |= {node.name: reason for node, reason in asker.search(suspects).items()}
        answer.fault = None if answer.nodes else unnamed[0].reason
    answer.forms = {signature(nodes[name], type_of): reason for name, reason in answer.nodes.items()}
    answer.split = (inf, inf) if answer.fault else _split(model, answer.nodes)
    return answer


def refusals(runtime: JobRuntime, model: Model) -> list[Refusal]:
    """Returns the runtime's own words on a model, without a search for the nodes at fault."""
    return _Asker(runtime, model, lambda value: value.type).refusals(model)


class _Asker:
    def __init__(self, runtime: JobRuntime, model: Model, type_of: TypeOf) -> None:
        self._runtime, self._model, self._type_of = runtime, model, type_of
        self._questions = self._stops = 0
        self._refused: dict[str, str] = {}

    def refusals(self, model: Model) -> list[Refusal]:
        self._questions += 1
        try:
            with scratch_folder(self._runtime.scratch) as folder:
                return self._runtime.refusals(save_model(model, Path(folder))[0])
        except StoppedError as error:
            self._stops += 1 if error.code == "runtime_crashed" else _MAX_STOPS
            return [Refusal(str(error))]

    def search(self, nodes: Sequence[Node]) -> dict[Node, str]:
        """Returns the nodes that are refused alone. One node stands for all of its signature."""
        keys = {node: signature(node, self._type_of) for node in nodes if is_task(node) and self._is_typed(node)}
        firsts = {key: node for node, key in reversed(keys.items())}
        self._bisect([node for node, key in keys.items() if firsts[key] is node])
        return {node: self._refused[key] for node, key in keys.items() if key in self._refused}

    def _bisect(self, nodes: Sequence[Node]) -> None:
        if not nodes or self._questions > _MAX_QUESTIONS or self._stops >= _MAX_STOPS:
            return
        refusals = self.refusals(self._model_of(nodes))
        if refusals and len(nodes) == 1:
            self._refused[signature(nodes[0], self._type_of)] = refusals[0].reason
        elif refusals:
            self._bisect(nodes[: len(nodes) // 2])
            self._bisect(nodes[len(nodes) // 2 :])

    def _is_typed(self, node: Node) -> bool:
        types = (self._type_of(value) for value in (*node.reads(), *node.outputs) if value.uses)
        return all(type.dtype is not None and type.shape is not None for type in types)

    def _model_of(self, nodes: Sequence[Node]) -> Model:
        """Returns a model of these nodes, and of the Q/DQ before them, which compilers read as part of them."""
        members, pending = set(nodes), list(nodes)
        while pending:
            for value in pending.pop().reads():
                node = value.produced_by(*_CONVERSIONS) if value.const is None else None
                if node and node not in members and signature(node, self._type_of) not in self._refused:
                    members.add(node)
                    pending.append(node)
        ordered, graph, mapping = [node for node in self._model.graph.nodes if node in members], Graph("g"), ValueMap()
        for value in dict.fromkeys(value for node in ordered for value in node.reads()):
            if value.const is not None:
                mapping[value] = graph.add_constant(copy_value(value))
            elif value.producer not in members:
                mapping[value] = graph.add_input(self._declared(value))
        for node in copy_nodes(ordered, mapping):
            graph.add(node)
        ends = [value for node in ordered for value in node.outputs if value.uses and not mapping[value].uses]
        graph.set_outputs([mapping[value] for value in ends], list(map(self._declared, ends)))
        return replace(self._model, graph=graph, ir_version=max(self._model.ir_version, 4))

    def _declared(self, value: Value) -> Value:
        type = self._type_of(value)
        shape = type.shape and tuple(dim if isinstance(dim, int) else None for dim in type.shape)
        return Value(value.name, replace(type, shape=shape))


def _is_conversion(node: Node) -> bool:
    return node.is_op(*_CONVERSIONS)


def _node_meant(name: str | None, nodes: dict[str, Node]) -> Node | None:
    while name and name not in nodes and (shorter := _FUSED_SUFFIX.sub("", name)) != name:
        name = shorter
    return nodes.get(name or "")


def _nodes_on_sizes(model: Model) -> set[Node]:
    """Returns the nodes that only compute sizes. A provider leaves them to the CPU on purpose, which splits nothing."""
    found = set[Node]()
    for node in model.graph.all_nodes():
        sources = [value.producer for value in node.reads() if value.const is None]
        makes_data = node.is_op("ConstantOfShape", "Expand", "Range", "Tile")
        if node.is_op("Shape", "Size") or (sources and found.issuperset(sources) and not makes_data):
            found.add(node)
    return found


def _split(model: Model, refused: Collection[str]) -> tuple[float, float]:
    """Counts the runs of refused nodes and of other nodes, each along the path that has most of them."""
    counts: dict[Node, tuple[int, int]] = {}
    sides = {
        node: any(member.name in refused for member in (node, *node.nested_nodes()))
        for node in filter(is_task, model.graph.nodes)
    }
    for node, is_refused in sides.items():
        starts = int(is_refused), int(not is_refused)
        ways = [starts]
        for other in filter(counts.__contains__, node.predecessors()):
            is_cut = sides[other] != is_refused
            ways.append((counts[other][0] + is_cut * starts[0], counts[other][1] + is_cut * starts[1]))
        counts[node] = max(way[0] for way in ways), max(way[1] for way in ways)
    on_cpu, on_device = (max((count[side] for count in counts.values()), default=0) for side in (0, 1))
    return (on_cpu, on_device or inf) if on_cpu else (0, 0)
