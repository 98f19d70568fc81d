"""Pins the dims of an ONNX model's inputs, or their values."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from graphmill.engine.errors import InvalidSpecError, LimitExceededError, did_you_mean
from graphmill.engine.ir import Array, Model, Tensor, TensorType, Value
from graphmill.engine.ir.dtypes import FLOATS, NATIVE, numpy_dtype
from graphmill.engine.shapes.declarations import declarations, declare_proved_sizes
from graphmill.engine.shapes.inference import infer_model
from graphmill.engine.shapes.sample_sizes import (
    DimChoices,
    chosen_dims,
    require_dim_names,
    shape_text,
    with_choices,
    with_dims,
)

_MAX_FILLED = 2**24


def pin_shapes(model: Model, shapes: DimChoices) -> None:
    """Gives these inputs the chosen dims. The choice for a named dim applies to all other inputs too."""
    if not shapes:
        return
    named = chosen_dims(model, shapes, "input_shapes")
    for value in model.graph.inputs:
        if value.name in shapes:
            choices = shapes[value.name]
            kept = with_dims(value.type, named).shape if None in choices else None
            value.type = with_choices(TensorType(value.type.dtype, kept), choices)
            sizes = value.default.shape if value.default else ()
            if value.type.dtype is None or (value.default and _contradicts(value.type, sizes)):
                raise InvalidSpecError(f"input_shapes: {value.name!r} is not a tensor, or its default has other dims")
        else:
            value.type = with_dims(value.type, named)
    _declare_dims(model, {old: new for old, new in named.items() if isinstance(new, str)})


def pin_dims(model: Model, sizes: Mapping[str, int]) -> None:
    """Gives the dims with these names their sizes."""
    if not sizes:
        return
    require_dim_names(sizes, (value.type for value in model.graph.inputs))
    for value in model.graph.inputs:
        value.type = with_dims(value.type, sizes)
        if value.default and _contradicts(value.type, value.default.shape):
            raise InvalidSpecError(f"dims: the default of input {value.name!r} has other dims")
    _declare_dims(model, sizes)


def fix_inputs(model: Model, constants: Mapping[str, Any]) -> None:
    """Turns these inputs into initializers. Other inputs that share the name of a dim are pinned to its size."""
    if not constants:
        return
    graph = model.graph
    inputs = {value.name: value for value in graph.inputs}
    for name in constants:
        if name not in inputs:
            raise InvalidSpecError(f"constants: the model has no input {name!r}{did_you_mean(name, inputs)}")
    arrays = {name: _filled(inputs[name], _typed(inputs[name], given)) for name, given in constants.items()}
    shapes = {name: array.shape for name, array in arrays.items()}
    chosen_dims(model, shapes, "constants")  # raises unless the shapes fit
    for name, array in arrays.items():
        inputs[name].default, inputs[name].const = None, Tensor.of(array)
    pin_shapes(model, shapes)
    graph.inputs = [value for value in graph.inputs if value.const is None]
    for name in arrays:
        inputs[name].fact = None
        graph.add_constant(inputs[name])


def _typed(value: Value, given: Any) -> Array:
    """Converts JSON data to the input's dtype. Only floats may be rounded."""
    dtype, elements = value.type.dtype, np.array(given, object)
    if dtype is None or dtype not in NATIVE | FLOATS | {"string"}:
        raise InvalidSpecError(f"constants: input {value.name!r} is not a tensor of plain numbers or of text")
    if any(isinstance(element, list) for element in elements.flat):
        raise InvalidSpecError(f"constants: the lists for {value.name!r} differ in length")
    for element in elements.flat:
        if not _can_hold(dtype, element):
            raise InvalidSpecError(f"constants: input {value.name!r} takes {dtype}, which cannot hold {element!r:.40}")
    return elements.astype(numpy_dtype(dtype))


def _can_hold(dtype: str, element: Any) -> bool:
    if dtype == "string" or not isinstance(element, int | float):
        return dtype == "string" and isinstance(element, str)
    try:
        with np.errstate(all="ignore"):
            stored = np.array(element, object).astype(numpy_dtype(dtype))
    except (OverflowError, ValueError):
        return False
    return bool(np.isfinite(stored) if dtype in FLOATS else stored.item() == element)


def _filled(value: Value, array: Array) -> Array:
    """A single number stands for a whole tensor of it."""
    declared = value.type.shape or ()
    if array.ndim or not declared:
        return array
    sizes = [dim for dim in declared if isinstance(dim, int)]
    if len(sizes) < len(declared):
        raise InvalidSpecError(
            f"constants: one value cannot fill input {value.name!r}, which is {shape_text(declared)}; "
            "pin its dims too, or give a list"
        )
    if prod(sizes) > _MAX_FILLED:
        raise LimitExceededError(f"constants: input {value.name!r} is past the limit of {_MAX_FILLED:,} elements")
    return np.full(sizes, array, array.dtype)


def _contradicts(type: TensorType, sizes: tuple[int, ...]) -> bool:
    return type.shape is not None and (
        len(type.shape) != len(sizes)
        or any(isinstance(dim, int) and dim != size for dim, size in zip(type.shape, sizes, strict=True))
    )


def _declare_dims(model: Model, named: Mapping[str, int | str]) -> None:
    """Writes the new dims, and the sizes that follow from them, into the types of outputs and intermediate tensors."""
    infer_model(model)
    for declared, _ in declarations(model.graph):
        declared.type = with_dims(declared.type, named)
    declare_proved_sizes(declarations(model.graph))
