"""Builds plans and runs them on the search's samples."""

from collections.abc import Callable
from pathlib import Path

from graphmill.engine.accuracy.budget import ROUNDING
from graphmill.engine.accuracy.judge import Judge
from graphmill.engine.compress.building import Recipe, build
from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.selection import Plan
from graphmill.engine.compress.survey import Survey
from graphmill.engine.ir import Model
from graphmill.engine.runtime.isolation.held_files import scratch_folder
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.spec.compress import CompressSpec

_AIM = 0.95
"""Each trial aims at this share of the budget."""
_MAX_CORRECTION = 30


class Trials:
    def __init__(self, survey: Survey, spec: CompressSpec, judge: Judge, progress: Callable[[str], None]) -> None:
        self.survey, self.spec, self.progress, self._judge = survey, spec, progress, judge
        self.menu = survey.menu()
        self.loads: dict[Plan, float] = {}
        """The share of the budget that each plan was measured to use."""
        self.corrects_biases = survey.inputs.can_calibrate and any(layer.bias for layer in survey.calibration.inputs)

    def build(self, plan: Plan, folder: Path) -> Model:
        survey, pairs = self.survey, zip(self.menu.options, plan.options, strict=True)
        choices = {layer: option.choice for layer, option in pairs if option.choice}
        calibration = survey.calibration if survey.inputs.can_calibrate else Calibration()
        steps = [self.menu.steps[place] for place in plan.steps]
        recipe = Recipe(choices, steps, calibration, self.corrects_biases, survey.target_has("Sum"))
        return build(survey.model, recipe, folder)

    def open(self, plan: Plan) -> Runner:
        testbed = self.survey.testbed
        with scratch_folder(testbed.scratch) as folder:
            return testbed.open(self.build(plan, Path(folder)), "a compressed candidate")

    def load(self, plan: Plan, runner: Runner | None = None) -> float:
        """Measures a plan once. The first is also measured without corrected biases, and the better way is kept."""
        if plan not in self.loads:
            self.progress(f"trying candidate {len(self.loads) + 1}")
            load = self._measure(runner or self.open(plan))
            if self.corrects_biases and not self.loads:
                self.corrects_biases = False
                uncorrected = self._measure(self.open(plan))
                self.corrects_biases, load = load < uncorrected, min(load, uncorrected)
            self.loads[plan] = load
        return self.loads[plan]

    def allowance_after(self, tried: Plan, limit: float) -> float:
        """Returns the estimated error that would fill the limit if all estimates were off as much as this plan's."""
        factor = _AIM * limit / (self.loads[tried] + ROUNDING)
        return tried.error * min(max(factor, 1 / _MAX_CORRECTION), _MAX_CORRECTION)

    def _measure(self, runner: Runner) -> float:
        return self._judge.score(runner).load(unseen=len(self.survey.inputs.held_out))
