"""How the time to order and to optimize a stateful graph grows, from 10,000 nodes to 100,000.

A ratio near 10 is linear. Times are CPU seconds, and a job's include reading, verifying and writing.
"""

import gc
import json
import random
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import graphmill
from benchmarks.tables import print_table
from graphmill.engine.formats.graph_json.reader import from_document
from graphmill.engine.plan.tasks import ordered

SIZES = (10_000, 100_000)
TYPED = [{"dtype": "float32", "shape": [2, 2]}]


def node(name, op, *inputs, after=(), **fields):
    return {"name": name, "op": op, "inputs": list(inputs), "after": list(after), **fields}


def task_chain(size):
    return [node("t0", "Task"), *(node(f"t{n}", "Task", f"t{n - 1}") for n in range(1, size))]


def task_graph(size):
    """Each task reads one of the last 50 and waits for two more, so some control edges are implied."""
    rng = random.Random(0)

    def recent(n):
        return f"t{rng.randrange(max(0, n - 50), n)}"

    return [
        node("t0", "Task"),
        *(node(f"t{n}", "Task", recent(n), after=(recent(n), recent(n))) for n in range(1, size)),
    ]


def updates(size):
    """For each variable an Identity to bypass, an in-place pair and an Assign, which waits for the one before."""
    nodes = [node("x", "Data", outputs=TYPED), node("set-1", "NoOp")]
    for n in range((size - 2) // 6):
        nodes += [
            node(f"v{n}", "Variable", outputs=TYPED),
            node(f"c{n}", "Const", outputs=TYPED, value=n / size),
            node(f"copy{n}", "Identity", "x", outputs=TYPED),
            node(f"sum{n}", "Add", f"copy{n}", f"c{n}", outputs=TYPED),
            node(f"act{n}", "Tanh", f"sum{n}", outputs=TYPED),
            node(f"set{n}", "Assign", f"v{n}", f"act{n}", after=[f"set{n - 1}"], outputs=TYPED),
        ]
    return nodes


def timed(function, *arguments):
    gc.collect()
    started = process_time()
    result = function(*arguments)
    return process_time() - started, result


def order_rows():
    seconds = {kind: [] for kind in ("stable", "bfs", "dfs", "rdfs")}
    for size in SIZES:
        graph = from_document({"nodes": task_chain(size)}).graph
        graph.reorder(graph.nodes[::-1])
        gc.freeze()  # or a collection of the graph itself falls into one of the timings
        for kind, times in seconds.items():
            times.append(min(timed(ordered, graph, kind)[0] for _ in range(3)))
        gc.unfreeze()
    return [(f"`{kind}` order of a chain stored backwards", *times, "") for kind, times in seconds.items()]


def job_row(title, make):
    times = []
    with TemporaryDirectory() as folder:
        for size in (100, *SIZES):  # the first only loads the code
            Path(folder, "in.json").write_text(json.dumps({"nodes": make(size)}))
            seconds, report = timed(graphmill.run, Path(folder, "in.json"), {}, Path(folder, "out"))
            times.append(seconds)
    outcome = f"{sum(report.optimize.rules.values()):,} rewrites, verification {report.verification.status}"
    return (title, *times[1:], outcome)


def main():
    rows = [
        *order_rows(),
        job_row("Job on a chain of tasks", task_chain),
        job_row("Job on random tasks with control edges", task_graph),
        job_row("Job on variable updates", updates),
    ]
    print_table(
        "Growth with size",
        ["Work", *(f"{size:,} nodes, CPU s" for size in SIZES), "Ratio", f"At {SIZES[1]:,}"],
        ([title, small, large, f"{large / small:.1f}", outcome] for title, small, large, outcome in rows),
    )


if __name__ == "__main__":
    main()
