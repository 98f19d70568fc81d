"""Times a whole job with streams and memory on a very large task graph, each in a process of its own.

python -m benchmarks.large_plans [--against OTHER/service] [--tasks N]
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from benchmarks import peer
from benchmarks.optimizer import source_folder
from benchmarks.schedule import task_nodes
from benchmarks.tables import print_table
from tests.support.task_graphs import random_costs, random_dag

EDGES = {"local": "short", "any": "of any length"}
HEADER = ("Edges", "Strategy", "Streams", "Makespan over its bound", "Arena over its bound", "Seconds", "Peak MiB")
COMPARED = ("The other's seconds", "Time over the other's", "Makespan over the other's")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_plans", description=__doc__.splitlines()[0])
    parser.add_argument("--against", type=source_folder, help="another checkout's service/ folder, to time as well")
    parser.add_argument("--tasks", type=int, default=100_000)
    options = parser.parse_args()
    title = f"Streams and memory for {options.tasks:,} tasks, the whole job"
    print_table(title, HEADER + (COMPARED if options.against else ()), _rows(options.tasks, options.against))


def _rows(tasks: int, against: Path | None) -> Iterator[list[object]]:
    for shape, edges in EDGES.items():
        with TemporaryDirectory() as folder:
            _write_graph(path := Path(folder, "in.json"), tasks, shape)
            for strategy in ("makespan", "concurrency"):
                ours = _run(path, strategy)
                row = [
                    edges,
                    strategy,
                    *(ours[key] for key in ("streams", "lateness", "excess", "seconds", "peak_mib")),
                ]
                if against:
                    other = _run(path, strategy, against)
                    row += [other["seconds"], *(ours[key] / other[key] for key in ("seconds", "makespan"))]
                yield row


def _write_graph(path: Path, tasks: int, shape: str) -> None:
    random = Random(0)
    sizes = [64 * random.randint(1, 1000) for _ in range(tasks)]
    nodes = task_nodes(random_dag(random, tasks, shape), random_costs(random, tasks), sizes)
    path.write_text(json.dumps({"nodes": nodes}))


def _run(path: Path, strategy: str, source: Path | None = None) -> dict[str, float]:
    spec = {"optimize": False, "verify": False, "streams": {"count": 8, "strategy": strategy}, "memory": {}}
    out = path.with_name("out")
    command = [sys.executable, "-P", peer.__file__, "graphmill", path, out / "graph.json", json.dumps(spec)]
    environment = os.environ | {"PYTHONPATH": str(source)} if source else None
    timing = json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)
    report = json.loads((out / "report.json").read_bytes())
    streams, memory = report["streams"], report["memory"]
    return timing | {
        "streams": len(streams["streams"]),
        "makespan": streams["makespan_us"],
        "lateness": streams["makespan_us"] / streams["lower_bound_us"],
        "excess": memory["arena_bytes"] / memory["lower_bound_bytes"],
    }


if __name__ == "__main__":
    main()
