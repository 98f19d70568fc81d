"""The optimize stage."""

from dataclasses import dataclass
from pathlib import Path

from graphmill.engine.cost.flops import graph_stats
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats.onnx.binding import bind_names
from graphmill.engine.ir import ONNX, Model
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.ir.counting import count_nodes
from graphmill.engine.ir.model import called_functions
from graphmill.engine.ir.sorting import sort_graphs
from graphmill.engine.report.optimize import OptimizeReport
from graphmill.engine.rewrite.driver import RuleLog, apply_rules
from graphmill.engine.rewrite.registry import select_rules
from graphmill.engine.rewrite.rule import Rule
from graphmill.engine.rewrite.spill import Spill
from graphmill.engine.rules.opsets.raising import raise_opset
from graphmill.engine.rules.simplify.control_flow import inline_functions
from graphmill.engine.shapes.samples import result_sizes
from graphmill.engine.spec import JobSpec
from graphmill.engine.spec.optimize import OptimizeSpec


@dataclass
class Optimized:
    model: Model
    log: RuleLog


def optimize(model: Model, spec: JobSpec, scratch: Path | None = None, stop_after: int | None = None) -> Optimized:
    """Rewrite a model, which is used up. Large new constants may be kept in `scratch`."""
    rules = select_rules(spec.optimize or OptimizeSpec())
    if model.dialect == ONNX and model.source is not None and model.source.training_info:
        raise InvalidSpecError('the model has training_info, whose weights change: send it with "optimize": false')
    if spec.optimize is not None and spec.optimize.opset is not None:
        raise_opset(model, spec.optimize.opset)
    without_inlining = [rule for rule in rules if rule is not inline_functions]
    if not model.functions or rules == without_inlining:
        return _rewritten(model, without_inlining, spec, scratch, stop_after)
    # A function may be what a runtime maps to one kernel, so it goes only if that gains something.
    inlined = _rewritten(copy_model(model), rules, spec, scratch, None)
    kept = _rewritten(copy_model(model), without_inlining, spec, scratch, None)
    best, best_rules = (
        (inlined, rules) if count_nodes(inlined.model) < count_nodes(kept.model) else (kept, without_inlining)
    )
    return best if stop_after is None else _rewritten(model, best_rules, spec, scratch, stop_after)


def describe(before: Model, spec: JobSpec) -> OptimizeReport:
    """The report of a model that nothing has changed yet. `complete` fills in the rest."""
    stats = graph_stats(before, {**spec.input_shapes, **spec.sample_shapes})
    nodes = sum(stats.ops.values())
    return OptimizeReport(nodes_before=nodes, nodes_after=nodes, rules={}, before=stats)


def complete(report: OptimizeReport, result: Optimized, spec: JobSpec) -> OptimizeReport:
    model, log = result.model, result.log
    stats = graph_stats(model, result_sizes(model, spec.sample_shapes))
    return OptimizeReport(
        nodes_before=report.nodes_before,
        nodes_after=sum(stats.ops.values()),
        rules=dict(sorted(log.counts.items())),
        rule_seconds={name: round(seconds, 6) for name, seconds in sorted(log.seconds.items())},
        failed_rules=log.failed,
        looping_rules=log.looping,
        changed_nodes={node.name: node.changed_by for node in model.graph.all_nodes() if node.changed_by},
        before=report.before,
        after=stats,
    )


def _rewritten(
    model: Model, rules: list[Rule], spec: JobSpec, scratch: Path | None, stop_after: int | None
) -> Optimized:
    called = set(called_functions(model, model.graph.all_nodes()))
    log = apply_rules(model, rules, spec, Spill(scratch), stop_after)
    if model.dialect == ONNX:
        for key in called.difference(called_functions(model, model.graph.all_nodes())):
            del model.functions[key]
        bind_names(model)
    else:
        sort_graphs(model.graph)
    return Optimized(model, log)
