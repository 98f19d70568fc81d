"""Gives the verdict on a result: whether it computes the same outputs as the original."""

from functools import cache
from math import isfinite
from pathlib import Path

from graphmill.engine.ir import Model
from graphmill.engine.report.verification import VerificationReport
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.errors import OutOfMemoryError, RunError, StoppedError
from graphmill.engine.runtime.real_float16 import computes_in_float16
from graphmill.engine.verify.errors import MismatchError, UnverifiableError
from graphmill.engine.verify.onnx.branches import unchecked_branch
from graphmill.engine.verify.onnx.deployment import Deployment
from graphmill.engine.verify.onnx.inner_tensors import InnerTensors
from graphmill.engine.verify.onnx.judging import Sensitivity
from graphmill.engine.verify.onnx.reference import Errors, Reference
from graphmill.engine.workload.cases import uninformative_outputs
from graphmill.engine.workload.feeds import feed_shapes


class Checker:
    """Compares any number of results with one original."""

    def __init__(self, reference: Reference) -> None:
        self.reference, self._sensitivity = reference, Sensitivity(reference)
        self._optimized = Deployment(reference, self._sensitivity)
        self._float16 = Deployment(reference, self._sensitivity, real_float16=True)
        self.warnings: list[JobWarning] = []
        """What limits the last verdict."""

    def check(self, result: Model, path: Path | None = None, *, as_deployed: bool = True) -> VerificationReport:
        """Returns the verdict, or raises `MismatchError` if the result is wrong. `path` is its file, if it has one.

        Raises `UnverifiableError` if there is too little memory to run the result.
        """
        reference = self.reference
        self.warnings = list(reference.warnings)
        errors = self._run(result, path)
        doubt, intermediates = self._judge(result, errors)
        doubts = [doubt, *reference.doubts, unchecked_branch(reference.model, result, reference.untaken_branches)]
        if as_deployed:
            doubts.append(self._optimized.judge(self._optimized.run(result, path), errors))
            self.warnings += self._optimized.warnings
        if as_deployed and computes_in_float16(result):
            doubts.append(self._float16.judge(self._float16.run(result), errors))
        reason = next(filter(None, doubts), None)
        noise = [change.of_range for found in self._sensitivity.noise.values() for change in found.values()]
        sizes = (error.absolute for found in errors for error in found.values())
        return VerificationReport(
            status="inconclusive" if reason else "passed",
            reason=reason,
            runs=[feed_shapes(case.feed) for case in reference.cases],
            samples=reference.samples,
            max_error=max(filter(isfinite, sizes), default=None),
            sensitivity=min(max(noise), 1.0) if noise else None,
            intermediates=intermediates,
            untaken_branches=list(map(str, reference.untaken_branches)),
        )

    def _run(self, result: Model, path: Path | None) -> list[Errors]:
        reference, feed, errors = self.reference, None, []
        try:
            runner = reference.open(result, path=path, name="the result")
            for case in reference.cases:
                errors.append(reference.differences(case.outputs, runner.run(feed := case.feed)))
        except OutOfMemoryError as error:
            raise UnverifiableError(str(error)) from None
        except RunError as error:
            if feed is None:
                raise MismatchError(f"ONNX Runtime loads the original but not the result: {error}") from None
            raise MismatchError(f"the original runs but the result fails: {error}", feed) from None
        return errors

    def _judge(self, result: Model, errors: list[Errors]) -> tuple[str | None, int]:
        """Raises for a fault. Returns why the outputs leave a doubt, and how many inner tensors were compared."""
        reference, inner = self.reference, cache(lambda: InnerTensors(self.reference, result))
        try:
            faults, doubts = self._sensitivity.judge(errors, lambda cases: inner().check(cases) if cases else set())
        except StoppedError as error:
            return f"the outputs alone do not decide, and a further check could not finish: {error}", 0
        if faults:
            raise MismatchError(f"output {faults[0].error.fault}", reference.cases[faults[0].case].feed)
        count, doubt = inner().compared if inner.cache_info().currsize else 0, None
        if blank := uninformative_outputs(reference.cases):
            doubt = f"output {blank[0]!r} of the original is empty, NaN or infinite on every input that was tried"
        elif same := reference.unvaried_outputs:
            doubt = f"output {same[0]!r} of the original had the same values on every input: give samples that vary it"
        elif doubts:
            agreed = f"each rewritten region agrees when given the original's values ({count:,} inner tensors)"
            is_agreed = {one.case for one in doubts} <= inner().agreeing
            inside = agreed if is_agreed else "inner tensors could not decide either"
            excuse = "the original is so sensitive that rounding alone moves it as far"
            doubt = f"output {doubts[0].name!r} differs, but {excuse}; {inside}"
        return doubt, count
