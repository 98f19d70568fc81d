import numpy as np
import pytest

from tests.support.compress_traps import CASES, build, dense, normal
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


def test_a_tied_table_is_compressed_although_its_product_hardly_reads_some_columns():
    rng = np.random.default_rng(0)
    model = build(
        """g (int64[1, n] ids) => (float[1, n, 2000] logits) {
            embedded = Gather(table, ids)  mixed = MatMul(embedded, w)  hidden = Tanh(mixed)
            scaled = Mul(hidden, gains)  head = Transpose(table)  logits = MatMul(scaled, head)
        }""",
        table=normal(rng, 2000, 128),
        w=dense(rng, 128, 128),
        gains=np.where(np.arange(128) < 8, 1e-5, 0.3),
    )
    samples = draw(lambda rng: {"ids": rng.integers(2000, size=(1, 24))}, 32)
    result = compressed(model, samples, types=["int8", "float16"])
    assert result.model.ByteSize() < 0.3 * model.ByteSize()
    assert result.report.compress.budget_shown
