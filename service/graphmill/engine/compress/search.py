"""Finds the best plan that keeps the budget on the search's samples.

`selection` makes a plan for any allowance of estimated error. The search builds and runs a few of these plans, and
corrects the allowance by what it measures. With the goal `speed`, it then times the winner against some variants.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import inf, log, sqrt
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from graphmill.engine.accuracy.budget import ROUNDING
from graphmill.engine.accuracy.score import Score
from graphmill.engine.compress.building import Built
from graphmill.engine.compress.evaluation import Evaluation
from graphmill.engine.compress.forms.base import Form
from graphmill.engine.compress.measuring import Measurements
from graphmill.engine.compress.selection import Plan, SearchSpace
from graphmill.engine.compress.sensitivity import Loads
from graphmill.engine.runtime.isolation.held_files import scratch_folder
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.speed import compare_speed

_MAX_TRIALS = 5
_AIM, _FULL_ENOUGH, _NO_GAIN = 0.92, 0.8, 0.985
"""Each trial aims at the first share of the limit. The search ends at the second, or if the cost could barely fall."""
_MAX_CORRECTION, _LOOSER = 30, 4
_TIME_FACTORS = (0.75, 0.75**2), (1 / 0.75, 1 / 0.75**2)
_LEAST_DIFFERENCE = 0.05
"""A variant is timed only if it changes layers that take this share of the time. A smaller gain is lost in noise."""
_VARIANT_SECONDS = 0.5
_CACHE_BYTES = 2**26
_ALTERNATIVE_POWERS = 2, -2, 4, -4, 1, -1, 6, -6, 3, -3, 8, -8, 5, -5, 10, -10
"""Alternatives have the main plan's estimated error, times these powers of two."""


class Aim(NamedTuple):
    """The interval on this many fresh samples should reach at most this share of each limit."""

    samples: int
    share: float = 1


class Search:
    def __init__(self, measurements: Measurements, evaluation: Evaluation) -> None:
        self.measurements, self._evaluation = measurements, evaluation
        self.weights: dict[str, float] = {}
        """For each limit, by how much its estimates were measured to be off, beside those of the others."""
        self.space = measurements.search_space(self.weights)
        self._scores: dict[Plan, Score] = {}
        varies = measurements.prepared.conditions.for_speed and not _is_timed_well_alone(self.space)
        self._kinds_to_vary = _kinds_of_kernel(self.space) if varies else []

    def build(self, plan: Plan, folder: Path) -> Built:
        chained = (self.space.chains[place] for place in plan.chained)
        return self.measurements.builder.build(self.space.choices(plan), chained, folder)

    def loads(self, plan: Plan, aim: Aim) -> Loads:
        """Returns the share of each limit that a plan uses, with the aim's margin. Each plan is run once."""
        if plan not in self._scores:
            evaluation = self._evaluation
            evaluation.show_progress(f"trying candidate {len(self._scores) + 1}")
            with scratch_folder(evaluation.job.scratch) as folder:
                session = evaluation.open_to_judge(self.build(plan, Path(folder)).model)
            self._scores[plan] = evaluation.trial_judge.score(session, limits_only=True)
        return self._scores[plan].loads(unseen=aim.samples)

    def load(self, plan: Plan, aim: Aim) -> float:
        return max(self.loads(plan, aim).values())

    def best_plan(self, aim: Aim, max_cost: float = inf) -> Plan | None:
        """Returns the cheapest plan found that keeps the aim, unless it costs more than `max_cost`."""
        if not self._scores and not self._try_first_plan(aim):
            return None
        for _ in range(_MAX_TRIALS):
            loads = {plan: self.load(plan, aim) / aim.share for plan in self._scores}
            best = min((plan for plan in loads if loads[plan] <= 1), key=attrgetter("cost"), default=None)
            failed = [plan for plan in loads if loads[plan] > 1 and plan.error > (best.error if best else 0)]
            low, high = best.error if best else 0, min((plan.error for plan in failed), default=inf)
            nearest = min([best, *failed] if best else failed, key=lambda plan: abs(log(loads[plan] + ROUNDING)))
            allowance = self._allowance_after(nearest, aim)
            plan = self.space.plan_within(allowance if low < allowance < high else sqrt(low * high) or high / 2)
            ceiling = min(max_cost, _NO_GAIN * best.cost if best else inf)
            if plan.is_float or plan in loads or plan.cost > ceiling or (best and loads[best] >= _FULL_ENOUGH):
                break
            self.load(plan, aim)
        keeping = (plan for plan in self._scores if self.load(plan, aim) <= aim.share and plan.cost <= max_cost)
        return min(keeping, key=attrgetter("cost"), default=None)

    def fastest_variant(self, plan: Plan, aim: Aim) -> Plan:
        """Returns `plan`, or a variant that is clearly faster as a whole and also keeps the aim. This is done once.

        A layer that is timed alone pays for changes of layout that it shares with its neighbours, and has the CPU's
        cache to itself. Each variant is the plan that would be best if one kind of kernel were faster or slower.
        """
        timed, session = {plan}, None
        while self._kinds_to_vary:
            start, kind = self.space, self._kinds_to_vary.pop()
            for direction in _TIME_FACTORS:
                for factor in direction:
                    space = replace(start, time_factors={**start.time_factors, **dict.fromkeys(kind, factor)})
                    variant = space.plan_within(max(plan.error, self._allowance_after(plan, aim)))
                    if variant in timed or variant.is_float or _difference(plan, variant) < _LEAST_DIFFERENCE:
                        continue
                    timed.add(variant)
                    self._evaluation.show_progress(f"timing variant {len(timed) - 1}")
                    session = session or self._open(plan)
                    if not (winner := self._if_faster(session, variant, space, aim)):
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
        prepared = self.measurements.prepared
        if not self.space.options:
            return "`keep_float` names all of its layers" if prepared.kept else "no input reached a layer"
        if all(len(options) == 1 for options in self.space.options.values()):
            return "no form that the spec, the target and the runtime allow can hold its weights"
        if self.space.plan(0).is_float:
            faster = "faster" if prepared.conditions.has_times else "known to be faster"
            return f"no form of any layer is {faster if prepared.conditions.for_speed else 'smaller'} than it is now"
        return "no compressed candidate keeps the budget"

    def _try_first_plan(self, aim: Aim) -> bool:
        """Returns False if there is none. The trial also shows how far the estimates for each limit are off."""
        plans = (self.space.plan_within(_LOOSER**step) for step in range(_MAX_TRIALS))
        if (plan := next((plan for plan in plans if not plan.is_float), None)) is None:
            return False
        estimated, measured = self.measurements.estimated_loads(self.space.choices(plan)), self.loads(plan, aim)
        ratios = {name: load / estimated[name] for name, load in measured.items() if load and estimated.get(name)}
        if ratios and not self.weights and max(ratios.values()) > 2 * min(ratios.values()):
            self.weights = {name: min(max(ratios[name], 1 / _MAX_CORRECTION), _MAX_CORRECTION) for name in ratios}
            self.space, score = self.measurements.search_space(self.weights), self._scores.pop(plan)
            self._scores[self.space.repriced(plan)] = score
        return True

    def _allowance_after(self, tried: Plan, aim: Aim) -> float:
        """Returns the estimated error that would fill the aim if all estimates were off as much as this plan's."""
        factor = _AIM * aim.share / (self.load(tried, aim) + ROUNDING)
        return tried.error * min(max(factor, 1 / _MAX_CORRECTION), _MAX_CORRECTION)

    def _if_faster(self, session: Runner, variant: Plan, space: SearchSpace, aim: Aim) -> Plan | None:
        """Returns the variant, or a safer one like it, if it beats the session and keeps the aim."""
        for _ in range(2):
            if variant.is_float or not self._is_faster(variant, than=session):
                return None
            if self.load(variant, aim) <= aim.share:
                return variant
            variant = space.plan_within(self._allowance_after(variant, aim))
        return None

    def _is_faster(self, plan: Plan, than: Runner) -> bool:
        return compare_speed(than, self._open(plan), self._evaluation.timed, seconds=_VARIANT_SECONDS).is_faster

    def _open(self, plan: Plan) -> Runner:
        with scratch_folder(self._evaluation.job.scratch) as folder:
            return self._evaluation.open(self.build(plan, Path(folder)).model)


def _is_timed_well_alone(space: SearchSpace) -> bool:
    """Matrices that outgrow the CPU's cache have neither layouts nor cached weights to share with their neighbours."""
    return not space.chains and sum(layer.tensor.nbytes for layer in space.options) > _CACHE_BYTES


def _kinds_of_kernel(space: SearchSpace) -> list[list[type[Form]]]:
    """Returns the classes of the forms that compute on rounded inputs. Each stands together with its subclasses."""
    choices = (option.choice for options in space.options.values() for option in options if option.choice)
    classes = dict.fromkeys(type(choice.form) for choice in choices if choice.form.rounds_inputs)
    roots = (one for one in classes if not any(base in classes for base in one.__mro__[1:]))
    return [[one for one in classes if issubclass(one, root)] for root in roots]


def _difference(plan: Plan, variant: Plan) -> float:
    """Returns the share of the plan's time that is spent in layers to which the variant gives another kernel."""
    pairs = zip(plan.options, variant.options, strict=True)
    changed = sum(ours.seconds for ours, theirs in pairs if ours.seconds != theirs.seconds)
    return changed / (sum(option.seconds for option in plan.options) or 1)
