"""Decides whether a result computes the same outputs as the original."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from pathlib import Path

from graphmill.engine.ir import Model
from graphmill.engine.report.verification import VerificationReport
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.compare import Difference, differences, is_coarse, is_informative
from graphmill.engine.runtime.errors import OutOfMemoryError, StoppedError
from graphmill.engine.runtime.runner import RunError, Runner
from graphmill.engine.verify.onnx.default_level import DefaultLevel
from graphmill.engine.verify.onnx.inner_tensors import InnerTensors
from graphmill.engine.verify.onnx.mismatch import MAX_SHARE_OF_RANGE, MismatchError, is_large
from graphmill.engine.verify.onnx.reference import Reference, UnverifiableError
from graphmill.engine.verify.onnx.sensitivity import Sensitivity
from graphmill.engine.workload.cases import Case, uninformative_outputs, unvaried_outputs
from graphmill.engine.workload.feeds import feed_shapes

__all__ = ["Checker", "MismatchError"]

_REGION_GAIN = 32
"""Makes jitter as large as the error that a region may have. Smaller noise rarely crosses a quantization boundary."""

_Differences = Mapping[str, Difference]


@dataclass(eq=False)
class _Run:
    """The result's run on one case."""

    index: int
    case: Case
    errors: dict[str, Difference]
    regions_agree: bool = False

    def confirms(self, name: str) -> bool:
        """Returns whether this run shows that an output is right."""
        error = self.errors[name]
        agrees = not is_large(error) or (self.regions_agree and error.of_range <= MAX_SHARE_OF_RANGE)
        return agrees and is_informative(self.case.outputs[name])


class Checker:
    """Compares any number of results with one original."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._rounding, self._region_errors = Sensitivity(reference), Sensitivity(reference, _REGION_GAIN)
        self._default_level = DefaultLevel(reference, self._region_errors)
        self.warnings: list[JobWarning] = []
        """What limits the last verdict."""

    def check(self, result: Model, path: Path | None = None, *, both_levels: bool = True) -> VerificationReport:
        """Returns the verdict, or raises `MismatchError` if the result is wrong. `path` is its file, if it has one.

        Raises `UnverifiableError` if there is too little memory to run the result.
        """
        self.warnings = list(self._reference.warnings)
        wait = self._default_level.start(result) if both_levels else None
        try:
            runs = self._run(result, path)
            try:
                report = self._judge(result, runs)
            except StoppedError as error:
                reason = f"the outputs alone do not decide, and a further check could not finish: {error}"
                report = self._report(runs, 0).model_copy(update={"status": "inconclusive", "reason": reason})
        except Exception:
            _ = wait and wait()  # the caller may delete the files that it reads
            raise
        if both_levels:
            outcome = wait() if wait else self._default_level.run(result, path)
            accepted = [(run.errors, self._rounding.by_case.get(run.index, {})) for run in runs]
            self.warnings += self._default_level.judge(outcome, accepted)
        return report

    def _judge(self, result: Model, runs: list[_Run]) -> VerificationReport:
        differing = [run for run in runs if _unexplained(run.errors, {})]
        if self._reference.spec.has_tolerance:  # the model's sensitivity does not widen a tolerance that the user set
            for run in differing:
                _require_explained(run.case, run.errors, {})
            return self._report(runs, 0)
        # These runs need inner tensors in any case. They go first, since that also checks our copy of the original.
        doubtful = [run for run in runs if self._outputs_hide_errors or any(map(is_large, run.errors.values()))]
        counts = [self._compare_inner_tensors(result, doubtful)] if doubtful else []
        self._rounding.measure([run.index for run in differing])
        unexplained = [run for run in differing if _unexplained(run.errors, self._rounding.by_case[run.index])]
        further = [run for run in runs if run not in doubtful and (run in unexplained or self._noise_flips(run))]
        counts += [self._compare_inner_tensors(result, further)] if further else []
        self._region_errors.measure([run.index for run in unexplained if run.regions_agree])
        for run in unexplained:
            sensitivity = self._region_errors if run.regions_agree else self._rounding
            _require_explained(run.case, run.errors, sensitivity.by_case[run.index])
        return self._report(runs, min(counts, default=0))

    def _run(self, result: Model, path: Path | None) -> list[_Run]:
        try:
            runner = self._reference.open(result, path=path, name="the result")
        except OutOfMemoryError as error:
            raise UnverifiableError(str(error)) from None
        except RunError as error:
            raise MismatchError(f"ONNX Runtime loads the original but not the result: {error}") from None
        return [_Run(index, case, self._errors(runner, case)) for index, case in enumerate(self._reference.cases)]

    def _errors(self, runner: Runner, case: Case) -> dict[str, Difference]:
        try:
            return differences(case.outputs, runner.run(case.feed), self._reference.spec)
        except OutOfMemoryError as error:
            raise UnverifiableError(str(error)) from None
        except RunError as error:
            raise MismatchError(f"the original runs but the result fails: {error}", case) from None

    def _compare_inner_tensors(self, result: Model, runs: list[_Run]) -> int:
        """Sets `regions_agree` on these runs, and returns the number of inner tensors that were compared."""
        inner = InnerTensors(self._reference, result)
        try:
            found = inner.compare([run.index for run in runs]) if inner.borders else ()
            for run, errors in zip(runs, found, strict=False):
                _require_explained(run.case, errors.of_result, errors.of_rounding, "tensor")
                run.regions_agree = not any(map(is_large, errors.of_result.values()))
        except StoppedError:
            raise
        except RunError:
            return 0  # our edits to the copies may be the cause, so the failure proves nothing
        return len(inner.borders)

    def _noise_flips(self, run: _Run) -> bool:
        """Returns whether jitter changed the shape or labels of a differing output, and so cannot bound its error."""
        noise = self._rounding.by_case.get(run.index, {})
        return any(error.fault and noise.get(name, Difference()).flips for name, error in run.errors.items())

    @cached_property
    def _outputs_hide_errors(self) -> bool:
        cases = self._reference.cases
        coarse = all(is_coarse(value) for case in cases for value in case.outputs.values())
        return coarse or bool(uninformative_outputs(cases) or self._unvaried_outputs)

    @cached_property
    def _unvaried_outputs(self) -> list[str]:
        return unvaried_outputs(self._reference.model, self._reference.cases)

    def _report(self, runs: list[_Run], intermediates: int) -> VerificationReport:
        noise = [change.of_range for found in self._rounding.by_case.values() for change in found.values()]
        errors = [error.absolute for run in runs for error in run.errors.values() if isfinite(error.absolute)]
        reason = self._why_inconclusive(runs, intermediates)
        return VerificationReport(
            status="inconclusive" if reason else "passed",
            reason=reason,
            runs=[feed_shapes(run.case.feed) for run in runs],
            samples=self._reference.samples,
            max_error=max(errors, default=None),
            sensitivity=min(max(noise), 1.0) if noise else None,
            intermediates=intermediates,
            untaken_branches=self._reference.untaken_branches,
        )

    def _why_inconclusive(self, runs: list[_Run], intermediates: int) -> str | None:
        if blank := uninformative_outputs(self._reference.cases):
            return f"output {blank[0]!r} of the original is empty, NaN or infinite on every input that was tried"
        if same := self._unvaried_outputs:
            return f"output {same[0]!r} of the original had the same values on every input: upload samples that vary it"
        suspect = [name for r in runs if not r.regions_agree for name, error in r.errors.items() if is_large(error)]
        undecided = suspect or [name for name in runs[0].errors if not any(run.confirms(name) for run in runs)]
        if not undecided:
            return None
        agreed = f"each rewritten region agrees when given the original's values ({intermediates:,} inner tensors)"
        return (
            f"output {undecided[0]!r} differs, but the original is so sensitive that rounding alone moves it as far; "
            + ("inner tensors could not decide either" if suspect else agreed)
        )


def _unexplained(errors: _Differences, noise: _Differences) -> str | None:
    """Returns the first fault that is much larger than the noise in the same tensor, or None."""
    faults = (e.fault for name, e in errors.items() if e.fault and not e.is_within(noise.get(name, Difference())))
    return next(faults, None)


def _require_explained(case: Case, errors: _Differences, noise: _Differences, kind: str = "output") -> None:
    if fault := _unexplained(errors, noise):
        raise MismatchError(f"{kind} {fault}", case)
