"""Computes the layout of a model or of a graph file."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats import load_model
from graphmill.engine.inspect.drawing.coordinates import place
from graphmill.engine.inspect.drawing.elements import Grouping, Layout
from graphmill.engine.inspect.drawing.nesting import build_views
from graphmill.engine.ir import Model
from graphmill.engine.job import JobFiles, Limits

MAX_NODES = 250_000


def lay_out(model: Model, group: Grouping = "scope", clusters: Mapping[str, int] | None = None) -> Layout:
    """Returns the layout of a model. `clusters` maps node names to clusters, which are then split by scope."""
    views = build_views(model, clusters or {}, by_scope=group != "order")
    for view in views:
        place(view)
    return Layout(views=views)


def write_layout(files: JobFiles, out: Path, limits: Limits, group: Grouping, format: str | None = None) -> None:
    """Reads a graph file and writes its layout to `out` as JSON."""
    clusters = _clusters(files) if group == "cluster" else None
    model = load_model(files, replace(limits, nodes=min(limits.nodes, MAX_NODES)), format)
    out.write_text(lay_out(model, group, clusters).model_dump_json(exclude_defaults=True), "utf-8")


def _clusters(files: JobFiles) -> dict[str, int]:
    report = (files.data or {}).get("report.json")
    partition = report and json.loads(report.read_bytes()).get("partition")
    if not partition:
        raise InvalidSpecError("group=cluster needs a job that was partitioned")
    return {name: cluster["id"] for cluster in partition["clusters"] for name in cluster["nodes"]}
