"""A metric that is added as the docs say, or passed as a function, limits compression."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

import graphmill
from graphmill.cli.exits import StrictError, require_strict
from graphmill.engine.runtime.isolation.process import current_process
from tests.support.compress_traps import build, dense, noise, normal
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


def hit_rate(outputs, labels):
    return sum(output["logits"].argmax() == label for output, label in zip(outputs, labels, strict=True)) / len(labels)


@pytest.mark.parametrize(("budget", "function"), [({"metric": "accuracy"}, None), ({}, hit_rate)])
def test_labels_limit_the_drop_in_accuracy(budget, function):
    rng = np.random.default_rng(0)
    weights, rows, fresh = dense(rng, 128, 64), *(normal(rng, count, 128) for count in (240, 2000))
    model = build("g (float[n, 128] x) => (float[n, 64] logits) { logits = MatMul(x, w) }", w=weights)
    spec = {"compress": {"goal": "size", "max_kl": None, "max_drop": 0.1, **budget}}
    result = graphmill.optimize(model, spec, samples={"x": rows, "labels": (rows @ weights).argmax(1)}, metric=function)
    report = result.report.compress
    assert (report.status, report.metric.original) == ("compressed", pytest.approx(1))
    assert np.mean(deployed(result.model).run(None, {"x": fresh})[0].argmax(1) == (fresh @ weights).argmax(1)) > 0.9


def test_strict_fails_if_nothing_was_compressed():
    model = build("g (float[n, 8] x) => (float[n, 8] y) { y = Relu(x) }")
    with pytest.raises(StrictError, match="was not compressed"):
        require_strict(compressed(model, draw(noise(1, 8), 32), {"verify": True}, status="unchanged").report)
