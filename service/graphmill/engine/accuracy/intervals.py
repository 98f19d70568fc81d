"""Intervals for the mean of a loss, which hold for few samples and for skewed losses.

The mean is bounded as in a Bayesian bootstrap with one more, imagined sample that is worse than any that was seen
(Gaffke's bound). For losses of 0 or 1, that is the Clopper-Pearson interval. The quantile comes from the bootstrap's
first three moments, so the bound can also be computed for a number of samples that is not at hand.
"""

from bisect import bisect_left
from collections.abc import Sequence
from math import sqrt

import numpy as np

FEWEST_SAMPLES = 8
"""Fewer samples say too little about their own spread to show anything."""
_Z = 2.13
"""Each end fails 1 time in 60, so that the best of three candidates still fails only 1 time in 20."""
_MOST_SAMPLES = 10**7


class Losses:
    """The losses of independent samples. A gain is a negative loss.

    A sample that was not seen may lose `surprise` more than the worst that was, but no more than `ceiling`.
    """

    def __init__(self, losses: Sequence[float], surprise: float = 0, ceiling: float = np.inf) -> None:
        self._losses, self._surprise, self._ceiling = np.array(losses, "float64"), surprise, ceiling
        self.count, self.mean, self.worst = len(losses), float(self._losses.mean()), max(losses)

    def high(self, count: int | None = None) -> float:
        """Returns the bad end of the interval. With `count`, it is the one to expect from that many such samples."""
        count, worst = count or self.count, self.worst
        tail = (0.5 + 16 / count) * (worst - self.mean)  # found by simulation, on gamma and log-normal losses
        imagined = max(min(worst + max(tail, self._surprise), self._ceiling), worst)
        return _upper_quantile(self._losses, count, imagined)

    def low(self) -> float:
        best = float(self._losses.min())
        return 0 - _upper_quantile(-self._losses, self.count, -min(best, max(2 * best - self.mean, 0)))  # never -0.0

    def standard_error(self, count: int) -> float:
        """Returns the error of the difference between this mean and that of `count` other samples."""
        return float(self._losses.std()) * sqrt(1 / self.count + 1 / count)

    def samples_to_show(self, limit: float) -> int | None:
        """Returns how many such samples would bring the bad end within the limit, or None if no number would."""
        counts = range(FEWEST_SAMPLES, _MOST_SAMPLES)
        place = bisect_left(counts, True, key=lambda count: self.high(count) <= limit)
        return counts[place] if place < len(counts) else None


def _upper_quantile(losses: "np.typing.NDArray[np.float64]", count: int, imagined: float) -> float:
    values, total = np.append(losses, imagined), count + 1
    weights = np.append(np.full(len(losses), count / len(losses)), 1) / total
    mean = float((weights * values).sum())
    variance = float((weights * (values - mean) ** 2).sum()) / (total + 1)
    if variance < 1e-100:
        return mean
    third_moment = 2 * float((weights * (values - mean) ** 3).sum()) / ((total + 1) * (total + 2))
    skew = max(third_moment / variance**1.5, 1e-3)
    deviations = 2 / skew * ((1 + skew * _Z / 6 - skew**2 / 36) ** 3 - 1)  # Wilson and Hilferty's gamma quantile
    return float(min(mean + deviations * sqrt(variance), imagined))
