"""Decides whether a result computes what the original does."""

from dataclasses import dataclass
from functools import cached_property
from math import inf, isfinite
from pathlib import Path

import numpy as np

from graphmill.engine.ir import Model
from graphmill.engine.report.verification import VerificationReport
from graphmill.engine.verify.cases import Case, uninformative_outputs
from graphmill.engine.verify.compare import Gap, gaps, is_coarse, is_informative
from graphmill.engine.verify.feeds import feed_shapes
from graphmill.engine.verify.reference import Reference
from graphmill.engine.verify.running import RunError, Runner
from graphmill.engine.verify.steps import Steps
from graphmill.engine.verify.variants import add_jitter, is_random

_NOISE_MARGIN = 8
"""An error is put down to rounding if it is at most this many times what jitter did to the original."""
_SMALL = 1e-3
"""The relative error up to which that explanation is enough. A larger one could hide a fault."""
_CLOSE = 0.05
"""The share of its range by which an output may differ and still pass, once every step has agreed."""
_TRIALS, _FEW_ELEMENTS = 3, 1024
_UNBOUNDED = Gap(inf, inf, inf)


class MismatchError(Exception):
    """The result does not do what the original does."""


@dataclass
class _Run:
    case: Case
    gaps: dict[str, Gap]
    every_step_agrees: bool = False

    @property
    def doubtful(self) -> list[str]:
        return [name for name, gap in self.gaps.items() if gap.fault and gap.relative > _SMALL]

    def decides(self, name: str) -> bool:
        close = self.every_step_agrees and self.gaps[name].of_range <= _CLOSE
        return is_informative(self.case.outputs[name]) and (close or name not in self.doubtful)


class Checker:
    """Judges any number of results against one original."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._noise: dict[int, dict[str, Gap]] = {}

    def check(self, result: Model, path: Path | None = None) -> VerificationReport:
        """Raises `MismatchError` if the result, which may be saved at `path`, is wrong."""
        runs = self._run(result, path)
        self._explain_by_rounding(runs)
        suspects = [run for run in runs if run.doubtful]
        if uninformative_outputs(self._reference.cases) or self._outputs_are_coarse:
            suspects = runs
        compared = self._compare_steps(result, suspects) if suspects else 0
        return self._report(runs, compared)

    def _run(self, result: Model, path: Path | None) -> list[_Run]:
        try:
            runner = self._reference.open(result, path=path)
        except RunError as error:
            raise MismatchError(f"ONNX Runtime loads the original but not the result: {error}") from None
        return [self._run_case(runner, case) for case in self._reference.cases]

    def _run_case(self, runner: Runner, case: Case) -> _Run:
        try:
            return _Run(case, gaps(case.outputs, runner.run(case.feed), self._reference.spec))
        except RunError as error:
            raise _mismatch(case, f"the original runs but the result fails: {error}") from None

    def _explain_by_rounding(self, runs: list[_Run]) -> None:
        """A tolerance that the user set is a demand, which no sensitivity of the model excuses."""
        differing = [index for index, run in enumerate(runs) if any(gap.fault for gap in run.gaps.values())]
        if not self._reference.spec.has_tolerance:
            self._measure_noise([index for index in differing if index not in self._noise])
        for index in differing:
            _require_within(runs[index].case, runs[index].gaps, self._noise.get(index, {}))

    def _measure_noise(self, indices: list[int]) -> None:
        """Runs the original with its arithmetic disturbed in the last bits."""
        if not indices:
            return
        reference = self._reference
        in_one_order = is_random(reference.model)  # each run draws on from the one before
        try:
            runner = reference.open(reference.model, add_jitter)
        except RunError:
            return
        for index in range(max(indices) + 1) if in_one_order else indices:
            case = reference.cases[index]
            few = any(isinstance(v, np.ndarray) and v.size < _FEW_ELEMENTS for v in case.outputs.values())
            trials = [_jittered_gaps(runner, case) for _ in range(_TRIALS if few and not in_one_order else 1)]
            self._noise[index] = {
                name: max((trial[name] for trial in trials), key=lambda gap: gap.relative) for name in case.outputs
            }

    def _compare_steps(self, result: Model, runs: list[_Run]) -> int:
        steps = Steps(self._reference, result)
        if not steps.cuts or self._reference.spec.has_tolerance:
            return 0
        try:
            for run in runs:
                expected, forced = steps.run_original(run.case.feed)
                found = steps.result_gaps(expected, forced)
                if any(gap.fault for gap in found.values()):
                    _require_within(run.case, found, steps.rounding_gaps(expected, forced), "tensor")
                run.every_step_agrees = not _Run(run.case, found).doubtful
        except RunError:
            return 0  # the trouble may be with our edited copies, so it proves nothing
        return len(steps.cuts)

    @cached_property
    def _outputs_are_coarse(self) -> bool:
        return all(is_coarse(value) for case in self._reference.cases for value in case.outputs.values())

    def _report(self, runs: list[_Run], intermediates: int) -> VerificationReport:
        reference = self._reference
        undecided = [name for name in runs[0].gaps if not any(run.decides(name) for run in runs)]
        unexplained = [name for run in runs if not run.every_step_agrees for name in run.doubtful]
        noise = [gap.of_range for found in self._noise.values() for gap in found.values()]
        errors = [gap.absolute for run in runs for gap in run.gaps.values() if isfinite(gap.absolute)]
        report = VerificationReport(
            status="inconclusive" if undecided or unexplained else "passed",
            runs=[feed_shapes(run.case.feed) for run in runs],
            samples=reference.samples,
            max_error=max(errors, default=None),
            sensitivity=min(max(noise), 1.0) if noise else None,
            intermediates=intermediates,
            untaken_branches=reference.untaken_branches,
        )
        if undecided or unexplained:
            report.reason = self._why_undecided([*undecided, *unexplained][0], report, not unexplained)
        return report

    def _why_undecided(self, name: str, report: VerificationReport, steps_agree: bool) -> str:
        if name in uninformative_outputs(self._reference.cases):
            return f"output {name!r} of the original is empty, NaN or infinite on every input tried; upload samples"
        steps = (
            f"each rewritten step agrees when given the original's values ({report.intermediates:,} inner tensors)"
            if steps_agree and report.intermediates
            else "inner tensors could not decide either"
        )
        moved = f"by {report.sensitivity or 0:.0%} of its range or more"
        return f"output {name!r} differs, but rounding alone moves the original's {moved}; {steps}"


def _jittered_gaps(runner: Runner, case: Case) -> dict[str, Gap]:
    try:
        return gaps(case.outputs, runner.run(case.feed))
    except RunError:
        return dict.fromkeys(case.outputs, _UNBOUNDED)


def _require_within(case: Case, found: dict[str, Gap], noise: dict[str, Gap], kind: str = "output") -> None:
    for name, gap in found.items():
        if gap.fault and gap.relative > _NOISE_MARGIN * noise.get(name, Gap()).relative:
            raise _mismatch(case, f"{kind} {gap.fault}")


def _mismatch(case: Case, what: str) -> MismatchError:
    shapes = ", ".join(f"{name} {shape}" for name, shape in list(feed_shapes(case.feed).items())[:6])
    return MismatchError(f"{what} (inputs: {shapes or 'none'})")
