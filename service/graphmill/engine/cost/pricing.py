"""The costs of a job's nodes: from its profile, their own marks, a measurement or an estimate."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from graphmill.engine.cost.durations import Costs, node_costs
from graphmill.engine.cost.node_matching import Match, match_profile
from graphmill.engine.cost.profile import read_profile
from graphmill.engine.errors import InvalidProfileError
from graphmill.engine.formats import load_input
from graphmill.engine.ir import ONNX, Model, Node, TensorType, Value
from graphmill.engine.job import Job
from graphmill.engine.ops.effects import is_task
from graphmill.engine.report.schedule import CostReport, ProfileMatch
from graphmill.engine.spec.schedule import DeviceSpec

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Prices:
    costs: Costs
    report: CostReport


def price(
    job: Job,
    model: Model,
    types: Mapping[Value, TensorType],
    device: DeviceSpec | None = None,
    measured: Mapping[Node, float] | None = None,
) -> Prices:
    tasks = list(filter(is_task, model.graph.all_nodes()))
    match = None if job.files.profile is None else _matched(job, model, read_profile(job.files.profile), tasks)
    costs = node_costs(model, types, device, match.micros if match else None, measured)
    estimated = (node for node in tasks if costs.sources[node] == "roofline" and not node.subgraphs)
    report = CostReport(
        sources=dict(sorted(Counter(costs.sources.values()).items())),
        unsized_nodes=sum(
            any(types[value].nbytes is None for value in node.outputs if value.uses) for node in estimated
        ),
    )
    if match is not None:
        count = len(match.micros)
        report.profile = ProfileMatch(matched_nodes=count, share=count / len(tasks), unused_names=len(match.unused))
    return Prices(costs, report)


def _matched(job: Job, model: Model, durations: dict[str, float], tasks: list[Node]) -> Match:
    match = match_profile(durations, tasks)
    if match.unused and model.dialect == ONNX and (aliases := _runtime_names(load_input(job))):
        # The names that we give to nameless nodes look like the runtime's, so one reading has to hold for all.
        ours = set(aliases.values())
        if sum(name in aliases for name in durations) > sum(name in ours for name in durations):
            kept = (name for name in durations if name in aliases or name not in ours)
            match = match_profile({aliases.get(name, name): durations[name] for name in kept}, tasks)
    if not match.micros:
        raise InvalidProfileError(
            f"the profile matches no node: it names {_some(durations)}, "
            f"while the result graph has {_some(node.name for node in tasks)}"
        )
    return match


def _runtime_names(original: Model) -> dict[str, str]:
    """ONNX Runtime calls a nameless node by its op and its place among the nodes that are not constants."""
    tasks = filter(is_task, original.graph.nodes)
    return {f"{node.op}_{place}": node.name for place, node in enumerate(tasks) if not node.source.name}


def _some(names: Iterable[str]) -> str:
    shown = [repr(name[:100]) for name in islice(names, _NAMES_SHOWN + 1)]
    return ", ".join(shown[:_NAMES_SHOWN]) + (", ..." if len(shown) > _NAMES_SHOWN else "") or "no tasks"
