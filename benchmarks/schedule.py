"""Stream and memory plans against list scheduling, the optimum and their lower bounds.

    python -m benchmarks.schedule [--minimalloc FOLDER] [--dagbench FOLDER] [--only TABLE...]

The folders hold google/minimalloc's `benchmarks/challenging` and ANRGUSC/dagbench's graphs. Without them, generated
buffer sets stand in and the dagbench table is left out. For `make bench`, the variable MINIMALLOC_DIR names the first.
"""

import argparse
import csv
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from statistics import mean, median
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np

import graphmill
from benchmarks import corpus
from benchmarks.tables import print_table
from graphmill.engine.dag.frozen import Dag
from tests.support.task_graphs import SHAPES, TYPICAL_US, list_makespan, optimal_makespan, random_costs, random_dag

SYNC_US = TYPICAL_US / 5
CAPACITY = 2**20
Buffers = list[tuple[int, int, int]]
"""First step, first step at which it is free, and bytes."""


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minimalloc", type=Path, default=os.environ.get("MINIMALLOC_DIR"))
    parser.add_argument("--dagbench", type=Path)
    parser.add_argument("--only", nargs="+", choices=["random", "dagbench", "corpus", "packing"])
    options = parser.parse_args(arguments)
    tables = {
        "random": (f"Simulated makespan on random task graphs, sync_us {SYNC_US:g}", random_graphs()),
        "dagbench": ("Simulated makespan on dagbench, 4 streams", dagbench(options.dagbench)),
        "corpus": ("The optimized corpus at its first feed's sizes, with simulated times", corpus_models()),
        "packing": (f"Buffer sets that fit into {CAPACITY:,} bytes", packing(options.minimalloc)),
    }
    for name, (title, rows) in tables.items():
        if name in (options.only or tables) and (header := next(rows, None)):
            print_table(title, header, rows)


def plan(nodes: list[dict], **spec: object) -> graphmill.Report:
    with TemporaryDirectory() as folder:
        path = Path(folder, "in.json")
        path.write_text(json.dumps({"nodes": nodes}))
        return graphmill.run(path, {"optimize": False, "verify": False, **spec}, folder)


def task_nodes(dag: Dag, costs: list[float], sizes: Sequence[int] = ()) -> list[dict]:
    return [
        {
            "name": f"t{task}",
            "op": "Task",
            "inputs": [f"t{predecessor}" for predecessor in predecessors],
            "cost_us": costs[task],
        }
        | {"outputs": [{"dtype": "uint8", "shape": [sizes[task] if sizes else 1]}]}
        for task, predecessors in enumerate(dag.predecessors)
    ]


def makespan(dag: Dag, costs: list[float], count: int, sync: float = SYNC_US) -> float:
    return plan(task_nodes(dag, costs), streams={"count": count, "sync_us": sync}).streams.makespan_us


def random_graphs() -> Iterator[tuple]:
    yield "Tasks", "Streams", "Against", "Graphs", "Mean ratio", "Worst ratio", "Mean CPU s"
    cases = [((40, 300), count, "critical-path list scheduling", list_makespan, 15) for count in (2, 4, 8)]
    cases += [((9, 9), count, "the optimum, by brute force", optimal_makespan, 21) for count in (2, 3)]
    for sizes, count, name, rival, graphs in cases:
        ratios, seconds = [], 0.0
        for seed in range(graphs):
            random = Random(1000 * count + seed)
            dag = random_dag(random, random.randint(*sizes), SHAPES[seed % 3])
            costs, started = random_costs(random, len(dag)), process_time()
            ours = makespan(dag, costs, count)
            seconds += process_time() - started
            ratios.append(ours / rival(dag, costs, count, SYNC_US))
        tasks = "-".join(map(str, sorted(set(sizes))))
        yield tasks, count, name, graphs, mean(ratios), max(ratios), seconds / graphs


def dagbench(folder: Path | None) -> Iterator[tuple]:
    if folder is None:
        return
    yield "Graph", "Tasks", "Over list scheduling", "Over the lower bound"
    for path in sorted(folder.glob("*.json")):
        graph = json.loads(path.read_text())["task_graph"]
        nodes = {
            t["name"]: {"name": t["name"], "op": "Task", "cost_us": t["cost"], "after": []} for t in graph["tasks"]
        }
        for edge in graph["dependencies"]:
            nodes[edge["target"]]["after"].append(edge["source"])
        sync = median(node["cost_us"] for node in nodes.values()) / 5
        report = plan(list(nodes.values()), order="stable", streams={"count": 4, "sync_us": sync})
        numbers = {name: number for number, name in enumerate(report.order.nodes)}
        dag = Dag.of([map(numbers.get, nodes[name]["after"]) for name in numbers])
        listed = list_makespan(dag, [nodes[name]["cost_us"] for name in numbers], 4, sync)
        ours = report.streams.makespan_us
        yield path.stem, len(dag), ours / listed, ours / report.streams.lower_bound_us


def corpus_models() -> Iterator[tuple]:
    yield (
        *("Model", "Tasks", "Buffers", "Of unknown size", "Arena over peak live bytes", "Arena with `order: memory`"),
        *("4 streams: speed-up", "Makespan over its bound", "Arena over its bound", "Streams and memory, s"),
    )
    for name, entry in corpus.MODELS.items():
        feed = entry["feeds"][0]
        shapes = {
            key: list(np.shape(given["value"])) if "value" in given else given["shape"] for key, given in feed.items()
        }
        with TemporaryDirectory() as folder:
            spec = {"verify": False, "sample_shapes": shapes, "memory": {}}
            one = graphmill.run(corpus.fetch(name), spec, folder).memory
            ordered, four = (
                graphmill.run(Path(folder, "model.onnx"), spec | {"optimize": False} | stage, Path(folder, "again"))
                for stage in ({"order": "memory"}, {"streams": {"count": 4}})
            )
        streams = four.streams
        yield (
            *(name, len(streams.assignments), len(one.buffers), len(one.unknown_size)),
            *(one.arena_bytes / one.lower_bound_bytes, ordered.memory.arena_bytes / one.arena_bytes),
            *(streams.serial_us / streams.makespan_us, streams.makespan_us / streams.lower_bound_us),
            *(
                four.memory.arena_bytes / four.memory.lower_bound_bytes,
                four.seconds["streams"] + four.seconds["memory"],
            ),
        )


def packing(folder: Path | None) -> Iterator[tuple]:
    yield "Set", "Buffers", "Arena over capacity", "CPU s"
    if folder is None:
        sets = {f"generated {seed}": cut_buffers(Random(seed)) for seed in range(5)}
    else:
        sets = {path.name.split(".")[0]: read_buffers(path) for path in sorted(folder.glob("*.csv"))}
    rows = []
    for name, buffers in sets.items():
        started = process_time()
        arena = plan(buffer_nodes(buffers), memory={"alignment": 1}).memory.arena_bytes
        rows.append((name, len(buffers), arena / CAPACITY, process_time() - started))
        yield rows[-1]
    yield "Mean", "", mean(row[2] for row in rows), mean(row[3] for row in rows)


def read_buffers(path: Path) -> Buffers:
    rows = csv.DictReader(path.read_text().splitlines())
    return [(int(row["lower"]), int(row["upper"]), int(row["size"])) for row in rows]


def cut_buffers(random: Random, pieces: int = 300) -> Buffers:
    """The capacity over all time, cut again and again across time or across bytes, so the pieces fit exactly."""
    buffers = [(0, 1000, CAPACITY)]
    while len(buffers) < pieces:
        [place] = random.choices(range(len(buffers)), [(end - start) * size for start, end, size in buffers])
        start, end, size = buffers[place]
        if random.random() < 0.5 and end - start > 1:
            cut = random.randrange(start + 1, end)
            buffers[place : place + 1] = [(start, cut, size), (cut, end, size)]
        elif size > 1024:
            cut = random.randrange(1024, size, 1024)
            buffers[place : place + 1] = [(start, end, cut), (start, end, size - cut)]
    return random.sample(buffers, pieces)


def buffer_nodes(buffers: Buffers) -> list[dict]:
    """A chain of tasks, one for each time at which a buffer starts or ends, whose tensors have these lifetimes."""
    times = sorted({time for start, end, _ in buffers for time in (start, end - 1)})
    nodes = {time: {"name": f"t{time}", "op": "Task", "inputs": [], "outputs": []} for time in [*times, "end"]}
    for time, later in zip(times, list(nodes)[1:], strict=True):
        nodes[later]["after"] = [f"t{time}"]
    for start, end, size in buffers:
        if end - 1 > start:
            nodes[end - 1]["inputs"].append(f"t{start}:{len(nodes[start]['outputs'])}")
        nodes[start]["outputs"].append({"dtype": "uint8", "shape": [size]})
    return list(nodes.values())


if __name__ == "__main__":
    main(sys.argv[1:])
