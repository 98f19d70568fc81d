"""Keeps rules from making nodes that a target does not take."""

from collections import Counter
from collections.abc import Iterable
from copy import copy

from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.ops.effects import is_task
from graphmill.engine.rewrite.guards import Edit, Veto
from graphmill.engine.rewrite.rule import Phase
from graphmill.engine.spec.target import TargetSpec
from graphmill.engine.targets import Cause, Obstacle, Target

Misfit = tuple[Obstacle, ...]
"""The obstacles of one node that the target does not take."""


def target_veto(model: Model, targets: list[Target]) -> Veto:
    """Returns a veto against the rewrites after which the model would fit one of these targets worse."""

    has_identity = all(target.has_op("Identity") for target in targets)

    def refuses(edit: Edit) -> bool:
        if edit.phase is Phase.LOWER:
            return False
        if not has_identity and any(node.is_sink and _needs_identity(node) for node in edit.rewired):
            return True
        if not edit.made and not edit.given_other_inputs:
            return False
        if any(map(model.function_of, edit.removed)):
            return False  # inlining shows the ops of a function, which the model already had
        return any(_fits_worse(target, edit) or _adds_vendor_op(target, edit) for target in targets)

    return refuses


def _needs_identity(sink: Node) -> bool:
    """Checks whether the writer would have to add an Identity, to give a graph's output a name of its own."""
    graph, names = sink.graph, dict[Value, str]()
    assert graph is not None
    names.update((value, value.name) for value in graph.inputs)
    return any(
        value.const is None and (value.graph is not graph or names.setdefault(value, slot.name) != slot.name)
        for value, slot in zip(graph.outputs, graph.output_slots, strict=True)
    )


def _misfits(target: Target, nodes: Iterable[Node]) -> list[Misfit]:
    return [found for node in nodes if is_task(node) and (found := target.own_obstacles(node))]


def _fits_worse(target: Target, edit: Edit) -> bool:
    """Checks whether a rewrite leaves more nodes that do not fit, or one with an obstacle that none had before.

    So a rule may rebuild a node that already did not fit, as when it folds a factor into the node's weights.
    """
    rewired = [node for node in edit.given_other_inputs if node.graph is not None and node not in edit.made]
    after = _misfits(target, [*edit.made, *rewired])
    if not after:
        return False
    earlier = [copy(node) for node in rewired]
    for node, twin in zip(rewired, earlier, strict=True):
        twin.inputs = edit.given_other_inputs[node]
    inner = (nested for node in edit.removed for nested in node.nested_nodes())
    before = _misfits(target, [*edit.removed, *inner, *earlier])
    return len(after) > len(before) or bool(_kinds(after) - _kinds(before))


def _adds_vendor_op(target: Target, edit: Edit) -> bool:
    """A target gets an op from outside the standard only if it lists that op."""
    added = {(node.domain, node.op) for node in edit.made if node.domain} if isinstance(target.spec, TargetSpec) else ()
    return any(
        not target.lists(target.qualified_name(domain, op))
        and not any(old.is_op(op, domain=domain) for node in edit.removed for old in (node, *node.nested_nodes()))
        for domain, op in added
    )


def _kinds(found: list[Misfit]) -> Counter[tuple[Cause, str | None]]:
    """Counts the nodes of each lacking op. Any other obstacle counts once, however many nodes have it."""
    counts = Counter((obstacle.cause, obstacle.subject) for misfit in found for obstacle in misfit)
    return Counter({kind: count if kind[0] is Cause.OP else 1 for kind, count in counts.items()})
