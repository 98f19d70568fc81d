"""Times models on several streams of ONNX Runtime, and measures what its streams cost on this CPU.

The runtime gives each stream a thread. A stream that has to wait gives its thread back, and the node that it waits for
wakes another one. Meanwhile the thread that called the runtime spins until all streams end, which takes a whole core.
"""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median
from time import perf_counter

import numpy as np

from graphmill.engine.runtime.backends.onnxruntime import OrtSettings
from graphmill.engine.runtime.cores import usable_cores
from graphmill.engine.runtime.protocol import Session, Values
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.speed import time_in_turns, warm_seconds

_CONTENTION_ROUNDS = 7
_SHORTEST_READING = 0.02
_DIAMONDS, _SIDE, _DIAMOND_SECONDS = 12, 256, 0.5


def stream_cores() -> int:
    """Returns the number of cores that are left for streams, beside the one on which the caller spins."""
    return max(usable_cores() - 1, 1)


def write_streams(path: Path, streams: list[list[str]]) -> None:
    """Writes the file from which the runtime reads the names of the nodes on each stream."""
    document = {"type": "DeviceBasedPartitioner", "streams": streams, "devices": ["0"] * len(streams)}
    path.write_text(json.dumps(document), "utf-8")


def contention(runner: Runner, feed: Values, threads: int) -> float:
    """Returns by what factor a run slows down when `threads` run at once, as they share caches or a physical core."""
    if threads == 1:
        return 1.0
    repeats = int(_SHORTEST_READING / runner.time(feed))
    ratios = [
        runner.apply(_seconds_at_once, feed, threads, repeats) / runner.apply(_seconds_at_once, feed, 1, repeats)
        for _ in range(_CONTENTION_ROUNDS)
    ]
    return max(median(ratios), 1.0)


def _seconds_at_once(session: Session, feed: Values, threads: int, repeats: int) -> float:
    with ThreadPoolExecutor(threads) as pool:
        return fmean(pool.map(lambda _: warm_seconds(session, feed, repeats), range(threads)))


def wait_us(scratch: Path) -> float:
    """Returns the delay of a wait for another stream, by timing a chain of diamonds on one stream and on two."""
    model, streams = _diamonds()
    write_streams(file := scratch.absolute() / "diamonds.json", streams)
    runners = [Runner(model, OrtSettings(optimized=False, threads=1, stream_file=used)) for used in (None, file)]
    one, two = wall_seconds(runners, {"x0": np.zeros((_SIDE, _SIDE), "float32")}, _DIAMOND_SECONDS)
    # Side by side, the second branch delays a diamond at both ends. On one core, its first wait is hidden.
    delay = (two - one / 2) / 2 if stream_cores() > 1 else two - one
    return max(delay, 0.0) * 1e6 / _DIAMONDS


def _diamonds() -> tuple[bytes, list[list[str]]]:
    """Returns a model in which two products follow each sum, and its nodes on two streams."""
    from onnx import TensorProto, helper  # not at the top, since the runtime's subprocess imports this module

    nodes = []
    for step in range(_DIAMONDS):
        branches = [f"left{step}", f"right{step}"]
        nodes += [helper.make_node("MatMul", [f"x{step}"] * 2, [name], name) for name in branches]
        nodes.append(helper.make_node("Add", branches, [f"x{step + 1}"], f"sum{step}"))
    x, y = (helper.make_tensor_value_info(f"x{step}", TensorProto.FLOAT, [_SIDE, _SIDE]) for step in (0, _DIAMONDS))
    graph = helper.make_graph(nodes, "diamonds", [x], [y])
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    streams = [[node.name for node in nodes if node.name.startswith("right") == second] for second in (False, True)]
    return model.SerializeToString(), streams


def wall_seconds(runners: Sequence[Runner], feed: Values, seconds: float = 3) -> list[float]:
    """Times sessions in turns by the wall clock, which is the only one that shows what threads gain."""
    for runner in runners:
        runner.time(feed)
    return time_in_turns([(runner, feed) for runner in runners], seconds, _by_wall_clock, 0.5)


def _by_wall_clock(session: Session, feed: Values) -> float:
    started = perf_counter()
    session.run(feed)
    return perf_counter() - started
