"""Runs the rules so that the result fits the job's target, or at least fits a partition's first engine no worse."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats.onnx.binding import bind_names
from graphmill.engine.ir import Model
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.rewrite.budget import SizeBudget
from graphmill.engine.rewrite.driver import RuleLog, apply_rules
from graphmill.engine.rewrite.registry import phase_of
from graphmill.engine.rewrite.rule import Phase, Rule
from graphmill.engine.rewrite.spill import Spill
from graphmill.engine.rewrite.target_guard import target_veto
from graphmill.engine.rules.opsets.older_runtime import inline_newer_functions, lower_opset
from graphmill.engine.rules.opsets.raising import raise_opset
from graphmill.engine.rules.opsets.stepping import opset_check
from graphmill.engine.shapes.inference import infer_model
from graphmill.engine.spec import JobSpec
from graphmill.engine.targets import Target
from graphmill.engine.targets.catalog import engines_of, resolve_target, wants_float16, with_float32
from graphmill.engine.targets.target import Explanation


class _Fusion(NamedTuple):
    op: str
    opset: int
    parts: tuple[str, ...]
    """The ops of its decomposed forms, except the plain arithmetic that every device has."""


_FUSIONS = (
    _Fusion("HardSwish", 14, ("HardSigmoid", "Clip")),
    _Fusion("LayerNormalization", 17, ("ReduceMean", "Pow", "Sqrt", "Reciprocal")),
    _Fusion("Mish", 18, ("Softplus", "Tanh")),
    _Fusion("Gelu", 20, ("Erf", "Tanh", "Pow")),
    _Fusion("RMSNormalization", 23, ("ReduceMean", "Pow", "Sqrt", "Reciprocal")),
    _Fusion("Attention", 23, ("Softmax",)),
    _Fusion("Swish", 24, ("Sigmoid",)),
)


class Fitted(NamedTuple):
    log: RuleLog
    explanations: dict[str, Explanation]


def fit(
    model: Model, rules: list[Rule], spec: JobSpec, spill: Spill, stop_after: int | None, *, inferred: bool
) -> Fitted:
    """Rewrites a model in place. For a target it optimizes, lowers, converts the opset, and optimizes again."""
    log, target = RuleLog(SizeBudget.of(spec)), _target_of(model, spec)
    run = partial(_rule_runner(model, spec, spill, target), stop_after=stop_after, log=log)
    if target is None:
        run(rules, inferred=inferred)
        return Fitted(log, {})
    inline_newer_functions(model, target)
    if spec.optimize and spec.optimize.opset is None and _fusion_opsets(model, target):
        without_lowering = [rule for rule in rules if phase_of(rule) is not Phase.LOWER]
        run(without_lowering, inferred=inferred)  # the parts must be fused before they are lowered
        inferred = True
        for opset in _fusion_opsets(model, target):
            if _fits_better_at(opset, model, without_lowering, spec, spill):
                raise_opset(model, opset)
                run(without_lowering)
            else:
                infer_model(model)  # the trial has discarded the symbols in the model's facts
    run(rules, inferred=inferred)
    opset = model.opset
    for node, reason in lower_opset(model, target).items():
        if not target.is_too_new(node.op):  # the report finds that by itself
            earlier = target.explanations.get(node.name)
            target.explanations[node.name] = Explanation(reason, earlier and earlier.help, is_obstacle=True)
    if model.opset != opset or log.budget.refusals:  # merging the lowered constants may have made room again
        run(rules, first_phase=Phase.LOWER)
    return Fitted(log, target.explanations)


def convert_versions(part: Model, spec: JobSpec) -> None:
    """Brings a part down to the target's opset and IR version. Other parts may have kept the model above them."""
    if (target := _target_of(part, spec)) is not None:
        inline_newer_functions(part, target)
        lower_opset(part, target)
        bind_names(part)


def count_misfits(model: Model, spec: JobSpec) -> int:
    """Counts the nodes that the job's target does not take. The values must hold facts."""
    target = _target_of(model, spec)
    return 0 if target is None else sum(not target.takes(node) for node in model.graph.all_nodes())


def _target_of(model: Model, spec: JobSpec) -> Target | None:
    if spec.target is None:
        return None
    conditions = resolve_target(spec.target)
    is_early = wants_float16(conditions) and _has_wide_floats(model)  # a later stage converts the model
    target = Target(with_float32(conditions) if is_early else conditions, model)
    if target.opset is not None:
        target.why_not_at_opset = opset_check(model, target.opset)
    return target


def _has_wide_floats(model: Model) -> bool:
    types = (value.const or value.type for graph in model.graph.graphs() for value in graph.values())
    return any(found.dtype in ("float32", "float64") for found in types)


def _rule_runner(model: Model, spec: JobSpec, spill: Spill, target: Target | None) -> Callable[..., RuleLog]:
    """Returns `apply_rules` for this model, with a veto for the target and for the partition's first engine."""
    respected = [Target(engine, model) for engine in engines_of(spec)[:1]] + ([target] if target else [])
    veto = target_veto(model, respected) if respected else None
    return partial(apply_rules, model, spec=spec, spill=spill, veto=veto, target=target)


def _fusion_opsets(model: Model, target: Target) -> list[int]:
    """Returns each newer opset that has a fused op which the target runs, while it lacks a part that the model uses."""
    newer = [fusion for fusion in _FUSIONS if fusion.opset > model.opset and target.has_op(fusion.op)]
    lacking = {node.op for node in model.graph.all_nodes() if not target.has_op(node.op)} if newer else set()
    return sorted({fusion.opset for fusion in newer if lacking.intersection(fusion.parts)})


def _fits_better_at(opset: int, model: Model, rules: list[Rule], spec: JobSpec, spill: Spill) -> bool:
    """Tries on a copy whether the fusions of a newer opset leave fewer nodes that do not fit."""
    before, trial = count_misfits(model, spec), copy_model(model)
    try:
        raise_opset(trial, opset)
    except InvalidSpecError:
        return False
    _rule_runner(trial, spec, spill, _target_of(trial, spec))(rules)
    return count_misfits(trial, spec) < before
