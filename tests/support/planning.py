"""Graphs for the planners, and a second opinion on their plans that uses nothing but sets."""

import json
from itertools import combinations, pairwise
from pathlib import Path
from random import Random

import graphmill
from tests.support.task_graphs import SHAPES, random_costs, random_dag


def task(name, *inputs, size=64, cost=1.0, op="Task", marks=None, **fields):
    output = {"dtype": "uint8", "shape": [size], **(marks or {})}
    return {"name": name, "op": op, "inputs": list(inputs), "cost_us": cost, "outputs": [output], **fields}


def random_nodes(seed, tasks=40):
    """Tasks of many sizes, with a fifth of the edges for control only, and some in-place marks."""
    random = Random(seed)
    dag, nodes = random_dag(random, tasks, SHAPES[seed % 3]), []
    for name, predecessors, cost in zip(dag.names, dag.predecessors, random_costs(random, tasks), strict=True):
        after = [f"t{predecessor}" for predecessor in predecessors if random.random() < 0.2]
        inputs = [f"t{predecessor}" for predecessor in predecessors if f"t{predecessor}" not in after]
        marks = {"inplace_input": 0} if inputs and random.random() < 0.3 else None
        size = random.choice([0, 10, 64, 100, 1000, 1000, 5000])
        nodes.append(
            task(f"t{name}", *inputs, size=size, cost=cost * (random.random() > 0.1), after=after, marks=marks)
        )
    return nodes


def plan(folder: Path, nodes, profile=None, outputs=None, **spec):
    path = folder / "in.json"
    path.write_text(json.dumps({"nodes": nodes} | ({"outputs": outputs} if outputs else {})))
    return graphmill.run(path, {"optimize": False, "verify": False, **spec}, folder / "out", profile=profile)


def streams_of(report):
    return {row.node: row.stream for row in report.streams.assignments}


def waits_of(report):
    return {(event.record_after, event.wait_before) for event in report.streams.events}


def buffers_of(report):
    return {row.producer: row for row in report.memory.buffers}


def closure(edges):
    """Every pair that a path joins."""
    successors = {}
    for first, second in edges:
        successors.setdefault(first, set()).add(second)
    pairs = set()
    for start in successors:
        pending = [start]
        while pending:
            fresh = [other for other in successors.get(pending.pop(), ()) if (start, other) not in pairs]
            pairs.update((start, other) for other in fresh)
            pending += fresh
    return pairs


def guaranteed_order(report):
    rows = sorted(report.streams.assignments, key=lambda row: (row.stream, row.position))
    return closure({(a.node, b.node) for a, b in pairwise(rows) if a.stream == b.stream} | waits_of(report))


def overlap(first, second):
    return max(first.offset, second.offset) < min(first.offset + first.bytes, second.offset + second.bytes)


def unsafe_pairs(nodes, report):
    """Buffers that share bytes although neither is finished with before the other is written."""
    before, buffers = guaranteed_order(report), buffers_of(report)
    readers = {name: [node["name"] for node in nodes if name in node["inputs"]] for name in buffers}
    is_sink = {name: not readers[name] and not any(name in node.get("after", ()) for node in nodes) for name in buffers}

    def ends_before(old, new):
        users = {old, *readers[old]} - ({new} if buffers[new].reuses == f"{old}:0" else set())
        return not is_sink[old] and all((user, new) in before for user in users)

    sharing = ((a, b) for a, b in combinations(buffers, 2) if overlap(buffers[a], buffers[b]))
    return [(a, b) for a, b in sharing if not ends_before(a, b) and not ends_before(b, a)]
