"""Every trap under each mode, and optimized."""

from pathlib import Path

import pytest

from graphmill.engine.errors import InvalidSpecError
from tests.support import judge
from tests.support.partitions import assert_faithful, engines, every_other_op, partitioned

TRAPS = sorted(Path(__file__).parents[3].glob("traps/*.onnxtxt"))
WITH_AN_EMPTY_OUTPUT = {"reshape_allowzero_literal"}
WITH_NO_PLACE_TO_CUT = {"squeeze_without_axes_takes_batch"}
"""Its one inner tensor has no fixed rank, which a valid model's input must have."""
FLOAT16_BETWEEN_PARTS = {"half_constants_overflow_when_merged": 2**-10}
"""Within one model ONNX Runtime skips the rounding to float16, which a boundary makes it do."""


@pytest.mark.parametrize(
    "mode", [*(pytest.param(mode, marks=pytest.mark.slow) for mode in ("engine", "shape", "stages")), "optimized"]
)
@pytest.mark.parametrize("trap", TRAPS, ids=lambda path: path.stem)
def test_parts_are_valid_and_give_the_outputs(trap, mode, tmp_path):
    model = judge.load(trap)
    tasks = sum(node.op_type != "Constant" for node in model.graph.node)
    options = {
        "shape": {"by": "shape", "min_nodes": 1},
        "stages": {"by": "stages", "count": 1 if trap.stem in WITH_NO_PLACE_TO_CUT else min(tasks, 3)},
    }.get(mode, engines(*every_other_op(model)))
    report = partitioned(trap, options, tmp_path, optimize=mode == "optimized")
    assert report.verification.status == ("inconclusive" if trap.stem in WITH_AN_EMPTY_OUTPUT else "passed")
    assert len(report.clusters) == report.lower_bound
    assert_faithful(model, report, tmp_path, tolerance=FLOAT16_BETWEEN_PARTS.get(trap.stem, 1e-5))


@pytest.mark.parametrize("trap", [path for path in TRAPS if path.stem in WITH_NO_PLACE_TO_CUT])
def test_a_graph_with_no_place_to_cut_says_why(trap, tmp_path):
    with pytest.raises(InvalidSpecError, match="in 1 group that cannot be cut, as 's' has no known dtype and rank"):
        partitioned(trap, {"by": "stages", "count": 2}, tmp_path)
