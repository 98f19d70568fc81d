import re
import sys
from pathlib import Path

from graphmill.engine.compress import forms
from tests.support.compress_traps import CASES
from tests.support.compressing import compressed, draw, mean_cosine


def test_the_form_in_the_docs_is_found_and_chosen(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/extending.md").read_text()
    (tmp_path / "toy.py").write_text(re.search(r"## Add a form.*?```python\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.setattr(forms, "__path__", [*forms.__path__, str(tmp_path)])
    case = CASES["dead_channels"]()
    try:
        result = compressed(case.model, draw(case.feed, 8), min_cosine=0.9)
    finally:
        del sys.modules[f"{forms.__name__}.toy"]
    assert "int4_channels" in {layer.form for layer in result.report.compress.layers}
    assert mean_cosine(case.model, result.model, draw(case.feed, 8, seed=1)) >= 0.9
