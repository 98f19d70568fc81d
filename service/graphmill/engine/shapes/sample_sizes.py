"""Sample sizes: the sizes that dynamic dims are given when a model is verified, priced or planned."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import ONNX, Graph, Model, TensorType, Value
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.spec import JobSpec

Sizes = Mapping[str, Sequence[int]]
"""Shapes by tensor name, as the spec's `sample_shapes` give them."""
DimChoices = Mapping[str, Sequence[int | str | None]]
"""Shapes by tensor name, as the spec's `input_shapes` give them. A string names a dim, and None keeps it."""


def sample_sizes(model: Model, given: Sizes) -> dict[str, list[int]]:
    """Returns a shape for each ONNX input of known rank.

    A dynamic dim that is not given takes the size of a given dim with the same name, or else 1. Given dims that share
    a name may differ, as they do in real samples.
    """
    named = bound_symbols(model, given, "sample_shapes", must_agree=False)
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


def original_sizes(model: Model, spec: JobSpec) -> Sizes:
    """Returns the input shapes of the unchanged model that come closest to the result's sample sizes."""
    given = {spec.old_name(name): dims for name, dims in (spec.input_shapes | spec.sample_shapes).items()}
    if model.dialect != ONNX:
        return {name: [dim if isinstance(dim, int) else 1 for dim in dims] for name, dims in given.items()}
    named, shapes = dict(spec.dims), {}
    for value in model.graph.inputs:
        declared, chosen = value.type.shape, given.get(value.name, ())
        if declared is not None and len(declared) == len(chosen):
            pairs = list(zip(declared, chosen, strict=True))
            named |= {dim: size for dim, size in pairs if isinstance(dim, str) and isinstance(size, int)}
            declared = tuple(size if isinstance(size, int) and not isinstance(dim, int) else dim for dim, size in pairs)
        if declared is not None or value.name in given:
            shapes[value.name] = chosen if declared is None else declared
    return {
        name: [dim if isinstance(dim, int) else named.get(dim or "", 1) for dim in dims]
        for name, dims in shapes.items()
    }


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


def bound_symbols(model: Model, given: Sizes, field: str, *, must_agree: bool = True) -> dict[str, int]:
    """Returns the size that `given` implies for each named dim of the ONNX inputs. Raises as `chosen_dims` does."""
    chosen = chosen_dims(model, given, field, must_agree=must_agree)
    return {dim: size for dim, size in chosen.items() if isinstance(size, int)}


def chosen_dims(model: Model, given: DimChoices, field: str, *, must_agree: bool = True) -> dict[str, int | str]:
    """Returns the size or the new name that `given` implies for each named dim of the ONNX inputs.

    Raises if a shape does not fit its input. `field` is the spec's key, for the message.
    """
    inputs = {value.name: value.type.shape for value in model.graph.inputs}
    named: dict[str, int | str] = {}
    for name, sizes in given.items():
        if name not in inputs:
            raise InvalidSpecError(f"{field}: the model has no input {name!r}; its inputs are {list(inputs)[:20]}")
        declared = inputs[name] or ()
        require_fit(inputs[name], sizes, field, f"input {name!r}")
        for axis, (dim, size) in enumerate(zip(declared, sizes, strict=False)):
            # Exporters repeat one placeholder name within an input, so only its first use binds it.
            if not isinstance(dim, str) or dim in declared[:axis] or size is None:
                continue
            if named.setdefault(dim, size) != size and must_agree:
                raise InvalidSpecError(f"{field}: dim {dim!r} is {size} in {name!r} but {named[dim]} in another input")
    return named


def require_fit(
    declared: Sequence[int | str | None] | None, sizes: Sequence[int | str | None], field: str, what: str
) -> None:
    """Raises unless `sizes` has the rank and the static dims of the declared shape. None fits any dim."""
    if declared is None:
        return
    pairs = zip(declared, sizes, strict=False)
    wrong = [axis for axis, (dim, size) in enumerate(pairs) if isinstance(dim, int) and size not in (dim, None)]
    if wrong or len(declared) != len(sizes):
        hint = "; rebatch changes a static batch size" if wrong == [0] and field == "input_shapes" else ""
        raise InvalidSpecError(
            f"{field}: {shape_text(sizes)} does not fit {what}, which is {shape_text(declared)}{hint}"
        )


def require_dim_names(names: Iterable[str], types: Iterable[TensorType]) -> None:
    """Raises unless each of these names from the spec's `dims` is a dim of one of the types."""
    known = list(dict.fromkeys(dim for type in types for dim in type.shape or () if isinstance(dim, str)))
    for name in names:
        if name not in known:
            hint = f"the named dims are {known[:20]}" if known else "no input has a named dim"
            raise InvalidSpecError(f"dims: no input has a dim named {name!r}; {hint}")


def shape_text(shape: Sequence[int | str | None]) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def with_choices(type: TensorType, choices: Sequence[int | str | None]) -> TensorType:
    """Returns the type with the chosen dims. Where the choice is None, the dim stays."""
    pairs = zip(type.shape or (None,) * len(choices), choices, strict=True)
    return TensorType(type.dtype, tuple(dim if choice is None else choice for dim, choice in pairs))


def with_dims(type: TensorType, named: Mapping[str, int | str]) -> TensorType:
    """Returns the type with each of the named dims replaced by its size or its new name."""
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


def named_dims(shapes: Mapping[Value, Sequence[int | str | None]], field: str) -> dict[str, int | str]:
    """Returns the size or the new name of each named dim of these values. Raises if one name gets two."""
    named: dict[str, int | str] = {}
    for value, sizes in shapes.items():
        for dim, size in zip(value.type.shape or (), sizes, strict=False):
            if isinstance(dim, str) and size is not None and named.setdefault(dim, size) != size:
                raise InvalidSpecError(f"{field}: dim {dim!r} is both {named[dim]} and, in {value.name!r}, {size}")
    return named


def types_with_dims(graph: Graph, named: Mapping[str, int | str]) -> Iterator[tuple[Value, TensorType]]:
    """Yields each value that has one of the named dims, with its type at those sizes."""
    for node in graph.all_nodes() if named else ():
        for value in node.outputs:
            if any(dim in named for dim in value.type.shape or ()):
                yield value, with_dims(value.type, named)
