"""Compares two ONNX models by their outputs."""

from contextlib import suppress
from dataclasses import replace

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Model
from graphmill.engine.job import Job
from graphmill.engine.report.comparison import Comparison
from graphmill.engine.runtime.compare import differences
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.runtime.real_float16 import computes_in_float16
from graphmill.engine.verify.comparing.divergence import first_divergence
from graphmill.engine.verify.comparing.figures import compare_tensor
from graphmill.engine.verify.comparing.lossy import judge_copy, time_copy
from graphmill.engine.verify.comparing.pairing import Pairing, in_one_dtype
from graphmill.engine.verify.errors import MismatchError, UnverifiableError
from graphmill.engine.verify.onnx.branches import unchecked_branch
from graphmill.engine.verify.onnx.judging import Sensitivity
from graphmill.engine.verify.onnx.reference import Reference, run_original
from graphmill.engine.workload.cases import uninformative_outputs
from graphmill.engine.workload.feeds import feed_shapes
from graphmill.engine.workload.workload import Workload

_FLOAT16_NOTE = "float16 was rounded after each op, as on a GPU; ONNX Runtime's CPU provider would keep float32"


def compare_onnx(job: Job, model: Model, other_job: Job, other: Model) -> Comparison:
    """With a budget in the spec's `compress`, the second model is judged as a lossy copy."""
    if job.spec.compress and job.spec.verify and job.spec.verify.has_tolerance:
        raise InvalidSpecError("give either a tolerance or a budget of accuracy, and not both")
    pairing = Pairing(model, other)
    pinned = pairing.pinned_shapes()
    workload = Workload(replace(job, spec=job.spec.model_copy(update={"input_shapes": pinned})))
    if job.spec.compress:
        comparison = judge_copy(workload, other, pairing, job.spec.compress)
    else:
        comparison = _compare_exactly(workload, other_job, other, pairing)
    comparison.notes[:0] = [
        *pairing.notes,
        *([_FLOAT16_NOTE] if computes_in_float16(model) or computes_in_float16(other) else []),
        *(f"input {name!r} was run only at the second model's sizes" for name in pinned),
    ]
    try:
        comparison.benchmark = time_copy(workload, other, pairing) if job.spec.benchmark else None
    except RunError as error:
        comparison.notes.append(f"the models could not be timed: {error}")
    return comparison


def _compare_exactly(workload: Workload, other_job: Job, other: Model, pairing: Pairing) -> Comparison:
    reference = run_original(workload, real_float16=True)
    runs = _run_second(reference, other_job, other, pairing)
    errors = [differences(*run, reference.spec) for run in runs]
    judged = Sensitivity(reference).judge(errors)
    differing = {one.name for one in (*judged.faults, *judged.doubts)}
    comparison = Comparison(
        status="passed",
        outputs=[
            compare_tensor(name, [(a[name], b[name]) for a, b in runs], agrees=name not in differing)
            for name in errors[0]
        ],
        runs=[feed_shapes(case.feed) for case in reference.cases],
        notes=[warning.message for warning in reference.warnings],
    )
    if differing:
        index, name, _ = (judged.faults or judged.doubts)[0]
        comparison.status = "failed" if judged.faults else "inconclusive"
        excuse = "" if judged.faults else ", but the first model is so sensitive that rounding alone moves it as far"
        figures = {output.name: output for output in comparison.outputs}
        largest = figures[name].max_error  # of all runs, as in the table
        worst = max((run[name] for run in errors), key=lambda error: error.absolute)
        fault = f"{name!r} is off by up to {largest:.3g}" if largest else worst.fault
        comparison.reason = f"output {fault}{excuse}"
        feed, faults = reference.cases[index].feed, {name: errors[index][name] for name in differing}
        with suppress(RunError):  # the verdict stands even if the inner tensors cannot be shown
            comparison.first_divergence = first_divergence(reference, other, (feed, pairing.feed(feed)), faults)
        if (first := comparison.first_divergence) and first.name in figures:
            comparison.first_divergence = first.model_copy(update=dict(figures[first.name]))
    elif blank := uninformative_outputs(reference.cases):
        comparison.status = "inconclusive"
        comparison.reason = f"output {blank[0]!r} is empty, NaN or infinite on every input that was tried"
    elif doubt := unchecked_branch(reference.model, other, reference.untaken_branches) or next(
        iter(reference.doubts), None
    ):
        comparison.status, comparison.reason = "inconclusive", doubt
    return comparison


def _run_second(reference: Reference, job: Job, model: Model, pairing: Pairing) -> list[tuple[Values, Values]]:
    """Returns both models' outputs on each case, in one dtype."""
    feed, runs = None, []
    try:
        runner = reference.open_input(job, model, "the second model")[0]
        for case in reference.cases:
            found = pairing.outputs(runner.run(pairing.feed(feed := case.feed)))
            pairs = {name: in_one_dtype(value, found[name]) for name, value in case.outputs.items()}
            runs.append(({name: a for name, (a, _) in pairs.items()}, {name: b for name, (_, b) in pairs.items()}))
    except StoppedError as error:
        raise UnverifiableError(f"the second model was stopped: {error}") from None
    except RunError as error:
        raise MismatchError(f"the first model runs, but the second fails: {error}", feed) from None
    return runs
