"""Runs mixed jobs and gates on two kinds of worker, PostgreSQL and S3, while workers die and both servers restart.

    python -m benchmarks.soak [JOBS]

It takes too long for `make bench`. The exit status is 1 if a check fails.
"""

import argparse
import hashlib
import random
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import psutil
import sqlalchemy as sa

from benchmarks.tables import print_table
from graphmill.store import gc, tables
from graphmill.store.errors import DamagedBlobError, UnavailableError
from tests.support.backends import Postgres, Seaweed, until
from tests.support.deployment import Api, Deployment, Process, tiny_model

PROJECTS, CLIENTS, BATCH = ("vision", "speech", "ranking"), 6, 4
JOBS_PER_ROUND_OF_FAULTS = 2_500
PATIENCE_S, GC_PAUSE_S = 300, 5
ALLOWED_GROWTH_MIB, ALLOWED_GROWTH_FILES = 32, 16
# Most jobs skip verification, since the service is under test here and the engine is not.
UNVERIFIED = {"verify": False}
PLANNED = {**UNVERIFIED, "streams": {}, "partition": {"engines": [{"name": "npu", "ops": ["Add"]}, {"name": "cpu"}]}}


@dataclass(frozen=True)
class Kind:
    name: str
    share: int
    spec: dict
    models: range | None = None
    """The seeds of the models that jobs of this kind share. By default each job has its own model."""
    endings: tuple[str, ...] = ("succeeded",)
    runs_on: str = ""
    gate_passed: bool | None = None


KINDS = [
    Kind("optimized", 14, UNVERIFIED),
    Kind("for the steady worker", 4, UNVERIFIED, runs_on="steady"),
    Kind("for the dying worker", 5, UNVERIFIED, runs_on="dying"),
    Kind("cancelled for lack of a worker", 2, UNVERIFIED, endings=("cancelled",), runs_on="absent"),
    Kind("timed by a gate", 2, {**UNVERIFIED, "gate": {"max_time_ratio": 3}}, runs_on="dying", gate_passed=True),
    Kind("stopped by a gate", 3, {**UNVERIFIED, "gate": {"max_size_ratio": 0.1}}, gate_passed=False),
    Kind("verified", 10, {}),
    Kind("planned", 4, PLANNED),
    Kind("queried", 1, UNVERIFIED),
    Kind("repeated", 35, {}, models=range(-20, 0)),
    # These jobs and their graphs are deleted, so `gc` collects the very blobs that other clients are uploading.
    Kind("deleted", 8, UNVERIFIED, models=range(-30, -20)),
    Kind("invalid", 7, {}, endings=("failed",)),
    Kind("cancelled", 5, UNVERIFIED, endings=("cancelled", "succeeded")),
]


@dataclass
class Outcome:
    ended: dict[str, dict] = field(default_factory=dict)
    """Each accepted job, as its client saw it end."""
    deleted: set[str] = field(default_factory=set)
    downloads: list[str] = field(default_factory=list)
    faults: Counter[str] = field(default_factory=Counter)
    collected_blobs: int = 0
    usage: dict[str, list[tuple[float, int]]] = field(default_factory=lambda: defaultdict(list))
    """Samples of the memory in MiB and the open files, for the processes that are never killed."""
    violations: list[str] = field(default_factory=list)
    seconds: float = 0

    def check(self, holds: object, violation: str) -> None:
        if not holds:
            self.violations.append(violation)


def answer(request: Callable[[], httpx.Response]) -> httpx.Response:
    """Repeats a request while the service is unavailable."""
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if (response := request()).status_code != 503:
                return response
        time.sleep(0.5)
    raise TimeoutError(f"the service was unavailable for {PATIENCE_S} s")


def submit(api: Api, number: int) -> tuple[Kind, dict]:
    chance = random.Random(number)
    (kind,) = chance.choices(KINDS, [kind.share for kind in KINDS])
    seed = chance.choice(kind.models) if kind.models else number + 1
    model = f"not a model {number}".encode() if kind.name == "invalid" else tiny_model(seed)
    options = {"priority": chance.choice([-10, 0, 100]), "headers": {"Idempotency-Key": str(number)}}
    options |= {"runs_on": kind.runs_on, "files": [("baseline", tiny_model(-40))] * ("gate" in kind.spec)}
    job = answer(partial(api.post_job, model, kind.spec, **options)).raise_for_status().json()
    if kind.name.startswith("cancelled"):
        answer(partial(api.post, f"/v1/jobs/{job['id']}/cancel"))
    return kind, job


def collect(api: Api, kind: Kind, job: dict, outcome: Outcome) -> None:
    """Waits for the job, and checks how it ended and every file that it made."""
    path, deadline = f"/v1/jobs/{job['id']}", time.monotonic() + PATIENCE_S
    while not job["finished_at"] and time.monotonic() < deadline:
        job = answer(partial(api.get, path, params={"wait": 30})).raise_for_status().json()
    outcome.check(job["status"] in kind.endings, f"{kind.name} job {job['id']} is {job['status']}: {job['error']}")
    outcome.check(job["gate_passed"] == kind.gate_passed, f"{kind.name} job {job['id']} has the wrong gate")
    for name in job["artifacts"]:
        file = answer(partial(api.get, f"{path}/artifacts/{name}"))
        digest = hashlib.sha256(file.content).hexdigest()
        outcome.check(file.headers.get("etag") == f'"{digest}"', f"{name} of job {job['id']}: {file.text[:200]}")
        outcome.downloads.append(digest)
    if kind.name == "queried":
        summary = answer(partial(api.get, f"{path}/result/summary"))
        outcome.check(summary.json().get("nodes") == 2, f"the summary of job {job['id']}: {summary.text[:200]}")
    if kind.name == "deleted":
        answer(partial(api.delete, path))
        answer(partial(api.delete, f"/v1/graphs/{job['graph_id']}"))
        outcome.deleted.add(job["id"])
    outcome.ended[job["id"]] = job


class Farm:
    """An API and two workers. One worker is killed again and again, and the other runs throughout."""

    def __init__(self, stack: ExitStack) -> None:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        (folder / "s3").mkdir()
        self.database = stack.enter_context(closing(Postgres()))
        self.s3 = stack.enter_context(closing(Seaweed(folder / "s3")))
        places = {"database_url": self.database.new_database(), "blob_url": self.s3.new_bucket()}
        self.deployment = stack.enter_context(Deployment(folder, worker_timeout_s=5, **places, **self.s3.environment))
        self.server, self.workers = self.deployment.serve(workers=0), []
        self.start_worker()
        self.start_worker()
        self.tokens = [self.deployment.token(project) for project in PROJECTS]
        for worker in self.workers:
            worker.logged(message="worker started")

    def start_worker(self) -> None:
        """Gives the worker its own data folder, as on another machine, so only its silence shows that it has died."""
        data_dir = self.deployment.folder / f"machine-{len(self.workers)}"
        tag = "dying" if self.workers else "steady"
        self.workers.append(self.deployment.start("worker", "--slots", 1, "--data-dir", data_dir, "--tag", tag))

    def kill_worker(self) -> None:
        self.workers[-1].kill()
        self.start_worker()

    def restart_database(self) -> None:
        self.database.crash()
        self.database.start()

    def restart_s3(self) -> None:
        self.s3.close()
        self.s3.start()


def strike(farm: Farm, count: int, outcome: Outcome, done: threading.Event) -> None:
    """Spreads the faults evenly over the jobs."""
    one_round = [
        ("workers killed", farm.kill_worker),
        ("database restarts", farm.restart_database),
        ("blob store restarts", farm.restart_s3),
        ("workers killed", farm.kill_worker),
    ]
    faults = one_round * max(1, count // JOBS_PER_ROUND_OF_FAULTS)
    for number, (name, fault) in enumerate(faults, 1):
        while len(outcome.ended) < count * number / (len(faults) + 1):
            if done.wait(0.05):
                return
        fault()
        outcome.faults[name] += 1


def run_gc(farm: Farm, outcome: Outcome, done: threading.Event) -> None:
    """Runs without a grace period, so that `gc` also takes the blobs of uploads in progress."""
    while not done.wait(GC_PAUSE_S):
        with suppress(UnavailableError):
            outcome.collected_blobs += gc.collect(farm.deployment.store, timedelta(days=1), timedelta(0)).blobs
            outcome.faults["runs of gc"] += 1


def sample_usage(farm: Farm, outcome: Outcome, done: threading.Event) -> None:
    def usage(process: psutil.Process) -> tuple[float, int]:
        return process.memory_info().rss / 2**20, process.num_fds()

    server, worker = psutil.Process(farm.server.popen.pid), psutil.Process(farm.workers[0].popen.pid)
    while not done.wait(1):
        outcome.usage["The API"].append(usage(server))
        outcome.usage["A worker"].append(usage(worker))
        with suppress(psutil.NoSuchProcess, ValueError):  # a cancellation replaces the child
            outcome.usage["Its largest child"].append(max(map(usage, worker.children())))


def audit(farm: Farm, count: int, outcome: Outcome) -> None:
    """Checks what is stored after the run against what the clients saw."""
    store, kept = farm.deployment.store, outcome.ended.keys() - outcome.deleted
    outcome.check(len(outcome.ended) == count, f"{count} requests made {len(outcome.ended)} jobs")
    stored = {job["id"]: job for token in farm.tokens for job in _listed_jobs(Api(farm.server.url, token))}
    outcome.check(stored.keys() == kept, f"lost or doubled jobs: {sorted(stored.keys() ^ kept)}")
    for id in stored.keys() & kept:
        outcome.check(stored[id] == outcome.ended[id], f"job {id} changed after it had ended")
    for id, times in _logged_endings(farm.workers).items():
        outcome.check(times == 1, f"job {id} ended {times} times")
    started = (entry for worker in farm.workers for entry in worker.entries() if entry["message"] == "worker started")
    tags = {entry["worker_id"]: entry["tags"] for entry in started}
    for id, job in outcome.ended.items():
        outcome.check(
            set(job["runs_on"]) <= set(tags[job["worker"]] if job["worker"] else job["runs_on"]),
            f"job {id} ran elsewhere",
        )
    until(lambda: not store.queue.holders(), what="the queue to empty")
    gc.collect(store, timedelta(days=1), timedelta(0))
    with store.db.read() as connection:
        digests = connection.scalars(sa.select(tables.blobs.c.digest)).all()
    for digest in digests:
        try:
            store.blobs.fetch(digest, farm.deployment.folder).unlink()
        except DamagedBlobError as error:
            outcome.violations.append(str(error))


def _listed_jobs(api: Api) -> list[dict]:
    jobs, query = [], {"limit": 1000}
    while True:
        page = answer(partial(api.get, "/v1/jobs", params=query)).json()
        jobs += page["items"]
        if page["next_cursor"] is None:
            return jobs
        query["cursor"] = page["next_cursor"]


def _logged_endings(workers: list[Process]) -> Counter[str]:
    entries = (entry for worker in workers for entry in worker.entries())
    return Counter(entry["job_id"] for entry in entries if entry["message"] in ("job succeeded", "job failed"))


def soak(count: int) -> Outcome:
    outcome, done = Outcome(), threading.Event()
    with ExitStack() as stack:
        farm = Farm(stack)
        clients = [stack.enter_context(Api(farm.server.url, token)) for token in farm.tokens]

        def run_batch(first: int) -> None:
            api = clients[first // BATCH % len(clients)]
            for kind, job in [submit(api, number) for number in range(first, min(first + BATCH, count))]:
                collect(api, kind, job, outcome)

        started = time.monotonic()
        with ThreadPoolExecutor() as background, ThreadPoolExecutor(CLIENTS) as threads:
            chores = [background.submit(chore, farm, outcome, done) for chore in (run_gc, sample_usage)]
            chores.append(background.submit(strike, farm, count, outcome, done))
            try:
                list(threads.map(run_batch, range(0, count, BATCH)))
            finally:
                done.set()
        for chore in chores:
            chore.result()
        outcome.seconds = time.monotonic() - started
        audit(farm, count, outcome)
    return outcome


def usage_rows(outcome: Outcome) -> list[list[str]]:
    """Compares the medians of the run's second and last fifths, and notes growth as a violation."""
    rows = []
    for name, samples in outcome.usage.items():
        fifth = max(1, len(samples) // 5)
        (mib, files), (last_mib, last_files) = (
            map(median, zip(*part, strict=True)) for part in (samples[: 2 * fifth][-fifth:], samples[-fifth:])
        )
        outcome.check(last_mib - mib <= ALLOWED_GROWTH_MIB, f"{name} grew by {last_mib - mib:.0f} MiB")
        outcome.check(last_files - files <= ALLOWED_GROWTH_FILES, f"{name} opened {last_files - files:.0f} more files")
        rows.append([name, *(f"{figure:.0f}" for figure in (mib, last_mib, files, last_files))])
    return rows


def print_figures(outcome: Outcome) -> None:
    jobs, usage = outcome.ended.values(), usage_rows(outcome)
    figures = {
        "Jobs accepted": len(jobs),
        "Seconds": round(outcome.seconds),
        **{f"Jobs {status}": number for status, number in Counter(job["status"] for job in jobs).most_common()},
        "Cache hits": sum(job["cached"] for job in jobs),
        "Jobs with tags": sum(bool(job["runs_on"]) for job in jobs),
        "Gates": sum(job["gate_passed"] is not None for job in jobs),
        "Jobs tried more than once": sum(job["attempts"] > 1 for job in jobs),
        "Artifacts downloaded and checked": len(outcome.downloads),
        **{name.capitalize(): number for name, number in sorted(outcome.faults.items())},
        "Blobs collected": outcome.collected_blobs,
        "Failed checks": len(outcome.violations),
    }
    print_table("The soak test", ["Measure", "Value"], figures.items())
    print_table("Memory and open files", ["Process", "MiB, early", "MiB, late", "Files, early", "Files, late"], usage)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="?", type=int, default=10_000)
    result = soak(parser.parse_args().jobs)
    print_figures(result)
    sys.exit("\n".join(result.violations) or None)
