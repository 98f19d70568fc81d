"""Compresses smollm2 for speed with default settings, beside the int8 model builder of onnxruntime-genai.

python -m benchmarks.decoder --builder PYTHON

PYTHON has onnxruntime-genai, torch and transformers 5. `benchmarks.export smollm2` makes the model.
"""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime as ort

from benchmarks import compress_inputs, corpus
from benchmarks.compress import run_watched
from benchmarks.compress_fidelity import divergences, model_path, session, total_bytes
from benchmarks.tables import print_table
from tests.support.judge import Feed

MODEL, HUB_NAME = "smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct"
SESSIONS, ROUNDS = 4, 10
STEPS = {"Next token": (32, 1), "Next token, 512 before it": (512, 1), "Prompt": (0, 32), "Prompt of 256": (0, 256)}
"""The numbers of tokens in the cache and of new ones."""


def main(argv: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decoder", description=__doc__.splitlines()[0])
    parser.add_argument("--builder", metavar="PYTHON", help="a Python that has onnxruntime-genai")
    if (python := parser.parse_args(argv).builder) is None or MODEL not in corpus.exported():
        print(f"Skipped. It needs `python -m benchmarks.export {MODEL}`, and the option --builder.")
        return
    os.environ["USE_HUB_KERNELS"] = "0"  # transformers would otherwise want to download code
    with TemporaryDirectory() as name:
        folder, source = Path(name), model_path(MODEL)
        ours, theirs, log = folder / "ours.onnx", folder / "built/model.onnx", folder / "log"
        flags = "--compress", "speed", "--samples", compress_inputs.save_samples(MODEL, folder / "samples.npz")
        build = "-m", HUB_NAME, "-p", "int8", "-e", "cpu", "-o", theirs.parent, "-c", corpus.CACHE / "builder"
        build = "onnxruntime_genai.models.builder", *build, "--extra_options", "hf_token=false"
        run_watched(*build, output=log, python=python)  # the first run downloads the weights
        jobs = {
            ours: run_watched("graphmill", "run", source, ours, *flags, output=log),
            theirs: run_watched(*build, output=log, python=python),
        }
        if not all(jobs.values()):
            sys.exit("a job failed")
        rows = [[title, *time_ratios(ours, theirs, *step)] for title, step in STEPS.items()]
        print_table("Time over that of the builder's model", ["Step", "Median", "Best session", "Worst session"], rows)
        rows = [
            [tool, f"{mean_kl(source, path):.4f}", total_bytes(path) / total_bytes(source), *job.values()]
            for tool, (path, job) in zip(("graphmill", "builder"), jobs.items(), strict=True)
        ]
    print_table("The results and their jobs", ["Tool", "KL", "Size", "Seconds", "CPU seconds", "MiB"], rows)


def mean_kl(original: Path, result: Path) -> float:
    """Judges each position of prompts that no tool has seen."""
    sessions = session(original), session(result)
    logits = ([_run(one, feed) for one in sessions] for feed in compress_inputs.feeds(MODEL)[1])
    return float(np.concatenate([divergences(*pair).ravel() for pair in logits]).mean())


def time_ratios(ours: Path, other: Path, past: int, new: int) -> tuple[float, float, float]:
    """Two sessions on one file can differ in speed by a few percent, so several pairs are opened, in turns."""
    ratios = []
    for pair in range(SESSIONS):
        sessions = {path: session(path) for path in _in_turn([ours, other], pair)}
        feed = _step(sessions[ours], past, new)
        rounds = [
            {path: _cpu_seconds(sessions[path], feed) for path in _in_turn([ours, other], turn)}
            for turn in range(1 + ROUNDS)
        ]
        ratios.append(median(seconds[ours] / seconds[other] for seconds in rounds[1:]))
        sessions.clear()
    return median(ratios), min(ratios), max(ratios)


def _step(decoder: ort.InferenceSession, past: int, new: int) -> Feed:
    rng = np.random.default_rng(0)
    cache = {
        tensor.name: rng.standard_normal((1, tensor.shape[1], past, tensor.shape[3]), "float32")
        for tensor in decoder.get_inputs()
        if tensor.name.startswith("past_")
    }
    tokens = {"input_ids": [42] * new, "attention_mask": [1] * (past + new), "position_ids": range(past, past + new)}
    return cache | {name: np.array([numbers], "int64") for name, numbers in tokens.items()}


def _run(decoder: ort.InferenceSession, feed: Feed) -> np.ndarray:
    """The builder's model finds the positions itself."""
    return decoder.run(None, {tensor.name: feed[tensor.name] for tensor in decoder.get_inputs()})[0]


def _in_turn(paths: list[Path], turn: int) -> list[Path]:
    return paths[::-1] if turn % 2 else paths


def _cpu_seconds(decoder: ort.InferenceSession, feed: Feed) -> float:
    start = time.process_time()
    _run(decoder, feed)
    return time.process_time() - start


if __name__ == "__main__":
    main(sys.argv[1:])
