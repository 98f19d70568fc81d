"""How soon the service answers and how many jobs it takes, on SQLite and on PostgreSQL, with two job slots."""

import os
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import sqlalchemy as sa

import graphmill
from benchmarks.tables import print_table
from graphmill.store import Store, tables
from tests.support.backends import Postgres
from tests.support.deployment import Api, Deployment, tiny_model
from tests.support.stored import queue_copies

REPEATS, BURST, SUBMITTERS = 100, 400, 8
FEW_JOBS, MANY_JOBS = 1_000, 100_000
BACKLOG, ARRIVALS = 1_000, 20
UPLOAD_BYTES = 3 * 10**9
LISTINGS = {"newest": {}, "by status": {"status": "failed"}, "by label": {"label": "rare"}}
Figures = Iterator[tuple[str, str, str]]
"""What was measured, its target and its value."""


def main() -> None:
    columns = {"SQLite": measure()}
    if Postgres.programs():
        with closing(Postgres(durable=True)) as server:
            columns["PostgreSQL"] = measure(database_url=server.new_database())
    else:
        print("PostgreSQL is not installed, so its column is left out.\n")
    rows = [[same[0][0], *(value for *_, value in same), same[0][1]] for same in zip(*columns.values(), strict=True)]
    print_table("The service", ["Measure", *columns, "Target"], rows)


def measure(**settings: str) -> list[tuple[str, str, str]]:
    with TemporaryDirectory() as folder, Deployment(Path(folder), **settings) as service:
        server = service.serve(workers=2)
        server.logged(message="worker started")
        with Api(server.url) as api:
            return [
                *latency(api, Path(folder)),
                *throughput(api),
                *listing(api, service.store),
                *upload(api, server.popen.pid),
                *fairness(service, server.url),
            ]


def latency(api: Api, folder: Path) -> Figures:
    def fetch_result(model: bytes) -> None:
        api.get(f"/v1/jobs/{api.run(model)['id']}/artifacts/model.onnx").raise_for_status()

    def in_process(model: bytes) -> None:
        (folder / "tiny.onnx").write_bytes(model)
        graphmill.run(folder / "tiny.onnx", {}, folder / "out")

    def hit(model: bytes) -> None:
        assert api.run(model)["cached"]

    models = [tiny_model() for _ in range(REPEATS)]
    yield (
        "A tiny job, verified, from POST to its downloaded model: median ms",
        "40 or less",
        f"{ms(fetch_result, models):.0f}",
    )
    yield "The same job in `graphmill.run`", "", f"{ms(in_process, models):.0f}"
    yield "A cache hit: median ms", "under 30", f"{ms(hit, models):.1f}"


def throughput(api: Api) -> Figures:
    models, started = [tiny_model() for _ in range(BURST)], perf_counter()
    with ThreadPoolExecutor(SUBMITTERS) as submitters:
        jobs = list(submitters.map(api.run, models))
    seconds = perf_counter() - started
    assert {(job["status"], job["cached"]) for job in jobs} == {("succeeded", False)}
    yield f"Distinct tiny jobs a second, from {SUBMITTERS} clients", "40 or more", f"{BURST / seconds:.0f}"


def fairness(service: Deployment, url: str) -> Figures:
    """Makes tokens, so it must come after everything that is measured without one."""

    def waiting_ms(api: Api) -> str:
        jobs = [api.run() for _ in range(ARRIVALS)]
        waits = [datetime.fromisoformat(job["started_at"]) - datetime.fromisoformat(job["created_at"]) for job in jobs]
        return f"{1000 * median(wait.total_seconds() for wait in waits):.0f}, {1000 * max(waits).total_seconds():.0f}"

    with Api(url, service.token("a")) as a, Api(url, service.token("b")) as b:
        yield "Project B's tiny job waits on an idle service: median and longest ms", "", waiting_ms(b)
        queue_copies(service.store, a.start(priority=100, cache=False)["id"], BACKLOG + 10 * ARRIVALS)
        busy = waiting_ms(b)
        assert a.get("/v1/workers").json()["queued"] >= BACKLOG
    yield f"The same while project A has {BACKLOG:,} tiny jobs queued at top priority", "one job's time more", busy


def listing(api: Api, store: Store) -> Figures:
    """The jobs that the filters match are among the oldest, so a scan would have to pass all the others."""

    def page(query: dict) -> None:
        assert len(api.get("/v1/jobs", params=query).json()["items"]) == 100

    store_copies(store, 100, status="failed", result=None, labels=["rare"])
    times = []
    for total in (FEW_JOBS, MANY_JOBS):
        with store.db.read() as connection:
            stored = connection.scalar(sa.select(sa.func.count()).select_from(tables.jobs))
        store_copies(store, total - stored, labels=["common"])
        if not store.db.is_sqlite:  # as autovacuum would, had the jobs not all come within seconds
            store.db.write(lambda connection: connection.exec_driver_sql("ANALYZE"))
        times.append({name: ms(page, [query] * REPEATS) for name, query in LISTINGS.items()})
    for name in LISTINGS:
        few, many = times[0][name], times[1][name]
        yield (
            f"Listing 100 of {MANY_JOBS:,} jobs, {name}: ms, and over the same of {FEW_JOBS:,}",
            "2 times or less",
            f"{many:.1f}, {many / few:.2f}",
        )


def store_copies(store: Store, count: int, **changes: object) -> None:
    """Copies of the first job's row, since running this many would take an hour."""

    def insert(connection: sa.Connection) -> None:
        first = connection.execute(tables.jobs.select().order_by(tables.jobs.c.seq).limit(1)).one()._asdict() | changes
        del first["seq"]
        rows = [first | {"id": uuid.uuid4().hex, "input_key": uuid.uuid4().hex} for _ in range(count)]
        added = connection.scalars(tables.jobs.insert().returning(tables.jobs.c.seq), rows)
        labels = [{"job": job, "project": first["project"], "label": first["labels"][0]} for job in added]
        connection.execute(tables.job_labels.insert(), labels)

    store.db.write(insert)


def upload(api: Api, pid: int) -> Figures:
    def body() -> Iterator[bytes]:
        yield b'--cut\r\nContent-Disposition: form-data; name="model"; filename="large.onnx"\r\n\r\n'
        block = os.urandom(10**6)
        yield from (block for _ in range(UPLOAD_BYTES // len(block)))
        yield b"\r\n--cut--\r\n"

    before, sizes, probes, started = resident_mib(pid), [], [], perf_counter()
    with ThreadPoolExecutor(1) as sender, Api(str(api.base_url)) as prober:
        headers = {"Content-Type": "multipart/form-data; boundary=cut"}
        sent = sender.submit(api.post, "/v1/graphs", content=body(), headers=headers)
        while not sent.done():
            probes.append(ms(lambda path: prober.get(path).raise_for_status(), ["/healthz"]))
            sizes.append(resident_mib(pid))
            sleep(0.02)
    assert sent.result().json()["bytes"] == UPLOAD_BYTES
    yield "A 3 GB upload: seconds", "", f"{perf_counter() - started:.1f}"
    yield "Rise of the API's memory meanwhile, MiB", "under 100", f"{max(sizes) - before:.0f}"
    yield "Slowest `/healthz` meanwhile, ms", "under 100", f"{max(probes):.0f}"


def ms(action: Callable, arguments: list) -> float:
    """The median over one call for each argument."""
    times = []
    for argument in arguments:
        started = perf_counter()
        action(argument)
        times.append(perf_counter() - started)
    return 1000 * median(times)


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


if __name__ == "__main__":
    main()
