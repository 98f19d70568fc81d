"""Graphs: a model and its external data, stored once in each project."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from graphmill.documents import GraphDocument, graph_id
from graphmill.engine.formats.folders import MARKER
from graphmill.store import Store
from graphmill.store.blobs import HashedFile
from graphmill.store.errors import ConflictError, NotFoundError
from graphmill.store.tables import Now, artifacts, blobs, graph_data, graphs, jobs, results

FOLDER_DIGEST = hashlib.sha256(MARKER).hexdigest()

# Every job runs these, and building a statement costs more than running it.
_BY_ID = sa.select(graphs).where(graphs.c.project == sa.bindparam("project"), graphs.c.id == sa.bindparam("id"))
_INSERT = graphs.insert().values(created_at=Now(), used_at=Now()).returning(graphs)
_DATA = sa.select(graph_data.c.name, graph_data.c.blob).where(graph_data.c.graph == sa.bindparam("graph"))
_IS_DAMAGED = sa.or_(
    sa.exists().where(blobs.c.digest == graphs.c.model, blobs.c.damaged),
    sa.exists().where(graph_data.c.graph == graphs.c.seq, blobs.c.digest == graph_data.c.blob, blobs.c.damaged),
)
_WHOLE_BY_ID = _BY_ID.where(~_IS_DAMAGED)


@dataclass(frozen=True)
class GraphUpload:
    name: str
    model: HashedFile
    data: Mapping[str, HashedFile]
    stored: Mapping[str, str] = field(default_factory=dict)
    """The digests of further data, by name, which was not sent because the project has it."""

    @cached_property
    def digests(self) -> dict[str, str]:
        return {**self.stored, **{name: file.digest for name, file in self.data.items()}}

    @cached_property
    def id(self) -> str:
        return graph_id(self.model.digest, self.digests)

    @property
    def files(self) -> list[HashedFile]:
        return [self.model, *self.data.values()]


def find(connection: sa.Connection, project: str, id: str) -> sa.Row[Any] | None:
    return connection.execute(_BY_ID, {"project": project, "id": id}).first()


def require(connection: sa.Connection, project: str, id: str) -> sa.Row[Any]:
    if (row := find(connection, project, id)) is None:
        raise NotFoundError(f"there is no graph {id!r}")
    return row


def record(connection: sa.Connection, project: str, upload: GraphUpload) -> sa.Row[Any]:
    """The graph's row, inserted if it is new. Its files must be among the blobs."""
    sizes = _stored_sizes(connection, project, upload.stored.values()) if upload.stored else {}
    if absent := [name for name, digest in upload.stored.items() if digest not in sizes]:
        raise NotFoundError(f"stored: the project has no file with the digest of {absent[0]!r}, so upload it")
    if row := find(connection, project, upload.id):
        return row
    size = sum(file.bytes for file in upload.files) + sum(sizes[digest] for digest in upload.stored.values())
    return _insert(connection, project, upload.name, upload.model.digest, upload.digests, size)


def record_stored(
    connection: sa.Connection, project: str, name: str, model: str, data: Mapping[str, str]
) -> sa.Row[Any]:
    """Returns the row of the graph that consists of these blobs, inserted if it is new."""
    if row := find(connection, project, graph_id(model, data)):
        return row
    digests = [model, *data.values()]
    found = connection.execute(sa.select(blobs.c.digest, blobs.c.bytes).where(blobs.c.digest.in_(digests)))
    sizes = {row.digest: row.bytes for row in found}
    return _insert(connection, project, name, model, data, sum(sizes.get(digest, 0) for digest in digests))


def missing(store: Store, project: str, digests: Collection[str]) -> list[str]:
    """Returns the digests of the files that the project would have to upload."""
    with store.db.read() as connection:
        return sorted(set(digests) - _stored_sizes(connection, project, digests).keys())


def _stored_sizes(connection: sa.Connection, project: str, digests: Collection[str]) -> dict[str, int]:
    """Only the project's own graphs and results count. A digest alone must not give access to another's file."""
    digest, is_ours = blobs.c.digest, graphs.c.project == project
    is_owned = sa.or_(
        sa.exists().where(graphs.c.model == digest, is_ours),
        sa.exists().where(graph_data.c.blob == digest, graph_data.c.graph == graphs.c.seq, is_ours),
        sa.exists().where(
            artifacts.c.blob == digest, artifacts.c.result == results.c.seq, results.c.project == project
        ),
    )
    query = sa.select(digest, blobs.c.bytes).where(digest.in_(set(digests)), ~blobs.c.damaged, is_owned)
    return {row.digest: row.bytes for row in connection.execute(query)}


def _insert(
    connection: sa.Connection, project: str, name: str, model: str, data: Mapping[str, str], size: int
) -> sa.Row[Any]:
    values = {"project": project, "id": graph_id(model, data), "name": name, "model": model, "bytes": size}
    row = connection.execute(_INSERT, values).one()
    if data:
        rows = [{"graph": row.seq, "name": file, "blob": digest} for file, digest in data.items()]
        connection.execute(graph_data.insert(), rows)
    return row


def data_of(connection: sa.Connection, graph: int) -> dict[str, str]:
    """Digests of the external data, by name."""
    return {row.name: row.blob for row in connection.execute(_DATA, {"graph": graph})}


def add(store: Store, project: str, upload: GraphUpload) -> GraphDocument:
    return store.blobs.add(upload.files, lambda connection: _use(connection, record(connection, project, upload)))


def add_data(store: Store, project: str, id: str, files: Mapping[str, HashedFile]) -> GraphDocument:
    """Stores the graph `id` together with more external data, which replaces any of the same name."""

    def insert(connection: sa.Connection) -> GraphDocument:
        base = require(connection, project, id)
        data = data_of(connection, base.seq) | {name: file.digest for name, file in files.items()}
        return _use(connection, record_stored(connection, project, base.name, base.model, data))

    return store.blobs.add(files.values(), insert)


def _use(connection: sa.Connection, row: sa.Row[Any]) -> GraphDocument:
    connection.execute(graphs.update().where(graphs.c.seq == row.seq).values(used_at=Now()))
    return _document(connection, row)


def get(store: Store, project: str, id: str) -> GraphDocument:
    """Returns the graph. A damaged one counts as absent, so that clients upload it again."""
    with store.db.read() as connection:
        row = require(connection, project, id)
        if connection.execute(_WHOLE_BY_ID, {"project": project, "id": id}).first() is None:
            raise NotFoundError(f"a file of the graph {id!r} is damaged; upload the graph again")
        return _document(connection, row)


def delete(store: Store, project: str, id: str) -> None:
    def remove(connection: sa.Connection) -> None:
        graph = require(connection, project, id).seq
        users = sa.select(jobs.c.id).where(
            (jobs.c.graph == graph) | (jobs.c.baseline == graph), jobs.c.function.is_(None)
        )
        if user := connection.scalar(users.limit(1)):
            raise ConflictError(f"job {user} uses this graph; delete its jobs first")
        connection.execute(jobs.delete().where(jobs.c.graph == graph, jobs.c.function.is_not(None)))
        connection.execute(graphs.delete().where(graphs.c.seq == graph))

    store.db.write(remove)


def _document(connection: sa.Connection, row: sa.Row[Any]) -> GraphDocument:
    return GraphDocument.model_validate({**row._mapping, "data": sorted(data_of(connection, row.seq))})
