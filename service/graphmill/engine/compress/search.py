"""Finds the best plan that keeps the budget on the search's samples.

`survey` measures what each form of each layer gains and costs. From those estimates `selection` makes a plan for any
allowance of error. The search builds and runs a few of these plans, and corrects the allowance by what it measures.
"""

from collections.abc import Callable
from math import inf, sqrt
from pathlib import Path

from graphmill.engine.compress.building import Recipe, build
from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.judging import ROUNDING, Judge
from graphmill.engine.compress.selection import Plan
from graphmill.engine.compress.survey import Survey
from graphmill.engine.ir import Model
from graphmill.engine.runtime.isolation.held_files import scratch_folder
from graphmill.engine.spec.compress import CompressSpec

_MAX_TRIALS = 6
_FULL_ENOUGH, _AIM = 0.85, 0.95
"""The search ends when a plan uses the first share of the budget, and aims each trial at the second."""
_MAX_CORRECTION, _BOLDER = 30, 4
_LEAST_GAIN = 0.03
"""Accuracy is spent only at a rate at which the whole budget would gain this share of the goal."""
_PRICE_RANGE, _PRICE_STEPS = 1e8, 14


class Search:
    def __init__(self, survey: Survey, spec: CompressSpec, judge: Judge, progress: Callable[[str], None]) -> None:
        self._survey, self._spec, self._judge, self._progress = survey, spec, judge, progress
        self.menu = survey.menu()
        self._budget = max(1 - spec.min_cosine, ROUNDING)
        self._loads: dict[Plan, float] = {}
        self.corrects_biases = survey.inputs.can_calibrate and any(layer.bias for layer in survey.calibration.inputs)

    def best_plan(self, limit: float = 1) -> Plan | None:
        """Returns the cheapest plan found that uses at most `limit` of the budget, or None if all use more."""
        nearest = min(self._loads, key=lambda plan: abs(self._loads[plan] - limit), default=None)
        allowance = self._budget if nearest is None else self._corrected(nearest, limit)
        for _ in range(_MAX_TRIALS):
            plan = self._plan_within(allowance)
            passed, failed = self._passed(limit), self._failed(limit)
            if self._loads and not passed < plan.error < failed:
                if failed == inf:  # nothing bolder is expected to fit
                    break
                plan = self._plan_within(sqrt(passed * failed) or failed / 2)
            is_float = not any(option.choice for option in plan.options)
            if is_float and not self._loads:  # only a measurement can show that the estimates are too high
                allowance *= _BOLDER
                continue
            if is_float or plan in self._loads:
                break
            if _FULL_ENOUGH <= self._try(plan) / limit <= 1:
                break
            allowance = self._corrected(plan, limit)
        return min((plan for plan, load in self._loads.items() if load <= limit), key=lambda p: p.cost, default=None)

    def load_of(self, plan: Plan) -> float:
        return self._loads[plan]

    def why_none(self) -> str:
        """Says why the search gave no result."""
        if all(len(options) == 1 for options in self.menu.options.values()):
            return "no form that the spec and the target allow can hold its weights"
        if not any(option.choice for option in self.menu.plan(0).options):
            return f"no form of any layer is {'faster' if self._survey.for_speed else 'smaller'} than float32"
        return "no compressed candidate keeps the budget"

    def build(self, plan: Plan, folder: Path) -> Model:
        survey, pairs = self._survey, zip(self.menu.options, plan.options, strict=True)
        choices = {layer: option.choice for layer, option in pairs if option.choice}
        calibration = survey.calibration if survey.inputs.can_calibrate else Calibration()
        steps = [self.menu.steps[place] for place in plan.steps]
        recipe = Recipe(choices, steps, calibration, self.corrects_biases, survey.target_has("Sum"))
        return build(survey.model, recipe, folder)

    def _corrected(self, tried: Plan, limit: float) -> float:
        """Returns the allowance that would fill the limit if all estimates were off by the factor of this plan's."""
        factor = _AIM * limit / (self._loads[tried] + ROUNDING)
        return tried.error * min(max(factor, 1 / _MAX_CORRECTION), _MAX_CORRECTION)

    def _passed(self, limit: float) -> float:
        """Returns the highest estimated error of a plan that passed."""
        return max((plan.error for plan, load in self._loads.items() if load <= limit), default=0)

    def _failed(self, limit: float) -> float:
        """Returns the lowest estimated error of a plan that failed."""
        return min((plan.error for plan, load in self._loads.items() if load > limit), default=inf)

    def _plan_within(self, allowance: float) -> Plan:
        """Returns the plan at the lowest price of error whose estimated error is within the allowance."""
        low = _LEAST_GAIN / max(allowance, ROUNDING**2)
        high = low * _PRICE_RANGE
        if (boldest := self.menu.plan(low)).error <= allowance:
            return boldest
        for _ in range(_PRICE_STEPS):
            middle = sqrt(low * high)
            low, high = (low, middle) if self.menu.plan(middle).error <= allowance else (middle, high)
        return self.menu.plan(high)

    def _try(self, plan: Plan) -> float:
        """Measures a plan. The first one is also measured without corrected biases, and the better way is kept."""
        self._progress(f"trying candidate {len(self._loads) + 1}")
        load = self._measure(plan)
        if self.corrects_biases and not self._loads:
            self.corrects_biases = False
            uncorrected = self._measure(plan)
            self.corrects_biases, load = load < uncorrected, min(load, uncorrected)
        self._loads[plan] = load
        return load

    def _measure(self, plan: Plan) -> float:
        testbed = self._survey.testbed
        with scratch_folder(testbed.scratch) as folder:
            runner = testbed.open(self.build(plan, Path(folder)), "a compressed candidate")
        return self._judge.score(runner).load(self._spec, len(self._survey.inputs.held_out))
