"""Optimizes again while the target's runtime refuses forms that the table allows, now with those forms ruled out.

The result is then no more split than the original, and goes wrong in that runtime only if the original does too.
"""

from dataclasses import replace

from graphmill.engine.job import Job
from graphmill.engine.plan.partition.boundaries import find_types
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.rewrite.registry import all_rules, phase_of
from graphmill.engine.rewrite.rule import Phase
from graphmill.engine.spec import JobSpec
from graphmill.engine.spec.optimize import OptimizeSpec
from graphmill.engine.stages import target
from graphmill.engine.stages.base import Results, run_stages
from graphmill.engine.targets.asking import ask
from graphmill.engine.targets.catalog import named_runtime

_MAX_ROUNDS = 5

Rank = tuple[bool, tuple[float, float]]
"""Whether a model goes wrong in the runtime, and how it is split there. Less is better."""


def run(job: Job, earlier: Results) -> Results:
    if earlier.answer is None:
        return earlier

    def again(spec: JobSpec) -> Results:
        retry = replace(job, spec=spec)
        results = replace(run_stages(earlier.stages, retry), workload=earlier.workload, spec=spec)
        return target.run_there(retry, results)

    tries = [target.run_there(job, replace(earlier, spec=job.spec))]
    while len(tries) < _MAX_ROUNDS and (spec := _with_refusals(tries[-1])):
        tries.append(again(spec))
    best = min(reversed(tries), key=_order)
    if _rank(best) > (False, (0, 0)) and _rank(best) > (of_original := _rank_of_original(job, best)):
        for left_out, options in _fewer_rules(best):
            assert best.spec is not None
            if _order(plain := again(best.spec.model_copy(update={"optimize": options}))) < _order(best):
                message = f"{left_out} were left out, since the target's runtime took the model worse with them."
                best = plain.warning(JobWarning(code="rules_left_out", message=message))
            if _rank(best) <= of_original:
                break
    return best


def _with_refusals(results: Results) -> JobSpec | None:
    """Returns the spec with the forms that the runtime has now refused, or None if it knew them all."""
    spec, answer = results.spec, results.answer
    assert spec and spec.target and answer
    if answer.forms.keys() <= spec.target.refused.keys():
        return None
    return spec.model_copy(update={"target": spec.target.with_refused({**spec.target.refused, **answer.forms})})


def _fewer_rules(results: Results) -> list[tuple[str, OptimizeSpec]]:
    assert results.spec is not None
    options = results.spec.optimize
    lowerings = [rule.name for rule in all_rules() if phase_of(rule) is Phase.LOWER]
    none = ("All rules", (options or OptimizeSpec()).model_copy(update={"only": ["inline_functions"]}))
    if options is None or set(lowerings).isdisjoint(results.history):
        return [none]
    return [("The lowerings", options.model_copy(update={"skip": [*options.skip, *lowerings]})), none]


def _rank(results: Results) -> Rank:
    assert results.answer and results.report.target
    run = results.report.target.run
    return bool(run and run.status == "failed"), results.answer.split


def _order(results: Results) -> tuple[int, Rank, int]:
    """The user's own conditions come before all else."""
    assert results.answer is not None
    return results.answer.own_misfits, _rank(results), len(results.answer.nodes)


def _rank_of_original(job: Job, results: Results) -> Rank:
    model, runtime = results.workload.model, named_runtime(job)
    assert runtime is not None
    answer = ask(runtime, model, find_types(model).known.__getitem__)
    if not _rank(results)[0]:
        return False, answer.split
    return not answer.loads or target.compare_there(job, runtime, results, model).status == "failed", answer.split
