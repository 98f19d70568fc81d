"""Measures smollm2 at opset 23: its nodes, and the time of one token beside the original or another checkout's result.

python -m benchmarks.decoder [--against ../other/service]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime as ort

from benchmarks import corpus, peer
from benchmarks.compress_fidelity import session
from benchmarks.tables import print_table
from tests.support.judge import Feed, count_nodes

MODEL, OPSET = "smollm2", 23
CACHE_LENGTHS = (32, 512)
TOKENS_PER_SESSION = 10


def main(argv: Sequence[str] = ()) -> None:
    options = _parse(argv)
    if MODEL not in corpus.exported():
        print(f"Skipped. Make the model with `python -m benchmarks.export {MODEL}`.")
        return
    source = corpus.fetch(MODEL)
    with TemporaryDirectory() as folder:
        ours = optimize(source, Path(folder, "ours"))
        other = optimize(source, Path(folder, "other"), options.against) if options.against else source
        nodes = [count_nodes(onnx.load(path, load_external_data=False)) for path in (other, ours)]
        ratios = token_time_ratios(ours, other, options.sessions)
    name = "the other checkout's result" if options.against else "the original"
    header = ["Model", f"Nodes of {name}", "Nodes", *(f"Time ratio, {length} past tokens" for length in ratios)]
    cells = [f"{median(found):.3f} ({min(found):.3f} to {max(found):.3f})" for found in ratios.values()]
    print_table(f"A decoder at opset {OPSET}: one token's time over that of {name}", header, [[MODEL, *nodes, *cells]])


def optimize(source: Path, folder: Path, checkout: Path | None = None) -> Path:
    """Optimizes the model in a fresh process, with this checkout or with another one's `service` folder."""
    folder.mkdir()
    target, spec = folder / "model.onnx", {"verify": False, "optimize": {"opset": OPSET}}
    environment = os.environ | {"PYTHONPATH": str(checkout)} if checkout else None
    command = [sys.executable, "-P", peer.__file__, "graphmill", source, target, json.dumps(spec)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment)
    return target


def token_time_ratios(ours: Path, other: Path, pairs: int) -> dict[int, list[float]]:
    """Returns, for each cache length, the median ratio of CPU times in each pair of sessions.

    Two sessions on one file can differ in speed by a few percent, so several pairs are opened, in alternating order.
    """
    ratios: dict[int, list[float]] = {length: [] for length in CACHE_LENGTHS}
    for pair in range(pairs):
        sessions = {path: session(path) for path in _in_turn([ours, other], pair)}
        for length, found in ratios.items():
            feed = next_token(sessions[ours], length)
            rounds = [
                {path: _cpu_seconds(sessions[path], feed) for path in _in_turn([ours, other], turn)}
                for turn in range(1 + TOKENS_PER_SESSION)
            ]
            found.append(median(seconds[ours] / seconds[other] for seconds in rounds[1:]))
        sessions.clear()
    return ratios


def next_token(decoder: ort.InferenceSession, past: int) -> Feed:
    rng = np.random.default_rng(0)
    cache = {
        tensor.name: rng.standard_normal((1, tensor.shape[1], past, tensor.shape[3]), "float32")
        for tensor in decoder.get_inputs()
        if tensor.name.startswith("past_")
    }
    token = {"input_ids": [[42]], "attention_mask": [[1] * (past + 1)], "position_ids": [[past]]}
    return cache | {name: np.array(numbers, "int64") for name, numbers in token.items()}


def _in_turn(paths: list[Path], turn: int) -> list[Path]:
    return paths[::-1] if turn % 2 else paths


def _cpu_seconds(decoder: ort.InferenceSession, feed: Feed) -> float:
    start = time.process_time()
    decoder.run(None, feed)
    return time.process_time() - start


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decoder", description=__doc__.splitlines()[0])
    parser.add_argument("--against", type=Path, help="another checkout's service/ folder")
    parser.add_argument("--sessions", type=int, default=6, help="how many pairs of sessions are timed")
    options = parser.parse_args(argv)
    if options.against and not (options.against / "graphmill").is_dir():
        parser.error(f"{options.against} holds no graphmill package")
    return options


if __name__ == "__main__":
    main(sys.argv[1:])
