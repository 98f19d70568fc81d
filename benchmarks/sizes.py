"""Whether a memory plan knows the size of every tensor, and whether each size is that of a real run.

    python -m benchmarks.sizes [NAME...]

Each corpus model is planned at its first feed, as it is and after ONNX Runtime's own tools. The exit status is 1 if a
tensor of the main graph has a wrong size or exceeds its bound.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

import graphmill
from benchmarks import corpus
from benchmarks.recipes import Recipe, recipes_for
from benchmarks.tables import print_table
from graphmill.engine.runtime.backends.onnxruntime import open_session
from graphmill.engine.runtime.protocol import UNOPTIMIZED

HEADER = ("Model", "Recipe", "Tensors", "Bounded", "Outside the arena", "Unlike a run", "Arena bytes", "From weights")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sizes", description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="the corpus models to try; by default, all")
    names = parser.parse_args().names or [*corpus.MODELS, *corpus.exported()]
    totals = np.zeros(4, int)
    print_table("Sizes of the main graph's tensors", HEADER, _rows(names, totals))
    sys.exit(bool(totals[3]))


def _rows(names: list[str], totals: np.ndarray) -> Iterator[list[object]]:
    for name in names:
        for label, recipe in recipes_for(name).items():
            row = _plan(name, recipe)
            totals += row[:4]
            yield [name, label, *row]
    yield ["All", "", *totals, "", ""]


def _plan(name: str, recipe: Recipe) -> list[int]:
    source = corpus.fetch(name)
    feed = corpus.listed_feeds(onnx.load(source, load_external_data=False), corpus.ALL[name]["feeds"])[0]
    with TemporaryDirectory() as folder:
        np.savez(samples := Path(folder, "samples.npz"), **feed)
        spec, out = {"optimize": False, "verify": False, "memory": {}}, Path(folder, "out")
        memory = graphmill.run(recipe(source, Path(folder, "in.onnx")), spec, out, samples=samples).memory
        rows = [row for row in (*memory.buffers, *memory.from_weights) if not row.graph]
        real = _real_bytes(out / "model.onnx", [row.tensor for row in rows], feed)
    unsized = sum(not row.graph for row in memory.unknown_size)
    bounded = {row.tensor for row in memory.buffers if row.bounded}
    wrong = sum(
        row.bytes < size if row.tensor in bounded else row.bytes != size for row, size in zip(rows, real, strict=True)
    )
    return [len(rows) + unsized, len(bounded), unsized, wrong, memory.arena_bytes, memory.from_weights_bytes]


def _real_bytes(path: Path, tensors: list[str], feed: dict[str, np.ndarray]) -> list[int]:
    """Runs the model with these tensors as its outputs. A sequence counts as the sum of its tensors."""
    model = onnx.load(path, load_external_data=False)
    outputs = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors if name not in outputs)
    onnx.save(model, exposed := path.with_name("exposed.onnx"))
    results = open_session(exposed, UNOPTIMIZED).run(tensors, feed)
    return [sum(item.nbytes for item in (result if isinstance(result, list) else [result])) for result in results]


if __name__ == "__main__":
    main()
