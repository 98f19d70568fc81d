"""Seeded task graphs, and the textbook schedulers that plans are compared with."""

from itertools import product
from random import Random

from graphmill.engine.dag.frozen import Dag

SHAPES = ("layered", "local", "any")
TYPICAL_US = 10.0


def random_dag(random: Random, tasks: int, shape: str = "layered") -> Dag:
    """`layered` links neighbouring layers, `local` links tasks that are near in number, `any` links any two."""
    predecessors: list[list[int]] = []
    if shape == "layered":
        width, previous = random.randint(3, 16), range(0)
        while len(predecessors) < tasks:
            layer = range(len(predecessors), min(tasks, len(predecessors) + random.randint(1, width)))
            predecessors += [random.sample(previous, min(len(previous), random.randint(1, 3))) for _ in layer]
            previous = layer
    else:
        reach = random.randint(8, 30) if shape == "local" else tasks
        for task in range(tasks):
            earlier = range(max(0, task - reach), task)
            predecessors.append(random.sample(earlier, min(len(earlier), random.randint(1, 3))))
    return Dag.of(predecessors)


def random_costs(random: Random, tasks: int) -> list[float]:
    return [random.uniform(0.1, 1.9) * TYPICAL_US for _ in range(tasks)]


def list_makespan(dag: Dag, costs: list[float], count: int, sync: float) -> float:
    """Critical-path list scheduling: the task with the longest path ahead goes where it starts first."""
    ahead = list(costs)
    for task in reversed(range(len(dag))):
        ahead[task] += max((ahead[successor] for successor in dag.successors[task]), default=0)
    free, placed = [0.0] * count, {}
    for task in sorted(range(len(dag)), key=lambda task: -ahead[task]):
        start, stream = min((_start(dag, task, stream, free, placed, sync), stream) for stream in range(count))
        free[stream] = start + costs[task]
        placed[task] = stream, free[stream]
    return max(free)


def optimal_makespan(dag: Dag, costs: list[float], count: int, sync: float) -> float:
    """Every order and every choice of streams, but for those that cannot win. For about 10 tasks at most."""
    best = sum(costs)

    def extend(free, placed, latest_start):
        nonlocal best
        if len(placed) == len(dag):
            best = min(best, max(free))
        streams = range(min(count, len({stream for stream, _ in placed.values()}) + 1))
        ready = [task for task in range(len(dag)) if task not in placed and placed.keys() >= {*dag.predecessors[task]}]
        for task, stream in product(ready, streams):
            start = _start(dag, task, stream, free, placed, sync)
            if start >= latest_start and (end := start + costs[task]) < best:
                extend([*free[:stream], end, *free[stream + 1 :]], {**placed, task: (stream, end)}, start)

    extend([0.0] * count, {}, 0.0)
    return best


def _start(dag, task, stream, free, placed, sync):
    predecessors = (placed[predecessor] for predecessor in dag.predecessors[task])
    return max([free[stream], *(end + (sync if other != stream else 0) for other, end in predecessors)])
