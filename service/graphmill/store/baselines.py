"""Finds what a job's gate compares with. That becomes a stored graph, which outlasts the job that made it."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from graphmill.documents import JobRequest, graph_id
from graphmill.store import graphs, jobs, results, tables
from graphmill.store.errors import InvalidRequestError, NotFoundError
from graphmill.store.graphs import GraphUpload

_FIELDS = "baseline_graph", "baseline_job", "baseline_label"


@dataclass(frozen=True)
class Baseline:
    graph_id: str
    job: str | None = None
    """The job whose result it is."""
    files: tuple[str, str, dict[str, str]] | None = None
    """For a result that may be no graph yet: a name, and the digests of the model and its data."""

    def record(self, connection: sa.Connection, project: str) -> int:
        if self.files:
            return int(graphs.record_stored(connection, project, *self.files).seq)
        return int(graphs.require(connection, project, self.graph_id).seq)


def asked_for(request: JobRequest, upload: GraphUpload | None) -> str | None:
    """Returns the baseline as the request names it. A retry must name the same, though a label may have moved on."""
    given = [f"{field}={value}" for field in _FIELDS if (value := getattr(request, field)) is not None]
    given += [f"baseline_graph={upload.id}"] if upload else []
    if len(given) > 1:
        raise InvalidRequestError("give at most one of baseline, baseline_graph, baseline_job and baseline_label")
    return given[0] if given else None


def find(connection: sa.Connection, project: str, asked: str, name: str) -> Baseline:
    """`name` is that of the new job."""
    field, _, value = asked.partition("=")
    if field == "baseline_graph":
        return Baseline(value)
    id = value if field == "baseline_job" else _last_labelled(connection, project, value, name)
    return _result_of(connection, jobs.require_succeeded(connection, project, id))


def _last_labelled(connection: sa.Connection, project: str, label: str, name: str) -> str:
    labels, job = tables.job_labels.c, tables.jobs.c
    query = (
        sa.select(job.id)
        .join_from(tables.job_labels, tables.jobs)
        .join(tables.results, job.result == tables.results.c.seq)
        .where(labels.project == project, labels.label == label, job.name == name)
        .where(tables.results.c.gate_passed.is_not(False))
    )
    if (id := connection.scalar(query.order_by(labels.job.desc()).limit(1))) is None:
        raise NotFoundError(
            f"baseline_label: no job named {name!r} with the label {label!r} has succeeded without a failed gate"
        )
    return str(id)


def _result_of(connection: sa.Connection, job: sa.Row[Any]) -> Baseline:
    data = {name: digest for name, (digest, _) in results.files(connection, job.result).items()}
    if job.graph_id.startswith(graphs.FOLDER_DIGEST):
        model = graphs.FOLDER_DIGEST
        data = {name: digest for name, digest in data.items() if name not in ("report.json", "rewrites.json")}
    elif "model.onnx" in data:
        model, data = data["model.onnx"], {name: data[name] for name in data.keys() & {"model.onnx.data"}}
    else:
        raise InvalidRequestError(f"baseline: the result of job {job.id} is not an ONNX model")
    return Baseline(graph_id(model, data), job.id, (job.name, model, data))
