"""Applies the rewrite rules, and reports what they did."""

from dataclasses import dataclass, replace
from pathlib import Path

from graphmill.engine.cost.flops import graph_stats
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats.onnx.binding import bind_names
from graphmill.engine.ir import ONNX, Model
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.ir.model import called_functions, count_nodes
from graphmill.engine.ir.sorting import sort_graphs
from graphmill.engine.job import Job
from graphmill.engine.report.optimize import GraphStats, OptimizeReport
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.rewrite.driver import RuleLog
from graphmill.engine.rewrite.registry import phase_of, select_rules
from graphmill.engine.rewrite.rule import Phase, Rule
from graphmill.engine.rewrite.spill import Spill
from graphmill.engine.rules.fitting import count_misfits, fit
from graphmill.engine.rules.opsets.raising import raise_opset
from graphmill.engine.rules.tune.opset import newer_fusions, opsets_for_speed, raised_copy, wants_speed
from graphmill.engine.shapes.declarations import declare_proved_sizes
from graphmill.engine.shapes.inference import end_inference, infer_model
from graphmill.engine.shapes.sample_sizes import result_sizes
from graphmill.engine.spec import JobSpec
from graphmill.engine.spec.optimize import OptimizeSpec
from graphmill.engine.stages.base import Results, dump
from graphmill.engine.targets.target import Explanation

_NEEDED_FOR_LOWERING = ("inline_functions", "fold_constants")
"""The rules that run besides the lowerings when the spec has a target and `"optimize": false`."""


@dataclass
class Rewritten:
    model: Model
    log: RuleLog
    explanations: dict[str, Explanation]


def run(job: Job, earlier: Results) -> Results:
    model, spec = earlier.model, job.spec
    # Shapes are inferred once. The statistics before, the rules and the statistics after all use those facts.
    inferred = earlier.original_stats is None and _is_rewritten_directly(model, spec)
    if inferred:
        infer_model(model)
    before = earlier.original_stats or graph_stats(model, spec.sample_shapes, inferred=inferred)
    result = optimize(model, spec, job.scratch, job.max_rewrites, inferred=inferred)
    model = result.model
    if model.dialect == ONNX and (spec.target or spec.changes_interface):
        # Folding has shown more sizes than pinning did.
        declare_proved_sizes(zip(model.graph.output_slots, model.graph.outputs, strict=True))
    after = graph_stats(model, result_sizes(model, spec.sample_shapes), inferred=model.dialect == ONNX)
    end_inference(model)
    dump(job, "optimize", model)
    log = result.log
    results = replace(
        earlier, model=model, history=log.history, approximations=log.approximations, explanations=result.explanations
    )
    return results.warning(*_too_new_warnings(result)).reporting(optimize=_report(result, before, after))


def _too_new_warnings(result: Rewritten) -> list[JobWarning]:
    message = (
        "The model's opset has a version of these ops that the rules do not know, so their nodes were left as they "
        f"are: {', '.join(result.log.too_new)}. Export the model at an older opset to have them optimized."
    )
    return [JobWarning(code="op_version_too_new", message=message)] if result.log.too_new else []


def optimize(
    model: Model, spec: JobSpec, scratch: Path | None = None, stop_after: int | None = None, *, inferred: bool = False
) -> Rewritten:
    """Rewrites a model. The caller must not use `model` afterwards, but only the returned one.

    Large new constants may be kept in `scratch`. `inferred` says that the values already hold facts.
    Those of an ONNX result always do.
    """
    options = spec.optimize or OptimizeSpec()
    is_used = {"lower": spec.target is not None, "tune": wants_speed(spec), "stateful": model.dialect != ONNX}
    rules = select_rules(options, unused=[folder for folder in is_used if not is_used[folder]])
    if spec.optimize is None:
        rules = [rule for rule in rules if phase_of(rule) is Phase.LOWER or rule.name in _NEEDED_FOR_LOWERING]
    if not wants_speed(spec):
        rules = [rule for rule in rules if phase_of(rule) is not Phase.TUNE]
    if spec.target is not None and model.dialect != ONNX:
        raise InvalidSpecError(f"target: only ONNX models can be lowered, and this is a {model.dialect} graph")
    if model.dialect == ONNX and model.source is not None and model.source.training_info:
        raise InvalidSpecError(
            'the model has training_info, so its weights may change: send it with "optimize": false, and no target'
        )
    if options.opset is not None:
        raise_opset(model, options.opset)
    elif spec.optimize is not None and wants_speed(spec) and (opsets := opsets_for_speed(model, spec, rules)):
        if result := _at_higher_opset(model, opsets, rules, spec, scratch, stop_after):
            return result
        inferred = False  # the trial has discarded the symbols in the model's facts
    return _with_best_inlining(model, rules, spec, scratch, stop_after, inferred)


def _at_higher_opset(
    model: Model, opsets: list[int], rules: list[Rule], spec: JobSpec, scratch: Path | None, stop_after: int | None
) -> Rewritten | None:
    """Rewrites a copy at the first of these opsets that it can be raised to. Returns None if that fuses nothing new."""
    raised = next(filter(None, (raised_copy(model, opset) for opset in opsets)), None)
    if raised is None:
        return None
    result = _with_best_inlining(raised if stop_after is None else copy_model(raised), rules, spec, scratch)
    if not any(result.log.counts[rule.name] for rule in newer_fusions(model, rules)):
        return None
    return result if stop_after is None else _with_best_inlining(raised, rules, spec, scratch, stop_after)


def _with_best_inlining(
    model: Model,
    rules: list[Rule],
    spec: JobSpec,
    scratch: Path | None,
    stop_after: int | None = None,
    inferred: bool = False,
) -> Rewritten:
    without_inlining = [rule for rule in rules if rule.name != "inline_functions"]
    if not model.functions or rules == without_inlining:
        return _rewrite(model, without_inlining, spec, scratch, stop_after, inferred)
    # A runtime may map a function to one kernel, so functions are inlined only if that leaves fewer nodes.
    inlined = _rewrite(copy_model(model), rules, spec, scratch)
    kept = _rewrite(copy_model(model), without_inlining, spec, scratch)
    best, best_rules = (inlined, rules) if _rank(inlined, spec) < _rank(kept, spec) else (kept, without_inlining)
    return best if stop_after is None else _rewrite(model, best_rules, spec, scratch, stop_after)


def _rank(result: Rewritten, spec: JobSpec) -> tuple[bool, int]:
    """Orders the results of one job: one that fits the target is better, and then one with fewer nodes."""
    if spec.target is not None:
        infer_model(result.model)
    return count_misfits(result.model, spec) > 0, count_nodes(result.model)


def _is_rewritten_directly(model: Model, spec: JobSpec) -> bool:
    """Returns whether the rules get this very ONNX model, and not a copy or a model with a raised opset."""
    return model.dialect == ONNX and not model.functions and not (spec.optimize and spec.optimize.opset)


def _rewrite(
    model: Model,
    rules: list[Rule],
    spec: JobSpec,
    scratch: Path | None,
    stop_after: int | None = None,
    inferred: bool = False,
) -> Rewritten:
    called = _called_functions(model)
    log, explanations = fit(model, rules, spec, Spill(scratch), stop_after, inferred=inferred)
    if model.dialect == ONNX:
        for key in called - _called_functions(model):
            model.functions.pop(key, None)
        bind_names(model)
    else:
        sort_graphs(model.graph)
    return Rewritten(model, log, explanations)


def _called_functions(model: Model) -> set[tuple[str, str, str]]:
    return set(called_functions(model, model.graph.all_nodes())) if model.functions else set()


def _report(result: Rewritten, before: GraphStats, after: GraphStats) -> OptimizeReport:
    log = result.log
    return OptimizeReport(
        nodes_before=sum(before.ops.values()),
        nodes_after=sum(after.ops.values()),
        rules=dict(sorted(log.counts.items())),
        rule_seconds={name: round(seconds, 6) for name, seconds in sorted(log.seconds.items())},
        failed_rules=log.failed,
        looping_rules=log.looping,
        changed_nodes={node.name: node.changed_by for node in result.model.graph.all_nodes() if node.changed_by},
        before=before,
        after=after,
    )
