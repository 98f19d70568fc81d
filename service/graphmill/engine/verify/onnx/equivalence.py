"""Decides whether a result computes what the original does."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from pathlib import Path

from graphmill.engine.ir import Model
from graphmill.engine.report.verification import VerificationReport
from graphmill.engine.runtime.compare import Gap, gaps, is_coarse, is_informative
from graphmill.engine.runtime.inputs.cases import Case, uninformative_outputs
from graphmill.engine.runtime.inputs.feeds import feed_shapes
from graphmill.engine.runtime.runner import RunError, Runner
from graphmill.engine.verify.onnx.noise import Noise
from graphmill.engine.verify.onnx.reference import Reference
from graphmill.engine.verify.onnx.steps import Steps

_SMALL = 1e-3
"""The relative error up to which it is enough that rounding explains it. A larger one could hide a fault."""
_CLOSE = 0.05
"""The share of its range by which an output may differ and still pass, once every step has agreed."""
_STEP_GAIN = 32
"""Makes jitter as large as the error that a step may have. That trips a quantizer which less would often miss."""


class MismatchError(Exception):
    """The result does not do what the original does."""

    def __init__(self, what: str, case: Case | None = None) -> None:
        shapes = [f"{name} {shape}" for name, shape in feed_shapes(case.feed if case else {}).items()]
        super().__init__(f"{what} (inputs: {', '.join(shapes[:6])})" if shapes else what)


@dataclass
class _Run:
    index: int
    case: Case
    gaps: dict[str, Gap]
    every_step_agrees: bool = False

    def decides(self, name: str) -> bool:
        gap = self.gaps[name]
        agrees = not _is_large(gap) or (self.every_step_agrees and gap.of_range <= _CLOSE)
        return agrees and is_informative(self.case.outputs[name])


class Checker:
    """Judges any number of results against one original."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._rounding, self._step_errors = Noise(reference), Noise(reference, _STEP_GAIN)

    def check(self, result: Model, path: Path | None = None) -> VerificationReport:
        """Raises `MismatchError` if the result, which may be saved at `path`, is wrong."""
        runs = self._run(result, path)
        differing = [run for run in runs if _unexplained(run.gaps, {})]
        if self._reference.spec.has_tolerance:  # the user's demand, which no sensitivity of the model excuses
            for run in differing:
                _require_explained(run.case, run.gaps, {})
            return self._report(runs, 0)
        self._rounding.measure([run.index for run in differing])
        beyond = {run.index: run for run in differing if _unexplained(run.gaps, self._rounding.by_case[run.index])}
        doubtful = [run for run in runs if self._outputs_say_little or self._could_hide_a_fault(run)]
        intermediates = self._compare_steps(result, [*beyond.values(), *(r for r in doubtful if r.index not in beyond)])
        self._step_errors.measure([index for index, run in beyond.items() if run.every_step_agrees])
        for index, run in beyond.items():
            noise = self._step_errors if run.every_step_agrees else self._rounding
            _require_explained(run.case, run.gaps, noise.by_case[index])
        return self._report(runs, intermediates)

    def _run(self, result: Model, path: Path | None) -> list[_Run]:
        try:
            runner = self._reference.open(result, path=path)
        except RunError as error:
            raise MismatchError(f"ONNX Runtime loads the original but not the result: {error}") from None
        return [_Run(index, case, self._gaps(runner, case)) for index, case in enumerate(self._reference.cases)]

    def _gaps(self, runner: Runner, case: Case) -> dict[str, Gap]:
        try:
            return gaps(case.outputs, runner.run(case.feed), self._reference.spec)
        except RunError as error:
            raise MismatchError(f"the original runs but the result fails: {error}", case) from None

    def _compare_steps(self, result: Model, runs: list[_Run]) -> int:
        """Returns how many inner tensors were compared."""
        if not runs or not (steps := Steps(self._reference, result)).cuts:
            return 0
        try:
            for run in runs:
                expected, forced = steps.run_original(run.case.feed)
                found = steps.result_gaps(expected, forced)
                if _unexplained(found, {}):
                    _require_explained(run.case, found, steps.rounding_gaps(expected, forced), "tensor")
                run.every_step_agrees = not any(map(_is_large, found.values()))
        except RunError:
            return 0  # the trouble may be with our edited copies, so it proves nothing
        return len(steps.cuts)

    def _could_hide_a_fault(self, run: _Run) -> bool:
        """Noise that changed a shape or a label gives no measure of how small an error ought to be."""
        noise = self._rounding.by_case.get(run.index, {})
        return any(_is_large(gap) or (gap.fault and noise.get(name, Gap()).flips) for name, gap in run.gaps.items())

    @cached_property
    def _outputs_say_little(self) -> bool:
        cases = self._reference.cases
        return bool(uninformative_outputs(cases)) or all(is_coarse(v) for case in cases for v in case.outputs.values())

    def _report(self, runs: list[_Run], intermediates: int) -> VerificationReport:
        noise = [gap.of_range for found in self._rounding.by_case.values() for gap in found.values()]
        errors = [gap.absolute for run in runs for gap in run.gaps.values() if isfinite(gap.absolute)]
        reason = self._why_undecided(runs, intermediates)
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

    def _why_undecided(self, runs: list[_Run], intermediates: int) -> str | None:
        if blank := uninformative_outputs(self._reference.cases):
            return f"output {blank[0]!r} of the original is empty, NaN or infinite on every input that was tried"
        unsettled = [name for r in runs if not r.every_step_agrees for name, gap in r.gaps.items() if _is_large(gap)]
        undecided = unsettled or [name for name in runs[0].gaps if not any(run.decides(name) for run in runs)]
        if not undecided:
            return None
        steps = f"each rewritten step agrees when given the original's values ({intermediates:,} inner tensors)"
        return (
            f"output {undecided[0]!r} differs, but the original is so sensitive that rounding alone moves it as far; "
            + ("inner tensors could not decide either" if unsettled else steps)
        )


def _is_large(gap: Gap) -> bool:
    return gap.fault is not None and gap.relative > _SMALL


def _unexplained(found: Mapping[str, Gap], noise: Mapping[str, Gap]) -> str | None:
    faults = (gap.fault for name, gap in found.items() if gap.fault and not gap.is_within(noise.get(name, Gap())))
    return next(faults, None)


def _require_explained(case: Case, found: Mapping[str, Gap], noise: Mapping[str, Gap], kind: str = "output") -> None:
    if fault := _unexplained(found, noise):
        raise MismatchError(f"{kind} {fault}", case)
