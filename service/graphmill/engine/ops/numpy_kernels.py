"""The numpy kernels that are too long for a row of the op table."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphmill.engine.ir import Array
from graphmill.engine.ops.entries import Kernel

Attrs = dict[str, Any]


def unary(function: Callable[[Array], Any]) -> Kernel:
    """Returns the kernel of an op with one input and no attributes."""
    return lambda attrs, x: function(x)


def binary(function: Callable[[Array, Array], Any]) -> Kernel:
    """Returns the kernel of an op with two inputs and no attributes."""
    return lambda attrs, a, b: function(a, b)


def reduction(function: Callable[..., Any]) -> Kernel:
    """Returns the kernel of a TensorFlow reduction, whose second input lists the axes."""

    def kernel(attrs: Attrs, x: Array, axes: Array) -> Any:
        return np.asarray(function(x, tuple(axes.ravel()), keepdims=bool(attrs.get("keep_dims")))).astype(x.dtype)

    return kernel


def divide_floats(attrs: Attrs, a: Array, b: Array) -> Any:
    """Returns None for integers, because numpy rounds their quotient down and ONNX rounds it towards zero."""
    return np.divide(a, b) if a.dtype.kind == "f" else None


def divide(attrs: Attrs, a: Array, b: Array) -> Any:
    return (a / b).astype(np.result_type(a, b))


def transpose(attrs: Attrs, x: Array) -> Any:
    return x.transpose(attrs.get("perm")).copy()


def expand(attrs: Attrs, x: Array, shape: Array) -> Any:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.ravel().tolist()))).copy()


def constant_of_shape(attrs: Attrs, shape: Array) -> Any:
    fill = attrs["value"].numpy() if "value" in attrs else np.zeros(1, "float32")
    return np.full(shape.ravel().tolist(), fill.reshape(()))


def matmul(attrs: Attrs, a: Array, b: Array, bias: Array | None = None) -> Any:
    a = a.T if attrs.get("transpose_a") or attrs.get("transpose_x1") else a
    b = b.T if attrs.get("transpose_b") or attrs.get("transpose_x2") else b
    return a @ b if bias is None else a @ b + bias


def bias_add(attrs: Attrs, x: Array, bias: Array) -> Any:
    return x + bias.reshape(-1, *[1] * (x.ndim - 2) if attrs.get("data_format") == "NCHW" else ())


def softmax(attrs: Attrs, x: Array) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def reshape(attrs: Attrs, x: Array, shape: Array | None = None) -> Any:
    return x.reshape(tuple(attrs["shape"] if shape is None else shape))


def squeeze(attrs: Attrs, x: Array) -> Any:
    return x.squeeze(tuple(attrs.get("squeeze_dims") or attrs.get("axis") or ()) or None)
