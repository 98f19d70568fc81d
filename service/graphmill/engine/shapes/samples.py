"""What the spec's `sample_shapes`, which are for the original, say about the result."""

from graphmill.engine.ir import ONNX, Model
from graphmill.engine.rewrite.interface.stateful import spread_sizes
from graphmill.engine.shapes.planning import Sizes


def result_sizes(model: Model, sample_shapes: Sizes) -> Sizes:
    """The spec's `outputs` may have dropped an input that has a size."""
    if model.dialect != ONNX:
        return spread_sizes(model.graph, sample_shapes)
    inputs = {value.name for value in model.graph.inputs}
    return {name: dims for name, dims in sample_shapes.items() if name in inputs}
