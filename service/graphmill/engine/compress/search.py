"""Finds the best plan that keeps the budget on the search's samples.

`selection` makes a plan for any allowance of estimated error. The search builds and runs a few of these plans, and
corrects the allowance by what it measures. With the goal `speed`, it then times the winner against some variants.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import inf, sqrt
from pathlib import Path

from graphmill.engine.accuracy.budget import ROUNDING
from graphmill.engine.compress.building import Built
from graphmill.engine.compress.evaluation import Evaluation
from graphmill.engine.compress.measuring import Measurements
from graphmill.engine.compress.selection import Plan, SearchSpace
from graphmill.engine.compress.sensitivity import Loads
from graphmill.engine.runtime.isolation.held_files import scratch_folder
from graphmill.engine.runtime.runner import Runner

_MAX_TRIALS = 6
_AIM, _FULL_ENOUGH = 0.92, 0.8
"""Each trial aims at this share of the limit, and the search ends when a plan uses at least the second."""
_MAX_CORRECTION, _LOOSER = 30, 4
_TIME_FACTORS = (0.75, 0.75**2), (1 / 0.75, 1 / 0.75**2)
_LEAST_DIFFERENCE = 0.05
"""A variant is timed only if it changes layers that take this share of the time. A smaller gain is lost in noise."""
_ALTERNATIVE_POWERS = 2, -2, 4, -4, 1, -1, 6, -6, 3, -3, 8, -8, 5, -5, 10, -10
"""Alternatives have the main plan's estimated error, times these powers of two."""


class Search:
    def __init__(self, measurements: Measurements, evaluation: Evaluation) -> None:
        self.measurements, self._evaluation = measurements, evaluation
        self.weights: dict[str, float] = {}
        """For each limit, by how much its estimates were measured to be off, beside those of the others."""
        self.space = measurements.search_space(self.weights)
        self.tried: dict[Plan, Loads] = {}
        """What each plan was measured to use, with the margin that the held-out samples will call for."""

    def build(self, plan: Plan, folder: Path) -> Built:
        chained = (self.space.chains[place] for place in plan.chained)
        return self.measurements.builder.build(self.space.choices(plan), chained, folder)

    def load(self, plan: Plan) -> float:
        """Returns the largest share of any limit that a plan uses. Each plan is measured once."""
        if plan not in self.tried:
            evaluation = self._evaluation
            evaluation.show_progress(f"trying candidate {len(self.tried) + 1}")
            with scratch_folder(evaluation.job.scratch) as folder:
                session = evaluation.open_to_judge(self.build(plan, Path(folder)).model)
            self.tried[plan] = evaluation.trial_judge.score(session).loads(unseen=len(evaluation.held_out))
        return max(self.tried[plan].values())

    def best_plan(self, limit: float) -> Plan | None:
        """Returns the cheapest plan found that uses at most `limit` of the budget, or None if all use more."""
        nearest = min(self.tried, key=lambda plan: abs(self.load(plan) - limit), default=None)
        allowance = self._first_allowance() if nearest is None else self._allowance_after(nearest, limit)
        for _ in range(_MAX_TRIALS):
            plan = self.space.plan_within(allowance)
            passed = max((tried.error for tried in self.tried if self.load(tried) <= limit), default=0)
            failed = min((tried.error for tried in self.tried if self.load(tried) > limit), default=inf)
            if self.tried and not passed < plan.error < failed:
                if failed == inf:  # nothing cheaper is expected to fit
                    break
                plan = self.space.plan_within(sqrt(passed * failed) or failed / 2)
            if plan.is_float or plan in self.tried or _FULL_ENOUGH <= self.load(plan) / limit <= 1:
                break
            allowance = self._allowance_after(plan, limit)
        return min((plan for plan in self.tried if self.load(plan) <= limit), key=lambda plan: plan.cost, default=None)

    def fastest_variant(self, plan: Plan, limit: float) -> Plan:
        """Returns `plan`, or a variant that is clearly faster as a whole and also uses at most `limit` of the budget.

        A layer that is timed alone pays for changes of layout that it shares with its neighbours, and has the CPU's
        cache to itself. Each variant is the plan that would be best if one kind of form were faster or slower.
        """
        choices = (option.choice for found in self.space.options.values() for option in found if option.choice)
        timed, session = {plan}, None
        for kind in dict.fromkeys(type(choice.form) for choice in choices if choice.form.rounds_inputs):
            start = self.space
            for direction in _TIME_FACTORS:
                for factor in direction:
                    space = replace(start, time_factors={**start.time_factors, kind: factor})
                    variant = space.plan_within(max(plan.error, self._allowance_after(plan, limit)))
                    if variant in timed or variant.is_float or _difference(plan, variant) < _LEAST_DIFFERENCE:
                        continue
                    timed.add(variant)
                    self._evaluation.show_progress(f"timing variant {len(timed) - 1}")
                    session = session or self._open(plan)
                    if not (winner := self._if_faster(session, variant, space, limit)):
                        break
                    plan, self.space, session = winner, space, None
                if self.space is not start:  # the other direction cannot win too
                    break
        return plan

    def alternatives(self, main: Plan | None) -> Iterator[Plan]:
        """Yields other plans, with more and with less error in turn."""
        seen, error = {main}, main.error if main else 1
        for power in _ALTERNATIVE_POWERS:
            if (plan := self.space.plan_within(error * 2.0**power)) not in seen and not plan.is_float:
                seen.add(plan)
                yield plan

    def why_no_plan(self) -> str:
        conditions = self.measurements.prepared.conditions
        if not self.space.options:
            return (
                "`keep_float` names all of its layers"
                if self.measurements.prepared.kept
                else "no input reached a layer"
            )
        if all(len(options) == 1 for options in self.space.options.values()):
            return "no form that the spec, the target and the runtime allow can hold its weights"
        if self.space.plan(0).is_float:
            return f"no form of any layer is {'faster' if conditions.for_speed else 'smaller'} than it is now"
        return "no compressed candidate keeps the budget"

    def _first_allowance(self) -> float:
        """Tries a first plan, which shows how the estimates for the budget's limits compare with each other."""
        plans = (self.space.plan_within(_LOOSER**step) for step in range(_MAX_TRIALS))
        if (plan := next((plan for plan in plans if not plan.is_float), None)) is None:
            return 1
        self.load(plan)
        estimated = self.measurements.estimated_loads(self.space.choices(plan))
        ratios = {
            name: load / estimated[name] for name, load in self.tried[plan].items() if load and estimated.get(name)
        }
        if len(ratios) > 1 and max(ratios.values()) > 2 * min(ratios.values()):
            self.weights = {
                name: min(max(ratio, 1 / _MAX_CORRECTION), _MAX_CORRECTION) for name, ratio in ratios.items()
            }
            self.space, self.tried = self.measurements.search_space(self.weights), {}
            return _AIM if not self.space.plan_within(_AIM).is_float else _LOOSER
        return plan.error if _FULL_ENOUGH <= self.load(plan) <= 1 else self._allowance_after(plan, 1)

    def _allowance_after(self, tried: Plan, limit: float) -> float:
        """Returns the estimated error that would fill the limit if all estimates were off as much as this plan's."""
        factor = _AIM * limit / (self.load(tried) + ROUNDING)
        return tried.error * min(max(factor, 1 / _MAX_CORRECTION), _MAX_CORRECTION)

    def _if_faster(self, session: Runner, variant: Plan, space: SearchSpace, limit: float) -> Plan | None:
        """Returns the variant, or a safer one like it, if it beats the session and keeps the limit."""
        for _ in range(2):
            if variant.is_float or self._evaluation.time(session, self._open(variant)).change != "faster":
                return None
            if self.load(variant) <= limit:
                return variant
            variant = space.plan_within(self._allowance_after(variant, limit))
        return None

    def _open(self, plan: Plan) -> Runner:
        with scratch_folder(self._evaluation.job.scratch) as folder:
            return self._evaluation.open(self.build(plan, Path(folder)).model)


def _difference(plan: Plan, variant: Plan) -> float:
    """Returns the share of the plan's time that is spent in layers to which the variant gives another kernel."""
    pairs = zip(plan.options, variant.options, strict=True)
    changed = sum(ours.seconds for ours, theirs in pairs if ours.seconds != theirs.seconds)
    return changed / (sum(option.seconds for option in plan.options) or 1)
