"""Whether gates tell a slower model from noise, and whether jobs that wait for an absent worker delay others.

    python -m benchmarks.lab [gates|backlog]

Run it while the machine is busy: it supplies no load of its own.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import onnx

import graphmill
from benchmarks.tables import print_table
from tests.support.backends import Postgres
from tests.support.deployment import Api, Deployment
from tests.support.gates import layers
from tests.support.stored import queue_copies

GATES, LIMIT, BASELINE_LAYERS = 100, 1.05, 20
RESULTS = {"A copy": 20, "15% more layers": 23}
WAITING, TURNS, WARM_UP = 10_000, 100, 5


def main() -> None:
    parts = sys.argv[1:] or ["gates", "backlog"]
    if "gates" in parts:
        header = ["Result", "Failed", "Within the noise", "Ratio: least", "Median", "Most", "Median s", "Load average"]
        print_table(f"{GATES} gates at a limit of {LIMIT}", header, gates())
    if "backlog" in parts:
        header = ["Database", "Idle: median ms", f"With {WAITING:,} waiting", "Ratio", "Load average"]
        print_table("A tiny verified job, from POST to its end", header, backlogs())


def gates() -> Iterator[list[object]]:
    spec = {"optimize": False, "verify": False, "gate": {"max_time_ratio": LIMIT}}
    with TemporaryDirectory() as name:
        baseline, result, out = (Path(name, file) for file in ("baseline.onnx", "result.onnx", "out"))
        onnx.save(layers(BASELINE_LAYERS, rows=64), baseline)
        for title, count in RESULTS.items():
            onnx.save(layers(count, rows=64), result)
            reports = [graphmill.run(result, spec, out, baseline=baseline) for _ in range(GATES)]
            checks = [report.gate.checks[0] for report in reports]
            ratios = [check.figure.mean for check in checks]
            counts = sum(not check.passed for check in checks), sum(check.within_noise for check in checks)
            seconds = median(report.seconds["gate"] for report in reports)
            yield [title, *counts, min(ratios), median(ratios), max(ratios), seconds, round(os.getloadavg()[0])]


def backlogs() -> Iterator[list[object]]:
    yield ["SQLite", *backlog({}, {})]
    if Postgres.programs():
        with closing(Postgres()) as server:
            yield ["PostgreSQL", *backlog(*({"database_url": server.new_database()} for _ in range(2)))]


def backlog(*settings: dict[str, str]) -> list[object]:
    """Two services answer in turns, so that the machine's load falls on both alike. All jobs are of one project."""
    with ExitStack() as stack:
        services = [
            stack.enter_context(Deployment(Path(stack.enter_context(TemporaryDirectory())), **own)) for own in settings
        ]
        servers = [service.serve(workers=1) for service in services]
        for server in servers:
            server.logged(message="worker started")
        apis = [stack.enter_context(Api(server.url)) for server in servers]
        queue_copies(services[1].store, apis[1].start(runs_on="absent")["id"], WAITING - 1)
        readings: list[list[float]] = [[], []]
        for turn in range(WARM_UP + TURNS):
            for side in (1, 0) if turn % 2 else (0, 1):
                started = perf_counter()
                assert apis[side].run()["status"] == "succeeded"
                readings[side].append(1000 * (perf_counter() - started))
        assert apis[1].get("/v1/workers").json()["queued"] == WAITING
    idle, full = (median(times[WARM_UP:]) for times in readings)
    return [round(idle), round(full), full / idle, round(os.getloadavg()[0])]


if __name__ == "__main__":
    main()
