"""Counts false "fits" and models made worse, by asking each compiler about the original and about the result.

    python -m benchmarks.devices [--runtimes NAME...] [--sets forms nodes corpus compressed] [--models NAME...]

A model is worse if the compiler took it whole and no longer does, or splits it into more parts. Needs the runtimes'
extras. The compressed models also need what `benchmarks.compress` does, or their samples in `--samples`.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

import graphmill
from benchmarks import compress_fidelity
from benchmarks.tables import print_table
from benchmarks.targets import PINS
from tests.support import compilers
from tests.support.node_suite import node_cases

SETS = "forms", "nodes", "corpus", "compressed"
COLUMNS = "Models", "Whole before", "Fits", "False fits", "False refusals", "Made worse", "Jobs failed"
Case = tuple[str, onnx.ModelProto | Path, dict, Path | None]
"""A name, a model, a spec and samples."""


def node_model(case) -> onnx.ModelProto:
    """Makes constants of all inputs but the first, as they mostly are in real models."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for value, array in list(zip(model.graph.input, case.data_sets[0][0], strict=False))[1:]:
        if hasattr(array, "dtype"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
            model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, 4)
    return model


def cases(kind: str, options: argparse.Namespace, folder: Path) -> Iterator[Case]:
    if kind == "forms":
        yield from ((name, compilers.form(name), {}, None) for name in compilers.FORMS)
    if kind == "nodes":
        plain = [case for case in node_cases() if "expanded" not in case.name]
        yield from ((case.name, node_model(case), {}, None) for case in plain[:: options.every])
    for name in options.models if kind in ("corpus", "compressed") else ():
        source, pins = compress_fidelity.model_path(name), PINS.get(name, {})
        if kind == "corpus":
            yield name, source, pins, None
            continue
        yield f"{name} for size", source, pins | {"compress": {"goal": "size"}}, None
        if samples := samples_of(name, options.samples or folder):
            yield f"{name} for speed", source, pins | {"compress": {"goal": "speed"}}, samples


def samples_of(name: str, folder: Path) -> Path | None:
    """Only images and files have samples of the pinned size."""
    if name not in ("resnet18", "ocr_rec", "magika"):
        return None
    if not (path := folder / f"{name}.npz").exists():
        from benchmarks import compress_inputs

        compress_inputs.save_samples(name, path)
    return path


def outcomes(runtime: str, case: Case, folder: Path) -> Iterator[tuple[str, str]]:
    """Yields the columns that a case counts in, each with a remark if it is worth printing."""
    _, source, spec, samples = case
    if not isinstance(source, Path):
        onnx.save(source, source := folder / "source.onnx")
    yield "Models", ""
    try:
        if pins := {key: content for key, content in spec.items() if key != "compress"}:
            graphmill.run(source, pins | {"optimize": False, "verify": False}, folder / "pinned")
        report = graphmill.run(source, spec | {"target": runtime}, folder / "out", samples=samples)
    except graphmill.GraphmillError as error:
        yield "Jobs failed", str(error)
        return
    before = compilers.verdict(runtime, folder / "pinned/model.onnx" if pins else source)
    after, run = compilers.verdict(runtime, folder / "out/model.onnx"), report.target.run
    if before.objection is None:
        yield "Whole before", ""
    if report.target.fits:
        forms = report.compress and (report.compress.reason or Counter(one.form for one in report.compress.layers))
        yield "Fits", str(forms or "")
    if report.target.fits and after.objection:
        yield "False fits", after.objection
    if not report.target.fits and after.objection is None:
        column = "Wrong outputs" if run and run.status == "failed" else "False refusals"
        yield column, report.target.unsupported[0].reason
    if after.is_worse_than(before):
        yield "Made worse", f"{before} became {after}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtimes", nargs="+", default=["qnn", "tensorrt", "openvino"], choices=compilers.MODULES)
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--models", nargs="+", default=["ocr_cls", "ocr_rec", "magika", "resnet18", "minilm"])
    parser.add_argument("--every", type=int, default=10, help="take every Nth of ONNX's node tests")
    parser.add_argument("--samples", type=Path, help="a folder in which NAME.npz is kept")
    options, rows, columns = parser.parse_args(), [], [*COLUMNS, "Wrong outputs"]
    with TemporaryDirectory() as name:
        for runtime, kind in ((runtime, kind) for runtime in options.runtimes for kind in options.sets):
            counts = Counter[str]()
            for case in cases(kind, options, Path(name)):
                for column, remark in outcomes(runtime, case, Path(name)):
                    counts[column] += 1
                    if remark:
                        print(f"{runtime}, {case[0]}: {column}: {remark[:300]}", flush=True)
            rows.append([runtime, kind, *(counts[column] for column in columns)])
    print_table("The compilers' verdicts", ["Runtime", "Set", *columns], rows)


if __name__ == "__main__":
    main()
