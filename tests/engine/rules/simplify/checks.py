"""The two checks that the tables of one-line models share."""

from tests.support.rewriting import declines, fires
from tests.support.sketch import sketch


def ops_after_firing(rules, inputs, body, opset):
    """Returns the ops of the optimized model in one string, and fails unless the named rules fired."""
    return " ".join(fires(rules, sketch(inputs, body, opset)).ops)


def is_left_alone(rules, inputs, body, opset):
    """Checks that the model keeps its ops, and fails if a named rule fired."""
    model = sketch(inputs, body, opset)
    return sorted(declines(rules, model).ops) == sorted(node.op_type for node in model.graph.node)
