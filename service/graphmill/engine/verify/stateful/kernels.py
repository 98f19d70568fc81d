"""NumPy implementations of the ops that the interpreter can run, grouped by how it calls them."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from graphmill.engine.formats.graph_json.values import dtype_named
from graphmill.engine.ir import Array

Attrs = dict[str, Any]
Kernel = Callable[..., Any]


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _divide(a: Array, b: Array) -> Any:
    return (a / b).astype(np.result_type(a, b))


ELEMENTWISE: dict[str, Kernel] = {
    **{"Abs": np.abs, "Ceil": np.ceil, "Cos": np.cos, "Exp": np.exp, "Floor": np.floor, "Log": np.log},
    **{"Log1p": np.log1p, "Neg": np.negative, "Round": np.round, "Sign": np.sign, "Sin": np.sin, "Sqrt": np.sqrt},
    **{"Square": np.square, "Tanh": np.tanh, "Reciprocal": np.reciprocal, "Sigmoid": _sigmoid},
    **{"LogicalNot": np.logical_not, "ZerosLike": np.zeros_like, "OnesLike": np.ones_like},
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Softplus": lambda x: np.logaddexp(x, 0),
}
BROADCASTING: dict[str, Kernel] = {
    **{"Add": np.add, "AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "RealDiv": _divide},
    **{"FloorDiv": np.floor_divide, "FloorMod": np.mod, "Maximum": np.maximum, "Minimum": np.minimum, "Pow": np.power},
    **{"Equal": np.equal, "NotEqual": np.not_equal, "Greater": np.greater, "GreaterEqual": np.greater_equal},
    **{"Less": np.less, "LessEqual": np.less_equal, "LogicalAnd": np.logical_and, "LogicalOr": np.logical_or},
    "SquaredDifference": lambda a, b: np.square(a - b),
    "ReluGrad": lambda gradient, x: gradient * (x > 0),
}


def _matmul(attrs: Attrs, a: Array, b: Array, bias: Array | None = None) -> Any:
    a = a.T if attrs.get("transpose_a") or attrs.get("transpose_x1") else a
    b = b.T if attrs.get("transpose_b") or attrs.get("transpose_x2") else b
    return a @ b if bias is None else a @ b + bias


def _bias_add(attrs: Attrs, x: Array, bias: Array) -> Any:
    return x + bias.reshape(-1, *[1] * (x.ndim - 2) if attrs.get("data_format") == "NCHW" else ())


def _softmax(attrs: Attrs, x: Array) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _reduction(function: Kernel) -> Kernel:
    def kernel(attrs: Attrs, x: Array, axes: Array) -> Any:
        return np.asarray(function(x, tuple(axes.ravel()), keepdims=bool(attrs.get("keep_dims")))).astype(x.dtype)

    return kernel


WITH_ATTRIBUTES: dict[str, Kernel] = {
    **{"MatMul": _matmul, "MatMulV2": _matmul, "BiasAdd": _bias_add, "Softmax": _softmax},
    **{"Sum": _reduction(np.sum), "Mean": _reduction(np.mean), "Prod": _reduction(np.prod)},
    **{"Max": _reduction(np.max), "Min": _reduction(np.min)},
    "AddN": lambda attrs, *terms: reduce(np.add, terms),
    "Cast": lambda attrs, x: x.astype(dtype_named(attrs["DstT"])),
    "ConcatV2": lambda attrs, *parts: np.concatenate(parts[:-1], int(parts[-1])),
    "Fill": lambda attrs, shape, element: np.broadcast_to(element, tuple(shape)),
    "Pack": lambda attrs, *parts: np.stack(parts, attrs.get("axis", 0)),
    "Rank": lambda attrs, x: np.int32(x.ndim),
    "Shape": lambda attrs, x: np.array(x.shape, attrs.get("out_type", "int32")),
    "Transpose": lambda attrs, x, perm: x.transpose(tuple(perm)),
}

VIEWS: dict[str, Kernel] = {
    "Reshape": lambda attrs, x, shape=None: x.reshape(tuple(attrs["shape"] if shape is None else shape)),
    "ExpandDims": lambda attrs, x, axis: np.expand_dims(x, int(axis)),
    "Squeeze": lambda attrs, x: x.squeeze(tuple(attrs.get("squeeze_dims") or attrs.get("axis") or ()) or None),
    "RefIdentity": lambda attrs, x: x,
}
"""The interpreter uses only the shape of these results. The elements stay in the input's buffer."""

UPDATES: dict[str, Kernel] = {
    "Assign": lambda old, new: new,
    "AssignAdd": lambda old, step: old + step,
    "AssignSub": lambda old, step: old - step,
    "ApplyGradientDescent": lambda old, rate, gradient: old - rate * gradient,
}
"""Each of these returns the new contents of its first input."""

RANDOM: dict[str, Callable[[np.random.Generator, tuple[int, ...]], Array]] = {
    "RandomUniform": lambda generator, shape: generator.random(shape),
    "RandomStandardNormal": lambda generator, shape: generator.standard_normal(shape),
    "TruncatedNormal": lambda generator, shape: generator.standard_normal(shape).clip(-2, 2),
}
