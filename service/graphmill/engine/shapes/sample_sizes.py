"""Sample sizes: the sizes that dynamic dims are given when a model is verified, priced or planned."""

from collections.abc import Iterator, Mapping, Sequence

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import ONNX, Graph, Model, TensorType, Value
from graphmill.engine.ops import Trait, has_trait

Sizes = Mapping[str, Sequence[int]]
"""Shapes by tensor name, as the spec's `sample_shapes` and `input_shapes` give them."""


def sample_sizes(model: Model, given: Sizes, field: str = "sample_shapes") -> dict[str, list[int]]:
    """Returns a shape for each ONNX input of known rank.

    A dynamic dim that is not given takes the size of a given dim with the same name, or else 1.
    """
    named = bound_symbols(model, given, field)
    shapes = {}
    for value in model.graph.inputs:
        if value.name in given:
            shapes[value.name] = list(given[value.name])
        elif value.type.shape is not None:
            shapes[value.name] = [dim if isinstance(dim, int) else named.get(dim or "", 1) for dim in value.type.shape]
    return shapes


def result_sizes(model: Model, sample_shapes: Sizes) -> Sizes:
    """Returns the spec's `sample_shapes` as they apply to the result, which may have lost some of the inputs."""
    if model.dialect != ONNX:
        return spread_sizes(model.graph, sample_shapes)
    inputs = {value.name for value in model.graph.inputs}
    return {name: dims for name, dims in sample_shapes.items() if name in inputs}


def input_shapes(model: Model, given: Sizes, types: Mapping[Value, TensorType]) -> dict[str, list[int]]:
    """Returns the input shapes for which a plan with these types was made, for a model of any format."""
    if model.dialect == ONNX:
        return sample_sizes(model, given)
    inputs = {
        node.name: types[node.output] for node in model.graph.nodes if node.outputs and has_trait(node, Trait.INPUT)
    }
    return {
        name: [d for d in type.shape or () if isinstance(d, int)] for name, type in inputs.items() if type.is_static
    }


def size_assumptions(model: Model, given: Sizes) -> list[str]:
    """Returns a note for each dynamic ONNX input that was given no size."""
    sizes = sample_sizes(model, given) if model.dialect == ONNX else {}
    return [
        f"input {value.name!r} is dynamic and was taken to be {sizes[value.name]}: set its size in sample_shapes"
        for value in model.graph.inputs
        if value.name in sizes and value.name not in given and not value.type.is_static
    ]


def bound_symbols(model: Model, given: Sizes, field: str) -> dict[str, int]:
    """Returns the size that `given` implies for each named dim of the ONNX inputs.

    Raises if a shape does not fit its input. `field` is the spec's key, for the message.
    """
    inputs = {value.name: value.type.shape for value in model.graph.inputs}
    named: dict[str, int] = {}
    for name, sizes in given.items():
        if name not in inputs:
            raise InvalidSpecError(f"{field}: the model has no input {name!r}; its inputs are {list(inputs)[:20]}")
        declared = inputs[name] or ()
        require_fit(inputs[name], sizes, field, f"input {name!r}")
        for axis, (dim, size) in enumerate(zip(declared, sizes, strict=False)):
            # Exporters repeat one placeholder name within an input, so only its first use binds it.
            if isinstance(dim, str) and dim not in declared[:axis] and named.setdefault(dim, size) != size:
                raise InvalidSpecError(f"{field}: dim {dim!r} is {size} in {name!r} but {named[dim]} in another input")
    return named


def require_fit(declared: Sequence[int | str | None] | None, sizes: Sequence[int], field: str, what: str) -> None:
    """Raises unless `sizes` has the rank and the static dims of the declared shape."""
    if declared is None:
        return
    pairs = zip(declared, sizes, strict=False)
    if len(declared) != len(sizes) or any(isinstance(dim, int) and dim != size for dim, size in pairs):
        dims = ", ".join("?" if dim is None else str(dim) for dim in declared)
        raise InvalidSpecError(f"{field}: {list(sizes)} does not fit {what}, which is [{dims}]")


def with_dims(type: TensorType, named: Mapping[str, int]) -> TensorType:
    """Returns the type with each of the named dims replaced by its size."""
    if type.shape is None:
        return type
    return TensorType(type.dtype, tuple(named.get(dim, dim) if isinstance(dim, str) else dim for dim in type.shape))


# The formats other than ONNX declare every type. Nothing is inferred for them, so sizes spread only by dim name.


def given_shape(value: Value, given: Sizes) -> Sequence[int] | None:
    """Returns the shape given for a value. A node's name stands for the node's first output."""
    node = value.producer
    return given.get(value.name, given.get(node.name) if node and value.port == 0 else None)


def spread_sizes(graph: Graph, given: Sizes) -> dict[str, tuple[int, ...]]:
    """Returns the given shapes by value name, and those that their named dims imply. Unknown names are ignored."""
    if not given:
        return {}
    values = (value for node in graph.nodes for value in node.outputs)
    shapes = {value: tuple(sizes) for value in values if (sizes := given_shape(value, given)) is not None}
    for value, type in types_with_dims(graph, named_dims(shapes, "sample_shapes")):
        if type.is_static:
            shapes.setdefault(value, tuple(dim for dim in type.shape or () if isinstance(dim, int)))
    return {value.name: sizes for value, sizes in shapes.items()}


def named_dims(shapes: Mapping[Value, Sequence[int]], field: str) -> dict[str, int]:
    """Returns the size of each named dim of these values. Raises if one name gets two sizes."""
    named: dict[str, int] = {}
    for value, sizes in shapes.items():
        for dim, size in zip(value.type.shape or (), sizes, strict=False):
            if isinstance(dim, str) and named.setdefault(dim, size) != size:
                raise InvalidSpecError(f"{field}: dim {dim!r} is both {named[dim]} and, in {value.name!r}, {size}")
    return named


def types_with_dims(graph: Graph, named: Mapping[str, int]) -> Iterator[tuple[Value, TensorType]]:
    """Yields each value that has one of the named dims, with its type at those sizes."""
    for node in graph.all_nodes() if named else ():
        for value in node.outputs:
            if any(dim in named for dim in value.type.shape or ()):
                yield value, with_dims(value.type, named)
