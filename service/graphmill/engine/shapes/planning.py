"""Types for planners and reports, where a declared type may stand in for a proof."""

from collections.abc import Mapping, Sequence
from functools import cache

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import ONNX, Model, TensorType, Value
from graphmill.engine.shapes.dims import key_of
from graphmill.engine.shapes.facts import Fact, fact_of
from graphmill.engine.shapes.inference import end_inference, infer_model

Sizes = Mapping[str, Sequence[int]]


def planning_types(model: Model, sample_shapes: Sizes | None = None, *, hints: bool = True) -> dict[Value, TensorType]:
    """The type of every value, in subgraphs too, for a model in runnable order.

    Without `sample_shapes` dynamic dims stay symbols or None. With them (even empty) every input has a size: see
    `sample_sizes`. Dims that depend on data are None in either case. `hints` lets declared types fill the gaps.
    """
    values = [value for graph in model.graph.graphs() for value in graph.values()]
    if model.dialect != ONNX:
        return {value: _sampled(value, sample_shapes or {}) for value in values}
    infer_model(model, None if sample_shapes is None else sample_sizes(model, sample_shapes))
    types, converted = {}, cache(type_of)
    for value in values:
        proved = converted(fact_of(value)) if value.const is None else value.const.type
        types[value] = _with_hint(proved, value.type) if hints and not (proved.dtype and proved.is_static) else proved
    end_inference(model)
    return types


def sample_sizes(model: Model, given: Sizes, field: str = "sample_shapes") -> dict[str, list[int]]:
    """A shape for each ONNX input of known rank. Dims that are not given follow their namesakes, or else are 1."""
    named = bound_symbols(model, given, field)
    return {
        value.name: list(
            given.get(value.name, [d if isinstance(d, int) else named.get(d or "", 1) for d in shape or ()])
        )
        for value in model.graph.inputs
        if (shape := value.type.shape) is not None or value.name in given
    }


def bound_symbols(model: Model, given: Sizes, field: str) -> dict[str, int]:
    """The sizes that shapes in the spec give to named dims. Raises if they do not fit the ONNX inputs."""
    inputs = {value.name: value.type.shape for value in model.graph.inputs}
    named: dict[str, int] = {}
    for name, sizes in given.items():
        if name not in inputs:
            raise InvalidSpecError(f"{field}: the model has no input {name!r}; its inputs are {list(inputs)[:20]}")
        declared = inputs[name]
        if declared is None:
            continue
        pairs = list(zip(declared, sizes, strict=False))
        if len(declared) != len(sizes) or any(isinstance(dim, int) and dim != size for dim, size in pairs):
            spelled = ", ".join("?" if dim is None else str(dim) for dim in declared)
            raise InvalidSpecError(f"{field}: {list(sizes)} does not fit input {name!r}, which is [{spelled}]")
        for axis, (dim, size) in enumerate(pairs):
            if isinstance(dim, str) and dim not in declared[:axis] and named.setdefault(dim, size) != size:
                raise InvalidSpecError(f"{field}: dim {dim!r} is {size} in {name!r} but {named[dim]} in another input")
    return named


def type_of(fact: Fact) -> TensorType:
    """Keeps the sizes, and the symbols that are an input's own."""
    if fact.shape is None:
        return TensorType(fact.dtype)
    shape: list[int | str | None] = []
    for dim in fact.shape:
        key = key_of(dim)
        name = key[1] if key and key[0] == "input" else None
        shape.append(dim if isinstance(dim, int) else name if isinstance(name, str) else None)
    return TensorType(fact.dtype, tuple(shape))


def _with_hint(proved: TensorType, hint: TensorType) -> TensorType:
    if proved.shape is None or hint.shape is None or len(hint.shape) != len(proved.shape):
        return TensorType(proved.dtype or hint.dtype, hint.shape if proved.shape is None else proved.shape)
    pairs = zip(proved.shape, hint.shape, strict=True)
    return TensorType(proved.dtype or hint.dtype, tuple(guess if dim is None else dim for dim, guess in pairs))


def _sampled(value: Value, sample_shapes: Sizes) -> TensorType:
    """The other formats declare their types, and we infer nothing about their ops."""
    node = value.producer
    sizes = sample_shapes.get(value.name, sample_shapes.get(node.name) if node and value.port == 0 else None)
    if sizes is not None:
        return TensorType(value.type.dtype, tuple(sizes))
    return value.type if value.const is None else value.const.type
