"""What a release stored, kept so that every later one is shown to open it.

Before the first change to the schema after a release, add its fixture. Never record one again:

    python -m tests.support.releases tests/store/releases/REVISION
"""

import json
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import psycopg

from graphmill.store import attempts, gc
from tests.support.backends import Postgres
from tests.support.deployment import Api, Deployment, tiny_model
from tests.support.stored import begin, hashed

RELEASES = sorted((Path(__file__).parents[1] / "store/releases").iterdir())
EVERY_STAGE = {
    "dims": {"n": 2},
    "target": "onnxruntime",
    "compress": {"goal": "size"},
    "partition": {"engines": [{"name": "npu", "ops": ["Add"]}, {"name": "cpu"}]},
    "streams": {},
    "memory": {},
}
ROUTES = ("", "/report", "/streams", "/streams/events", "/partitions")
RETRY = {"Idempotency-Key": "build-7"}


def restore(release: Path, deployment: Deployment) -> dict:
    """Fills a deployment's empty database and blob folder. Returns what was recorded."""
    data = Path(deployment.env["GRAPHMILL_DATA_DIR"])
    shutil.copytree(release / "blobs", data / "blobs")
    url = deployment.env.get("GRAPHMILL_DATABASE_URL")
    kind = "postgresql" if url else "sqlite"
    dump = (release / f"{kind}.sql").read_text("utf-8")
    if url:
        with psycopg.connect(url) as connection:
            connection.execute(dump)
    else:
        with closing(sqlite3.connect(data / "graphmill.db")) as connection:
            connection.executescript(dump)
    return json.loads((release / f"{kind}.json").read_text("utf-8"))


def record(release: Path, **settings: str) -> None:
    with TemporaryDirectory() as folder, Deployment(Path(folder), blob_url=release / "blobs", **settings) as service:
        token, worker = service.token("vision"), service.worker()
        api = Api(service.serve(workers=0).url, token)
        jobs = _ended_jobs(api, Path(folder))
        api.get(f"/v1/jobs/{jobs[0]['id']}/result/summary").raise_for_status()  # leaves a hidden job
        worker.signal(signal.SIGTERM)
        worker.popen.wait()
        queued, cancelled = api.start(tiny_model(2), priority=5), api.start(tiny_model(3))
        api.post(f"/v1/jobs/{cancelled['id']}/cancel")
        retried = api.post("/v1/jobs", json=(request := {"from_job": jobs[0]["id"]}), headers=RETRY).json()
        paths = [f"/v1/jobs/{job['id']}{route}" for job in (*jobs, cancelled) for route in ROUTES]
        answers = {path: api.get(path) for path in [*paths, *(f"/v1/graphs/{job['graph_id']}" for job in jobs)]}
        files = [f"/v1/jobs/{job['id']}/artifacts/{name}" for job in jobs for name in job["artifacts"]]
        recorded = {
            "token": token,
            "queued": queued["id"],
            "postponed": _postponed_job(service.store, api),
            "retried": [{"request": request, "id": retried["id"]}],
            "documents": {path: answer.json() for path, answer in answers.items() if answer.is_success},
            "digests": {path: api.get(path).headers["etag"].strip('"') for path in files},
        }
        kind = "postgresql" if settings else "sqlite"
        (release / f"{kind}.json").write_text(json.dumps(recorded), "utf-8")
        (release / f"{kind}.sql").write_text(_dump(Path(folder), **settings), "utf-8")


def _ended_jobs(api: Api, folder: Path) -> list[dict]:
    model = onnx.load_from_string(tiny_model(1))
    model.graph.initializer[0].CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(model.graph.initializer[0]), "c")
    )
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    files = [("data", ("w.bin", (folder / "w.bin").read_bytes())), ("profile", ("p.csv", b"name,duration_us\nadd,4\n"))]
    whole = [api.run((folder / "m.onnx").read_bytes(), EVERY_STAGE, files=files, label=[label]) for label in "aé"]
    return [*whole, api.run(b"")]


def _postponed_job(store, api: Api) -> str:
    """Leaves a job that waits for storage. `gc` has once discarded its model, which therefore has another name."""
    store.blobs.add([hashed(store, model := tiny_model(4))], lambda _: None)
    gc.collect(store, older_than=timedelta(days=1), grace=timedelta(0))
    job = api.start(model)
    assert attempts.postpone_for_storage(store, begin(store, job["id"]), pause_s=1, stalled_s=1)
    return job["id"]


def _dump(folder: Path, database_url: str | None = None) -> str:
    if database_url is None:
        with closing(sqlite3.connect(folder / "data/graphmill.db")) as connection:
            return "\n".join(connection.iterdump()) + "\n"
    command = [Postgres.programs() / "pg_dump", "--inserts", "--no-owner", database_url]
    # Without psql's own commands, so that a driver can run it.
    return re.sub(r"(?m)^(\\.*|--.*|)\n", "", subprocess.check_output(command, text=True))


if __name__ == "__main__":
    (target := Path(sys.argv[1]).resolve()).mkdir(parents=True)
    record(target)
    with closing(Postgres()) as server:
        record(target, database_url=server.new_database())
