"""Partitions of the corpus, and the time to plan a large graph.

python -m benchmarks.partition            the tables
python -m benchmarks.partition --check    also validates and runs every part of every model, which takes minutes
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory, gettempdir
from time import process_time

from benchmarks import corpus
from benchmarks.tables import print_table
from graphmill.engine.cost.task_costs import node_costs
from graphmill.engine.formats import load_model
from graphmill.engine.formats.graph_json.reader import from_document
from graphmill.engine.ir import Model
from graphmill.engine.job import Job, JobFiles, Limits
from graphmill.engine.ops.effects import is_task
from graphmill.engine.pipeline import rare_collections
from graphmill.engine.plan.partition.boundaries import find_types, sample_types
from graphmill.engine.plan.partition.partition_plan import plan_engines, plan_stages
from graphmill.engine.plan.partition.units import find_units
from graphmill.engine.plan.sizes import prove_sizes
from graphmill.engine.report.partition import PartitionReport
from graphmill.engine.spec import JobSpec
from graphmill.engine.spec.partition import PartitionSpec
from graphmill.engine.stages.partition import plan_partition
from graphmill.engine.workload.workload import Workload
from tests.support import judge
from tests.support.partitions import assert_faithful, partitioned

NPU_OPS = [
    *("Add", "AveragePool", "BatchNormalization", "Clip", "Concat", "Conv", "ConvTranspose", "Div", "Gemm"),
    *("LeakyRelu", "MatMul", "Mul", "Relu", "Reshape", "Sigmoid", "Softmax", "Sub", "Tanh", "Transpose"),
]
DSP_OPS = ["Erf", "Exp", "GlobalAveragePool", "HardSigmoid", "MaxPool", "Pow", "ReduceMean", "Slice", "Sqrt"]
NPU, DSP, CPU = {"name": "npu", "ops": NPU_OPS}, {"name": "dsp", "ops": DSP_OPS}, {"name": "cpu"}
MODES = {
    "2 engines": {"engines": [NPU, CPU]},
    "3 engines": {"engines": [NPU, DSP, CPU]},
    "shape": {"by": "shape"},
    "4 stages": {"by": "stages", "count": 4},
}
LARGE, REPEATS = 100_000, 3


def sample_shapes(name: str) -> dict[str, list[int]]:
    return {key: entry["shape"] for key, entry in corpus.MODELS[name]["feeds"][0].items() if "shape" in entry}


def job_with(shapes: dict[str, list[int]]) -> Job:
    """Planning writes only temporary files."""
    return Job(JobFiles(Path()), "", JobSpec(sample_shapes=shapes), Limits(), Path(), Path(gettempdir()))


def corpus_reports(check: bool) -> Iterator[tuple[str, str, PartitionReport]]:
    """Of the models as they came, unoptimized."""
    for name in corpus.MODELS:
        model = load_model(JobFiles(corpus.fetch(name)))
        job = job_with(sample_shapes(name))
        types, sizes = find_types(model), prove_sizes(Workload(job), model).with_observed(Workload(job))
        for mode, options in MODES.items():
            if "count" in options:  # silero_vad is one If and its condition
                options = options | {"count": min(options["count"], sum(map(is_task, model.graph.nodes)))}
            spec = PartitionSpec.model_validate(options)
            yield name, mode, plan_partition(job, model, spec, types, sizes)[1]
            if check and mode != "3 engines":
                check_parts(name, mode, options)


def check_parts(name: str, mode: str, options: dict) -> None:
    entry, original = corpus.MODELS[name], judge.load(corpus.fetch(name))
    with TemporaryDirectory() as folder:
        report = partitioned(corpus.fetch(name), options, Path(folder), sample_shapes=sample_shapes(name))
        feeds = corpus.listed_feeds(original, entry["feeds"])
        assert_faithful(original, report, Path(folder), feeds, None if entry.get("tolerance", 0) is None else 1e-5)
    verdict = report.verification
    print(
        f"{name}, {mode}: {len(report.clusters)} valid parts, {verdict.status}, error {verdict.max_error}",
        file=sys.stderr,
    )


def large_graph(nodes: int = LARGE) -> Model:
    """Each node reads one or two of the 50 before it. One in five is an op that the npu lacks."""
    random = Random(0)
    records = [{"name": "n0", "op": "Data", "outputs": [{"dtype": "float32", "shape": [64]}]}]
    for number in range(1, nodes + 1):
        inputs = [f"n{max(number - random.randint(1, 50), 0)}" for _ in range(random.randint(1, 2))]
        op = random.choice(NPU_OPS if random.random() < 0.8 else [*DSP_OPS, "Gather", "Cast", "Where"])
        dims = [-1 if random.random() < 0.05 else 8, random.randint(1, 4096)]
        records.append(
            {"name": f"n{number}", "op": op, "inputs": inputs, "outputs": [{"dtype": "float32", "shape": dims}]}
        )
    return from_document({"nodes": records})


def planning_seconds(model: Model, spec: PartitionSpec) -> tuple[float, float, PartitionReport]:
    """From the graph to the clusters; and the same with the report, whose ranking plans again for each op."""
    with rare_collections():
        started = process_time()
        types = find_types(model)
        sizes, _ = sample_types(types, types.known)
        units = find_units(model, types, sizes)
        if spec.by == "stages":
            plan_stages(spec, units, node_costs(model, sizes).micros)
        else:
            plan_engines(model, spec, units, types)
        planned = process_time()
        job = job_with({})
        report = plan_partition(
            job, model, spec, find_types(model), prove_sizes(Workload(job), model).with_observed(Workload(job))
        )[1]
        return planned - started, process_time() - planned, report


def main() -> None:
    reports = list(corpus_reports("--check" in sys.argv))
    header = ["Model", "By", "Parts", "Lower bound", "KiB crossing, unrefined", "Refined", "Op most worth adding"]
    print_table("The fewest parts", header, (fewest_row(*row) for row in reports if row[2].stages is None))
    header = ["Model", "Stages", "Slowest, simulated µs", "Over its lower bound", "KiB crossing"]
    print_table("Pipeline stages", header, (stages_row(name, report) for name, _, report in reports if report.stages))
    model, header = large_graph(), ["By", "Parts", "Lower bound", "Planning, CPU s", "With the report"]
    print_table(f"A generated graph of {LARGE:,} nodes", header, (large_row(model, mode) for mode in MODES))


def fewest_row(name: str, mode: str, report: PartitionReport) -> list:
    best = next((f"{s.op} (saves {s.parts_saved})" for s in report.unsupported_ops if (s.parts_saved or 0) > 0), "")
    crossing = map(kib, (report.crossing_bytes_unrefined, report.crossing_bytes))
    return [name, mode, len(report.clusters), report.lower_bound, *crossing, best]


def stages_row(name: str, report: PartitionReport) -> list:
    slowest, bound = report.stages.slowest_us, report.stages.lower_bound_us
    return [name, len(report.clusters), f"{slowest:,.0f}", slowest / bound, kib(report.crossing_bytes)]


def large_row(model: Model, mode: str) -> list:
    spec = PartitionSpec.model_validate(MODES[mode])
    planning, whole, (report, *_) = zip(*(planning_seconds(model, spec) for _ in range(REPEATS)), strict=True)
    return [mode, len(report.clusters), report.lower_bound, f"{min(planning):.2f}", f"{min(whole):.2f}"]


def kib(size: int) -> str:
    return f"{size / 1024:,.1f}"


if __name__ == "__main__":
    main()
