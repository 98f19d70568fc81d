"""Times the whole `graphmill run IN OUT` process, verified, against onnxsim's with no check.

python -m benchmarks.everyday [MODEL...] [--repeats N] [--peer-python PYTHON]
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.corpus import fetch
from benchmarks.tables import print_table


def measure(command: list[str | Path]) -> tuple[float, float]:
    """Returns the wall seconds of a process, and the CPU seconds of it and the children that it waited for."""
    before, started = os.times(), time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    wall, after = time.perf_counter() - started, os.times()
    return wall, after.children_user + after.children_system - before.children_user - before.children_system


def row(name: str, options: argparse.Namespace) -> list[object]:
    """The two tools take turns, and each counts with its fastest run. `--strict` makes sure that ours verified."""
    with TemporaryDirectory() as folder:
        files = fetch(name), Path(folder, "out.onnx")
        commands = (
            [sys.executable, "-m", "graphmill", "run", *files, "--strict"],
            [options.peer_python, "-m", "onnxsim", *files],
        )
        runs = [[measure(command) for command in commands] for _ in range(options.repeats)]
    ours, theirs = (min(of_tool) for of_tool in zip(*runs, strict=True))
    return [name, ours[0], theirs[0], ours[0] / theirs[0], ours[1] / theirs[1]]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.everyday", description=__doc__)
    parser.add_argument("models", nargs="*", default=["ocr_cls", "minilm"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--peer-python", default=sys.executable)
    options = parser.parse_args()
    header = ["Model", "graphmill, verified (s)", "onnxsim, no check (s)", "Ratio", "Ratio of CPU time"]
    print_table("The one-file command", header, (row(name, options) for name in options.models))


if __name__ == "__main__":
    main()
