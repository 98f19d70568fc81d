"""Looks for inputs that take each If both ways."""

from collections.abc import Callable
from functools import partial
from itertools import islice

from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.runtime.inputs.cases import CaseFinder
from graphmill.engine.runtime.runner import RunError, Runner, Values

_EXTRA_CASES_FOR_NESTED_IFS = 4
Branch = tuple[Node, bool]


def cover_branches(model: Model, finder: CaseFinder, open_edited: Callable[..., Runner]) -> list[str]:
    """Add cases that reach further branches. Returns the main graph's branches that none reaches."""
    ifs = [node for node in model.graph.all_nodes() if node.is_op("If") and node.inputs[0].const is None]
    outer = [node for node in ifs if node.graph is model.graph]
    if len(ifs) > len(outer):  # their conditions cannot be made outputs, so we can only vary the inputs more
        for feed in islice(finder.further_feeds(), _EXTRA_CASES_FOR_NESTED_IFS):
            finder.add(feed)
    if not outer:
        return []
    untaken = dict.fromkeys((node, side) for node in outer for side in (True, False))
    try:
        probe = open_edited(model, partial(_cut_to_conditions, names={node.inputs[0].name for node in outer}))
    except RunError:
        return []
    for branch in [branch for case in finder.cases for branch in _taken(probe, case.feed, outer)]:
        untaken.pop(branch, None)
    for feed in finder.further_feeds() if untaken else ():
        new = [branch for branch in _taken(probe, feed, outer) if branch in untaken] if untaken else []
        if new and finder.add(feed):
            untaken = {branch: None for branch in untaken if branch not in new}
    return [f"{node.name}/{'then' if side else 'else'}_branch" for node, side in untaken]


def _taken(probe: Runner, feed: Values, ifs: list[Node]) -> list[Branch]:
    try:
        conditions = probe.run(feed)
    except RunError:
        return []
    return [(node, bool(conditions[node.inputs[0].name].all())) for node in ifs]


def _cut_to_conditions(model: Model, names: set[str]) -> None:
    graph = model.graph
    conditions = [value for value in graph.values() if value.name in names]
    graph.set_outputs(conditions, [value if value in graph.inputs else Value(value.name) for value in conditions])
    for node in reversed(graph.nodes):
        if not any(value.uses for value in node.outputs):
            graph.erase(node)
    for value in [value for value in graph.constants if not value.uses]:
        graph.remove_constant(value)
