"""Models whose time and size are known in proportion to each other."""

import numpy as np
from onnx import numpy_helper, parser


def layers(count, width=64, rows=16):
    """A chain of equal layers, which no rule shortens."""
    names = ["x", *(f"h{number}" for number in range(1, count)), "y"]
    body = "".join(f"m{at} = MatMul({names[at]}, w{at}) {names[at + 1]} = Tanh(m{at}) " for at in range(count))
    type = f"float[{rows}, {width}]"
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> layers ({type} x) => ({type} y) {{ {body} }}')
    for at in range(count):
        weight = np.random.default_rng(at).normal(scale=width**-0.5, size=(width, width)).astype("float32")
        model.graph.initializer.append(numpy_helper.from_array(weight, f"w{at}"))
    return model
