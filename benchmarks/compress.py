"""Measures compression with the default budget beside its peers: run time, accuracy, size, and the job's cost.

    python -m benchmarks.compress [--models NAME...] [--goals speed size] [--peers RECIPE...] [--keep FOLDER]

Every tool runs in a fresh process, and `compress_fidelity` judges all results on inputs that no tool has seen. A peer's
accuracy is kept in the corpus folder, with its file if it is within the budget, so a later run only times that file.
`benchmarks.export` makes the models that cannot be downloaded.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import onnxruntime
import psutil

from benchmarks import compress_inputs, corpus
from benchmarks.compress_fidelity import Figures, is_within_budget, judge, model_path
from benchmarks.compress_peer import RECIPES
from benchmarks.tables import print_table

GOALS = ("speed", "size")
UNSUITED = {"smollm2": ("static", "static_tuned", "nncf")}
"""These recipes are not run on a decoder: they cannot calibrate on its empty cache, or take too long."""
PEERS = corpus.CACHE / f"peers-{onnxruntime.__version__}"
COLUMNS = {
    "time": ("Run time", ".3f"),
    "size": ("Size", ".3f"),
    "kl": ("KL", ".4f"),
    "top1": ("Top-1", ".3f"),
    "cosine": ("Cosine", ".4f"),
    "kept": ("Detections kept", ".3f"),
    "shown": ("Shown", ""),
    "seconds": ("Job s", ".0f"),
    "cpu": ("Job CPU s", ".0f"),
    "mib": ("Job MiB", "d"),
}


def run_watched(*arguments: object, output: Path, python: str = sys.executable) -> Figures | None:
    """Runs a module. Returns the seconds, CPU seconds and peak MiB of all its processes, or None if it fails."""
    started, before, peak = time.perf_counter(), os.times(), 0
    command = [python, "-m", *map(str, arguments)]
    with output.open("wb") as file:
        process = psutil.Popen(command, stdout=file, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(part.memory_info().rss for part in (process, *process.children(recursive=True))))
        time.sleep(0.1)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return None if process.returncode else {"seconds": time.perf_counter() - started, "cpu": cpu, "mib": peak >> 20}


def measure_goal(name: str, goal: str, folder: Path) -> Figures | None:
    (folder := folder / f"{name}-{goal}").mkdir(parents=True, exist_ok=True)
    result, report = folder / "model.onnx", folder / "report.json"
    flags = "--compress", goal, "--samples", compress_inputs.save_samples(name, folder / "samples.npz"), "--json"
    job = run_watched("graphmill", "run", model_path(name), result, *flags, output=report)
    (folder / "samples.npz").unlink()
    if job is None:
        return None
    shown = json.loads(report.read_bytes())["compress"]["budget_shown"]
    return job | judge(name, result, compress_inputs.feeds(name)[1]) | {"shown": shown}


def measure_peer(name: str, recipe: str) -> Figures | None:
    """A recipe that failed is tried again. One that misses the budget keeps the time of its first run."""
    folder, feeds = PEERS / f"{name}-{recipe}", compress_inputs.feeds(name)[1]
    result, record = folder / "model.onnx", folder.with_suffix(".json")
    if record.exists():
        known = json.loads(record.read_bytes())
        return judge(name, result, feeds, known) if is_within_budget(known) else known
    folder.mkdir(parents=True, exist_ok=True)
    found = run_watched("benchmarks.compress_peer", recipe, name, result, output=folder / "log")
    (folder / "prepared.onnx").unlink(missing_ok=True)
    try:
        found = found and found | judge(name, result, feeds)
    except Exception:  # ONNX Runtime cannot load all that its recipes make, and its errors have no common class
        found = None
    if found:
        record.write_text(json.dumps(found))
    if not (found and is_within_budget(found)):
        shutil.rmtree(folder)
    return found


def best_peer_time(results: dict[str, Figures | None]) -> float:
    """Returns the time of the fastest recipe that keeps the budget, or of the float model."""
    peers = (found for tool, found in results.items() if found and tool not in GOALS)
    return min([1.0, *(found["time"] for found in peers if is_within_budget(found))])


def summary(results: dict[str, dict[str, Figures | None]]) -> list[tuple[str, str, str]]:
    """Leaves out a goal that was not run, or that failed on some model."""
    ours = {goal: [of_model.get(goal) for of_model in results.values()] for goal in GOALS}
    rows = []
    if all(ours["speed"]):
        ratios = [of_model["speed"]["time"] / best_peer_time(of_model) for of_model in results.values()]
        rows += [
            ("Run time over the best peer's, geometric mean", geometric_mean(ratios), "at most 0.7"),
            ("Run time over the best peer's, worst model", max(ratios), "at most 1"),
        ]
    if all(ours["size"]):
        sizes = (found["size"] for found in ours["size"])
        rows.append(("Size over the original's, geometric mean", geometric_mean(sizes), "at most 0.24"))
    for key, worst, title, target in (
        ("kl", max, "Highest KL", "at most 0.012"),
        ("cosine", min, "Lowest cosine", "at least 0.99"),
        ("kept", min, "Lowest share of detections kept", "at least 0.97"),
    ):
        if values := [found[key] for of_goal in ours.values() for found in of_goal if found and key in found]:
            rows.append((title, worst(values), target))
    return [(title, f"{value:.4f}", target) for title, value, target in rows]


def main() -> None:
    names = list(compress_inputs.INPUTS)
    present = [name for name in names if name in corpus.MODELS or model_path(name).exists()]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--models", nargs="+", default=present, choices=names)
    parser.add_argument("--goals", nargs="*", default=GOALS, choices=GOALS)
    parser.add_argument("--peers", nargs="*", default=[one for one in RECIPES if one != "nncf"], choices=RECIPES)
    parser.add_argument("--keep", type=Path, help="keep graphmill's results and reports in this folder")
    options = parser.parse_args()
    if missing := [name for name in options.models if name not in present]:
        parser.error(f"make the models first: python -m benchmarks.export {' '.join(missing)}")
    results: dict[str, dict[str, Figures | None]] = {name: {} for name in options.models}

    def row(name: str, tool: str) -> list[object]:
        with TemporaryDirectory() as spare:
            folder = options.keep or Path(spare)
            found = results[name][tool] = (
                measure_goal(name, tool, folder) if tool in GOALS else measure_peer(name, tool)
            )
        cells = [found and (format(found[key], form) if key in found else "") for key, (_, form) in COLUMNS.items()]
        return [name, f"graphmill, {tool}" if tool in GOALS else tool, *cells]

    tools = *options.goals, *options.peers
    rows = (row(name, tool) for name in results for tool in tools if tool not in UNSUITED.get(name, ()))
    header = ["Model", "Tool", *(title for title, _ in COLUMNS.values())]
    print_table("Compression, with run time and size over the original's", header, rows)
    print_table("Compression in summary", ["Measure", "Measured", "Target"], summary(results))


if __name__ == "__main__":
    main()
