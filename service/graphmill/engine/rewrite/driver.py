"""Applies rules until none has anything left to do."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from graphmill.engine.errors import GraphmillError
from graphmill.engine.ir import ONNX, Graph, Model, Node, Value
from graphmill.engine.ir.counting import count_nodes
from graphmill.engine.ir.sorting import sort_graphs, stable
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import ANY_OP, Rule
from graphmill.engine.rewrite.spill import Spill
from graphmill.engine.rewrite.worklist import Worklist
from graphmill.engine.shapes.inference import end_inference, infer_node, start_inference
from graphmill.engine.spec import JobSpec

_REWRITES_PER_NODE, _REWRITES_ANYWAY = 20, 1000
_LOOP_WINDOW = 200
_FUTILE_ROUNDS = 10
"""Rounds that may make edits without leaving a smaller graph."""
_FEW_READERS = 4


@dataclass
class RuleLog:
    """What the rules did."""

    history: list[str] = field(default_factory=list)
    """The rule of each rewrite, in order."""
    counts: Counter[str] = field(default_factory=Counter)
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    failed: dict[str, str] = field(default_factory=dict)
    looping: list[str] = field(default_factory=list)


def apply_rules(
    model: Model, rules: Sequence[Rule], spec: JobSpec, spill: Spill, stop_after: int | None = None
) -> RuleLog:
    """Rewrite a model in place. `stop_after` ends it at that point of the history, to find a faulty rewrite."""
    driver = _Driver(model, rules, Rewriter(model, spec, spill), stop_after)
    model.graph.journal = driver.rewrite.journal
    try:
        driver.run()
    finally:
        model.graph.journal = None
        end_inference(model)
    return driver.log


class _Driver:
    def __init__(self, model: Model, rules: Sequence[Rule], rewrite: Rewriter, stop_after: int | None) -> None:
        self.model, self.rewrite, self.stop_after = model, rewrite, stop_after
        self.is_onnx = model.dialect == ONNX
        self.rules = [r for r in rules if model.dialect in r.dialects and not (0 < model.opset < r.min_opset)]
        self.log = RuleLog()
        self.worklist = Worklist()
        self.stale: set[Node] = set()
        """Nodes whose facts may be improved on."""
        self.by_op: dict[tuple[str, str], list[Rule]] = {}
        self.allowance = _REWRITES_ANYWAY + _REWRITES_PER_NODE * count_nodes(model)
        self.loop_check_at = self.allowance

    def run(self) -> None:
        """Takes the whole-graph passes and the worklist in turn, until none has found anything since the last edit."""
        if self.is_onnx:
            start_inference(self.model, {})
            self.stale.update(self.model.graph.nodes)
        sort_graphs(self.model.graph)
        passes = [rule for rule in self.rules if not rule.ops]
        history, smallest, futile_rounds = self.log.history, None, 0
        began_at: dict[Rule | None, int] = {}  # the history's length when each pass, and the worklist, last began
        while any(began_at.get(step) != len(history) for step in (*passes, None)):
            round_start = len(history)
            for step in (*passes, None):
                if began_at.get(step) != len(history):
                    began_at[step] = len(history)
                    self.run_step(step)
            if smallest is None:  # only now are the shapes known, which gives every rule more to go on
                began_at.clear()
            size = sum(map(len, self.model.graph.graphs()))
            smallest, futile_rounds = (
                (size, 0) if smallest is None or size < smallest else (smallest, futile_rounds + 1)
            )
            if futile_rounds >= _FUTILE_ROUNDS:
                self.stop_looping(history[round_start:])

    def run_step(self, rule: Rule | None) -> None:
        if rule is None:
            self.run_worklist()
            return
        for graph in list(self.model.graph.graphs()):
            if rule in self.rules and graph.root is self.model.graph:
                self.attempt([rule], graph, None)

    def run_worklist(self) -> None:
        rewrites = len(self.log.history)
        for member in self.model.graph.all_nodes():
            self.worklist.push(member)
            if member.is_op("Reshape", "Slice") and any(value.const is None for value in member.inputs[1:3]):
                self.stale.add(member)  # a later node may have shown that one of its computed sizes is not 0
        while (node := self.worklist.pop()) is not None:
            if node in self.stale:
                self.stale.remove(node)
                for value in infer_node(node, self.model):
                    self.wake_readers(value)
            if node.graph is not None:
                self.attempt(self.rules_for(node), node.graph, node)
        if len(self.log.history) > rewrites:
            sort_graphs(self.model.graph)

    def rules_for(self, node: Node) -> list[Rule]:
        key = (node.domain if self.model.function_of(node) is None else "function", node.op)
        if key not in self.by_op:
            op = node.op if not self.is_onnx or key[0] == "" else ANY_OP
            self.by_op[key] = [rule for rule in self.rules if op in rule.ops or ANY_OP in rule.ops]
        return self.by_op[key]

    def attempt(self, rules: list[Rule], graph: Graph, node: Node | None) -> None:
        """Applies the first of these rules that fires. Nearly all decline, so that path is kept short."""
        if len(self.log.history) == self.stop_after:
            return
        rewrite, seconds, edits = self.rewrite, self.log.seconds, self.rewrite.journal.steps
        target, started = graph if node is None else node, perf_counter()
        rewrite.begin(graph, node)
        for rule in rules:
            rewrite.rule_name, changes = rule.name, 0
            try:
                if outcome := rule.function(target, rewrite):
                    changes = self.commit(outcome, graph, node)
            except (MemoryError, OSError, GraphmillError):
                raise  # the job's trouble, not the rule's
            except Exception as error:
                self.log.failed[rule.name] = f"{type(error).__name__} at {_spelled(target)}: {error}"
                self.disable([rule.name])
            if changes:
                self.requeue_neighbours()
                self.record(rule, changes)
            if changes or edits:
                rewrite.end(undo=not changes)
                rewrite.begin(graph, node)
            now = perf_counter()
            seconds[rule.name] += now - started
            started = now
            if changes:
                return

    def commit(self, outcome: Any, graph: Graph, node: Node | None) -> int:
        """The number of changes, or 0 if they do not fit the size budget."""
        if node is not None and outcome is not True:
            self.rewrite.replace(node, [outcome] if isinstance(outcome, Value) else outcome)
        if not self.rewrite.commit():
            return 0
        if node is None:
            graph.reorder(stable(graph))
        return int(outcome) if node is None else 1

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
        self.by_op.clear()

    def requeue_neighbours(self) -> None:
        journal = self.rewrite.journal
        for node in dict.fromkeys(journal.changed):
            self.wake(node)
            for value in node.outputs:
                self.offer_readers(value)
        for value in journal.released:  # it may now have a sole reader, or none
            self.offer_readers(value)
            if value.producer is not None:
                self.worklist.push(value.producer)
        for node in self.rewrite.revisits:
            self.worklist.push(node)

    def offer_readers(self, value: Value) -> None:
        """A value with many readers leaves them to the next round, or each rewrite near it would cost them all."""
        if len(value.uses) <= _FEW_READERS:
            for reader, _ in value.uses:
                if not reader.is_sink:
                    self.worklist.push(reader)

    def wake_readers(self, value: Value) -> None:
        for reader, _ in value.uses:
            self.wake(reader.within(value.graph) or reader)

    def wake(self, node: Node) -> None:
        """A node's inputs changed. For a graph's outputs, that concerns the node that holds the graph."""
        target = node.graph.parent if node.graph is not None and node.is_sink else node
        if target is not None:
            self.worklist.push(target)
            if self.is_onnx:
                self.stale.add(target)


def _spelled(target: Graph | Node) -> str:
    return f"{'graph' if isinstance(target, Graph) else 'node'} {target.name!r}"
