"""Compares the speed of sessions. They run in turns, so that other work on the machine disturbs them alike."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import ceil, exp, log, sqrt
from pathlib import Path
from statistics import median, stdev
from typing import NamedTuple

from graphmill.engine.runtime.protocol import Session, Values
from graphmill.engine.runtime.runner import Runner

_MIN_ROUNDS, _MAX_ROUNDS = 7, 41
_SHORTEST_READING = 1e-3
_FITS_IN_CACHE_SECONDS = 0.02
"""A model that runs faster than this gains from a warm CPU cache, so an untimed run comes before each reading."""
_SESSION_NOISE = 0.02
"""Two sessions of one file differ by about this much, because their tensors lie at other addresses."""
_MEDIAN_INTERVAL = 3.64
"""Turns the median absolute deviation of n readings into a 95% interval of their median, once divided by sqrt(n)."""
_MEAN_INTERVAL = 4.3
"""The same for the standard deviation of three or more. Slow models need no further rounds once this is narrow."""


class _Device:
    lock_file: Path | None = None
    """A worker sets this, so that the jobs on its machine take turns."""

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Waits until no other job is timing, and keeps the others waiting. Turns must not be nested."""
        if sys.platform == "win32" or self.lock_file is None:  # workers need Linux
            yield
            return
        import fcntl

        with self.lock_file.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


DEVICE = _Device()


class SpeedComparison(NamedTuple):
    before_ms: float
    after_ms: float
    ratio: float
    """The median over the rounds of the second model's time divided by the first's."""
    noise: float
    """The half-width of a 95% interval around the ratio."""
    rounds: int

    @property
    def is_faster(self) -> bool:
        return self.ratio + self.noise < 1

    @property
    def is_slower(self) -> bool:
        return self.ratio - self.noise > 1


def warm_seconds(session: Session, feed: Values, repeats: int = 0) -> float:
    """Returns the time of one run. With `repeats`, it returns the mean time of that many runs after the first."""
    if repeats:
        session.run(feed)
    return session.time(feed, repeats or 1)


@DEVICE.turn()
def compare_speed(
    before: Runner,
    after: Runner,
    feeds: Sequence[Values],
    convert: Callable[[Values], Values] = dict,
    seconds: float = 2,
) -> SpeedComparison:
    """Times two sessions for about `seconds`. Each round uses the next feed, which is `convert`ed for the second."""
    pairs = [(feed, convert(feed)) for feed in feeds]
    for pair in pairs:  # the first run at a size plans its memory
        once = [before.time(pair[0]), after.time(pair[1])]
    repeats = ceil(_SHORTEST_READING / max(*once, 1e-6)) if max(once) < _FITS_IN_CACHE_SECONDS else 0
    rounds = _rounds_within(seconds, sum(once) * (1 + repeats))
    readings: tuple[list[float], list[float]] = [], []
    logs: list[float] = []
    for turn in range(rounds):
        for side in (1, 0) if turn % 2 else (0, 1):
            readings[side].append((before, after)[side].apply(warm_seconds, pairs[turn % len(pairs)][side], repeats))
        logs.append(log(readings[1][-1] / readings[0][-1]))
        is_overdue = turn >= max(len(pairs) - 1, 2) and sum(map(sum, readings)) > seconds
        if is_overdue and _MEAN_INTERVAL * stdev(logs) / sqrt(len(logs)) < _SESSION_NOISE:
            rounds = len(logs)
            break
    centre = median(logs)
    spread = _MEDIAN_INTERVAL * median(abs(value - centre) for value in logs) / sqrt(rounds)
    before_ms, ratio = 1000 * median(readings[0]), exp(centre)
    return SpeedComparison(before_ms, before_ms * ratio, ratio, ratio * max(spread, _SESSION_NOISE), rounds)


@DEVICE.turn()
def time_in_turns(
    runs: Sequence[tuple[Runner, Values]],
    seconds: float,
    timer: Callable[[Session, Values], float] = warm_seconds,
    quantile: float = 0.25,
) -> list[float]:
    """Returns the seconds of each run: by default the lower quartile, as disturbances only add time.

    Like the layers of one model, the runs share the CPU's cache.
    """
    rounds = _rounds_within(seconds, sum(runner.apply(timer, feed) for runner, feed in runs))
    readings = [[runner.apply(timer, feed) for runner, feed in runs] for _ in range(rounds)]
    return [sorted(of_one_run)[int(rounds * quantile)] for of_one_run in zip(*readings, strict=True)]


def _rounds_within(seconds: float, one_round: float) -> int:
    return min(max(int(seconds / max(one_round, 1e-6)), _MIN_ROUNDS), _MAX_ROUNDS)
