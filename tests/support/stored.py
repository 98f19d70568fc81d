"""Jobs made straight in the store, with no server."""

import json
import uuid

from graphmill.documents import JobRequest
from graphmill.store import attempts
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


def finished_job(store, model=b"model", report=None):
    job = queued_job(store, model)
    if not job.ended:
        attempts.succeed(store, attempts.begin(store, job.id, "worker"), result(store, report or {"of": model.hex()}))
    return job
