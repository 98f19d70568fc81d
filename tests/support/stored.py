"""Jobs made straight in the store, with no server."""

import json
import uuid

import sqlalchemy as sa
from dbos import DBOSClient

from graphmill.documents import JobRequest
from graphmill.store import attempts, queue, tables
from graphmill.store.blobs import HashedFile
from graphmill.store.graphs import GraphUpload
from graphmill.store.results import Result
from graphmill.store.submit import Submission, submit


def hashed(store, content):
    (path := store.settings.data_dir / uuid.uuid4().hex).write_bytes(content)
    return HashedFile.of(path)


def queued_job(store, model=b"model", engine_version="1", key=None, **request):
    upload = GraphUpload("m.onnx", hashed(store, model), {})
    return submit(store, "default", Submission(JobRequest(**request), upload, idempotency_key=key), engine_version)


def result(store, report):
    return Result("1", {"report.json": hashed(store, json.dumps(report).encode())}, report)


def begin(store, job_id, worker="worker"):
    with store.db.read() as connection:
        workflow = connection.scalar(sa.select(tables.jobs.c.workflow).where(tables.jobs.c.id == job_id))
    return attempts.begin(store, workflow, worker)


def dbos_client(store):
    return DBOSClient(system_database_engine=store.db.engine, application_name=queue.APPLICATION)


def finished_job(store, model=b"model", report=None):
    job = queued_job(store, model)
    if not job.ended:
        attempts.succeed(store, begin(store, job.id), result(store, report or {"of": model.hex()}))
    return job


def queue_copies(store, job_id, count):
    """Queues copies of a job in one transaction, which is quicker than submitting each. Returns their ids."""
    ids = [uuid.uuid4().hex for _ in range(count)]

    def insert(connection):
        job = connection.execute(tables.jobs.select().where(tables.jobs.c.id == job_id)).one()
        values = job._asdict() | {"status": "queued", "attempts": 0, "started_at": None, "finished_at": None}
        del values["seq"], values["result"]
        connection.execute(tables.jobs.insert(), [values | {"id": id, "input_key": id, "workflow": id} for id in ids])
        for id in ids:
            store.queue.add(connection, queue.JOBS, job.project, id, job.priority, job.needs)

    store.db.write(insert)
    return ids


def drop_queued(store, ids):
    """Removes jobs together with their workflows, so that no worker has to work through them."""
    waiting = tables.jobs.delete().where(tables.jobs.c.id.in_(ids), tables.jobs.c.status == "queued")
    dropped = store.db.write(lambda connection: connection.scalars(waiting.returning(tables.jobs.c.id)).all())
    dbos_client(store).delete_workflows(dropped)
