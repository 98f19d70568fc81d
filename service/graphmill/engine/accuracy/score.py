"""What the measurements on some samples say: how much of each limit is used, and whether the budget is shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, inf
from statistics import fmean

from graphmill.engine.accuracy.budget import ROUNDING, STAND_IN, USERS_METRIC, plain_cosine
from graphmill.engine.accuracy.intervals import FEWEST_SAMPLES, Losses
from graphmill.engine.accuracy.measuring import Check, OutputSlice
from graphmill.engine.accuracy.metrics import TOP1, Distance, SampleLoss
from graphmill.engine.report.accuracy import AccuracyReport, ChangedSample, Interval, MetricReport, OutputReport


@dataclass(frozen=True)
class Drops:
    """What the user's metric lost on each sample."""

    name: str
    allowed: float
    before: Sequence[float]
    after: Sequence[float]


@dataclass(frozen=True)
class _Figure:
    losses: Losses | None
    """None if the figure was not defined on any sample."""
    allowed: float | None
    stand_in: float
    """The smooth stand-in for the load."""
    power: int = 1
    step: float = 0
    """What one sample can lose however small the error is. It is 0 unless the figure moves in steps."""

    def load(self, unseen_share: float) -> float:
        """`unseen_share` is the number of fresh samples for each that was measured."""
        losses, allowed = self.losses, self.allowed or ROUNDING
        if losses is None:
            return 0
        used, count = losses.mean / allowed, ceil(unseen_share * losses.count - 1e-9)
        if count and self.can_be_shown(count):
            floor = self._floor(count)
            used = (losses.high(count) - floor) / (allowed - floor)
        elif count:
            used += losses.standard_error(count) / allowed
        return max(used, 0) ** self.power

    def can_be_shown(self, count: int) -> bool:
        """False if so few samples would leave less than half of the limit, even to a model without any error."""
        return count >= FEWEST_SAMPLES and self._floor(count) <= (self.allowed or 0) / 2

    @property
    def is_shown(self) -> bool:
        losses = self.losses
        return losses is not None and losses.count >= FEWEST_SAMPLES and losses.high() <= (self.allowed or 0)

    def interval(self, *, is_similarity: bool = False) -> Interval | None:
        if (losses := self.losses) is None:
            return None
        mean, low, high, limit = losses.mean, losses.low(), losses.high(), self.allowed
        if is_similarity:
            mean, low, high, limit = 1 - mean, 1 - high, 1 - low, None if limit is None else 1 - limit
        return Interval(mean=mean, low=low, high=high, limit=None if limit is None else round(limit, 8))

    def _floor(self, count: int) -> float:
        return Losses([0], self.step).high(count) if self.step else 0


class Score:
    def __init__(
        self,
        parts: Sequence[OutputSlice],
        checks: Sequence[Check],
        samples: Sequence[Mapping[str, SampleLoss]],
        drops: Drops | None,
        is_real: bool,
    ) -> None:
        """`is_real` is false for generated inputs."""
        self.samples, self._is_real = len(samples), is_real
        self.changed_samples: list[ChangedSample] = []
        self._parts, self._checks, self._measured, self._drops = parts, checks, samples, drops
        self._figures = {
            check.name: _figure(check, check.metric, [sample[check.name] for sample in samples if check.name in sample])
            for check in {check.name: check for check in checks}.values()
            if isinstance(check.metric, Distance)
        }
        empty = self._figures.keys() - {name for sample in samples for name in sample}
        if drops:
            self._figures[USERS_METRIC] = self._figure_of_drops(drops)
        self._limits = {name: figure for name, figure in self._figures.items() if figure.allowed is not None}
        self._to_show = [figure for name, figure in self._limits.items() if name not in empty]
        """An output that is always empty needs no showing, but scores that never rose far enough to count do."""

    def loads(self, *, smooth: bool = False, unseen: int = 0) -> dict[str, float]:
        """Returns the share of each limit that is used. It grows about as the variance of the error does.

        With `smooth`, figures that move in steps are replaced by stand-ins that any error moves. With `unseen`, it is
        the share that the bad end of the interval on that many fresh samples is expected to reach. If they are too
        few to show a limit, the margin is one standard error.
        """
        if smooth:
            return {name: figure.stand_in for name, figure in self._limits.items()}
        return {name: figure.load(unseen / self.samples) for name, figure in self._limits.items()}

    def load(self, *, smooth: bool = False, unseen: int = 0) -> float:
        """Returns the largest of the `loads`."""
        return max(self.loads(smooth=smooth, unseen=unseen).values(), default=0)

    @property
    def is_judged(self) -> bool:
        """Whether any limit could be measured."""
        return any(figure.losses for figure in self._limits.values())

    @property
    def kept(self) -> bool:
        """Whether the means keep all limits."""
        return self.load() <= 1

    @property
    def shown(self) -> bool:
        """Whether the bad end of each interval keeps its limit."""
        return self.is_judged and all(figure.is_shown for figure in self._to_show)

    @property
    def passes(self) -> bool:
        """Whether all limits are kept, and those that this many samples can show are shown."""
        showable = (one for one in self._limits.values() if one.losses and one.can_be_shown(one.losses.count))
        return self.kept and all(figure.is_shown for figure in showable)

    @property
    def samples_needed(self) -> int | None:
        """How many samples like these would show the budget. None if it is shown, or if no number would."""
        needed = []
        for figure in self._to_show:
            if not figure.is_shown:
                if not figure.losses or (count := figure.losses.samples_to_show(figure.allowed or 0)) is None:
                    return None
                needed.append(ceil(count * self.samples / figure.losses.count))
        return max(needed, default=None)

    def same_answers(self, output: str) -> float | None:
        """Returns the share of samples on which no position of an output has another best class."""
        names = [check.name for check in self._checks if check.part.output == output and check.metric is TOP1]
        found = [not sample[name].loss for name in names for sample in self._measured if name in sample]
        return fmean(found) if found else None

    def misses(self) -> str:
        """Returns, for a message, the limits that the means do not keep."""
        return ", ".join(
            f"{name} uses {load ** (1 / self._limits[name].power):.3g} times its limit"
            for name, load in self.loads().items()
            if load > 1
        )

    def report(self, *, other_samples: int = 0) -> AccuracyReport:
        """`other_samples` counts those of the user's that were not judged."""
        outputs: dict[str, list[OutputReport]] = {}
        for part in self._parts:
            outputs.setdefault(part.output, []).append(self._part_report(part))
        lost = {name: figure.losses for name in outputs if (figure := self._figures.get(plain_cosine(name)))}
        cosines = {name: 1 - losses.mean for name, losses in lost.items() if losses}
        needed = self.samples_needed if self._is_real else None
        top1 = next((part.top1 for parts in outputs.values() for part in parts if part.top1), None)
        return AccuracyReport(
            budget_shown=self._is_real and self.shown,
            budget_kept=self.kept,
            judged_on="samples" if self._is_real else "generated inputs",
            judged_samples=self.samples,
            samples_needed=needed and ceil(needed * (1 + other_samples / self.samples)),
            outputs={name: _joined(parts) for name, parts in outputs.items()},
            metric=self._metric_report(),
            changed_samples=self.changed_samples,
            cosine=min(cosines.values(), default=None),
            worst_cosine=min((1 - losses.worst for losses in lost.values() if losses), default=None),
            output_cosines=cosines,
            top1=top1.mean if top1 else None,
        )

    def _part_report(self, part: OutputSlice) -> OutputReport:
        figures = {
            check.metric.name: self._figures[check.name].interval(is_similarity=check.metric.is_similarity)
            for check in self._checks
            if check.part is part and isinstance(check.metric, Distance) and not check.is_stand_in
        }
        return OutputReport.model_validate({"name": part.name, "kind": part.kind, "reason": part.reason, **figures})

    def _metric_report(self) -> MetricReport | None:
        if self._drops is None or (drop := self._figures[USERS_METRIC].interval()) is None:
            return None
        before, after = fmean(self._drops.before), fmean(self._drops.after)
        return MetricReport(name=self._drops.name, original=before, result=after, drop=drop)

    def _figure_of_drops(self, drops: Drops) -> _Figure:
        """If most samples lose exactly nothing, the metric moves in steps, and another could lose a whole step."""
        like, allowed = self._figures[STAND_IN], max(drops.allowed, ROUNDING)
        figure = _Figure(None, allowed, like.stand_in / allowed**like.power)
        if not drops.before:
            return figure
        losses = [before - after for before, after in zip(drops.before, drops.after, strict=True)]
        if 2 * sum(abs(loss) < ROUNDING for loss in losses) < len(losses):
            return replace(figure, losses=Losses(losses))
        both = [*drops.before, *drops.after]
        step = round(max(both) - min(both), 9) or abs(both[0]) or 1
        return replace(figure, losses=Losses(losses, step, step), power=2, step=step)


def _figure(check: Check, metric: Distance, found: Sequence[SampleLoss]) -> _Figure:
    losses = [one.loss for one in found if one.loss is not None]
    stand_in = fmean([(one.stand_in / (check.allowed or 1)) ** metric.power for one in found] or [0])
    surprise, has_steps = max((one.surprise for one in found), default=0), metric.name == TOP1.name
    surprise /= 1 + sum(one.ties for one in found) ** 2 / 4
    summary = Losses(losses, surprise, metric.worst if has_steps else inf) if losses else None
    return _Figure(summary, check.allowed, stand_in, metric.power, surprise if has_steps else 0)


def _joined(parts: Sequence[OutputReport]) -> OutputReport:
    if len(parts) == 1:
        return parts[0].model_copy(update={"name": None})
    return OutputReport(kind="parts", reason="it is joined from unlike parts", parts=list(parts))
