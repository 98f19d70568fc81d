"""Models for rule tests in one line of ONNX text, with constants written where they are used.

In a body, `2.5` is a float scalar, `3` an int64 one, `[1,2]` and `[1.0]` are vectors, `true` is a boolean, `W[4,3]`
is a seeded weight and `P[4]` a positive one. Statements end with `;`. The outputs are `y`, `z` and `y0`, `y1`, ...
"""

import re

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support import judge
from tests.support.rewriting import declines, fires, parse

_LITERAL = re.compile(r"(?<=[(,] )(?:[WP]?\[[-+\d., einf]*\]|-?(?:\d[-\d.e]*|inf|nan)|true|false)(?=[,)])")
_ATTRIBUTES = re.compile(r"(<(?:=>|[^<>])*>)")


def sketch(inputs, body, opset=18, dtype="float32", feed=None):
    """The outputs are declared with the types and ranks that a run shows."""
    model = unfinished(inputs, body, opset, dtype)
    names = [name for node in model.graph.node for name in node.output if re.fullmatch(r"[yz]\d*", name)]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    results = judge.session(model).run(None, feed or judge.generated_feeds(model)[0])
    for output, result in zip(model.graph.output, results, strict=True):
        code = helper.np_dtype_to_tensor_dtype(result.dtype)
        output.type.CopyFrom(helper.make_tensor_type_proto(code, [None] * result.ndim))
    return model


def unfinished(inputs, body, opset, dtype="float32"):
    """A model with no outputs."""
    rng, constants = np.random.default_rng(0), []

    def store(match):
        constants.append(numpy_helper.from_array(_literal(match[0], rng, dtype), f"k{len(constants)}"))
        return constants[-1].name

    pieces = _ATTRIBUTES.split(body)
    pieces[::2] = [_LITERAL.sub(store, piece.replace("(", "( ")) for piece in pieces[::2]]
    model = parse(f"g ({inputs}) => () {{ {''.join(pieces).replace(';', ' ')} }}", opset, 10)
    model.graph.initializer.extend(constants)
    return model


def ops_after_firing(rules, inputs, body, opset=18):
    """Returns the ops of the optimized sketch, and fails unless each named rule fired."""
    return " ".join(fires(rules, sketch(inputs, body, opset)).ops)


def is_declined(rules, inputs, body, opset=18, dtype="float32"):
    """Tells whether the sketch keeps its ops, and fails if a named rule fired."""
    model = sketch(inputs, body, opset, dtype)
    return sorted(declines(rules, model).ops) == sorted(node.op_type for node in model.graph.node)


def _literal(text, rng, dtype):
    if text in ("true", "false"):
        return np.array(text == "true")
    numbers = re.findall(r"[^][WP, ]+", text)
    if text[0] in "WP":
        shape = [int(number) for number in numbers]
        return np.asarray(rng.normal(size=shape) if text[0] == "W" else rng.uniform(0.5, 2, shape), dtype)
    array = np.array(numbers, dtype) if re.search("[.en]", text) else np.array([int(n) for n in numbers], "int64")
    return array if text[0] == "[" else array.reshape(())
