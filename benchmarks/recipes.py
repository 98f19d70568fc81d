"""Whether real models get through a job with a partition, streams and memory, also after ONNX Runtime's own tools.

    python -m benchmarks.recipes [--no-verify] [NAME...]

Each corpus model is tried as it is and after the runtime's extended optimizations. minilm is also tried after the
transformer optimizer and `quantize_dynamic`. The exit status is 1 if a job fails.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import graphmill
from benchmarks import corpus
from benchmarks.tables import print_table
from graphmill.engine.errors import GraphmillError
from tests.support.recipes import after_extended_optimizations, after_int8_recipe

Recipe = Callable[[Path, Path], Path]
RECIPES: dict[str, Recipe] = {"none": lambda source, target: source, "extended": after_extended_optimizations}
ENGINES = [
    {"name": "npu", "exclude_ops": ["Softmax", "Gather", "Sigmoid", "com.microsoft.QAttention"]},
    {"name": "cpu"},
]
HEADER = ("Model", "Recipe", "Parts", "Streams", "Verdict", "Verdict on the parts", "Stream file")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recipes", description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="the corpus models to try; by default, all")
    parser.add_argument("--no-verify", action="store_true", help="plan only, and run no model")
    options = parser.parse_args()
    failures: list[str] = []
    names = options.names or [*corpus.MODELS, *corpus.exported()]
    print_table("Models that get through every stage", HEADER, _rows(names, not options.no_verify, failures))
    if failures:
        sys.exit("\n".join(failures))


def recipes_for(name: str) -> dict[str, Recipe]:
    return RECIPES | ({"int8": after_int8_recipe} if name == "minilm" else {})


def _rows(names: list[str], verify: bool, failures: list[str]) -> Iterator[list[object]]:
    for name in names:
        for label, recipe in recipes_for(name).items():
            try:
                yield [name, label, *_run(corpus.fetch(name), recipe, verify)]
            except GraphmillError as error:
                failures.append(f"{name} ({label}): {error}")
                yield [name, label, *[None] * (len(HEADER) - 2)]


def _run(model: Path, recipe: Recipe, verify: bool) -> list[object]:
    spec = {"verify": verify, "partition": {"engines": ENGINES}, "streams": {}, "memory": {}}
    with TemporaryDirectory() as folder:
        report = graphmill.run(recipe(model, Path(folder, "in.onnx")), spec, Path(folder, "out"))
    return [
        len(report.partition.clusters),
        len({row.stream for row in report.streams.assignments}),
        report.verification.status,
        report.partition.verification.status,
        report.streams.ort_streams.status,
    ]


if __name__ == "__main__":
    main()
