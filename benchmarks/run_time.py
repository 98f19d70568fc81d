"""Measures the run time of lossless results for the target `onnxruntime`, over that of their originals.

python -m benchmarks.run_time [NAME...]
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
    mean = ["Geometric mean", "", "", "", geometric_mean(row[4] for row in rows), ""]
    header = ["Model", "Verification", "Opset", "Original, ms", "Time ratio", "Noise"]
    print_table("CPU time on one thread, with the target `onnxruntime`", header, [*rows, mean])


def measure(name: str) -> list:
    """Times both models in turns, on the first feed that the corpus lists."""
    source = corpus.fetch(name)
    feeds = corpus.listed_feeds(onnx.load(source, load_external_data=False), corpus.ALL[name]["feeds"][:1])
    result = graphmill.optimize(source, {"target": "onnxruntime"})
    with TemporaryDirectory() as folder:
        result.save(path := Path(folder, "model.onnx"))
        opsets = {entry.domain: entry.version for entry in onnx.load(path, load_external_data=False).opset_import}
        speed = compare_speed(Runner(source, ONE_THREAD), Runner(path, ONE_THREAD), feeds, seconds=4)
    return [name, result.report.verification.status, opsets[""], speed.before_ms, speed.ratio, speed.noise]


if __name__ == "__main__":
    main(sys.argv[1:])
