"""Runs the rules so that the result fits the job's target, or at least fits a partition's first engine no worse."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Model
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.rewrite.driver import RuleLog, apply_rules
from graphmill.engine.rewrite.rule import Rule
from graphmill.engine.rewrite.spill import Spill
from graphmill.engine.rewrite.target_guard import target_veto
from graphmill.engine.rules.opsets.older_runtime import inline_newer_functions, lower_opset
from graphmill.engine.rules.opsets.raising import raise_opset
from graphmill.engine.shapes import infer_model
from graphmill.engine.spec import JobSpec
from graphmill.engine.targets import Target
from graphmill.engine.targets.catalog import engines_of, resolve_target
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
)


class Fitted(NamedTuple):
    log: RuleLog
    explanations: dict[str, Explanation]


def fit(
    model: Model, rules: list[Rule], spec: JobSpec, spill: Spill, stop_after: int | None, *, inferred: bool
) -> Fitted:
    """Rewrites a model in place. For a target it optimizes, lowers, converts the opset, and optimizes again."""
    log = RuleLog()
    run_rules = partial(_rule_runner(model, rules, spec, spill), stop_after=stop_after, log=log)
    if spec.target is None:
        run_rules(inferred=inferred)
        return Fitted(log, {})
    target = Target(resolve_target(spec.target), model)
    inline_newer_functions(model, target)
    if spec.optimize and spec.optimize.opset is None and any(_fusion_opsets(model, target)):
        run_rules(inferred=inferred)  # the parts must be fused before they are lowered
        inferred = True
        for opset in _fusion_opsets(model, target):
            if _fits_better_at(opset, model, rules, spec, spill):
                raise_opset(model, opset)
                run_rules()
            else:
                infer_model(model)  # the trial has discarded the symbols in the model's facts
    run_rules(inferred=inferred, target=target)
    opset = model.opset
    for node, reason in lower_opset(model, target).items():
        if target.takes(node):
            target.explanations[node.name] = Explanation(reason, is_obstacle=True)
    if model.opset != opset:
        run_rules(target=target)
    return Fitted(log, target.explanations)


def count_misfits(model: Model, spec: JobSpec) -> int:
    """Counts the nodes that the job's target does not take. The values must hold facts."""
    target = Target(spec.target and resolve_target(spec.target), model)
    return sum(not target.takes(node) for node in model.graph.all_nodes())


def _rule_runner(model: Model, rules: list[Rule], spec: JobSpec, spill: Spill) -> Callable[..., RuleLog]:
    """Returns `apply_rules` for this model, with a veto for the target and for the partition's first engine."""
    respected = [resolve_target(spec.target)] if spec.target else []
    targets = [Target(conditions, model) for conditions in (*respected, *engines_of(spec)[:1])]
    return partial(apply_rules, model, rules, spec, spill, veto=target_veto(model, targets) if targets else None)


def _fusion_opsets(model: Model, target: Target) -> Iterator[int]:
    """Yields each newer opset that has a fused op which the target runs, while it lacks a part that the model uses."""
    for opset in sorted({fusion.opset for fusion in _FUSIONS if fusion.opset > model.opset}):
        parts = {
            part for fusion in _FUSIONS if fusion.opset == opset and target.has_op(fusion.op) for part in fusion.parts
        }
        lacking = [part for part in parts if not target.has_op(part)]
        if lacking and any(node.is_op(*lacking) for node in model.graph.all_nodes()):
            yield opset


def _fits_better_at(opset: int, model: Model, rules: list[Rule], spec: JobSpec, spill: Spill) -> bool:
    """Tries on a copy whether the fusions of a newer opset leave fewer nodes that do not fit."""
    before, trial = count_misfits(model, spec), copy_model(model)
    try:
        raise_opset(trial, opset)
    except InvalidSpecError:
        return False
    _rule_runner(trial, rules, spec, spill)()
    return count_misfits(trial, spec) < before
