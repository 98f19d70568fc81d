import pytest

from tests.support.compress_traps import CASES
from tests.support.compressing import compressed, draw, mean_cosine


@pytest.mark.parametrize("name", CASES)
def test_a_trap_shrinks_and_keeps_its_budget(name):
    case = CASES[name]()
    result = compressed(case.model, draw(case.feed, 24), types=case.types)
    assert result.model.ByteSize() <= 0.6 * case.model.ByteSize()
    assert mean_cosine(case.model, result.model, draw(case.feed, 16, seed=1)) >= 0.99
    assert result.report.compress.budget_shown


@pytest.mark.parametrize("name", ["dead_channels", "outlier_features", "padding_mask"])
def test_a_trap_keeps_its_budget_with_integer_activations_on_offer(name):
    case = CASES[name]()
    result = compressed(case.model, draw(case.feed, 24), types=case.types, goal="speed")
    assert mean_cosine(case.model, result.model, draw(case.feed, 16, seed=1)) >= 0.99


@pytest.mark.parametrize("optimize", [True, False])
def test_a_tied_table_is_stored_once(optimize):
    case = CASES["tied_embedding"]()
    result = compressed(case.model, draw(case.feed, 4), {"optimize": optimize}, types=["int8"])
    assert [tensor.dims for tensor in result.model.graph.initializer if tensor.ByteSize() > 100_000] == [[2000, 128]]
