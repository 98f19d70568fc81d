"""Finds the best plan that keeps the budget on the search's samples.

`survey` measures what each form of each layer gains and costs. From those estimates `selection` makes a plan for any
allowance of error. The search tries a few of these plans, and corrects the allowance by what it measures.
"""

from math import inf, sqrt

from graphmill.engine.accuracy.budget import ROUNDING
from graphmill.engine.compress.selection import Plan
from graphmill.engine.compress.trials import Trials

_MAX_TRIALS = 6
_FULL_ENOUGH = 0.85
"""The search ends when a plan uses this share of the budget."""
_BOLDER = 4


def best_plan(trials: Trials, limit: float) -> Plan | None:
    """Returns the cheapest plan found that uses at most `limit` of the budget, or None if all use more."""
    loads, menu = trials.loads, trials.menu
    nearest = min(loads, key=lambda plan: abs(loads[plan] - limit), default=None)
    first = max(1 - (trials.spec.min_cosine or 0.99), ROUNDING)
    allowance = first if nearest is None else trials.allowance_after(nearest, limit)
    for _ in range(_MAX_TRIALS):
        plan = menu.plan_within(allowance)
        passed = max((tried.error for tried, load in loads.items() if load <= limit), default=0)
        failed = min((tried.error for tried, load in loads.items() if load > limit), default=inf)
        if loads and not passed < plan.error < failed:
            if failed == inf:  # nothing bolder is expected to fit
                break
            plan = menu.plan_within(sqrt(passed * failed) or failed / 2)
        if plan.is_float and not loads:  # only a measurement can show that the estimates are too high
            allowance *= _BOLDER
            continue
        if plan.is_float or plan in loads or _FULL_ENOUGH <= trials.load(plan) / limit <= 1:
            break
        allowance = trials.allowance_after(plan, limit)
    return min((plan for plan, load in loads.items() if load <= limit), key=lambda plan: plan.cost, default=None)


def why_no_plan(trials: Trials) -> str:
    if all(len(options) == 1 for options in trials.menu.options.values()):
        return "no form that the spec and the target allow can hold its weights"
    if trials.menu.plan(0).is_float:
        return f"no form of any layer is {'faster' if trials.survey.for_speed else 'smaller'} than float32"
    return "no compressed candidate keeps the budget"
