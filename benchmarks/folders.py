"""Compresses the folders of t5 and distilgpt2 with default settings, and judges the results in optimum.

python -m benchmarks.folders --optimum PYTHON [NAME...]

PYTHON has optimum-onnx, torch and onnxruntime. Optimum needs an older transformers, so keep it apart.
"""

import argparse
import json
import random
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory

import graphmill
from benchmarks import folders_in_optimum
from benchmarks.corpus import CACHE
from benchmarks.folders_in_optimum import MODELS
from benchmarks.tables import print_table

JUDGED, SAMPLES = 24, 200


def main(argv: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.folders")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--optimum", metavar="PYTHON", help="a Python that has optimum-onnx and torch")
    options = parser.parse_args(argv)
    if options.optimum is None:
        print("Skipped. Give `python -m benchmarks.folders --optimum PYTHON` a Python that has optimum-onnx and torch.")
        return
    header = ["Folder", "Time", "KL", "Same tokens", "Same texts", "Size", "Reported KL", "Long prompt", "Job, seconds"]
    rows = [measure(name, options.optimum) for name in options.names or MODELS]
    print_table(f"Folders in optimum, over the float model, on {JUDGED} lines that the job never saw", header, rows)


def measure(name: str, python: str) -> list[str]:
    def in_optimum(*arguments: object) -> str:
        command = [python, folders_in_optimum.__file__, *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    if not (folder := CACHE / f"{name}_folder").exists():
        in_optimum("export", name, folder)
    lines = [MODELS[name][2] + line for line in sentences()]
    with TemporaryDirectory() as scratch:
        judged, samples, result = Path(scratch, "judged.txt"), Path(scratch, "samples.txt"), Path(scratch, "result")
        judged.write_text("\n".join(lines[:JUDGED]), "utf-8")
        samples.write_text("\n".join(lines[JUDGED:][:SAMPLES]), "utf-8")
        report = graphmill.run(folder, {"compress": True}, result, samples=samples)
        found = json.loads(in_optimum("judge", name, folder, result, judged).splitlines()[-1])
    own = report.compress
    figures = [f"{found['time']:.2f}", f"{found['kl']:.4f}", f"{found['tokens']:.3f}", f"{found['texts']:.2f}"]
    worst = max(output.kl.mean for output in own.outputs.values() if output.kl)
    reported = [f"{own.size_ratio:.2f}", f"{worst:.4f}", f"{own.prompt_timings[-1].time_ratio:.2f}"]
    return [name, *figures, *reported, f"{sum(report.seconds.values()):.0f}"]


def sentences() -> list[str]:
    """Returns sentences of Python's manual, in a seeded order."""
    found = sorted(set(re.findall(r"[A-Z][a-z]+(?: [a-z]+,?){7,24}\.", " ".join(" ".join(topics.values()).split()))))
    random.Random(0).shuffle(found)
    return found


if __name__ == "__main__":
    main(sys.argv[1:])
