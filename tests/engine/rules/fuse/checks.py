"""Checks that the tests of the fusions share. `rules` holds one rule's name, or several separated by spaces."""

from tests.support.rewriting import declines, fires
from tests.support.sketch import sketch


def ops_after_firing(rules, inputs, body, opset=18):
    """Returns the ops of the optimized sketch, and fails unless each named rule fired."""
    return " ".join(fires(rules, sketch(inputs, body, opset)).ops)


def is_declined(rules, inputs, body, opset=18, dtype="float32"):
    """Tells whether the sketch keeps its ops, and fails if a named rule fired."""
    model = sketch(inputs, body, opset, dtype)
    return sorted(declines(rules, model).ops) == sorted(node.op_type for node in model.graph.node)
