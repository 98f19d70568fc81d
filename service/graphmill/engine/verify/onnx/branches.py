"""Searches for inputs that make each If node take both of its branches."""

from collections.abc import Callable
from functools import partial
from itertools import islice

from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.ops import Effect
from graphmill.engine.ops.effects import effect_of
from graphmill.engine.runtime.runner import RunError, Runner, Values
from graphmill.engine.verify.onnx.edits import expose, keep_outputs
from graphmill.engine.workload.cases import CaseFinder

_EXTRA_CASES_FOR_NESTED_IFS = 4
Branch = tuple[Node, bool]


def cover_branches(model: Model, finder: CaseFinder, open_edited: Callable[..., Runner]) -> list[str]:
    """Adds cases that reach further branches, and returns the main graph's branches that no case reaches."""
    ifs = [node for node in model.graph.all_nodes() if node.is_op("If") and not _is_fixed(node.inputs[0], model)]
    outer = [node for node in ifs if node.graph is model.graph]
    if len(ifs) > len(outer):  # a nested condition cannot be made an output, so we can only try more inputs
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


def _is_fixed(condition: Value, model: Model) -> bool:
    """Returns whether a condition is computed from constants alone, as after the spec's `constants`."""
    pending, seen = [condition], {condition}
    while pending:
        if (value := pending.pop()).const is None:
            if value.producer is None or effect_of(value.producer, model) is not Effect.PURE:
                return False
            pending += (unseen := set(value.producer.reads()) - seen)
            seen |= unseen
    return True


def _taken(probe: Runner, feed: Values, ifs: list[Node]) -> list[Branch]:
    """Returns the branch that each If takes on this feed, or nothing if the run fails."""
    try:
        conditions = probe.run(feed)
    except RunError:
        return []
    return [(node, bool(conditions[node.inputs[0].name].all())) for node in ifs]


def _cut_to_conditions(model: Model, names: set[str]) -> None:
    expose(model, names)
    keep_outputs(model, names)
