"""Finds out how ONNX Runtime changes a graph when it loads it, even with its optimizations off."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import onnx

from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.runtime.runner import RunError, Runner, SessionSettings

_WIDENED_DTYPES = ("float16", "bfloat16")


def may_be_replaced(node: Node, model: Model, types: Mapping[Value, TensorType]) -> bool:
    """Returns whether the runtime may replace a node, or add nodes around it.

    It inlines functions and the ops that it has no kernel for, and it puts casts around float16 and bfloat16 ops.
    """
    dtypes = [types[value].dtype for value in (*node.inputs, *node.outputs) if value in types]
    if model.function_of(node) is not None or any(dtype in _WIDENED_DTYPES for dtype in dtypes):
        return True
    return not _has_kernel(node.domain, node.op, model.opsets.get(node.domain, 0), dtypes[0] if dtypes else None)


@cache
def _has_kernel(domain: str, op: str, opset: int, dtype: str | None) -> bool:
    """Returns whether the runtime runs an op directly. This is assumed for an op that has no function body."""
    if not onnx.defs.has(op, opset, domain):
        return True
    schema = onnx.defs.get_schema(op, opset, domain)
    if not (schema.has_function or schema.has_context_dependent_function):  # type: ignore[attr-defined]
        return True
    tensor = f"tensor({ {'float32': 'float', 'float64': 'double'}.get(dtype or '', dtype) })"
    return any(first <= opset <= last and tensor in types for first, last, types in cpu_kernels().get((domain, op), ()))


@cache
def cpu_kernels() -> dict[tuple[str, str], list[tuple[int, int, set[str]]]]:
    """Returns the first opset, the last opset and the types of each CPU kernel, by domain and op."""
    from onnxruntime.capi._pybind_state import get_all_opkernel_def

    kernels: dict[tuple[str, str], list[tuple[int, int, set[str]]]] = {}
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            types = {name for names in kernel.type_constraints.values() for name in names}
            first, last = kernel.version_range
            kernels.setdefault((kernel.domain, kernel.op_name), []).append((first, last, types))
    return kernels


def loaded_nodes(model: Path, scratch: Path) -> list[onnx.NodeProto]:
    """Returns the nodes of the main graph as the runtime would run them, or none if it cannot load the model."""
    path = scratch.absolute() / "as_run.onnx"
    try:
        Runner(model, options=SessionSettings(threads=1, saved_as=path), name="the result")
    except RunError:
        return []
    return list(onnx.load(path, load_external_data=False).graph.node)
