"""Searches the lowerings of a node, and those of the nodes that they make, for the cheapest that fits the target."""

from collections.abc import Callable, Hashable
from math import prod
from typing import NamedTuple

from graphmill.engine.errors import GraphmillError
from graphmill.engine.ir import Node, Value
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.ops.effects import is_task
from graphmill.engine.rewrite.rewriter import Rewriter, Savepoint
from graphmill.engine.rewrite.rule import Rule
from graphmill.engine.shapes import shape_of
from graphmill.engine.shapes.facts import kind_of
from graphmill.engine.targets import Cause, Target

_MAX_DEPTH = 12
_MAX_TRIES = 2000
"""After this many lowerings for one node of the graph, the search takes the best that it has found."""
_LAUNCH_COST = 1000
"""What starting a node costs, as a number of elements."""
_GUESSED_DIM = 16


class Cost(NamedTuple):
    """Costs are compared field by field, so an exact lowering wins over any approximation."""

    error: float
    """The sum of the approximations' bounds."""
    approximations: int
    border_reshapes: int
    """The number of Reshapes that fit only once they are merged with a neighbour."""
    work: int


class AppliedLowering(NamedTuple):
    """One lowering that was applied, and the state of the graph after it."""

    rule: Rule
    after: Savepoint


class LoweringSearch:
    def __init__(
        self,
        rewrite: Rewriter,
        rules_for: Callable[[Node], list[Rule]],
        on_failure: Callable[[Rule, Node, Exception], None],
    ) -> None:
        """`rules_for` returns the rules that may replace a node. `on_failure` is told of each rule that raises."""
        self._rewrite, self._rules_for, self._on_failure = rewrite, rules_for, on_failure
        self._target = rewrite.target
        self._best: dict[Hashable, tuple[Rule, Cost]] = {}
        """The lowering that won for each kind of node. Most models repeat a few kinds many times."""
        self._steps: list[AppliedLowering] = []
        self._tries = 0
        self._border: set[str] = set()
        """The names of the tensors above the target's rank that a new Reshape may read or write."""
        self._worth_lowering: dict[Node, bool] = {}
        """For each node of a region above the target's rank, whether the region is to be lowered."""

    def lower(self, node: Node) -> list[AppliedLowering]:
        """Replaces a node with ones that the target takes. Returns the steps, or none if it left the node as it is."""
        rewrite, target = self._rewrite, self._target
        if not self._could_fit(node) or self._is_inside_fallback(node):
            return []
        leaves_reshapes = self._may_leave_reshapes(node)
        start, refusals = rewrite.savepoint(), rewrite.budget.refusals
        cost = self._start(node, leaves_reshapes=leaves_reshapes)
        if cost is None and rewrite.budget.refusals > refusals:
            target.explain(node, "one of its lowerings would pass the size budget", "raise `optimize.size_budget`")
        if cost is not None and cost.approximations and not target.approximate:
            description = rewrite.approximations[0].description
            rewrite.roll_back(start)
            target.explain(node, f"it fits only with an approximation: {description}", "allow `approximate`")
            return []
        return [] if cost is None else self._steps

    def forget_regions(self) -> None:
        """Lets each region above the target's rank be judged again, since other rules may have changed it."""
        self._worth_lowering.clear()

    def _could_fit(self, node: Node) -> bool:
        """No lowering can change a node's placement, or make its output static unless a body or a sequence hid that."""
        causes = {obstacle.cause for obstacle in self._target.obstacles(node)}
        if Cause.PLACEMENT in causes or not self._target.own_obstacles(node):
            return False
        if node.subgraphs or "Sequence" in node.op:
            return True
        outputs = [value for value in node.outputs if value.uses] if Cause.DYNAMIC in causes else []
        return not any(found.cause is Cause.DYNAMIC for v in outputs for found in self._target.value_obstacles(v))

    def _is_inside_fallback(self, node: Node) -> bool:
        """Checks whether lowering a node would only cut a part of the fallback engine in two.

        Lowering therefore works inward from the borders of those parts.
        """
        partition, target = self._rewrite.spec.partition, self._target
        if partition is None or partition.by != "engine" or not target.lacks_only_the_op(node):
            return False
        before, after = [other for other in node.predecessors() if is_task(other)], node.successors()
        return bool(before and after) and all(map(target.lacks_only_the_op, (*before, *after)))

    def _may_leave_reshapes(self, node: Node) -> bool:
        """Checks whether a node's lowering may leave Reshapes above the target's rank, for later merging.

        They fit only once they are merged with their neighbours', so a region of such tensors is lowered as a whole,
        and only if more nodes come to fit than Reshapes stay at its border.
        """
        target = self._target
        if self._rewrite.spec.optimize is None or node.is_op("Reshape") or not _tensors_above_rank(node, target):
            return False
        if node not in self._worth_lowering:
            nodes, tensors = _rank_region(node, target)
            lowered = {member for member in nodes if member.is_op("Reshape") or self._can_lower(member)}
            ends = ({value.producer, *value.readers} for value in tensors)
            border = sum(not members <= lowered and not members.isdisjoint(lowered) for members in ends)
            self._worth_lowering.update(dict.fromkeys(nodes, len(lowered) > border))
        return self._worth_lowering[node]

    def _can_lower(self, node: Node) -> bool:
        start = self._rewrite.savepoint()
        cost = self._start(node, leaves_reshapes=True) if self._could_fit(node) else None
        self._rewrite.roll_back(start)
        return cost is not None and (self._target.approximate or not cost.approximations)

    def _start(self, node: Node, *, leaves_reshapes: bool) -> Cost | None:
        self._steps, self._tries = [], 0
        self._border = {value.name for value in _tensors_above_rank(node, self._target)} if leaves_reshapes else set()
        cost = self._search(node, ())
        self._rewrite.floor = None
        return cost

    def _search(self, node: Node, ancestors: tuple[Hashable, ...]) -> Cost | None:
        """Applies the cheapest lowering of a node that fits, and returns its cost. Without one it changes nothing."""
        rewrite, own_kind = self._rewrite, kind_of(node)
        kind = own_kind, tuple(value.producer and value.producer.op for value in node.inputs)
        # Meeting a node of the same kind on the same tensors of the graph again means that the lowerings form a cycle.
        identity = (own_kind, *(None if rewrite.has_made(value) else value for value in node.inputs))
        if identity in ancestors or len(ancestors) == _MAX_DEPTH:
            return None
        ancestors = (*ancestors, identity)
        start, step_count = rewrite.savepoint(), len(self._steps)
        last_tried = None

        def attempt(rule: Rule) -> Cost | None:
            nonlocal last_tried
            last_tried = rule
            rewrite.roll_back(start)
            del self._steps[step_count:]
            return self._try(rule, node, start, ancestors)

        rules = self._rules_for(node)
        known, known_cost = self._best.get(kind, (None, None))
        # An exact lowering may apply here although it did not for another node of this kind, so look for one.
        is_settled = known_cost is not None and (not known_cost.approximations or self._tries >= _MAX_TRIES)
        if is_settled and known in rules and attempt(known) == known_cost:
            return known_cost
        costs = {rule: cost for rule in rules if self._tries < _MAX_TRIES and (cost := attempt(rule)) is not None}
        if costs:
            best = min(costs, key=costs.__getitem__)
            self._best[kind] = best, costs[best]
            if (cost := costs[best] if best is last_tried else attempt(best)) is not None:
                return cost
        rewrite.roll_back(start)
        del self._steps[step_count:]
        return None

    def _try(self, rule: Rule, node: Node, start: Savepoint, ancestors: tuple[Hashable, ...]) -> Cost | None:
        """Applies one lowering, and lowers what it made. Returns None if the result does not fit."""
        rewrite = self._rewrite
        self._tries += 1
        if not self._apply(rule, node, start):
            return None
        self._steps.append(AppliedLowering(rule, rewrite.savepoint()))
        if not self._lower_all(rewrite.made_since(start), ancestors):
            return None
        if rewrite.budget.pending > 0 and not rewrite.can_afford(0):
            return None
        made_nodes, approximations = rewrite.made_since(start), rewrite.approximations[start.approximations :]
        return Cost(
            sum(approximation.bound or 0 for approximation in approximations),
            len(approximations),
            sum(made.is_op("Reshape") and not self._target.takes(made) for made in made_nodes),
            sum(map(_work, made_nodes)),
        )

    def _lower_all(self, made_nodes: list[Node], ancestors: tuple[Hashable, ...]) -> bool:
        """Lowers the nodes that a lowering made, and tells whether they all fit afterwards.

        A node whose output the target cannot hold, such as a mask, is gone once its readers are lowered.
        """
        waiting = []
        for made in made_nodes:
            if made.graph is None or self._target.takes(made):
                continue
            if self._search(made, ancestors) is None and not self._is_border_reshape(made):
                if not any(self._target.value_obstacles(made.output)):
                    return False
                waiting.append(made)
        return all(made.graph is None for made in waiting)

    def _apply(self, rule: Rule, node: Node, start: Savepoint) -> bool:
        rewrite = self._rewrite
        rewrite.at(node)
        rewrite.rule_name, rewrite.floor = rule.name, start
        try:
            if not rule.apply(node, rewrite):
                return False
            rewrite.sweep()
            rewrite.check_legality(rewrite.made_since(start))
        except (MemoryError, OSError, GraphmillError):
            raise
        except Exception as error:
            self._on_failure(rule, node, error)
            return False
        return node.graph is None or self._target.takes(node)

    def _is_border_reshape(self, node: Node) -> bool:
        """Checks for a Reshape whose only fault is the rank of a tensor that the lowered node already had."""
        if not node.is_op("Reshape") or any(found.cause is not Cause.RANK for found in self._target.obstacles(node)):
            return False
        too_high = [value for value in (node.inputs[0], node.output) if any(self._target.value_obstacles(value))]
        return all(value.name in self._border for value in too_high)


def _work(node: Node) -> int:
    """Estimates a node's cost from the elements that it writes, or the products that it adds up."""
    if has_trait(node, Trait.VIEW):
        return _LAUNCH_COST
    dims = list(shape_of(node.output) or ())
    if node.is_op("MatMul", "Gemm"):
        dims += (shape_of(node.inputs[0]) or ())[-1:]
    elif node.is_op("Conv"):
        dims += (shape_of(node.inputs[1]) or ())[1:]
    return _LAUNCH_COST + prod(dim if isinstance(dim, int) else _GUESSED_DIM for dim in dims)


def _tensors_above_rank(node: Node, target: Target) -> list[Value]:
    """Returns the node's computed inputs and outputs that have too many axes."""
    return [
        value
        for value in (*node.reads(), *node.outputs)
        if value.const is None and any(found.cause is Cause.RANK for found in target.value_obstacles(value))
    ]


def _rank_region(start: Node, target: Target) -> tuple[list[Node], list[Value]]:
    """Returns the nodes that tensors above the target's rank join to this one, and those tensors."""
    nodes, tensors, pending = {start: None}, dict[Value, None](), [start]
    while pending:
        for value in _tensors_above_rank(pending.pop(), target):
            if value not in tensors:
                tensors[value] = None
                found = [n for n in (value.producer, *value.readers) if n and not n.is_sink and n not in nodes]
                nodes.update(dict.fromkeys(found))
                pending += found
    return list(nodes), list(tensors)
