"""Measures the run time of lossless results for the target `onnxruntime`, over that of their originals.

python -m benchmarks.run_time [NAME...]

The second ratio is for a target that also says that it has one thread.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import onnx

import graphmill
from benchmarks import corpus
from benchmarks.tables import print_table
from graphmill.engine.runtime.protocol import ONE_THREAD
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.speed import compare_speed


def main(names: Sequence[str] = ()) -> None:
    rows = [measure(name) for name in names or [*corpus.MODELS, *corpus.exported()]]
    ratios = [geometric_mean(row[column] for row in rows) for column in (4, 5)]
    header = ["Model", "Verification", "Opset", "Original, ms", "Time ratio", "With `threads` 1", "Noise"]
    mean = ["Geometric mean", "", "", "", *ratios, ""]
    print_table("CPU time on one thread, with the target `onnxruntime`", header, [*rows, mean])


def measure(name: str) -> list:
    """Times the models in turns, on the first feed that the corpus lists."""
    source = corpus.fetch(name)
    feeds = corpus.listed_feeds(onnx.load(source, load_external_data=False), corpus.ALL[name]["feeds"][:1])
    timed: dict[str, tuple] = {}
    for threads in (None, 1):
        result = graphmill.optimize(source, {"target": {"extends": "onnxruntime", "threads": threads}})
        if (rules := str(result.report.optimize.rules)) in timed:
            continue  # the result is the same
        with TemporaryDirectory() as folder:
            result.save(path := Path(folder, "model.onnx"))
            opsets = {entry.domain: entry.version for entry in onnx.load(path, load_external_data=False).opset_import}
            speed = compare_speed(Runner(source, ONE_THREAD), Runner(path, ONE_THREAD), feeds, seconds=4)
        timed[rules] = result.report.verification.status, speed
    statuses, speeds = zip(*timed.values(), strict=True)
    verdict, noise = ", ".join(dict.fromkeys(statuses)), max(speed.noise for speed in speeds)
    return [name, verdict, opsets[""], speeds[0].before_ms, speeds[0].ratio, speeds[-1].ratio, noise]


if __name__ == "__main__":
    main(sys.argv[1:])
