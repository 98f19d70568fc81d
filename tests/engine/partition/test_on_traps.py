"""Every trap under each mode, and optimized."""

from pathlib import Path

import pytest

from benchmarks import corpus
from tests.support.partitions import assert_faithful, engines, every_other_op, partitioned

TRAPS = sorted(Path(__file__).parents[2].glob("traps/*.onnxtxt"))
WITH_AN_EMPTY_OUTPUT = {"reshape_allowzero_literal"}
FLOAT16_BETWEEN_PARTS = {"half_constants_overflow_when_merged": 2**-10}
"""Within one model ONNX Runtime skips the rounding to float16, which a boundary makes it do."""


@pytest.mark.parametrize("mode", ["engine", "shape", "stages", "optimized"])
@pytest.mark.parametrize("trap", TRAPS, ids=lambda path: path.stem)
def test_parts_are_valid_and_give_the_outputs(trap, mode, tmp_path):
    model = corpus.load(trap)
    tasks = sum(node.op_type != "Constant" for node in model.graph.node)
    options = {
        "shape": {"by": "shape", "min_nodes": 1},
        "stages": {"by": "stages", "count": min(tasks, 3)},
    }.get(mode, engines(*every_other_op(model)))
    report = partitioned(trap, options, tmp_path, optimize=mode == "optimized")
    assert report.verification.status == ("inconclusive" if trap.stem in WITH_AN_EMPTY_OUTPUT else "passed")
    assert len(report.clusters) == report.lower_bound
    assert_faithful(model, report, tmp_path, tolerance=FLOAT16_BETWEEN_PARTS.get(trap.stem, 1e-5))
