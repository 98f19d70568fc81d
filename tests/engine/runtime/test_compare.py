"""Large tensors are compared in blocks, and no block may be missed."""

import numpy as np
import pytest

from graphmill.engine.runtime.compare import differences

SIZE = 200_001
each_place = pytest.mark.parametrize("place", [0, 2**16, SIZE - 1])


def compared(place, expected_value, actual_value):
    expected = np.linspace(1, 2, SIZE, dtype="float32")
    actual = expected.copy()
    expected[place], actual[place] = expected_value, actual_value
    actual[5] *= 1 + 2**-22
    return differences({"y": expected}, {"y": actual})["y"]


@each_place
def test_one_wrong_element_is_found(place):
    found = compared(place, 4, 5)
    assert (found.absolute, found.relative, found.of_range) == (1, 0.25, 0.25)
    assert found.fault


@each_place
@pytest.mark.parametrize("pair", [(1, np.nan), (np.nan, 1), (1, np.inf), (np.inf, -np.inf)])
def test_one_misplaced_nan_or_infinity_is_found(place, pair):
    found = compared(place, *pair)
    assert (found.flips, found.fault) == (1, "'y' has NaN or infinity in other places")


@each_place
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_nan_or_infinity_in_both_is_ignored(place, value):
    found = compared(place, value, value)
    assert found.fault is None
    assert 0 < found.relative < 1e-6
