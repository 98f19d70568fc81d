"""How long each task takes, from the best source that knows it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import fsum

from graphmill.engine.cost.flops import node_flops
from graphmill.engine.errors import LimitExceededError
from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.ops import stateful as ops
from graphmill.engine.ops.effects import is_task
from graphmill.engine.spec.schedule import DeviceSpec

MAX_COST_US = 1e18

_TOUCH_NO_ELEMENTS = {"Flatten", "Identity", "Reshape", "Shape", "Size", "Squeeze", "Unsqueeze"}
_READ_WHAT_THEY_WRITE = {"Gather", "GatherElements", "GatherND", "Slice"}
_RUN_ONE_BODY = {"If", "StatelessIf", "Case", "StatelessCase"}


@dataclass
class Costs:
    """For every task of a model, subgraphs included."""

    micros: dict[Node, float] = field(default_factory=dict)
    sources: dict[Node, str] = field(default_factory=dict)
    """`profile`, `cost_us`, `measured` or `roofline`."""


def node_costs(
    model: Model,
    types: Mapping[Value, TensorType],
    device: DeviceSpec | None = None,
    profiled: Mapping[Node, float] | None = None,
    measured: Mapping[Node, float] | None = None,
) -> Costs:
    """An estimated node with subgraphs costs a launch and its bodies on one stream, with a loop run once."""
    costs, device, profiled, measured = Costs(), device or DeviceSpec(), profiled or {}, measured or {}
    for graph in reversed(list(model.graph.graphs())):
        for node in filter(is_task, graph.nodes):
            if node in profiled:
                source, micros = "profile", profiled[node]
            elif node.marks.cost_us is not None:
                source, micros = "cost_us", node.marks.cost_us
            elif node in measured:
                source, micros = "measured", measured[node]
            elif node.subgraphs:
                bodies = [fsum(costs.micros.get(inner, 0) for inner in body.nodes) for body in node.subgraphs.values()]
                source, micros = "roofline", device.launch_us + time_in_bodies(node, bodies)
            else:
                source, micros = "roofline", roofline(node, types, device)
            if micros > MAX_COST_US:
                raise LimitExceededError(f"node {node.name!r} costs more than {MAX_COST_US:g} us, by its {source}")
            costs.sources[node], costs.micros[node] = source, float(micros)
    return costs


def runs_one_body(owner: Node) -> bool:
    return owner.op in _RUN_ONE_BODY and (owner.domain == "" or owner.domain in ops.DIALECTS)


def time_in_bodies(owner: Node, bodies: list[float]) -> float:
    return max(bodies) if runs_one_body(owner) else fsum(bodies)


def roofline(node: Node, types: Mapping[Value, TensorType], device: DeviceSpec) -> float:
    """A launch, plus the slower of computing and moving. What has no known size counts as nothing."""
    flops, moved = (min(count or 0, 10**100) for count in (node_flops(node, types), _bytes_moved(node, types)))
    return device.launch_us + max(flops / device.flops, moved / device.bandwidth) * 1e6


def _bytes_moved(node: Node, types: Mapping[Value, TensorType]) -> int:
    if node.is_op(*_TOUCH_NO_ELEMENTS):
        return 0
    written = sum(types.get(value, value.type).nbytes or 0 for value in node.outputs)
    if node.is_op(*_READ_WHAT_THEY_WRITE):
        return 2 * written
    return written + sum(types.get(value, value.type).nbytes or 0 for value in dict.fromkeys(node.inputs))
