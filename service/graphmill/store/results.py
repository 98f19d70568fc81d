"""What jobs made: artifacts, and the report's long lists as rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from graphmill.store import Store, headlines, jobs
from graphmill.store.blobs import HashedFile
from graphmill.store.errors import NotFoundError
from graphmill.store.tables import (
    artifacts,
    blobs,
    cluster_members,
    clusters,
    results,
    stream_assignments,
    stream_events,
)

_ROWS_PER_INSERT = 5_000
_LATEST = sa.select(sa.func.max(results.c.seq)).where(
    results.c.reusable, *(results.c[name] == sa.bindparam(name) for name in ("input_key", "project", "engine_version"))
)
_INSERT = results.insert().returning(results.c.seq)
_FILES = (
    sa.select(artifacts.c.name, blobs.c.digest, blobs.c.bytes)
    .join_from(artifacts, blobs)
    .where(artifacts.c.result == sa.bindparam("result"))
)
_NAMED_FILE = _FILES.where(artifacts.c.name == sa.bindparam("name"))


@dataclass(frozen=True)
class Result:
    engine_version: str
    artifacts: Mapping[str, HashedFile]
    report: Mapping[str, Any]
    """Empty for derived data."""
    reusable: bool = True
    """False if a limit, a timeout or the machine's state shaped the result."""


def find(connection: sa.Connection, project: str, input_key: str, engine_version: str) -> int | None:
    key = {"input_key": input_key, "project": project, "engine_version": engine_version}
    result: int | None = connection.scalar(_LATEST, key)
    return result


def record(connection: sa.Connection, project: str, input_key: str, result: Result) -> int:
    """Inserts a result and returns its key. Its artifacts must already be stored as blobs."""
    report = result.report
    summary = {
        "project": project,
        "input_key": input_key,
        "engine_version": result.engine_version,
        "reusable": result.reusable,
        "artifacts": list(result.artifacts),
        "verdict": report.get("verification", {}).get("status"),
        "warnings": len(report.get("warnings", ())),
        "nodes_before": report.get("optimize", {}).get("nodes_before"),
        "nodes_after": report.get("optimize", {}).get("nodes_after"),
        **headlines.columns_of(report, {name: file.bytes for name, file in result.artifacts.items()}),
    }
    seq: int = connection.execute(_INSERT, summary).scalar_one()
    streams, parts = report.get("streams", {}), report.get("partition", {}).get("clusters", [])
    rows_by_table = {
        artifacts: [{"name": name, "blob": file.digest} for name, file in result.artifacts.items()],
        stream_assignments: _rows(streams.get("assignments", []), "node", "stream"),
        stream_events: _rows(streams.get("events", []), "record_after", "wait_before"),
        clusters: _rows([{**part, "nodes": []} for part in parts], "kind"),
        cluster_members: [
            {"cluster": ordinal, "position": position, "node": node}
            for ordinal, part in enumerate(parts)
            for position, node in enumerate(part["nodes"])
        ],
    }
    for table, rows in rows_by_table.items():
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            connection.execute(table.insert().values(result=seq), rows[start : start + _ROWS_PER_INSERT])
    return seq


def _rows(items: list[dict[str, Any]], *columns: str) -> list[dict[str, Any]]:
    return [
        {"ordinal": ordinal, "fields": item, **{column: item[column] for column in columns}}
        for ordinal, item in enumerate(items)
    ]


def files(connection: sa.Connection, result: int, name: str | None = None) -> dict[str, tuple[str, int]]:
    """Returns the digest and size of each of a result's files, or only of the one with this name."""
    rows = connection.execute(_FILES if name is None else _NAMED_FILE, {"result": result, "name": name})
    return {row.name: (row.digest, row.bytes) for row in rows}


def job_files(store: Store, project: str, job_id: str, name: str | None = None) -> dict[str, tuple[str, int]]:
    with store.db.read() as connection:
        return files(connection, jobs.require_succeeded(connection, project, job_id).result, name)


def artifact(store: Store, project: str, job_id: str, name: str) -> tuple[str, int]:
    for file in job_files(store, project, job_id, name).values():
        return file
    raise NotFoundError(f"job {job_id} has no artifact {name!r}")
