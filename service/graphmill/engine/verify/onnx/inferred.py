"""Keeps what one shape inference found about the original, so that all edited copies can use it."""

from collections.abc import Hashable

from graphmill.engine.ir import Model, Value
from graphmill.engine.shapes import dtype_of, shape_of
from graphmill.engine.shapes.inference import end_inference, infer_model


class InferredTypes:
    def __init__(self, model: Model) -> None:
        infer_model(model)
        values = [value for graph in model.graph.graphs() for value in graph.values()]
        self._dtypes = {value: dtype_of(value) or value.type.dtype for value in values}
        self._shapes = {value: shape_of(value) for value in values}
        end_inference(model)

    def dtype(self, value: Value) -> str | None:
        """Returns the inferred dtype, or else the declared one."""
        return self._dtypes[value]

    def shape_key(self, value: Value) -> Hashable:
        """Returns a key that is equal for two values only if their shapes are provably the same."""
        shape = self._shapes[value]
        return value if shape is None else shape
