"""Each case is a tiny model and a job that a user asks for. `tests/support/request_cases.py` explains its header."""

from pathlib import Path

import pytest

from tests.support.request_cases import Case

CASES = sorted(Path(__file__).with_name("requests").glob("*.onnxtxt"))


def test_the_cases_are_found():
    assert CASES


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_the_request_is_met(path, tmp_path):
    Case(path.read_text()).check(tmp_path)
