"""Builds a small image classifier with the redundant ops that exporters typically emit."""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

_NODES = {
    "stem": "a = Conv <pads = [1, 1, 1, 1]> (x, stem_w)",
    "stem_norm": "b = BatchNormalization(a, stem_scale, stem_shift, stem_mean, stem_var)",
    "stem_relu": "c = Relu(b)",
    "wide": "d = Conv <pads = [1, 1, 1, 1]> (c, wide_w)",
    "wide_norm": "e = BatchNormalization(d, wide_scale, wide_shift, wide_mean, wide_var)",
    "wide_relu": "f = Relu(e)",
    "narrow": "g = Conv(c, narrow_w)",
    "narrow_bias": "h = Add(g, narrow_b)",
    "gate": "i = Sigmoid(h)",
    "gate_again": "j = Sigmoid(h)",
    "gated": "k = Mul(f, i)",
    "join": "l = Add(k, j)",
    "channels_last": "m = Transpose <perm = [0, 2, 3, 1]> (l)",
    "channels_first": "n = Transpose <perm = [0, 3, 1, 2]> (m)",
    "pool": "o = GlobalAveragePool(n)",
    "flatten": "p = Flatten(o)",
    "dropout": "q = Dropout(p)",
    "cast": "r = Cast <to = 1> (q)",
    "head_weights": "s = Transpose <perm = [1, 0]> (head_w)",
    "head": "t = MatMul(r, s)",
    "head_bias": "u = Add(t, head_b)",
    "unused": "v = Tanh(u)",
    "softmax": "w = Softmax(u)",
    "output": "probabilities = Identity(w)",
}
"""Each node by its name. The text format has no node names in onnx 1.17."""
_HEADER = """
<ir_version: 8, opset_import: ["": 17], producer_name: "graphmill">
example (float[batch, 3, 32, 32] x) => (float[batch, 10] probabilities)
"""
_WEIGHTS = {
    "stem_w": (16, 3, 3, 3),
    "wide_w": (16, 16, 3, 3),
    "narrow_w": (16, 16, 1, 1),
    "narrow_b": (1, 16, 1, 1),
    "head_w": (10, 16),
    "head_b": (10,),
    **{f"{layer}_{part}": (16,) for layer in ("stem", "wide") for part in ("scale", "shift", "mean", "var")},
}


def example_model(seed: int = 0) -> onnx.ModelProto:
    """Returns the example model. Its weights are random, and depend only on the seed."""
    model = onnx.parser.parse_model(_HEADER + "{" + " ".join(_NODES.values()) + "}")
    for node, name in zip(model.graph.node, _NODES, strict=True):
        node.name = name
    random = np.random.default_rng(seed)
    for name, shape in _WEIGHTS.items():
        values = random.uniform(0.5, 1.5, shape) if name.endswith(("scale", "var")) else random.normal(0, 0.2, shape)
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    return model
