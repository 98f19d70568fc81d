from math import comb

import numpy as np
import pytest

from graphmill.engine.accuracy.intervals import Losses

WITH_MEAN_1 = {
    "narrow": lambda rng, count: rng.gamma(100, 0.01, count),
    "exponential": lambda rng, count: rng.exponential(1, count),
    "squared normal": lambda rng, count: rng.normal(size=count) ** 2,
    "log-normal": lambda rng, count: rng.lognormal(-0.5, 1, count),
}


@pytest.mark.parametrize("count", [8, 24, 100])
@pytest.mark.parametrize("name", WITH_MEAN_1)
def test_the_interval_holds_the_true_mean(name, count):
    rng = np.random.default_rng(0)
    found = [Losses(WITH_MEAN_1[name](rng, count).tolist()) for _ in range(300)]
    assert np.mean([losses.high() >= 1 for losses in found]) >= 0.95
    assert np.mean([losses.low() <= 1 for losses in found]) >= 0.95


def test_losses_that_hardly_vary_get_a_narrow_interval():
    losses = Losses(WITH_MEAN_1["narrow"](np.random.default_rng(0), 24).tolist())
    assert 0.9 < losses.low() < losses.mean < losses.high() < 1.1


@pytest.mark.parametrize(("misses", "count"), [(0, 12), (0, 400), (1, 24), (5, 100)])
def test_misses_get_about_the_exact_binomial_bound(misses, count):
    high = Losses([1] * misses + [0] * (count - misses), surprise=1, ceiling=1).high()
    chance = sum(comb(count, k) * high**k * (1 - high) ** (count - k) for k in range(misses + 1))
    assert chance == pytest.approx(1 / 60, rel=0.25)


def test_the_samples_that_would_show_a_limit_do_show_it():
    needed = Losses([0] * 12, surprise=1, ceiling=1).samples_to_show(0.01)
    assert Losses([0] * needed, 1, 1).high() <= 0.01 < Losses([0] * (needed - 1), 1, 1).high()
    assert Losses([0.02, 0.01] * 6).samples_to_show(0.01) is None


def test_no_loss_is_not_printed_as_a_negative_zero():
    assert f"{Losses([0.0] * 20, 1, 1).low():g}" == "0"
