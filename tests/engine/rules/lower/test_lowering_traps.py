"""Models that are easy to lower wrongly. Each file's header names the trap, the target, and whether it must fit."""

import json
import re
from pathlib import Path

import pytest

from tests.support import judge
from tests.support.rewriting import run_spec


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("cases").iterdir()), ids=lambda path: path.stem)
def test_case_keeps_its_meaning_and_fits_if_it_can(path):
    header, model = dict(re.findall(r"^# (\w+): (.*)", path.read_text(), re.MULTILINE)), judge.load(path)
    result = run_spec(model, {"verify": False, "target": json.loads(header["Target"])})
    assert judge.fault(model, result.model, judge.generated_feeds(model), 1e-5) is None
    assert result.report.target.fits or header["Fits"] == "maybe"
