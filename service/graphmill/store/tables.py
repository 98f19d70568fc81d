"""The schema. A change here needs a new revision in migrations/versions."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.expression import FunctionElement


class Text(sa.TypeDecorator[str]):
    """Any text. PostgreSQL refuses NUL, so it is stored, and looked up, as the replacement character."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\0", "\ufffd").encode(errors="replace").decode()


class Now(FunctionElement[float]):
    """Seconds since 1970 on the database's clock, the only one that all machines share."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _now_in_sqlite(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _now_in_postgresql(*_: Any, **__: Any) -> str:
    return "CAST(extract(epoch FROM clock_timestamp()) AS double precision)"


metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

# SQLite numbers rows itself only in a column declared INTEGER.
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _column(name: str, *definition: Any, nullable: bool = False, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *definition, nullable=nullable, **options)


def _blob(name: str, nullable: bool = False) -> sa.Column[Any]:
    return _column(name, Text, sa.ForeignKey("blobs.digest"), nullable=nullable, index=True)


def _owner(name: str, table: str) -> sa.Column[Any]:
    return _column(name, Serial, sa.ForeignKey(f"{table}.seq", ondelete="CASCADE"), primary_key=True)


def _report_rows(name: str, *columns: sa.Column[Any]) -> sa.Table:
    """Declares a table for a list in a report. `fields` holds each whole item, and `columns` are for filters."""
    ordinal = _column("ordinal", sa.Integer, primary_key=True)
    return sa.Table(name, metadata, _owner("result", "results"), ordinal, *columns, _column("fields", sa.JSON))


blobs = sa.Table(
    "blobs",
    metadata,
    _column("digest", Text, primary_key=True),
    _column("bytes", sa.BigInteger),
    _column("used_at", sa.Double),
    # The name of the object in the blob store, if it is not the digest.
    _column("alias", Text, nullable=True),
    _column("damaged", sa.Boolean, server_default=sa.false()),
)

OBJECT_NAME = sa.func.coalesce(blobs.c.alias, blobs.c.digest)

# One row. See marker.py.
farm = sa.Table("farm", metadata, _column("id", Text, primary_key=True), _column("store_is_marked", sa.Boolean))

# Objects whose blobs `gc` has removed. `deleted_at` is null until the blob store has confirmed the deletion.
discarded_objects = sa.Table(
    "discarded_objects",
    metadata,
    _column("name", Text, primary_key=True),
    _column("deleted_at", sa.Double, nullable=True),
)

graphs = sa.Table(
    "graphs",
    metadata,
    _column("seq", Serial, primary_key=True),
    _column("project", Text),
    _column("id", Text),
    _column("name", Text),
    _blob("model"),
    _column("bytes", sa.BigInteger),
    _column("created_at", sa.Double),
    _column("used_at", sa.Double),
    sa.UniqueConstraint("project", "id"),
    sqlite_autoincrement=True,
)

graph_data = sa.Table(
    "graph_data", metadata, _owner("graph", "graphs"), _column("name", Text, primary_key=True), _blob("blob")
)


def _partial_index(condition: str, *columns: str) -> sa.Index:
    return sa.Index(None, *columns, sqlite_where=sa.text(condition), postgresql_where=sa.text(condition))


# Jobs with the same inputs share one result.
results = sa.Table(
    "results",
    metadata,
    _column("seq", Serial, primary_key=True),
    _column("project", Text),
    _column("input_key", Text, index=True),
    _column("engine_version", Text),
    _column("artifacts", sa.JSON),
    _column("verdict", Text, nullable=True),
    _column("nodes_before", sa.BigInteger, nullable=True),
    _column("nodes_after", sa.BigInteger, nullable=True),
    _column("warnings", sa.BigInteger, nullable=True),
    # Whether the result may be a cache hit.
    _column("reusable", sa.Boolean, server_default=sa.true()),
    # Null only until the API has read the report of a result from an earlier release.
    _column("headline", sa.JSON, nullable=True),
    _column("gate_passed", sa.Boolean, nullable=True),
    _partial_index("headline IS NULL", "seq"),
    sqlite_autoincrement=True,
)

artifacts = sa.Table(
    "artifacts", metadata, _owner("result", "results"), _column("name", Text, primary_key=True), _blob("blob")
)

stream_assignments = _report_rows("stream_assignments", _column("node", Text), _column("stream", sa.BigInteger))
stream_events = _report_rows("stream_events", _column("record_after", Text), _column("wait_before", Text))
clusters = _report_rows("clusters", _column("kind", Text))

cluster_members = sa.Table(
    "cluster_members",
    metadata,
    _owner("result", "results"),
    _column("cluster", sa.Integer, primary_key=True),
    _column("position", sa.Integer, primary_key=True),
    _column("node", Text),
)

# A query must spell this out, or the databases do not use the index that has this condition.
IS_QUEUED = "status = 'queued' AND function IS NULL"

jobs = sa.Table(
    "jobs",
    metadata,
    _column("seq", Serial, primary_key=True),
    _column("id", Text, unique=True),
    _column("project", Text),
    _column("name", Text),
    _column("graph", Serial, sa.ForeignKey("graphs.seq"), index=True),
    _blob("profile", nullable=True),
    _blob("samples", nullable=True),
    _column("baseline", Serial, sa.ForeignKey("graphs.seq"), nullable=True, index=True),
    # How the request named the baseline, and the job whose result it is.
    _column("baseline_request", Text, nullable=True),
    _column("baseline_job", Text, nullable=True),
    _column("spec", sa.JSON),
    # What the job's worker must have. See placement.py.
    _column("needs", Text, server_default=""),
    # Set only for a hidden job, to the kind of data that it derives, such as "layout". The job reads the graph in
    # the result `source`, or its own graph if `source` is null.
    _column("function", Text, nullable=True),
    _column("source", Serial, sa.ForeignKey("results.seq", ondelete="CASCADE"), nullable=True, index=True),
    _column("input_key", Text, index=True),
    _column("idempotency_key", Text, nullable=True),
    # A digest of the request's `from_job` and of what it took from there.
    _column("lineage_key", Text, nullable=True),
    _column("labels", sa.JSON),
    _column("priority", sa.Integer),
    _column("timeout_s", sa.Double, nullable=True),
    _column("memory_mb", sa.BigInteger, nullable=True),
    _column("use_cache", sa.Boolean),
    _column("status", Text),
    _column("stage", Text, nullable=True),
    _column("worker", Text, nullable=True),
    _column("attempts", sa.Integer, default=0),
    _column("cached", sa.Boolean, default=False),
    _column("result", Serial, sa.ForeignKey("results.seq"), nullable=True, index=True),
    _column("error_code", Text, nullable=True),
    _column("error_message", Text, nullable=True),
    _column("created_at", sa.Double),
    _column("started_at", sa.Double, nullable=True),
    _column("finished_at", sa.Double, nullable=True),
    # The only workflow that may start the job.
    _column("workflow", Text, nullable=True),
    # Set while a queued job is not in the queue, because it cannot run yet.
    _column("postponed_until", sa.Double, nullable=True),
    # The seconds that the job has lost to failures of storage.
    _column("stalled_s", sa.Double, server_default="0"),
    sa.UniqueConstraint("idempotency_key", "project"),
    sa.Index(None, "project", "seq"),
    sa.Index(None, "status", "project", "seq"),
    _partial_index("function IS NOT NULL", "status", "function"),
    _partial_index("function IS NULL", "project", "started_at"),
    _partial_index("postponed_until IS NOT NULL", "status", "postponed_until"),
    _partial_index(IS_QUEUED, "status", "needs", "project", "priority", "seq"),
    sqlite_autoincrement=True,
)

job_labels = sa.Table(
    "job_labels",
    metadata,
    _owner("job", "jobs"),
    _column("label", Text, primary_key=True),
    _column("project", Text),
    sa.Index(None, "project", "label", "job"),
)

workers = sa.Table(
    "workers",
    metadata,
    _column("id", Text, primary_key=True),
    _column("host", Text),
    _column("pid", sa.Integer),
    _column("slots", sa.Integer),
    _column("draining", sa.Boolean),
    _column("abilities", sa.JSON, nullable=True),
    _column("engine_version", Text),
    _column("started_at", sa.Double),
    _column("seen_at", sa.Double),
)

# A revoked token keeps its row, so that revoking the last one does not open the service to all.
tokens = sa.Table(
    "tokens",
    metadata,
    _column("id", Text, primary_key=True),
    _column("digest", Text, unique=True),
    _column("project", Text),
    _column("name", Text),
    _column("can_submit", sa.Boolean),
    _column("created_at", sa.Double),
    _column("revoked_at", sa.Double, nullable=True),
)
