"""Changes the names and the element types of an ONNX model's inputs and outputs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from graphmill.engine.errors import InvalidSpecError, did_you_mean
from graphmill.engine.formats.onnx.types import DTYPE_CODES
from graphmill.engine.ir import Graph, Model, Node, Value
from graphmill.engine.ir.dtypes import NATIVE, dtype_named
from graphmill.engine.ir.naming import Names
from graphmill.engine.ir.sorting import sort_graphs

_FIRST_OPSET_WITH_BFLOAT16 = 13
_FIRST_OPSET_WITH_NUMBERED_CAST = 6


def rename(model: Model, new_names: Mapping[str, str]) -> None:
    """Renames inputs and outputs. An inner tensor that has one of the new names gets another."""
    if not new_names:
        return
    graph = model.graph
    public = _require_public(graph, new_names, "rename")
    for name, count in Counter(new_names.get(name, name) for name in public).items():
        if count > 1:
            raise InvalidSpecError(f"rename: two inputs or outputs would be named {name!r}")
    names, taken = Names.of(graph), set(new_names.values())
    for name in taken:
        names.fresh(name)
    for value in (*graph.values(), *graph.output_slots):
        if value.name in new_names:
            value.name = new_names[value.name]
        elif value.name in taken:
            value.name = names.fresh(value.name)


def change_types(model: Model, dtypes: Mapping[str, str]) -> None:
    """Puts a Cast right behind each of these inputs, and right before each of these outputs."""
    if not dtypes:
        return
    graph, names = model.graph, Names.of(model.graph)
    _require_public(graph, dtypes, "io_types")
    for value in list(graph.inputs):
        if value.name in dtypes and (dtype := _new_dtype(model, value, dtypes[value.name])):
            _cast_input(graph, value, dtype, names)
    for port, slot in enumerate(graph.output_slots):
        if slot.name in dtypes and (dtype := _new_dtype(model, slot, dtypes[slot.name])):
            _cast_output(graph, port, dtype, names)
    sort_graphs(graph)


def _require_public(graph: Graph, given: Mapping[str, str], field: str) -> list[str]:
    """Returns the names of the inputs and outputs. Raises unless all the given names are among them."""
    public = list(dict.fromkeys(value.name for value in (*graph.inputs, *graph.output_slots)))
    for name in given:
        if name not in public:
            raise InvalidSpecError(f"{field}: the model has no input or output {name!r}{did_you_mean(name, public)}")
    return public


def _new_dtype(model: Model, value: Value, text: str) -> str | None:
    """Returns the dtype that the text names, or None if the value already has it."""
    dtype = dtype_named(text)
    castable = NATIVE | ({"bfloat16"} if model.opset >= _FIRST_OPSET_WITH_BFLOAT16 else set())
    if dtype not in castable:
        raise InvalidSpecError(f"io_types: {text!r} is not one of {', '.join(sorted(castable))}")
    if dtype == value.type.dtype:
        return None
    if value.type.dtype not in castable or value.default is not None:
        raise InvalidSpecError(f"io_types: {value.name!r} is not a tensor of numbers, or it has a default value")
    if model.opset < _FIRST_OPSET_WITH_NUMBERED_CAST:
        raise InvalidSpecError(f"io_types: the model's opset is {model.opset}, and 6 or later is needed")
    return dtype


def _cast_input(graph: Graph, value: Value, dtype: str, names: Names) -> None:
    readers = [(node, port) for node, port in value.uses if node is not graph.sink]
    if readers:
        restored = _add_cast(graph, value, Value(names.fresh(f"{value.name}.{value.type.dtype}"), value.type), names)
        for node, port in readers:
            graph.set_input(node, port, restored)
    value.type = replace(value.type, dtype=dtype)


def _cast_output(graph: Graph, port: int, dtype: str, names: Names) -> None:
    value, slot = graph.outputs[port], graph.output_slots[port]
    old, slot.type = slot.type, replace(slot.type, dtype=dtype)
    if value in graph.inputs:  # it has the input's name, so it has just been given the new type
        return
    value.name = names.fresh(f"{slot.name}.{old.dtype}")
    graph.set_input(graph.sink, port, _add_cast(graph, value, Value(slot.name, slot.type), names))


def _add_cast(graph: Graph, source: Value, result: Value, names: Names) -> Value:
    attrs = {"to": DTYPE_CODES[result.type.dtype or ""]}
    return graph.add(Node(names.fresh("io_cast"), "Cast", [source], [result], attrs)).output
