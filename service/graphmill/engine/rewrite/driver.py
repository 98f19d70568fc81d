"""Applies rules, phase by phase, until none has anything left to do."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter

from graphmill.engine.errors import GraphmillError
from graphmill.engine.ir import ONNX, Graph, Model, Node, Value
from graphmill.engine.ir.model import count_nodes
from graphmill.engine.ir.sorting import sort_graphs, stable
from graphmill.engine.ops.schemas import is_too_new
from graphmill.engine.report.target import Approximation
from graphmill.engine.rewrite.budget import SizeBudget
from graphmill.engine.rewrite.guards import Veto, freeze, is_frozen, thaw
from graphmill.engine.rewrite.outline import Outline, OutlineFields, outline_fields
from graphmill.engine.rewrite.registry import phase_of
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import ANY_OP, Phase, Rule
from graphmill.engine.rewrite.search import LoweringSearch
from graphmill.engine.rewrite.spill import Spill
from graphmill.engine.rewrite.worklist import Worklist
from graphmill.engine.shapes.inference import infer_model, infer_node
from graphmill.engine.spec import JobSpec
from graphmill.engine.targets import Target

_REWRITES_PER_NODE, _REWRITES_ANYWAY = 20, 1000
_LOOP_WINDOW = 200
_FUTILE_ROUNDS = 10
"""How many rounds may make edits without leaving a smaller graph."""
_FEW_READERS = 4
_LOCAL_FUNCTION = "<function>"
"""Stands for the domain of a call, which is never the op of the same name."""


@dataclass
class RuleLog:
    """What the rules did."""

    budget: SizeBudget
    """How much they have grown the model."""
    history: list[str] = field(default_factory=list)
    """The rule of each rewrite, in order."""
    counts: Counter[str] = field(default_factory=Counter)
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    failed: dict[str, str] = field(default_factory=dict)
    looping: list[str] = field(default_factory=list)
    too_new: list[str] = field(default_factory=list)
    """The ops that were left alone, because the rules do not know their version."""
    approximations: list[Approximation] = field(default_factory=list)


def apply_rules(
    model: Model,
    rules: Sequence[Rule],
    spec: JobSpec,
    spill: Spill,
    stop_after: int | None = None,
    *,
    inferred: bool = False,
    veto: Veto | None = None,
    target: Target | None = None,
    log: RuleLog | None = None,
    first_phase: Phase = Phase.SIMPLIFY,
) -> RuleLog:
    """Rewrites a model in place, and leaves the proved facts on its values.

    `stop_after` ends the work at that point of the history, which serves to find a faulty rewrite. `inferred` says
    that the caller has already run `infer_model`. The rules of the last phase run only with a `target`. `log` is the
    log of an earlier run, which this one continues. The phases before `first_phase` get no round of their own.
    """
    sort_graphs(model.graph)
    if model.dialect == ONNX and not inferred:
        infer_model(model)
    log = log or RuleLog(SizeBudget.of(spec))
    stopped = {*log.failed, *log.looping}
    rules = [rule for rule in rules if rule.name not in stopped and (target or phase_of(rule) is not Phase.LOWER)]
    driver = _Driver(model, rules, Rewriter(model, spec, spill, veto, target), stop_after, log)
    too_new = [node for node in model.graph.all_nodes() if is_too_new(node, model)]
    driver.log.too_new = sorted({f"{node.domain}.{node.op}".removeprefix(".") for node in too_new})
    freeze(too_new, model.graph)
    model.graph.journal = driver.rewrite.journal
    try:
        driver.run(first_phase)
    finally:
        model.graph.journal = None
        thaw(model.graph)
    return driver.log


class _Driver:
    def __init__(
        self, model: Model, rules: Sequence[Rule], rewrite: Rewriter, stop_after: int | None, log: RuleLog
    ) -> None:
        self.model, self.rewrite, self.stop_after = model, rewrite, stop_after
        self.is_onnx = model.dialect == ONNX
        self.rules = [r for r in rules if model.dialect in r.dialects and not (0 < model.opset < r.min_opset)]
        self.active: list[Rule] = []
        """The rules of this phase and the earlier ones, in the order in which they are tried."""
        self.by_op: dict[tuple[str, str], list[Rule]] = {}
        self.by_outline: dict[OutlineFields, list[Rule]] = {}
        self.log, rewrite.budget = log, log.budget
        self.lowerings: dict[str, list[Rule]] = {}
        """The active lowerings of each op."""
        self.search = LoweringSearch(rewrite, self.ways_to_lower, self.fail)
        self.worklist = Worklist()
        self.stale: set[Node] = set()
        """Nodes whose facts may be improved on."""
        self.ran_at: dict[Rule | None, int] = {}
        """The history's length when each whole-graph pass, and the worklist, last began."""
        self.allowance = _REWRITES_ANYWAY + _REWRITES_PER_NODE * count_nodes(model)
        self.loop_check_at = len(log.history) + self.allowance

    def run(self, first_phase: Phase) -> None:
        for phase in list(Phase)[first_phase:]:
            active = [rule for rule in self.rules if (phase_of(rule) or Phase.SIMPLIFY) <= phase]
            if len(active) > len(self.active):
                self.activate(active)
                self.ran_at.pop(None, None)
                self.run_phase(is_last=len(active) == len(self.rules))

    def activate(self, rules: list[Rule]) -> None:
        self.active = rules
        self.by_op.clear()
        self.by_outline.clear()
        self.lowerings.clear()
        for rule in rules:
            for op in rule.ops if rule.is_lowering else ():
                self.lowerings.setdefault(op, []).append(rule)

    def run_phase(self, *, is_last: bool) -> None:
        """Runs the whole-graph passes and the worklist in turn, until none has found anything since the last edit.

        The worklist offers every node, and again the neighbours of each edit. It rarely finds more in another round
        unless a pass has changed the graph, so in that case the next phase's first round does the confirming.
        """
        steps = [*(rule for rule in self.active if not rule.ops), None]
        history, smallest, futile_rounds = self.log.history, None, 0
        while any(self.ran_at.get(step) != len(history) for step in steps):
            round_start = len(history)
            for step in steps:
                if step is None and not is_last and None in self.ran_at and len(history) == round_start:
                    return
                if self.ran_at.get(step) != len(history):
                    self.ran_at[step] = len(history)
                    self.run_step(step)
            size = sum(map(len, self.model.graph.graphs()))
            if smallest is None or size < smallest:
                smallest, futile_rounds = size, 0
            elif (futile_rounds := futile_rounds + 1) >= _FUTILE_ROUNDS:
                self.stop_looping(history[round_start:])

    def run_step(self, rule: Rule | None) -> None:
        if rule is None:
            self.run_worklist()
            return
        for graph in list(self.model.graph.graphs()):
            if rule in self.active and graph.root is self.model.graph:
                self.attempt([rule], graph, None)

    def run_worklist(self) -> None:
        rewrites = len(self.log.history)
        self.worklist.fill(self.model.graph)
        self.search.forget_regions()
        for member in self.model.graph.all_nodes():
            if member.op in ("Reshape", "Slice") and any(value.const is None for value in member.inputs[1:3]):
                self.stale.add(member)  # a later node may have shown that one of its computed sizes is not 0
        while (node := self.worklist.pop()) is not None:
            if node in self.stale:
                self.stale.remove(node)
                for value in infer_node(node, self.model):
                    self.infer_readers_again(value, value.readers)
            if node.graph is not None and (rules := self.rules_for(node)):
                self.attempt(rules, node.graph, node)
            if (
                self.lowerings
                and node.graph is not None
                and not is_frozen(node)
                and not self.rewrite.target.takes(node)
            ):
                self.log.budget.is_lowering = True
                self.lower(node.graph, node)
                self.log.budget.is_lowering = False
        if len(self.log.history) > rewrites:
            sort_graphs(self.model.graph)

    def rules_for(self, node: Node) -> list[Rule]:
        key = outline_fields(node)
        if self.model.functions and self.model.function_of(node) is not None:
            key = (_LOCAL_FUNCTION, *key[1:])
        rules = self.by_outline.get(key)
        if rules is None:
            outline = Outline(*key)
            if key[:2] not in self.by_op:
                name = node.op if key[0] in ("", self.model.dialect) else f"{key[0]}.{node.op}"
                self.by_op[key[:2]] = [
                    rule for rule in self.active if (name in rule.ops or ANY_OP in rule.ops) and not rule.is_lowering
                ]
            rules = self.by_outline[key] = [rule for rule in self.by_op[key[:2]] if rule.admits(outline)]
        return rules

    def attempt(self, rules: list[Rule], graph: Graph, node: Node | None) -> None:
        """Applies the first of these rules that fires, to a node or else to the whole graph."""
        if len(self.log.history) == self.stop_after:
            return
        rewrite, seconds, started = self.rewrite, self.log.seconds, perf_counter()
        for rule in rules:
            rewrite.begin(graph, node)
            rewrite.rule_name, changes = rule.name, 0
            try:
                if outcome := rule.function(graph, rewrite) if node is None else rule.apply(node, rewrite):
                    changes = self.commit(rule, outcome, graph, node)
            except (MemoryError, OSError, GraphmillError):
                raise  # these are the job's trouble, not the rule's
            except Exception as error:
                self.fail(rule, node or graph, error)
            if changes:
                self.follow_up(queue_neighbours=node is not None)
                self.record(rule, changes)
                self.log.approximations += rewrite.approximations
                rewrite.end(undo=False)
            else:
                rewrite.undo()
            now = perf_counter()
            seconds[rule.name] += now - started
            started = now
            if changes:
                return

    def ways_to_lower(self, node: Node) -> list[Rule]:
        """Returns the lowerings of a node's op. A node that reads only constants may also be folded."""
        if self.model.function_of(node) is not None:
            return []
        name = self.rewrite.target.qualified_name(node.domain, node.op)
        is_constant = all(value.const is not None for value in node.reads())
        folding = [rule for rule in self.rules_for(node) if ANY_OP in rule.ops] if is_constant else []
        return [*self.lowerings.get(name, ()), *self.lowerings.get(ANY_OP, ()), *folding]

    def lower(self, graph: Graph, node: Node) -> None:
        """Replaces a node that the target does not take. Each lowering that is used is an entry in the history."""
        if len(self.log.history) == self.stop_after or not self.ways_to_lower(node):
            return
        rewrite, started = self.rewrite, perf_counter()
        place = {"node": node.name, "tensor": node.output.name}
        rewrite.begin(graph, node)
        steps = self.search.lower(node)
        if self.stop_after is not None and len(steps) > (room := self.stop_after - len(self.log.history)):
            del steps[room:]
            rewrite.roll_back(steps[-1].after)
        if not steps or not rewrite.accepts(Phase.LOWER):
            rewrite.undo()
            return
        rewrite.commit()
        self.follow_up(queue_neighbours=True)
        for step in steps:
            self.record(step.rule, 1)
        self.log.approximations += [found.model_copy(update=place) for found in rewrite.approximations]
        self.log.seconds[steps[0].rule.name] += perf_counter() - started
        rewrite.rule_name = steps[0].rule.name
        rewrite.end(undo=False)

    def fail(self, rule: Rule, place: Node | Graph, error: Exception) -> None:
        kind = "node" if isinstance(place, Node) else "graph"
        self.log.failed[rule.name] = f"{type(error).__name__} at {kind} {place.name!r}: {error}"
        self.disable([rule.name])

    def commit(self, rule: Rule, outcome: int, graph: Graph, node: Node | None) -> int:
        """Returns the number of changes, or 0 if the rewriter refuses them."""
        if self.adds_too_new_op() or not self.rewrite.accepts(phase_of(rule)):
            return 0
        self.rewrite.commit()
        if node is None and any(map(_may_be_out_of_order, dict.fromkeys(self.rewrite.journal.changed))):
            graph.reorder(stable(graph))
        return int(outcome)

    def adds_too_new_op(self) -> bool:
        """Checks whether the rewrite made or inlined such a node. Those that were there before are frozen."""
        for node in self.rewrite.journal.changed:
            for member in (node, *node.nested_nodes()) if node.subgraphs else (node,):
                if is_too_new(member, self.model):
                    return True
        return False

    def record(self, rule: Rule, changes: int) -> None:
        self.log.history.append(rule.name)
        self.log.counts[rule.name] += changes
        if len(self.log.history) >= self.loop_check_at:
            self.stop_looping(self.log.history[-_LOOP_WINDOW:])
            self.loop_check_at += self.allowance

    def stop_looping(self, recent: list[str]) -> None:
        names = sorted(set(recent))
        self.log.looping += names
        self.disable(names)

    def disable(self, names: list[str]) -> None:
        self.rules = [rule for rule in self.rules if rule.name not in names]
        self.activate([rule for rule in self.active if rule.name not in names])

    def follow_up(self, *, queue_neighbours: bool) -> None:
        """Notes what a rewrite calls for. After a whole-graph pass, every node is going to be queued anyway."""
        rewrite, changed = self.rewrite, dict.fromkeys(self.rewrite.journal.changed)
        for value, readers in rewrite.better_known:
            self.infer_readers_again(value, readers)
            self.offer_readers(value)
        for node in changed:
            if node.is_sink:
                self.infer_again(node)
            elif queue_neighbours:
                self.worklist.push(node)
                for value in node.outputs:
                    self.offer_readers(value)
        for value in rewrite.journal.released if queue_neighbours else ():  # it may now have a sole reader, or none
            self.offer_readers(value)
            if value.producer is not None:
                self.worklist.push(value.producer)
        for node in rewrite.revisits:
            self.worklist.push(node)

    def offer_readers(self, value: Value) -> None:
        """A value with many readers leaves them to the next round, or each rewrite near it would cost them all."""
        if len(value.uses) <= _FEW_READERS:
            for reader, _ in value.uses:
                if not reader.is_sink:
                    self.worklist.push(reader)

    def infer_readers_again(self, value: Value, readers: list[Node]) -> None:
        for reader in readers:
            self.infer_again(reader.within(value.graph) or reader)

    def infer_again(self, node: Node) -> None:
        """Queues a node whose inputs are better known. For a graph's outputs, that is the node that holds the graph."""
        target = node.graph.parent if node.graph is not None and node.is_sink else node
        if target is not None:
            self.worklist.push(target)
            if self.is_onnx:
                self.stale.add(target)


def _may_be_out_of_order(node: Node) -> bool:
    if node.graph is None or node.is_sink:
        return False
    if node.graph.parent is not None or node.subgraphs or node.control_predecessors:
        return True
    return any(value.producer is not None and value.producer.position >= node.position for value in node.inputs)
