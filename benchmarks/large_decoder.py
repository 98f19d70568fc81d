"""Compresses seeded decoders for speed with default settings, to show how the job grows with their depth and size.

python -m benchmarks.large_decoder [NAME...]

The largest has a billion weights, and needs 15 GB of disk.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.compress import run_watched
from benchmarks.compress_fidelity import total_bytes
from benchmarks.tables import print_table
from tests.support.decoders import Decoder

DECODERS = {
    "shallow": Decoder(4, 512, 1536, 2048),
    "deep": Decoder(40, 512, 1536, 2048),
    "billion": Decoder(13, 2048, 8192, 32000),
}
SAMPLES, TOKENS = 64, 32


def main(names: Sequence[str] = ()) -> None:
    header = ["Decoder", "Layers", "File MiB", "Seconds", "CPU seconds", "Memory over the file", "Next token", "KL"]
    print_table("Seeded decoders, as their reports judge them", header, map(measure, names or DECODERS))


def measure(name: str) -> list[object]:
    decoder = DECODERS[name]
    with TemporaryDirectory() as folder:
        source, samples, report = decoder.save(Path(folder, "in.onnx")), Path(folder, "in.npz"), Path(folder, "report")
        feeds = enumerate(decoder.prompts(SAMPLES, TOKENS))
        np.savez(samples, **{f"{at}/{key}": array for at, feed in feeds for key, array in feed.items()})
        flags, mib = ("--compress", "speed", "--samples", samples, "--json"), total_bytes(source) >> 20
        if (job := run_watched("graphmill", "run", source, Path(folder, "out.onnx"), *flags, output=report)) is None:
            return [name, None]
        found = json.loads(report.read_bytes())["compress"]
    figures = job["seconds"], job["cpu"], job["mib"] / mib, found["time_ratio"]
    return [name, decoder.layers, mib, *figures, f"{found['outputs']['logits']['kl']['mean']:.4f}"]


if __name__ == "__main__":
    main(sys.argv[1:])
