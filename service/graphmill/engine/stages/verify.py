"""Compares the saved result with the original.

If they disagree, a binary search over the rewrites finds the faulty rule. The earlier stages then run again without it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from graphmill.engine.errors import VerificationError
from graphmill.engine.formats import load_model
from graphmill.engine.ir import ONNX
from graphmill.engine.job import Job, JobFiles
from graphmill.engine.report.verification import RolledBack, VerificationReport
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.errors import OutOfMemoryError
from graphmill.engine.runtime.isolation.held_files import delete, scratch_folder
from graphmill.engine.runtime.isolation.process import in_background
from graphmill.engine.spec import JobSpec
from graphmill.engine.stages.base import Results, run_stages
from graphmill.engine.targets.catalog import wants_float16
from graphmill.engine.verify.errors import MismatchError, UnverifiableError
from graphmill.engine.verify.onnx.deployment import DeploymentError
from graphmill.engine.verify.onnx.equivalence import Checker
from graphmill.engine.verify.onnx.interface import check_interface
from graphmill.engine.verify.onnx.reference import FEW_SAMPLES, run_original

if TYPE_CHECKING:  # an ONNX job starts sooner without it
    from graphmill.engine.verify.stateful.checker import StatefulChecker


@contextmanager
def running_original(job: Job) -> Iterator[Results]:
    """Yields the first results of an ONNX job, and runs the original while the optimizer works.

    A job whose other stages need the workload or the runtime runs it only when it verifies.
    """
    results, spec = Results.empty(job), job.spec
    if spec.target or spec.order or spec.compress or spec.gate:
        yield results
        return
    with in_background(partial(run_original, results.workload)) as wait:
        yield replace(results, reference=wait)


def run(job: Job, earlier: Results) -> Results:
    return _verified(job, earlier, few_samples=_takes_few_samples(job, earlier))


def run_on_all_samples(job: Job, earlier: Results) -> Results:
    return _verified(job, earlier, few_samples=False)


def complete(job: Job, earlier: Results) -> Results:
    """Verifies the lossless model on all samples if compression has left it as the result.

    If that finds a faulty rule, the corrected model goes through compression again.
    """
    is_kept = earlier.report.compress is not None and earlier.report.compress.status == "unchanged"
    if not is_kept or earlier.report.verification.status == "skipped" or not _takes_few_samples(job, earlier):
        return earlier
    first = [stage.name for stage in earlier.stages].index("verify")
    results = _verified(job, replace(earlier, stages=earlier.stages[:first]), few_samples=False)
    if results.model is earlier.model:
        return results
    return run_stages(earlier.stages[first + 1 :], job, job.progress, results)


def _takes_few_samples(job: Job, results: Results) -> bool:
    """Whether compression is to replace the model with one that it judges on held-out samples."""
    is_replaced = job.spec.compress and results.model.dialect == ONNX and not wants_float16(job.spec.target)
    return bool(is_replaced and job.files.samples and len(results.workload.samples) > FEW_SAMPLES)


def _verified(job: Job, earlier: Results, *, few_samples: bool) -> Results:
    results, rolled_back = earlier, list(earlier.report.verification.rolled_back)
    try:
        checker = _make_checker(job, results, few_samples)
        while isinstance(verdict := _check(job, checker, results), MismatchError):
            rolled_back.append(_find_faulty_rule(job, checker, results, verdict))
            job = replace(job, spec=_without_rule(job.spec, rolled_back[-1].rule))
            for path in results.saved:
                delete(path)
            results = replace(run_stages(earlier.stages, job), workload=earlier.workload)
            job = replace(job, spec=results.spec or job.spec)
            results = replace(results, spec=job.spec)
            if isinstance(checker, Checker) and results.approximations != checker.reference.approximations:
                checker = Checker(replace(checker.reference, approximations=results.approximations))
        if isinstance(checker, Checker):
            results = replace(results, feeds=[case.feed for case in checker.reference.cases]).warning(*checker.warnings)
    except UnverifiableError as error:
        verdict = VerificationReport(status="skipped", reason=str(error))
    except MemoryError:
        reason = "comparing the outputs asked for more memory than the system gives"
        verdict = VerificationReport(status="skipped", reason=reason)
        results = results.warning(JobWarning(code=OutOfMemoryError.code, message=reason))
    results = replace(results, reference=None)  # later stages need the memory
    return results.reporting(verification=verdict.model_copy(update={"rolled_back": rolled_back}))


def _make_checker(job: Job, results: Results, few_samples: bool) -> Checker | StatefulChecker:
    """Runs the original."""
    if results.model.dialect != ONNX:
        from graphmill.engine.verify.stateful.checker import StatefulChecker

        return StatefulChecker(job, results.model)
    reference = results.reference() if results.reference else run_original(results.workload, few_samples=few_samples)
    reference.approximations = results.approximations
    if job.spec.adapts_interface and (doubt := check_interface(job, reference)):
        reference.doubts.append(doubt)
    return Checker(reference)


def _check(
    job: Job, checker: Checker | StatefulChecker, results: Results, as_deployed: bool = True
) -> VerificationReport | MismatchError:
    """Checks the saved file, because that is what the user gets."""
    model, path = results.model, results.saved[0]
    try:
        if isinstance(checker, Checker):
            return checker.check(model, path, as_deployed=as_deployed)
        # The interpreter runs a graph, where ONNX Runtime opens the file itself.
        return checker.check(load_model(JobFiles(path), replace(job.limits, nodes=sys.maxsize), "json"), path)
    except MismatchError as error:
        return type(error)(str(error))  # its traceback would keep the sessions alive


def _find_faulty_rule(job: Job, checker: Checker | StatefulChecker, wrong: Results, error: MismatchError) -> RolledBack:
    """Searches the history for a rewrite that turns a right model into a wrong one."""
    spec, mismatch = job.spec.model_copy(update={"order": None, "dump": False}), str(error)

    def mismatch_after(rewrites: int) -> str | None:
        with scratch_folder(job.scratch) as folder:
            trial = replace(job, spec=spec, artifacts=Path(folder), max_rewrites=rewrites)
            try:
                verdict = _check(trial, checker, run_stages(wrong.stages, trial), isinstance(error, DeploymentError))
            except UnverifiableError as stop:
                raise VerificationError(f"{mismatch}; the search for the faulty rule had to stop: {stop}") from None
        return str(verdict) if isinstance(verdict, MismatchError) else None

    good, bad = 0, len(wrong.history)
    while bad - good > 1:
        middle = (good + bad) // 2
        if (found := mismatch_after(middle)) is None:
            good = middle
        else:
            bad, mismatch = middle, found
    if good == 0 and (found := mismatch_after(0) if wrong.history else mismatch):
        opset = spec.optimize and spec.optimize.opset
        cause = f"raised to opset {opset}, " if opset else ""
        raise VerificationError(f"{cause}the model differs from the original before any rule has run: {found}")
    return RolledBack(rule=wrong.history[bad - 1], reason=mismatch)


def _without_rule(spec: JobSpec, rule: str) -> JobSpec:
    options = spec.optimize
    if options is None or rule in options.skip:
        raise VerificationError(f"the result differs from the original because of {rule!r}, which cannot be skipped")
    return spec.model_copy(update={"optimize": options.model_copy(update={"skip": [*options.skip, rule]})})
