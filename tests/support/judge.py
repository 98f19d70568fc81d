"""Judges a result against its original with ONNX's checker and ONNX Runtime. It uses none of graphmill's code."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

Feed = dict[str, np.ndarray]


def load(path: Path) -> onnx.ModelProto:
    if path.suffix == ".onnxtxt":
        return onnx.parser.parse_model(path.read_text())
    return onnx.load(path)


def all_nodes(nodes) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in [attribute.g, *attribute.graphs]:
                yield from all_nodes(graph.node)


def count_nodes(model: onnx.ModelProto) -> int:
    """Nodes other than Constant, in all subgraphs; a local function counts as its body at every call."""
    bodies = {(f.domain, f.name): f.node for f in model.functions}

    def count(nodes) -> int:
        return sum(
            count(bodies[n.domain, n.op_type]) if (n.domain, n.op_type) in bodies else n.op_type != "Constant"
            for n in all_nodes(nodes)
        )

    return count(model.graph.node)


def dtype_of(value: onnx.ValueInfoProto) -> np.dtype:
    return onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def generated_feeds(model: onnx.ModelProto) -> list[Feed]:
    """Eight feeds over several sizes of each symbolic dim, overriding defaults of inputs where that is legal."""
    rng, feeds = np.random.default_rng(0), []
    fixed = {t.name for t in model.graph.initializer} if model.ir_version < 4 else set()
    for turn in range(8):
        sizes: dict[str, int] = {}
        feed = {}
        for value in (i for i in model.graph.input if i.name not in fixed):
            shape = []
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                symbol = dim.dim_param if dim.dim_param not in ("", "?") else f"{value.name}.{axis}"
                if dim.HasField("dim_value") and dim.dim_value >= 0:
                    shape.append(dim.dim_value)
                else:
                    shape.append(sizes.setdefault(symbol, (2, 3, 1, 5)[(turn // 2 + len(sizes)) % 4]))
            dtype = dtype_of(value)
            if dtype.kind == "b" and np.prod(shape) == 1:
                data = np.full(shape, turn % 2)
            else:
                data = rng.integers(0, 2, shape) if dtype.kind in "biu" else rng.normal(size=shape)
            feed[value.name] = np.asarray(data).astype(dtype)
        feeds.append(feed)
    return feeds


def session(model: onnx.ModelProto, optimized: bool = False) -> ort.InferenceSession:
    options = ort.SessionOptions()
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def differs(expected, actual, tolerance: float | None) -> str | None:
    """Why two outputs disagree, if they do.

    The tolerance is relative to the largest finite magnitude; None compares shape, type and finiteness only.
    """
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(expected) != len(actual):
            return "sequence length"
        return next(filter(None, (differs(e, a, tolerance) for e, a in zip(expected, actual, strict=True))), None)
    if not isinstance(expected, np.ndarray):
        return None if expected == actual else "value"
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return f"{actual.dtype}{list(actual.shape)} instead of {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind != "f":
        return None if np.array_equal(expected, actual) else "values"
    if tolerance is None:
        return None if np.array_equal(np.isfinite(expected), np.isfinite(actual)) else "finiteness"
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    tolerance = max(tolerance, 4 * float(np.finfo(expected.dtype).eps))
    return None if np.allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=True) else "values"


def _interface(model: onnx.ModelProto, constants: set[str]) -> tuple:
    inputs = [(i.name, i.type.tensor_type.elem_type) for i in model.graph.input if i.name not in constants]
    return inputs, [(o.name, o.type.tensor_type.elem_type) for o in model.graph.output]


def _metadata(model: onnx.ModelProto) -> set[tuple]:
    fields = {(name, getattr(model, name)) for name in ("domain", "model_version", "doc_string")}
    return fields | {(p.key, p.value) for p in model.metadata_props}


def _count(model: onnx.ModelProto, op_type: str) -> int:
    return sum(node.op_type == op_type for node in all_nodes(model.graph.node))


def fault(original: onnx.ModelProto, result: onnx.ModelProto, feeds: list[Feed], tolerance: float | None) -> str | None:
    """What is wrong with `result` as a stand-in for `original`, or None."""
    constants = {t.name for m in (original, result) for t in m.graph.initializer} if original.ir_version < 4 else set()
    if _interface(original, constants) != _interface(result, constants):
        return "interface changed"
    if result.ByteSize() > 1.05 * original.ByteSize() + 2**20:
        return f"grew to {result.ByteSize():,} bytes"
    if not _metadata(original) <= _metadata(result):
        return "metadata lost"
    if _count(result, "DequantizeLinear") == 0 < _count(original, "DequantizeLinear"):
        return "quantization folded away"
    reference, compared = session(original), 0
    try:
        onnx.checker.check_model(result)
        candidate = session(result)
    except Exception as error:
        return f"invalid: {str(error)[:120]}"
    for feed in feeds:
        try:
            expected = reference.run(None, feed)
        except Exception:
            continue  # the original rejects this size, so the result owes nothing for it
        try:
            actual = candidate.run(None, feed)
        except Exception as error:
            return f"fails to run: {str(error)[:120]}"
        for output, want, got in zip(original.graph.output, expected, actual, strict=True):
            if why := differs(want, got, tolerance):
                return f"wrong result in {output.name}: {why}"
        compared += 1
    return None if compared else "no feed ran on the original"
