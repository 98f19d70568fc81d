"""Reports whether the result fits the target, and what would help where it does not.

Where the target's runtime is installed, it has the last word. Only the conditions that the user gave still hold.
"""

from copy import copy
from dataclasses import replace

from graphmill.engine.accuracy.judge import Judge
from graphmill.engine.compress.layers import is_quantized
from graphmill.engine.ir import Model
from graphmill.engine.job import Job
from graphmill.engine.plan.partition.boundaries import find_types
from graphmill.engine.report.target import TargetReport, TargetRun, Unsupported
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.job_runtime import JobRuntime, job_runtime
from graphmill.engine.runtime.protocol import DEFAULT, UNOPTIMIZED, Capability
from graphmill.engine.runtime.seeding import is_random
from graphmill.engine.spec.compress import BudgetSpec
from graphmill.engine.spec.target import TargetSpec
from graphmill.engine.stages.base import Results
from graphmill.engine.targets import Target
from graphmill.engine.targets.asking import Answer, ask
from graphmill.engine.targets.catalog import named_runtime, own_conditions, resolve_target
from graphmill.engine.targets.reporting import list_unsupported

_SAMPLES, _SIMULATED_SAMPLES = 8, 2
_MIN_TOP1 = 0.9
_QUANTIZED_LOAD = 4
"""Two runtimes round integers differently, so each may be a whole budget from the truth, in another direction."""


def run(job: Job, earlier: Results) -> Results:
    model, spec, runtime = earlier.model, job.spec.target, named_runtime(job)
    assert spec is not None
    types = find_types(model).known

    def rows(conditions: TargetSpec) -> list[Unsupported]:
        target = Target(conditions.with_refused({}), model, types.__getitem__)
        target.explanations.update(earlier.explanations)
        return list_unsupported(model, target)

    conditions = resolve_target(spec)
    report = TargetReport(name=conditions.name, fits=False, unsupported=rows(conditions))
    answer = None
    if runtime and runtime.absence:
        report.not_checked = f"{conditions.runtime} cannot be asked: {runtime.absence}"
    elif runtime and job.max_rewrites is None:  # a search for a faulty rule needs no answer
        answer, report.checked_by = ask(runtime, model, types.__getitem__), str(runtime.description)
        answer.own_misfits = len(own := rows(own_conditions(spec)))
        refused = _refused_rows(model, answer, report, earlier)
        report.unsupported = [*refused, *(row for row in own if row.node not in answer.nodes and row not in refused)]
    report.float16 = float16 = earlier.report.target.float16 if earlier.report.target else None
    if float16 and float16.reason:
        reason = f"the model stays float32, since {float16.reason}"
        report.unsupported.insert(0, Unsupported(node="", op="", reason=reason))
    report.fits, report.approximations = not report.unsupported, list(earlier.approximations)
    return replace(earlier, answer=answer).reporting(target=report)


def run_there(job: Job, earlier: Results) -> Results:
    """Runs the result in the target's runtime, unless that was done. A result that goes wrong there does not fit."""
    report, runtime = earlier.report.target, named_runtime(job)
    if not (report and runtime and earlier.answer and earlier.answer.loads and job.spec.verify) or report.run:
        return earlier
    if runtime.is_reference:  # verification runs there
        return earlier
    found = compare_there(job, runtime, earlier, earlier.model)
    report = report.model_copy(update={"run": found})
    if found.status == "failed":
        row = Unsupported(node="", op="", reason=f"in {report.checked_by}, {found.reason}")
        report.fits, report.unsupported = False, [row, *report.unsupported]
    return earlier.reporting(target=report)


def compare_there(job: Job, runtime: JobRuntime, results: Results, model: Model) -> TargetRun:
    """Compares a model's outputs in a runtime with its outputs in the reference, which verification vouches for."""
    if not runtime.can(Capability.RUN):
        return TargetRun(status="skipped", reason=f"there is {runtime.description.device}")
    if is_random(model):
        return TargetRun(status="skipped", reason="each runtime draws other random numbers")
    try:
        judge = _judge(job, results, model, _SAMPLES if runtime.can(Capability.TIME) else _SIMULATED_SAMPLES)
    except RunError as error:
        return TargetRun(status="skipped", reason=f"ONNX Runtime could not run it: {error}")
    try:
        score = judge.score(runtime.open(model, f"the result in {runtime.description}", DEFAULT))
    except RunError as error:
        is_limit = isinstance(error, StoppedError) and error.code != "runtime_crashed"
        return TargetRun(status="skipped" if is_limit else "failed", reason=f"it does not run: {error}")
    figures = score.report()
    found = TargetRun(status="passed", samples=figures.judged_samples, outputs=figures.outputs)
    if not score.is_judged:
        found.status, found.reason = "skipped", "no figure applies to its outputs"
    elif not score.kept and not (is_quantized(model) and score.load() <= _QUANTIZED_LOAD):
        found.status, found.reason = "failed", f"the outputs are not those of ONNX Runtime: {score.misses()}"
    return found


def _judge(job: Job, results: Results, model: Model, count: int) -> Judge:
    workload, reference = copy(results.workload), job_runtime(job).open(model, "the result", UNOPTIMIZED)
    workload.job = replace(workload.job, metric=None)  # so few samples say nothing of the user's metric
    samples = workload.samples.draw(count) or workload.generate(reference, count)
    limits = {"max_kl", "min_cosine", "max_score_error", "outputs"}
    budget = BudgetSpec(**job.spec.compress.model_dump(include=limits)) if job.spec.compress else BudgetSpec()
    judge = Judge(workload, reference, samples, budget)
    if all(part.kind == "labels" for part in judge.parts):  # they have no limit by default
        return Judge(workload, reference, samples, budget.model_copy(update={"min_top1": _MIN_TOP1}), like=judge)
    return judge


def _refused_rows(model: Model, answer: Answer, by_table: TargetReport, earlier: Results) -> list[Unsupported]:
    """The table's words are kept where it agrees, since they say more than a compiler's."""
    known, prefix = {row.node: row for row in by_table.unsupported}, f"{by_table.checked_by} refuses it: "
    rows = [Unsupported(node="", op="", reason=prefix + answer.fault)] if answer.fault else []
    for node in model.graph.all_nodes():
        if node.name in answer.nodes:
            why = earlier.explanations.get(node.name)
            reason, help = prefix + answer.nodes[node.name] + (f"; {why.reason}" if why else ""), why and why.help
            rows.append(known.get(node.name) or Unsupported(node=node.name, op=node.op, reason=reason, help=help))
    return [*rows, *(row for row in by_table.unsupported if answer.fault and row.node not in answer.nodes)]
