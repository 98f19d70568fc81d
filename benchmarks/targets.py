"""Fits real models to the typical accelerator in `npu.json`.

    python -m benchmarks.targets [NAME...] [--old-runtime PYTHON] [--opencv PYTHON]

Each PYTHON is the interpreter of another environment, with an old ONNX Runtime or with OpenCV. The results are then
also run there, and compared with the original in the current ONNX Runtime.
"""

import argparse
import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import onnxruntime

import graphmill
from benchmarks import corpus
from benchmarks.tables import print_table
from tests.support.judge import dtype_of, load

NPU = json.loads(Path(__file__).with_name("npu.json").read_text())
REPEATS = 3
_BATCH_OF_ONE = {"dims": {"batch": 1}}
PINS = {
    "resnet18": _BATCH_OF_ONE,
    "vit": _BATCH_OF_ONE,
    "swin": _BATCH_OF_ONE,
    "minilm": {
        "dims": {"batch_size": 1, "sequence_length": 32},
        "io_types": dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], "int32"),
    },
    "ocr_cls": {"input_shapes": {"x": [1, 3, 48, 192]}},
    "ocr_rec": {"input_shapes": {"x": [1, 3, 48, 320]}},
    "magika": {"input_shapes": {"bytes": [1, 2048]}},
    "densenet121": {},
}
_RUN_IN_OLD_RUNTIME = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
numpy.save(sys.argv[3], session.run(None, dict(numpy.load(sys.argv[2])))[0])
"""
_RUN_IN_OPENCV = """
import sys, numpy, cv2
net = cv2.dnn.readNetFromONNX(sys.argv[1])
for name, array in numpy.load(sys.argv[2]).items():
    net.setInput(array, name)
numpy.save(sys.argv[3], net.forward(sys.argv[4]))
"""


def npu_row(name: str, repeats: int, old_runtime: str | None) -> list:
    source, plain, fitted = corpus.fetch(name), PINS[name], PINS[name] | {"target": NPU}
    engine = {key: content for key, content in NPU.items() if key not in ("opset", "ir_version", "approximate")}
    split = {"partition": {"engines": [engine, {"name": "cpu"}]}, "verify": False}
    with TemporaryDirectory() as folder:
        out, scratch = Path(folder, "fitted"), Path(folder, "scratch")
        times = [(timed(source, plain, scratch)[0], *timed(source, fitted, out)) for _ in range(repeats)]
        plain_seconds, seconds, (report, *_) = zip(*times, strict=True)
        before, after = (timed(source, spec | split, scratch)[1].partition for spec in (plain, fitted))
        again = timed(out / "model.onnx", {"target": NPU, "verify": False}, scratch)[1]
        return [
            *(name, len(before.clusters), len(after.clusters), "yes" if report.target.fits else "no"),
            *(report.verification.status, len(report.target.approximations), sum(again.optimize.rules.values())),
            f"{min(seconds) / min(plain_seconds):.2f}",
            *([error_elsewhere(name, out / "model.onnx", old_runtime, _RUN_IN_OLD_RUNTIME)] if old_runtime else []),
        ]


def opencv_row(name: str, python: str) -> list:
    with TemporaryDirectory() as folder:
        report = timed(corpus.fetch(name), PINS[name] | {"target": "opencv"}, Path(folder))[1]
        error = error_elsewhere(name, Path(folder, "model.onnx"), python, _RUN_IN_OPENCV)
    return [name, "yes" if report.target.fits else "no", report.verification.status, error]


def timed(source: Path, spec: dict, out: Path) -> tuple[float, graphmill.Report]:
    started = perf_counter()
    report = graphmill.run(source, spec, out)
    return perf_counter() - started, report


def error_elsewhere(name: str, result: Path, python: str, script: str) -> str | None:
    """Returns the largest error in the first output, as a share of the output's range. None if the result fails."""
    graph, rng = load(result).graph, np.random.default_rng(0)
    feed = {}
    for value in graph.input:
        if all(value.name != stored.name for stored in graph.initializer):
            shape, dtype = [dim.dim_value for dim in value.type.tensor_type.shape.dim], dtype_of(value)
            highest = 2 if "mask" in value.name or "type" in value.name else 256
            feed[value.name] = (
                rng.normal(size=shape) if dtype.kind == "f" else rng.integers(highest, size=shape)
            ).astype(dtype)
    original = onnxruntime.InferenceSession(corpus.fetch(name))
    widened = {v.name: feed[v.name].astype("int64") for v in original.get_inputs() if v.type == "tensor(int64)"}
    expected = original.run(None, feed | widened)[0]
    inputs, outputs = result.with_name("inputs.npz"), result.with_name("outputs.npy")
    np.savez(inputs, **feed)
    if subprocess.run([python, "-c", script, result, inputs, outputs, graph.output[0].name]).returncode:
        return None
    return f"{np.abs(np.load(outputs).reshape(expected.shape) - expected).max() / np.abs(expected).max():.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PINS))
    parser.add_argument("--repeats", type=int, default=REPEATS)
    parser.add_argument("--old-runtime", metavar="PYTHON")
    parser.add_argument("--opencv", metavar="PYTHON")
    options = parser.parse_args()
    names = options.names or [name for name in PINS if name in corpus.MODELS or name in corpus.exported()]
    header = ["Model", "Parts before", "After", "Fits", "Verified", "Approximations", "Rewrites in a second job"]
    header += ["Time over a plain job's", *(["Error in the old runtime"] if options.old_runtime else [])]
    print_table(
        "Fitting an accelerator", header, (npu_row(name, options.repeats, options.old_runtime) for name in names)
    )
    if options.opencv:
        header = ["Model", "Fits", "Verified", "Error in OpenCV"]
        print_table("Fitting OpenCV", header, (opencv_row(name, options.opencv) for name in names))


if __name__ == "__main__":
    main()
