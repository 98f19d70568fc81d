"""Turns a spec into the figures to measure on each part of each output, and the limits on them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import sqrt
from typing import cast

from graphmill.engine.accuracy.measuring import Check, OutputSlice, View
from graphmill.engine.accuracy.metrics import COSINE, KL, SCALE_ERROR, SCORE_ERROR, TOP1, Distance, find_metric
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.spec.compress import BudgetSpec

ROUNDING = 1e-9
"""Two float models that compute the same can lose this much to rounding, so no limit is tighter."""
_SCORE_ERROR_OF_QUERIES = 0.075
"""Queries pass parts of an object's score among them, so scores move further before a detection is lost."""
_TOP1_OF_LABELS = 0.99
"""The default limit for an output of integers whose errors no float output would show."""
USERS_METRIC, STAND_IN = "the drop of your metric", "the stand-in for your metric"


def checks_for(parts: Sequence[OutputSlice], spec: BudgetSpec, *, has_function: bool = False) -> list[Check]:
    """Returns every figure to measure. `has_function` tells whether the user gave a metric as a Python function."""
    judged = [part for part in parts if part.kind != "ignore"]
    if not judged:
        raise InvalidSpecError("compress.outputs: every output is ignored, so nothing could be judged")
    checks = [check for part in judged for check in _checks(part, spec, is_first=part is judged[0])]
    whole = {part.output: replace(part, span=None) for part in judged if part.kind != "labels"}
    checks += [Check(plain_cosine(name), part, COSINE) for name, part in whole.items()]
    if spec.metric and has_function:
        raise InvalidSpecError("compress.metric: name a metric or pass a function, but not both")
    if spec.metric:
        own = find_metric(spec.metric, judged[0].kind, judged[0].axis)
        checks.append(Check(USERS_METRIC, judged[0], own, allowed=spec.max_drop))
    if spec.metric or has_function:
        has_answers = judged[0].kind in ("logits", "probabilities", "labels")
        metric, view = (TOP1, "answers") if has_answers else (COSINE, "centred")
        checks.append(Check(STAND_IN, judged[0], metric, cast(View, view), is_stand_in=True))
    elif "max_drop" in spec.model_fields_set:
        raise InvalidSpecError("compress.max_drop: it limits a metric, so give `metric` too")
    return checks


def plain_cosine(output: str) -> str:
    """Returns the name of the check for the cosine of a whole output, with its offset."""
    return f"the plain cosine of {output!r}"


def _checks(part: OutputSlice, spec: BudgetSpec, *, is_first: bool) -> Iterator[Check]:
    kinds, sets_cosine = {part.kind, *part.also}, "min_cosine" in spec.model_fields_set
    subject = "the cache" if part.is_cache and not sets_cosine else repr(part.name)

    def check(metric: Distance, view: View, allowed: float | None) -> Check:
        limit = None if allowed is None else max(allowed, ROUNDING)
        return Check(f"the {metric.title} of {subject}", part, metric, view, limit)

    is_distribution = bool(kinds & {"logits", "probabilities"})
    if is_distribution:
        yield check(KL, "logits", spec.max_kl)
    if "scores" in kinds:
        is_looser = part.has_queries and "max_score_error" not in spec.model_fields_set
        yield check(SCORE_ERROR, "scores", _SCORE_ERROR_OF_QUERIES if is_looser else spec.max_score_error)
    if "values" in kinds or (sets_cosine and spec.min_cosine and part.kind != "labels"):
        lost = None if spec.min_cosine is None else 1 - spec.min_cosine
        yield check(COSINE, "centred", lost)
        if "values" in kinds and part.spread is None:
            yield check(SCALE_ERROR, "centred", None if lost is None else sqrt(max(lost, ROUNDING)) / 2)
    least = spec.min_top1 if is_first else None
    if "answers" in kinds:
        least = spec.min_top1 if "min_top1" in spec.model_fields_set else _TOP1_OF_LABELS
    if least is not None or part.kind == "labels" or (is_distribution and "values" not in kinds):
        yield check(TOP1, "answers", None if least is None else 1 - least)
