"""Finds the computed tensors that depend only on weights. A runtime can compute them once, when it loads the model."""

from graphmill.engine.ir import Model, Value
from graphmill.engine.ops import Effect
from graphmill.engine.ops.effects import effect_of


def computed_from_weights(model: Model) -> set[Value]:
    """Returns the outputs of the pure nodes that read only constants and other such outputs."""
    found: set[Value] = set()
    for node in model.graph.all_nodes():
        reads = node.reads() if node.subgraphs else node.inputs
        for value in reads:
            if value.const is None and value not in found and value.graph is not None:  # an absent input has no graph
                break
        else:
            if reads and not node.control_predecessors and effect_of(node, model) is Effect.PURE:
                found.update(node.outputs)
    return found
