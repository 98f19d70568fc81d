"""A metric that is added as the docs say limits compression."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

from graphmill.engine.runtime.isolation.process import current_process
from tests.support.compress_traps import build, dense, noise
from tests.support.compressing import compressed, deployed, draw
from tests.support.doc_examples import blocks_of

BLOCKS = blocks_of(Path(__file__).parents[3] / "docs/extending.md")
SOURCE, PYPROJECT, SPEC = (
    next(block.text for block in BLOCKS if mark in block.text) for mark in ("(Metric)", '.metrics"]', '"metric"')
)


@pytest.fixture
def _installed(tmp_path, monkeypatch):
    ((group, entries),) = tomllib.loads(PYPROJECT)["project"]["entry-points"].items()
    (tmp_path / "toy_metric.py").write_text(SOURCE)
    (record := tmp_path / "toy-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (record / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in entries.items()))
    monkeypatch.syspath_prepend(tmp_path)
    current_process().stop()  # a subprocess keeps the path that it started with
    yield
    current_process().stop()


@pytest.mark.usefixtures("_installed")
def test_the_metric_of_the_docs_binds_where_the_other_limits_do_not():
    text = "g (float[n, 128] x) => (float[n, 128] y) { a = MatMul(x, w) y = Neg(a) }"
    model, loose = build(text, w=dense(np.random.default_rng(0), 128, 128)), {"min_cosine": 0.9, "max_kl": None}

    def overlap(result):
        (feed,) = draw(noise(500, 128), 1, seed=1)
        before, after = (deployed(one).run(None, feed)[0] > 0 for one in (model, result.model))
        return (before & after).sum() / (before | after).sum()

    samples = draw(noise(8, 128), 32)
    limited = compressed(model, samples, **loose, **json.loads(SPEC)["compress"])
    report = limited.report.compress
    assert (report.status, report.budget_shown, report.metric.name) == ("compressed", True, "overlap")
    assert overlap(compressed(model, samples, **loose)) < 0.98 < overlap(limited)
    assert report.metric.result == pytest.approx(overlap(limited), abs=0.005)
