"""Partition jobs for tests and benchmarks, judged with ONNX's own tools instead of ours."""

import json
import re
from collections import Counter
from pathlib import Path

import onnx
from onnxruntime import OrtValue

from graphmill.engine.job import JobFiles
from graphmill.engine.pipeline import run_job
from graphmill.engine.spec import parse_spec
from tests.support import judge
from tests.support.rewriting import parse

NOT_IN_NUMPY = re.compile("bfloat16|float8|int4", re.IGNORECASE)


def engines(*ops, **options):
    """An npu for these ops, and a cpu for the rest."""
    return {"engines": [{"name": "npu", "ops": list(ops), **options}, {"name": "cpu"}]}


def partitioned(model, options, folder: Path, **spec):
    """The report's partition section, for a path, ONNX text, a ModelProto or graph JSON. Artifacts are in `folder`."""
    path = folder / "input"
    if isinstance(model, Path):
        path = model
    elif isinstance(model, dict):
        path.write_text(json.dumps(model))
    else:
        path.write_bytes((parse(model) if isinstance(model, str) else model).SerializeToString())
    return run_job(JobFiles(path), parse_spec({"optimize": False, "partition": options, **spec}), folder).partition


def layout(report):
    return [(cluster.kind, cluster.nodes) for cluster in report.clusters]


def every_other_op(model):
    """Half of a model's ops, so that an engine with these cuts it often."""
    counts = Counter(node.op_type for node in model.graph.node if node.op_type != "Constant")
    return sorted(counts)[::2]


def run_parts(report, folder, feed):
    known = dict(feed)
    for cluster in report.clusters:
        session = judge.session(onnx.load(folder / cluster.file))
        results = run_part(session, {name: known[name] for name in cluster.inputs if name in known})
        known.update(zip(cluster.outputs, results, strict=True))
    return known


def run_part(session, feed):
    """A tensor of a type that numpy lacks stays in the runtime's own form."""
    narrow = [bool(NOT_IN_NUMPY.search(output.type)) for output in session.get_outputs()]
    if not any(narrow):
        return session.run(None, feed)
    wrapped = {name: v if isinstance(v, OrtValue) else OrtValue.ortvalue_from_numpy(v) for name, v in feed.items()}
    results = session.run_with_ort_values(None, wrapped)
    return [result if kept else result.numpy() for result, kept in zip(results, narrow, strict=True)]


def first_fault(model):
    """What strict inference objects to. An original may have a fault that runs all the same, such as a 2-D STFT."""
    try:
        onnx.checker.check_model(model, full_check=True)
    except onnx.shape_inference.InferenceError as error:
        return str(error).partition("\n")[0].split("Inference error(s): ")[-1]
    return None


def assert_faithful(original, report, folder, feeds=None, tolerance=1e-5):
    """Every file is valid, and both the parts in order and the graph of calls give the original's outputs."""
    for name in [report.file, *(cluster.file for cluster in report.clusters)]:
        if fault := first_fault(folder / name):
            assert fault == first_fault(original), name
    reference, calls, compared = judge.session(original), judge.session(onnx.load(folder / report.file)), 0
    for feed in feeds or judge.generated_feeds(original)[::3]:
        try:
            expected = reference.run(None, feed)
        except Exception:
            continue  # the original rejects this size
        chained = run_parts(report, folder, feed)
        for output, wanted, called in zip(original.graph.output, expected, calls.run(None, feed), strict=True):
            assert judge.differs(wanted, called, tolerance) is None, output.name
            assert judge.differs(wanted, chained[output.name], tolerance) is None, output.name
        compared += 1
    assert compared
