"""The few figures of a report that a job's row shows, so that a list of jobs needs no reports."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from graphmill.documents import Headline
from graphmill.store import Store
from graphmill.store.errors import DamagedBlobError
from graphmill.store.objects import reaching_storage
from graphmill.store.tables import artifacts, blobs, results

log = logging.getLogger(__name__)
_BATCH = 100
MODEL_FILES = "model.onnx", "model.onnx.data", "graph.json"


def columns_of(report: Mapping[str, Any], sizes: Mapping[str, int]) -> dict[str, Any]:
    """Returns the result's columns, from the report of any release and the sizes of the artifacts."""
    models, gate = report.get("models") or {}, report.get("gate") or {}
    compress = report.get("compress") or {}
    compress = compress if compress.get("status") == "compressed" else {}
    timing = gate.get("timing") or report.get("benchmark") or compress.get("timing") or {}
    fits = [one["target"]["fits"] for one in (report, *models.values()) if one.get("target")]
    files = sizes.keys() - {"report.json", "rewrites.json"} if models else sizes.keys() & MODEL_FILES
    runtime = timing.get("runtime")
    metric, accuracy = _accuracy(gate, compress or (report.get("target") or {}).get("float16") or {})
    headline = Headline(
        fits=all(fits) if fits else None,
        result_bytes=sum(sizes[name] for name in files) or None,
        time_ms=timing.get("after_ms"),
        time_ratio=timing.get("time_ratio"),
        runtime=f"onnxruntime {runtime}" if runtime and " " not in runtime else runtime,  # it once was only a version
        device=timing.get("cpu"),
        accuracy=accuracy,
        accuracy_metric=metric,
    )
    return {"headline": headline.model_dump(mode="json", exclude_none=True), "gate_passed": gate.get("passed")}


def _accuracy(gate: Mapping[str, Any], figures: Mapping[str, Any]) -> tuple[str | None, float | None]:
    for check in gate.get("checks", ()):
        if check["name"] == "metric" and check["figure"]:
            return check["unit"], check["result"]
    figures = figures or (gate.get("comparison") or {}).get("accuracy") or {}
    if metric := figures.get("metric"):
        return metric["name"], metric["result"]
    divergences = [output["kl"]["mean"] for output in (figures.get("outputs") or {}).values() if output.get("kl")]
    found = {"top1": figures.get("top1"), "kl": max(divergences, default=None), "cosine": figures.get("cosine")}
    return next(((name, value) for name, value in found.items() if value is not None), (None, None))


def fill_old_rows(store: Store, folder: Path) -> None:
    """Gives the results of earlier releases their figures, newest first. A migration cannot read the blob store."""
    unfilled = sa.select(results.c.seq).where(results.c.headline.is_(None)).order_by(results.c.seq.desc())
    while True:
        with store.db.read() as connection:
            batch = connection.scalars(unfilled.limit(_BATCH)).all()
        if not batch:
            return
        rows = [{"result": seq, **_stored_columns(store, seq, folder)} for seq in batch]
        update = results.update().where(results.c.seq == sa.bindparam("result"))
        store.db.write(lambda connection: connection.execute(update, rows), announce=False)  # noqa: B023


def _stored_columns(store: Store, result: int, folder: Path) -> dict[str, Any]:
    query = sa.select(artifacts.c.name, blobs.c.digest, blobs.c.bytes).join_from(artifacts, blobs)
    with store.db.read() as connection:
        files = {row.name: row for row in connection.execute(query.where(artifacts.c.result == result))}
    sizes, report = {name: row.bytes for name, row in files.items()}, {}
    try:
        if "report.json" in files:
            path = store.blobs.fetch(files["report.json"].digest, folder)
            with reaching_storage():
                report = json.loads(path.read_bytes())
                if path.parent == folder:  # a download, not the stored file itself
                    path.unlink()
    except DamagedBlobError as error:
        log.warning("a result gets no headline figures: %s", error)
    return columns_of(report, sizes)
