"""Describes a model from its structure and its declared types, without reading its weights."""

from heapq import nlargest
from pathlib import Path
from typing import Any

from graphmill.engine.cost.flops import graph_stats
from graphmill.engine.formats import load_model
from graphmill.engine.formats.detect import detect_format
from graphmill.engine.ir import ONNX, Model, TensorType
from graphmill.engine.job import JobFiles, Limits
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.plan.partition.boundaries import find_types
from graphmill.engine.report.description import DescribedTensor, ModelDescription
from graphmill.engine.report.target import TargetReport
from graphmill.engine.rewrite.interface import apply_interface
from graphmill.engine.shapes.sample_sizes import sample_sizes
from graphmill.engine.spec import JobSpec, parse_spec
from graphmill.engine.spec.target import TargetSpec
from graphmill.engine.targets import Target
from graphmill.engine.targets.catalog import resolve_target
from graphmill.engine.targets.reporting import check_op_names, list_unsupported

_LARGEST_WEIGHTS = 10


def write_description(files: JobFiles, out: Path, limits: Limits, **spec: Any) -> None:
    out.write_text(describe(files, parse_spec(spec), limits).model_dump_json(), "utf-8")


def describe(files: JobFiles, spec: JobSpec, limits: Limits | None = None) -> ModelDescription:
    """Describes the model with the spec's dims pinned. No rule runs, so the target sees the model as it is."""
    format = spec.format or detect_format(files.model)
    model = load_model(files, limits, format)
    apply_interface(model, spec)
    graph, stats = model.graph, graph_stats(model, spec.sample_shapes)
    inputs = graph.inputs or [node.output for node in graph.nodes if node.outputs and has_trait(node, Trait.INPUT)]
    outputs = graph.output_slots if model.dialect == ONNX else graph.outputs
    sizes = sample_sizes(model, spec.sample_shapes) if model.dialect == ONNX else {}
    dynamic = {value.name for value in graph.inputs if not value.type.is_static}
    stored = (value for inner in graph.graphs() for value in inner.values())
    weights = (_tensor(value.name, tensor.type) for value in stored if (tensor := value.stored))
    return ModelDescription(
        **dict(stats),
        format=format,
        ir_version=model.ir_version or None,
        opsets={domain or "ai.onnx": version for domain, version in model.opsets.items()},
        inputs=[_tensor(value.name, value.type) for value in inputs],
        outputs=[_tensor(value.name, value.type) for value in outputs],
        nodes=sum(stats.ops.values()),
        flops_shapes={name: dims for name, dims in sizes.items() if name in dynamic},
        largest_weights=nlargest(_LARGEST_WEIGHTS, weights, key=lambda weight: weight.bytes or 0),
        target=_fit(model, spec.target) if spec.target else None,
        warnings=list(check_op_names(spec, model)),
    )


def _tensor(name: str, type: TensorType) -> DescribedTensor:
    shape = None if type.shape is None else list(type.shape)
    return DescribedTensor(name=name, dtype=type.dtype, shape=shape, bytes=type.nbytes)


def _fit(model: Model, spec: TargetSpec) -> TargetReport:
    target = Target(resolve_target(spec), model, find_types(model).known.__getitem__)
    unsupported = list_unsupported(model, target)
    return TargetReport(name=target.name, fits=not unsupported, unsupported=unsupported)
