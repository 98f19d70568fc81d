"""Each trap is a tiny model that baits one wrong rewrite. Its first lines say which."""

from pathlib import Path

import pytest

from tests.support import judge
from tests.support.rewriting import optimized, run_spec

TRAPS = sorted(Path(__file__).with_name("traps").glob("*.onnxtxt"))
WITH_AN_EMPTY_OUTPUT = {"reshape_allowzero_literal"}
WITH_AN_UNVARIED_OUTPUT = {
    "crossed_clamps",
    "dropout_mask_used",
    "loop_value_grows",
    "one_hot_index_outside_classes",
    "random_function_called_twice",
}
BROKEN_BY_THE_RUNTIME = {
    "optional_outputs_left_empty",
    "pad_of_empty_before_pool",
    "prelu_slope_adds_a_dim",
    "quantize_pairs_not_identity",
    "untaken_division_that_traps",
}
"""ONNX Runtime's own optimizations break these originals, so their results cannot pass."""
each_trap = pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)


def test_the_traps_are_found():
    assert len(TRAPS) >= 124


@each_trap
@pytest.mark.parametrize("options", [{}, {"opset": 21}], ids=["own opset", "opset 21"])
def test_no_rule_falls_for_it(path, options):
    optimized(judge.load(path), options=options)


@each_trap
def test_verification_raises_no_false_alarm(path):
    report = run_spec(judge.load(path), {}).report
    verification, codes = report.verification, {warning.code for warning in report.warnings}
    assert verification.rolled_back == []
    assert ("runtime_optimizations_differ" in codes) == (path.stem in BROKEN_BY_THE_RUNTIME)
    cannot_show_a_fault = path.stem in WITH_AN_EMPTY_OUTPUT | WITH_AN_UNVARIED_OUTPUT | BROKEN_BY_THE_RUNTIME
    assert verification.status == ("inconclusive" if cannot_show_a_fault else "passed")
