"""Compares the saved result with the original.

If they disagree, a binary search over the rewrites finds the faulty rule. The earlier stages then run again without it.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphmill.engine.errors import VerificationError
from graphmill.engine.formats import load_model
from graphmill.engine.ir import ONNX
from graphmill.engine.job import Job, JobFiles
from graphmill.engine.report.verification import RolledBack, VerificationReport
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.errors import OutOfMemoryError
from graphmill.engine.runtime.isolation.held_files import delete, scratch_folder
from graphmill.engine.spec import JobSpec
from graphmill.engine.stages.base import Results, run_stages
from graphmill.engine.verify.onnx.default_level import DefaultLevelError
from graphmill.engine.verify.onnx.equivalence import Checker, MismatchError
from graphmill.engine.verify.onnx.interface import InterfaceCheck, check_interface
from graphmill.engine.verify.onnx.reference import UnverifiableError, run_original
from graphmill.engine.verify.stateful.checker import StatefulChecker


def run(job: Job, earlier: Results) -> Results:
    try:
        checker, feeds, interface = _make_checker(job, earlier)
    except (UnverifiableError, MemoryError) as error:
        return _skipped(earlier, error, [])
    results = earlier
    rolled_back: list[RolledBack] = []
    while True:
        try:
            verdict = _check(job, checker, results).model_copy(update={"rolled_back": rolled_back})
            warnings = [*interface.warnings, *(checker.warnings if isinstance(checker, Checker) else ())]
            return replace(results, feeds=feeds).reporting(verification=interface.limit(verdict)).warning(*warnings)
        except (UnverifiableError, MemoryError) as error:
            return _skipped(results, error, rolled_back)
        except MismatchError as error:
            mismatch, both_levels = str(error), isinstance(error, DefaultLevelError)
        rolled_back.append(_find_faulty_rule(job, checker, results, mismatch, both_levels))
        job = replace(job, spec=_without_rule(job.spec, rolled_back[-1].rule))
        for path in results.saved:
            delete(path)
        allowed, results = results.approximations, replace(run_stages(earlier.stages, job), workload=earlier.workload)
        if results.approximations != allowed:
            checker, feeds, interface = _make_checker(job, results)


def _skipped(results: Results, error: Exception, rolled_back: list[RolledBack]) -> Results:
    reason = str(error)
    if isinstance(error, MemoryError):
        reason = "comparing the outputs asked for more memory than the system gives"
        results = results.warning(JobWarning(code=OutOfMemoryError.code, message=reason))
    return results.reporting(verification=VerificationReport(status="skipped", reason=reason, rolled_back=rolled_back))


def _make_checker(
    job: Job, results: Results
) -> tuple[Checker | StatefulChecker, Sequence[dict[str, Any]], InterfaceCheck]:
    """Runs the original. Returns the checker and, for ONNX, the inputs that it compares on and the interface check."""
    if results.model.dialect != ONNX:
        return StatefulChecker(job, results.model), (), InterfaceCheck()
    reference = run_original(results.workload)
    reference.approximations = results.approximations
    return Checker(reference), [case.feed for case in reference.cases], check_interface(job, reference)


def _check(
    job: Job, checker: Checker | StatefulChecker, results: Results, both_levels: bool = True
) -> VerificationReport:
    """Checks the saved file, because that is what the user gets. Raises `MismatchError` if it is wrong."""
    model, path = results.model, results.saved[0]
    if isinstance(checker, Checker):
        return checker.check(model, path, both_levels=both_levels)
    # The interpreter runs a graph, where ONNX Runtime opens the file itself.
    return checker.check(load_model(JobFiles(path), replace(job.limits, nodes=sys.maxsize), "json"), path)


def _find_faulty_rule(
    job: Job, checker: Checker | StatefulChecker, wrong: Results, mismatch: str, both_levels: bool
) -> RolledBack:
    """Searches the history for a rewrite that turns a right model into a wrong one."""
    spec = job.spec.model_copy(update={"order": None, "dump": False})

    def mismatch_after(rewrites: int) -> str | None:
        with scratch_folder(job.scratch) as folder:
            trial = replace(job, spec=spec, artifacts=Path(folder), max_rewrites=rewrites)
            try:
                _check(trial, checker, run_stages(wrong.stages, trial), both_levels)
            except MismatchError as error:
                return str(error)
            except UnverifiableError as error:
                raise VerificationError(f"{mismatch}; the search for the faulty rule had to stop: {error}") from None
        return None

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
