"""Measures compression beside its peers, at a cosine of 0.99: run time, accuracy, size, and the job's time and memory.

    python -m benchmarks.compress [--models NAME...] [--goals speed size] [--peers RECIPE...]

Every tool runs in a fresh process, and `compress_fidelity` judges all results on inputs that no tool has seen.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import psutil

from benchmarks import compress_fidelity, corpus
from benchmarks.compress_peer import RECIPES
from benchmarks.tables import print_table

BUDGET = 0.99
GOALS = ("speed", "size")
UNSUITED = {"smollm2": ("static", "static_tuned", "nncf")}
"""These recipes are not run on a decoder: they cannot calibrate on its empty cache, or take too long."""
Figures = dict[str, float]


def run_watched(*arguments: object) -> Figures | None:
    """Runs a Python module. Returns its seconds and the peak MiB of all its processes together, or None if it fails."""
    started, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(part.memory_info().rss for part in (process, *process.children(recursive=True))))
        time.sleep(0.1)
    return None if process.returncode else {"seconds": time.perf_counter() - started, "mib": peak >> 20}


def measure(name: str, tool: str) -> Figures | None:
    """`tool` is one of graphmill's goals or a peer's recipe."""
    with TemporaryDirectory() as folder:
        result = Path(folder, "model.onnx")
        if tool in GOALS:
            samples = compress_fidelity.save_samples(name, Path(folder, "samples.npz"))
            job = run_watched("graphmill", "run", corpus.fetch(name), result, "--compress", tool, "--samples", samples)
        else:
            job = run_watched("benchmarks.compress_peer", tool, name, result)
        return job and job | compress_fidelity.judge(name, result)


def best_peer_time(results: dict[str, Figures | None]) -> float:
    """Returns the time of the fastest recipe that keeps the budget, or of the float model."""
    peers = (found for tool, found in results.items() if found and tool not in GOALS)
    return min([1.0, *(found["time"] for found in peers if found["cosine"] >= BUDGET)])


def summary(results: dict[str, dict[str, Figures | None]]) -> list[tuple[str, float]]:
    """Leaves out a goal that was not run, or that failed on some model."""
    ours = {goal: [of_model.get(goal) for of_model in results.values()] for goal in GOALS}
    rows = []
    if all(ours["speed"]):
        ratios = [of_model["speed"]["time"] / best_peer_time(of_model) for of_model in results.values()]
        rows += [
            ("Run time over the best peer's, geometric mean", geometric_mean(ratios)),
            ("Run time over the best peer's, worst model", max(ratios)),
            ("Lowest cosine with the goal speed", min(found["cosine"] for found in ours["speed"])),
        ]
    if all(ours["size"]):
        rows += [
            ("Size over the original's, geometric mean", geometric_mean(found["size"] for found in ours["size"])),
            ("Lowest cosine with the goal size", min(found["cosine"] for found in ours["size"])),
        ]
    return rows


def main() -> None:
    present = [name for name in compress_fidelity.INPUTS if name in corpus.MODELS or name in corpus.exported()]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--models", nargs="+", default=present, choices=list(compress_fidelity.INPUTS))
    parser.add_argument("--goals", nargs="*", default=GOALS, choices=GOALS)
    parser.add_argument(
        "--peers", nargs="*", default=[recipe for recipe in RECIPES if recipe != "nncf"], choices=RECIPES
    )
    options = parser.parse_args()
    results: dict[str, dict[str, Figures | None]] = {name: {} for name in options.models}

    def row(name: str, tool: str) -> list[object]:
        found = results[name][tool] = measure(name, tool)
        label = f"graphmill, {tool}" if tool in GOALS else tool
        if found is None:
            return [name, label, *[None] * 6]
        return [
            name,
            label,
            found["time"],
            f"{found['cosine']:.4f}",
            found["top1"],
            found["size"],
            round(found["seconds"]),
            found["mib"],
        ]

    runs = [
        (name, tool)
        for name in results
        for tool in (*options.goals, *options.peers)
        if tool not in UNSUITED.get(name, ())
    ]
    header = ["Model", "Tool", "Run time", "Cosine", "Top-1", "Size", "Job s", "Job MiB"]
    print_table("Compression, with run time and size over the original's", header, (row(*run) for run in runs))
    print_table("Compression in summary", ["Measure", "Measured"], summary(results))


if __name__ == "__main__":
    main()
