"""Times the search's plan as a whole against rivals, and keeps the fastest one that holds the budget.

A layer that is timed alone pays for changes of layout that it shares with its neighbours in the model, and it has the
CPU's cache to itself. Each rival is the plan that would be best if one kind of kernel were faster or slower than timed.
"""

from collections.abc import Mapping
from dataclasses import replace

from graphmill.engine.compress.selection import Plan
from graphmill.engine.compress.trials import Trials
from graphmill.engine.cost.testbed import benchmark
from graphmill.engine.runtime.runner import Runner

_KERNELS = "static", "dynamic", "lstm", "blocks"
_STEP, _MAX_STEPS = 0.75, 2
_LEAST_DIFFERENCE = 0.05
"""A rival is timed only if it changes layers that take this share of the time. A smaller gain is lost in the noise."""
_ATTEMPTS = 2


def fastest_plan(trials: Trials, plan: Plan, limit: float) -> Plan:
    """Returns `plan`, or a rival that is clearly faster and also uses at most `limit` of the budget."""
    race = _Race(trials, plan, limit)
    for kernel in _KERNELS:
        for factor in (_STEP, 1 / _STEP):
            start = race.factors
            for steps in range(1, _MAX_STEPS + 1):
                if not race.challenge({**start, kernel: factor**steps}):
                    break
            if race.factors is not start:  # the other direction cannot win too
                break
    return race.leader


class _Race:
    def __init__(self, trials: Trials, leader: Plan, limit: float) -> None:
        self.leader, self._trials, self._limit = leader, trials, limit
        self.factors: Mapping[str, float] = {}
        """The factors on the kernels' times with which the leader was planned."""
        self._timed = {leader}
        self._runner: Runner | None = None

    def challenge(self, factors: Mapping[str, float]) -> bool:
        """Times the plan for these factors against the leader. Returns False if it lost."""
        trials, menu = self._trials, replace(self._trials.menu, time_factors=factors)
        allowance = max(self.leader.error, trials.allowance_after(self.leader, self._limit))
        for _ in range(_ATTEMPTS):
            rival = menu.plan_within(allowance)
            if rival in self._timed or rival.is_float or _difference(self.leader, rival) < _LEAST_DIFFERENCE:
                return True
            self._timed.add(rival)
            trials.progress(f"timing rival {len(self._timed) - 1}")
            self._runner = self._runner or trials.open(self.leader)
            runner = trials.open(rival)
            survey = trials.survey
            if benchmark(survey.testbed.runtime, self._runner, runner, survey.inputs.timed.feeds()).change != "faster":
                return False
            if trials.load(rival, runner) <= self._limit:
                self.leader, self._runner, self.factors = rival, runner, factors
                return True
            allowance = trials.allowance_after(rival, self._limit)
            del runner  # at most two models are loaded at a time
        return False


def _difference(leader: Plan, rival: Plan) -> float:
    """Returns the share of the leader's time that is spent in layers to which the rival gives another kernel."""
    pairs = zip(leader.options, rival.options, strict=True)
    changed = sum(ours.seconds for ours, theirs in pairs if ours.seconds != theirs.seconds)
    return changed / (sum(option.seconds for option in leader.options) or 1)
