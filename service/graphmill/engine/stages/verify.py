"""The verify stage: a result that disagrees with the original is made again, without the rule that is to blame."""

from collections.abc import Callable
from pathlib import Path

from graphmill.engine.errors import VerificationError
from graphmill.engine.formats import load_input, save_model
from graphmill.engine.ir import ONNX, Model
from graphmill.engine.job import Job
from graphmill.engine.report.verification import RolledBack, VerificationReport
from graphmill.engine.spec import JobSpec
from graphmill.engine.stages.optimize import Optimized
from graphmill.engine.verify.onnx.equivalence import Checker, MismatchError
from graphmill.engine.verify.onnx.reference import UnverifiableError, run_original
from graphmill.engine.verify.stateful.checker import StatefulChecker

Transform = Callable[[Job, Model, JobSpec, int | None], Optimized]


def verify(
    job: Job, result: Optimized, saved: list[Path], transform: Transform
) -> tuple[Optimized, VerificationReport]:
    """The result that stands, which is also what the job's artifacts now hold, and the verdict on it."""
    try:
        checker = Checker(run_original(job)) if result.model.dialect == ONNX else StatefulChecker(job, result.model)
    except UnverifiableError as error:
        return result, VerificationReport(status="skipped", reason=str(error))
    spec = job.spec
    rolled_back: list[RolledBack] = []
    while True:
        try:
            return result, checker.check(result.model, saved[0]).model_copy(update={"rolled_back": rolled_back})
        except MismatchError as error:
            mismatch = str(error)
        rolled_back.append(_culprit(job, spec, transform, checker, result.log.history, mismatch))
        spec = _without(spec, rolled_back[-1].rule)
        for path in saved:
            path.unlink()
        result = transform(job, load_input(job), spec, None)
        saved = save_model(result.model, job.artifacts)


def _culprit(
    job: Job, spec: JobSpec, transform: Transform, checker: Checker | StatefulChecker, history: list[str], mismatch: str
) -> RolledBack:
    """Bisects the history for a rewrite with a right model before it and a wrong one after."""

    def mismatch_after(rewrites: int) -> str | None:
        try:
            checker.check(transform(job, load_input(job), spec, rewrites).model)
        except MismatchError as error:
            return str(error)
        return None

    good, bad = 0, len(history)
    while bad - good > 1:
        middle = (good + bad) // 2
        if (found := mismatch_after(middle)) is None:
            good = middle
        else:
            bad, mismatch = middle, found
    if good == 0 and (found := mismatch_after(0) if history else mismatch):
        opset = spec.optimize and spec.optimize.opset
        cause = f"raised to opset {opset}, " if opset else ""
        raise VerificationError(f"{cause}the model differs from the original before any rule has run: {found}")
    return RolledBack(rule=history[bad - 1], reason=mismatch)


def _without(spec: JobSpec, rule: str) -> JobSpec:
    options = spec.optimize
    if options is None or rule in options.skip:
        raise VerificationError(f"the result differs from the original because of {rule!r}, which cannot be skipped")
    return spec.model_copy(update={"optimize": options.model_copy(update={"skip": [*options.skip, rule]})})
