"""Tensor types for planners and reports. Unlike rules, these may use a declared type where nothing is proved."""

from functools import cache

from graphmill.engine.ir import ONNX, Model, TensorType, Value
from graphmill.engine.shapes.dims import key_of
from graphmill.engine.shapes.facts import Fact, fact_of
from graphmill.engine.shapes.inference import end_inference, infer_model
from graphmill.engine.shapes.sample_sizes import Sizes, given_shape, sample_sizes


def planning_types(model: Model, sample_shapes: Sizes | None = None, *, hints: bool = True) -> dict[Value, TensorType]:
    """Returns the type of every value, in subgraphs too. The model's nodes must be in a runnable order.

    Without `sample_shapes`, a dynamic dim is a name or None. With them (even if empty), every input has the shape that
    `sample_sizes` gives it. A dim that depends on data is None in both cases. With `hints`, declared types fill gaps.
    """
    values = [value for graph in model.graph.graphs() for value in graph.values()]
    if model.dialect != ONNX:
        return {value: _declared_type(value, sample_shapes or {}) for value in values}
    infer_model(model, None if sample_shapes is None else sample_sizes(model, sample_shapes))
    types, converted = {}, cache(type_of)
    for value in values:
        proved = converted(fact_of(value)) if value.const is None else value.const.type
        types[value] = planning_type(proved, value.type) if hints else proved
    end_inference(model)
    return types


def type_of(fact: Fact) -> TensorType:
    """Returns a fact as a type. A symbolic dim becomes None, unless it is a named dim of an input."""
    if fact.shape is None:
        return TensorType(fact.dtype)
    shape: list[int | str | None] = []
    for dim in fact.shape:
        if isinstance(dim, int):
            shape.append(dim)
        else:
            key = key_of(dim)
            shape.append(key[1] if key and key[0] == "input" and isinstance(key[1], str) else None)
    return TensorType(fact.dtype, tuple(shape))


def planning_type(proved: TensorType, declared: TensorType) -> TensorType:
    """Returns the proved type, with whatever it leaves unknown taken from the declared one."""
    if proved.dtype and (declared.shape is None or proved.is_static):
        return proved
    dtype = proved.dtype or declared.dtype
    if proved.shape is None or declared.shape is None or len(declared.shape) != len(proved.shape):
        return TensorType(dtype, declared.shape if proved.shape is None else proved.shape)
    pairs = zip(proved.shape, declared.shape, strict=True)
    return TensorType(dtype, tuple(hint if dim is None else dim for dim, hint in pairs))


def _declared_type(value: Value, sample_shapes: Sizes) -> TensorType:
    """The formats other than ONNX declare their types, and nothing is inferred for their ops."""
    if sample_shapes and (sizes := given_shape(value, sample_shapes)) is not None:
        return TensorType(value.type.dtype, tuple(sizes))
    return value.type if value.const is None else value.const.type
