"""Pins and names the dims of an ONNX model's inputs."""

from collections.abc import Mapping

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Model, TensorType
from graphmill.engine.shapes.declarations import declarations, declare_proved_sizes
from graphmill.engine.shapes.inference import infer_model
from graphmill.engine.shapes.sample_sizes import (
    DimChoices,
    chosen_dims,
    require_dim_names,
    with_choices,
    with_dims,
)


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
