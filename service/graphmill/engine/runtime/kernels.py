"""Finds the ops and dtypes that the reference runtime has kernels for, and how it changes a graph that has others."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats.onnx.files import to_bytes
from graphmill.engine.formats.onnx.types import SCHEMA_NAMES
from graphmill.engine.ir import Graph, Model, Node, TensorType, Value
from graphmill.engine.ir.copying import copy_nodes
from graphmill.engine.ir.model import body_records
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops.schemas import schema_at, schema_of
from graphmill.engine.runtime.backends.onnxruntime import OrtSettings
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.ort_private import cpu_kernels
from graphmill.engine.runtime.protocol import Settings
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.shapes import dtype_of
from graphmill.engine.shapes.inference import infer_model

_OPEN_ENDED = 2**31 - 1
_WIDENED_DTYPES = ("float16", "bfloat16")


def nodes_at_risk(model: Model, target: int) -> list[Node]:
    """Returns nodes that run now and may have no kernel at `target`: one for each op and combination of dtypes.

    Raises InvalidSpecError if the runtime's list of kernels already shows that the model could not run at `target`.
    """
    old = model.opset
    if _has_opset(old) and not _has_opset(target):
        newest = next(opset for opset in range(target, 0, -1) if _has_opset(opset))
        raise InvalidSpecError(f"optimize.opset: ONNX Runtime runs no model at opset {target}; its newest is {newest}")
    for key, function in model.functions.items():
        for (domain, op, _), _ in body_records(function):
            if not domain and _loses_all_kernels(op, old, target):
                raise _refusal(f"{op} (in function {key[1]!r})", old, target)
    candidates = [
        node for node in model.graph.all_nodes() if node.domain == "" and _may_lose_kernels(node.op, old, target)
    ]
    if candidates:
        infer_model(model)
    kinds = {(node.op, *map(dtype_of, node.inputs)): node for node in reversed(candidates) if not node.subgraphs}
    for node in kinds.values():
        if not _is_typed(node) and _loses_all_kernels(node.op, old, target):
            raise _refusal(f"{node.op} (node {node.name!r})", old, target)
    return [node for node in kinds.values() if _can_be_tried(node, old) and _loads(node, old)]


def refuse_unrunnable(model: Model, at_risk: list[Node], old: int) -> None:
    """Raises InvalidSpecError if one of these nodes no longer loads now that the model's opset has been raised.

    The list of kernels cannot decide this, because the runtime can also run an op by expanding it into other ops.
    """
    for node in at_risk:
        if node.graph is not None and _can_be_tried(node, old) and not _loads(node, model.opset):
            raise _refusal(f"{node.op} (node {node.name!r})", old, model.opset)


@cache
def has_kernel_for(op: str, dtype: str, opset: int) -> bool:
    """Checks whether the runtime's kernels for an op take a dtype. It runs an op with no kernel by its definition."""
    types = _kernel_types(op, opset)
    return not types or SCHEMA_NAMES[dtype] in types


@cache
def lacks_kernel(op: str, dtype: str, opset: int) -> bool:
    """Checks whether the runtime cannot load an op on a dtype. It widens float16, and may run an op's definition."""
    schema = schema_at(op, opset)
    if schema is None or dtype in ("float16", "float32") or (dtype != "bfloat16" and _is_function(schema)):
        return False
    return not has_kernel_for(op, dtype, opset) or (dtype == "bfloat16" and not _kernel_types(op, opset))


def _refusal(description: str, old: int, target: int) -> InvalidSpecError:
    return InvalidSpecError(
        f"optimize.opset: ONNX Runtime runs {description} at opset {old} but has no kernel for it at opset {target}: "
        "ask for a lower opset"
    )


@cache
def _may_lose_kernels(op: str, old: int, new: int) -> bool:
    before, after = schema_at(op, old), schema_at(op, new)
    if before is None:  # ONNX Runtime added some ops, such as ImageScaler, and dropped them at opset 10
        return True
    if after is None:
        return False
    if _is_function(before):  # without a kernel the runtime runs the body, which is valid only at some opsets
        return True
    if before.since_version == after.since_version:
        return False
    return not _kernel_types(op, new) or not _kernel_types(op, old) <= _kernel_types(op, new)


def _loses_all_kernels(op: str, old: int, new: int) -> bool:
    schema = schema_at(op, new)
    if schema is None or schema.deprecated or _is_function(schema):
        return False
    return bool(_kernel_types(op, old)) and not _kernel_types(op, new)


def _is_function(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


@cache
def _kernel_types(op: str, opset: int) -> set[str]:
    """Returns the types of an op's kernels. A kernel with no last version covers only its first version of the op."""
    schema = schema_at(op, opset)
    since = 0 if schema is None else schema.since_version
    kernels = cpu_kernels().get(("", op), ())
    serving = [types for first, last, types in kernels if first == since or first < since <= last < _OPEN_ENDED]
    return {name for types in serving for name in types}


@cache
def _has_opset(opset: int) -> bool:
    return _loads(Node("probe", "Identity", [Value("x", TensorType("float32"))], [Value("y")]), opset)


def _is_typed(node: Node) -> bool:
    return all(value is ABSENT or dtype_of(value) for value in node.inputs)


def _can_be_tried(node: Node, old: int) -> bool:
    """Checks whether a node's input dtypes are known. The runtime's own ops all take floats, so they need none."""
    return _is_typed(node) or schema_at(node.op, old) is None


def _loads(node: Node, opset: int) -> bool:
    """Checks whether the runtime loads a model that consists of this node alone."""
    graph = Graph()
    sources = [value for value in dict.fromkeys(node.inputs) if value is not ABSENT]
    mapping = {v: graph.add_input(Value(v.name, TensorType(dtype_of(v) or v.type.dtype or "float32"))) for v in sources}
    named = [value for value in graph.add(copy_nodes([node], mapping)[0]).outputs if value.name]
    graph.set_outputs(named, [Value(value.name) for value in named])
    ir_version = helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True)
    try:
        single = to_bytes(Model(graph, opsets={"": opset}, ir_version=ir_version))
        Runner(single, Settings(optimized=False, threads=1), name=f"one {node.op} node at opset {opset}")
    except RunError:
        return False
    return True


def may_be_replaced(node: Node, model: Model, types: Mapping[Value, TensorType]) -> bool:
    """Returns whether the runtime may replace a node, or add nodes around it.

    It inlines functions and the ops that it has no kernel for, and it puts casts around float16 and bfloat16 ops.
    """
    dtypes = [types[value].dtype for value in (*node.inputs, *node.outputs) if value in types]
    if model.function_of(node) is not None or any(dtype in _WIDENED_DTYPES for dtype in dtypes):
        return True
    schema, first = schema_of(node, model), SCHEMA_NAMES.get(dtypes[0] or "") if dtypes else None
    return schema is not None and _is_function(schema) and first not in _kernel_types(node.op, model.opset)


def loaded_nodes(model: Path, scratch: Path) -> list[onnx.NodeProto]:
    """Returns the nodes of the main graph as the runtime would run them, or none if it cannot load the model."""
    path = scratch.absolute() / "as_run.onnx"
    try:
        Runner(model, OrtSettings(optimized=False, threads=1, saved_as=path), name="the result")
    except RunError:
        return []
    return list(onnx.load(path, load_external_data=False).graph.node)
