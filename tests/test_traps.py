"""Each trap is a tiny model that baits one wrong rewrite. Its first lines say which."""

from pathlib import Path

import pytest

from benchmarks import corpus
from tests.support.rewriting import optimized, run_spec

TRAPS = sorted(Path(__file__).with_name("traps").glob("*.onnxtxt"))
WITH_AN_EMPTY_OUTPUT = {"reshape_allowzero_literal"}
each_trap = pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)


def test_the_traps_are_found():
    assert len(TRAPS) >= 65


@each_trap
def test_no_rule_falls_for_it(path):
    optimized(corpus.load(path))


@each_trap
def test_verification_raises_no_false_alarm(path):
    verification = run_spec(corpus.load(path), {}).report.verification
    assert verification.rolled_back == []
    assert verification.status == ("inconclusive" if path.stem in WITH_AN_EMPTY_OUTPUT else "passed")
