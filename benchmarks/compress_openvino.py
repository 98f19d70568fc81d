"""Compresses for speed in OpenVINO, beside NNCF. Both results are judged and timed there, on one thread.

    python -m benchmarks.compress_openvino [NAME...]

Needs the extra `openvino`, and NNCF. Where NNCF's result misses the default budget, the float model is the one to beat.
"""

import sys
import time
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import graphmill
from benchmarks import compress_fidelity, compress_inputs, compress_peer
from benchmarks.tables import print_table
from tests.support.compilers import openvino_core
from tests.support.judge import Feed

NAMES = "resnet18", "minilm", "sst2", "magika"


class Compiled:
    """Runs a model as a session of ONNX Runtime does."""

    def __init__(self, path: Path) -> None:
        options = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
        self._model = openvino_core().compile_model(path, "CPU", options)

    def run(self, _outputs: None, feed: Feed) -> list:
        return list(self._model(feed).to_tuple())


def judged(name: str, path: Path) -> tuple[float, str, bool]:
    """Returns the time over the original's, the accuracy, and whether that keeps the budget."""
    sessions, feeds = [Compiled(compress_fidelity.model_path(name)), Compiled(path)], compress_inputs.feeds(name)[1]
    figures = compress_fidelity.accuracy(name, sessions, feeds)
    text = f"KL {figures['kl']:.4f}" if "kl" in figures else f"cosine {figures['cosine']:.4f}"
    return compress_fidelity.time_ratio(sessions, feeds), text, compress_fidelity.is_within_budget(figures)


def row(name: str, folder: Path) -> list:
    source, samples = compress_fidelity.model_path(name), compress_inputs.save_samples(name, folder / "samples.npz")
    started = time.perf_counter()
    graphmill.run(source, {"target": "openvino", "compress": {"goal": "speed"}}, folder / name, samples=samples)
    seconds = time.perf_counter() - started
    compress_peer.compress("nncf", source, folder / "nncf.onnx", compress_inputs.feeds(name)[0])
    ours, theirs = judged(name, folder / name / "model.onnx"), judged(name, folder / "nncf.onnx")
    return [name, *ours, *theirs, round(seconds), ours[0] / (min(theirs[0], 1) if theirs[2] else 1)]


def main() -> None:
    openvino_core()  # before NNCF imports it with telemetry
    with TemporaryDirectory() as folder:
        rows = [row(name, Path(folder)) for name in sys.argv[1:] or NAMES]
    header = ["Model", "graphmill", "Accuracy", "In budget", "NNCF", "Accuracy", "In budget", "Job, s", "Over the best"]
    print_table("Time in OpenVINO, over the original's", header, rows)
    print(f"Geometric mean: {geometric_mean(one[-1] for one in rows):.2f}")


if __name__ == "__main__":
    main()
