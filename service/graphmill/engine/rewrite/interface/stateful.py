"""The changes that a spec asks for to the inputs and outputs of a graph that is not ONNX."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats.graph_json.builder import hint, set_targets
from graphmill.engine.formats.graph_json.values import admits
from graphmill.engine.ir import Graph, Model, Node, TensorType, Value
from graphmill.engine.ops import stateful as ops
from graphmill.engine.shapes.planning import Sizes
from graphmill.engine.spec import JobSpec


def apply_interface(model: Model, spec: JobSpec) -> None:
    graph = model.graph
    _pin(graph, spec.input_shapes)
    _symbols(_sized_values(graph, spec.sample_shapes, "sample_shapes", inputs_only=False), "sample_shapes")
    if spec.outputs is not None:
        cut_to_outputs(graph, spec.outputs)


def spread_sizes(graph: Graph, given: Sizes) -> dict[str, tuple[int, ...]]:
    """Sample shapes by value, with those that follow from their symbols. A node that is gone is passed over."""
    sized: dict[Value, tuple[int, ...]] = {}
    for node in graph.nodes if given else ():
        for value in node.outputs:
            if (sizes := given.get(value.name, None if value.port else given.get(node.name))) is not None:
                sized[value] = tuple(sizes)
    for value, type in _with_symbols(graph, _symbols(sized, "sample_shapes")):
        if all(isinstance(dim, int) for dim in type.shape or ()):
            sized.setdefault(value, tuple(dim for dim in type.shape or () if isinstance(dim, int)))
    return {value.name: sizes for value, sizes in sized.items()}


def _sized_values(graph: Graph, given: Sizes, field: str, *, inputs_only: bool) -> dict[Value, tuple[int, ...]]:
    """The values that shapes in the spec are for. Raises if they do not fit what the graph declares."""
    sized = {}
    for name, sizes in given.items():
        value = _target(graph, name, field)
        if isinstance(value, Node) or (inputs_only and value.producer and value.producer.op not in ops.INPUTS):
            inputs = [node.name for node in graph.nodes if node.op in ops.INPUTS]
            raise InvalidSpecError(f"{field}: {name!r} is not an input; the inputs are {inputs[:20]}")
        if not admits(value.type, sizes):
            spelled = ", ".join("?" if dim is None else str(dim) for dim in value.type.shape or ())
            raise InvalidSpecError(f"{field}: {list(sizes)} does not fit {name!r}, which is [{spelled}]")
        sized[value] = tuple(sizes)
    return sized


def cut_to_outputs(graph: Graph, names: Sequence[str]) -> None:
    """Keep only what these values or nodes wait for. Other side effects and unneeded inputs go."""
    targets = list(dict.fromkeys(_target(graph, name, "outputs") for name in names))
    set_targets(graph, [t for t in targets if isinstance(t, Value)], [t for t in targets if isinstance(t, Node)])
    for node in reversed(graph.nodes):
        if not node.control_successors and not any(value.uses for value in node.outputs):
            graph.erase(node)
    kept = {name for n in graph.all_nodes() if n.op in ops.VARIABLES for name in (n.name, ops.variable_key(n))}
    for value in (value for node in graph.all_nodes() for value in node.outputs):
        if value.marks.assign_var_name and value.marks.assign_var_name not in kept:
            value.marks = replace(value.marks, assign_var_name=None)


def _target(graph: Graph, text: str, field: str) -> Value | Node:
    """`node:port`, or a node, which stands for its first output if it gives any."""
    name, _, port = text.rpartition(":")
    if (node := graph.node(name)) is not None and port.isdecimal() and len(port) < 10:
        if int(port) >= len(node.outputs):
            raise InvalidSpecError(f"{field}: {text!r} has a bad port: {name!r} has {len(node.outputs)} outputs")
        return node.outputs[int(port)]
    if (node := graph.node(text)) is None:
        raise InvalidSpecError(
            f"{field}: the main graph has no node {text!r}{hint(text, [n.name for n in graph.nodes])}"
        )
    return node.output if node.outputs and node.op not in ops.WITHOUT_OUTPUTS else node


def _pin(graph: Graph, shapes: Sizes) -> None:
    """We infer nothing about these ops, so sizes spread only to dims that bear the same symbol."""
    sized = _sized_values(graph, shapes, "input_shapes", inputs_only=True)
    named = _symbols(sized, "input_shapes")
    for value, sizes in sized.items():
        value.type = TensorType(value.type.dtype, sizes)
    for value, type in _with_symbols(graph, named):
        value.type = type


def _symbols(sized: Mapping[Value, tuple[int, ...]], field: str) -> dict[str, int]:
    named: dict[str, int] = {}
    for value, sizes in sized.items():
        for dim, size in zip(value.type.shape or (), sizes, strict=False):
            if isinstance(dim, str) and named.setdefault(dim, size) != size:
                raise InvalidSpecError(f"{field}: dim {dim!r} is both {named[dim]} and, in {value.name!r}, {size}")
    return named


def _with_symbols(graph: Graph, named: Mapping[str, int]) -> Iterator[tuple[Value, TensorType]]:
    """Each value that bears one of these symbols, with the type that it has at their sizes."""
    for value in (value for node in graph.all_nodes() for value in node.outputs) if named else ():
        if (shape := value.type.shape) and any(dim in named for dim in shape):
            dims = (named.get(dim, dim) if isinstance(dim, str) else dim for dim in shape)
            yield value, TensorType(value.type.dtype, tuple(dims))
