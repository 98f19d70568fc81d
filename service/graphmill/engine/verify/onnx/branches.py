"""Searches for inputs that make each If node take both of its branches."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from graphmill.engine.ir import Graph, Model, Node
from graphmill.engine.ops.effects import nodes_on_weights
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.verify.onnx.edits import expose, keep_outputs
from graphmill.engine.verify.onnx.jitter import computed_from_data
from graphmill.engine.workload.cases import CaseFinder

_EXTRA_CASES_FOR_NESTED_IFS = 4


class Branch(NamedTuple):
    node: Node
    side: str
    fails: bool = False
    """Whether inputs that take the branch were found, and the original failed on all of them."""

    def __str__(self) -> str:
        return f"{self.node.name}/{self.side}"


def cover_branches(
    model: Model, finder: CaseFinder, open_edited: Callable[..., Runner], spare: Iterable[Values]
) -> list[Branch]:
    """Adds cases that reach further branches, and returns the main graph's branches that no case reaches.

    The `spare` feeds are tried before generated ones.
    """
    ifs = [node for node in model.graph.all_nodes() if node.is_op("If") and node.inputs[0].const is None]
    fixed = nodes_on_weights(model) if ifs else set()  # as after the spec's `constants`
    ifs = [node for node in ifs if node.inputs[0].producer not in fixed]
    outer = [node for node in ifs if node.graph is model.graph]
    if len(ifs) > len(outer):  # a nested condition cannot be made an output, so we can only try more inputs
        for feed in islice(finder.further_feeds(), _EXTRA_CASES_FOR_NESTED_IFS):
            finder.add(feed)
    if not outer:
        return []
    untaken = dict.fromkeys(Branch(node, side) for node in outer for side in ("then_branch", "else_branch"))
    try:
        probe = open_edited(model, partial(_cut_to_conditions, names={node.inputs[0].name for node in outer}))
    except RunError:
        return list(untaken)
    for branch in [branch for case in finder.cases for branch in _taken(probe, case.feed, outer)]:
        untaken.pop(branch, None)
    reached: set[Branch] = set()
    for feed in chain(spare, finder.further_feeds()) if untaken else ():
        new = [branch for branch in _taken(probe, feed, outer) if branch in untaken]
        reached.update(new)
        if new and finder.add(feed):
            untaken = {branch: None for branch in untaken if branch not in new}
            if not untaken:
                break
    return [branch._replace(fails=branch in reached) for branch in untaken]


def unchecked_branch(original: Model, result: Model, untaken: list[Branch]) -> str | None:
    """Returns a doubt if the result differs from the original in a part that only an untaken branch runs."""
    from_data = computed_from_data(original.graph) if untaken else set()
    for branch in untaken:
        node = result.graph.node(branch.node.name)
        body = node.subgraphs.get(branch.side) if node else None
        if body is None and (branch.fails or branch.node.inputs[0] not in from_data):
            continue  # the rules have removed it as impossible, and the runs or the shapes agree
        if body is None or _outline(body) != _outline(branch.node.subgraphs[branch.side]):
            return f"no input reached {branch}, which differs between the models: upload a sample that takes it"
    return None


def _outline(body: Graph) -> list[object]:
    """Describes the nodes of a branch, and those before it whose results only that branch reads."""
    inside = dict.fromkeys(node for graph in body.graphs() for node in (*graph.nodes, graph.sink))
    for node in reversed(body.root.nodes):
        readers = [reader for value in node.outputs for reader in value.readers]
        if readers and all(reader in inside for reader in readers):
            inside[node] = None
    return [
        (node.op, node.changed_by, repr(node.attrs), [v.const.digest() if v.const else v.name for v in node.inputs])
        for node in inside
        if node.op != "Constant"
    ]


def _taken(probe: Runner, feed: Values, ifs: list[Node]) -> list[Branch]:
    """Returns the branch that each If takes on this feed, or nothing if the run fails."""
    try:
        conditions = probe.run(feed)
    except RunError:
        return []
    return [Branch(node, "then_branch" if conditions[node.inputs[0].name].all() else "else_branch") for node in ifs]


def _cut_to_conditions(model: Model, names: set[str]) -> None:
    expose(model, names)
    keep_outputs(model, names)
