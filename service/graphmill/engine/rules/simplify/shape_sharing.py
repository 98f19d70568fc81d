"""Makes a graph compute each size that it needs only once."""

from onnx import ValueInfoProto

from graphmill.engine.ir import Graph, Node, TensorType, Value
from graphmill.engine.rewrite.guards import is_frozen
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import graph_pass
from graphmill.engine.rules.simplify.shape_builder import ShapeBuilder
from graphmill.engine.shapes.dims import Dim, terms_of
from graphmill.engine.shapes.facts import Fact, fact_of

_ARITHMETIC = {
    *("Abs", "Add", "And", "Cast", "Concat", "Div", "Equal", "Expand", "Flatten", "Gather", "Greater", "Identity"),
    *("Less", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Range", "ReduceProd", "Reshape", "Shape", "Size"),
    *("Slice", "Split", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where"),
}


def _shape_arithmetic(graph: Graph) -> dict[Node, Fact]:
    """Returns the nodes that compute sizes, each with the fact of its first output."""
    facts = ((node, node.outputs[0].fact) for node in graph.nodes if node.op in _ARITHMETIC and not node.domain)
    return {node: fact for node, fact in facts if fact is not None and fact.entries is not None}


@graph_pass()
def drop_stale_annotations(graph: Graph, rewrite: Rewriter) -> int:
    """Removes declared inner shapes that are proved wrong, as after an input was made dynamic by hand.

    A dim that is declared as -1 becomes an unnamed one, if its size is known.
    """
    declared = [value for node in graph.nodes for value in node.outputs if value.source is not None]
    stale = [value for value in declared if any(map(_is_decided, _unproved_dims(value))) and not value.is_output]
    for value in stale:
        graph.update(value, "source", None)
        graph.update(value, "type", TensorType())
    pairs = [*zip(graph.output_slots, graph.outputs, strict=True), *((value, value) for value in declared)]
    return len(stale) + sum(_drop_negative_dims(holder, fact_of(value), graph) for holder, value in pairs)


def _drop_negative_dims(holder: Value, fact: Fact, graph: Graph) -> bool:
    """Some exporters write -1 for an unknown dim. ONNX's checker calls that a conflict once it can infer the size."""
    if not isinstance(holder.source, ValueInfoProto) or None not in (holder.type.shape or ()):
        return False
    record = ValueInfoProto()
    record.CopyFrom(holder.source)
    for dim, size in zip(record.type.tensor_type.shape.dim, fact.shape or (), strict=False):
        if dim.dim_value < 0 and isinstance(size, int):
            dim.ClearField("dim_value")
    if record == holder.source:
        return False
    graph.update(holder, "source", record)
    return True


@graph_pass()
def share_shapes(graph: Graph, rewrite: Rewriter) -> int:
    """Replaces each shape expression with the earliest one that is proved to be equal."""
    first: dict[Fact, Value] = {fact_of(value): value for value in reversed(graph.inputs)}
    size = len(graph)
    for node, fact in _shape_arithmetic(graph).items():
        value = node.output
        if len(node.outputs) == 1 and first.setdefault(fact, value) is not value and not value.is_output:
            rewrite.replace(node, [first[fact]])
    return size - len(graph)


@graph_pass()
def rebuild_shapes(graph: Graph, rewrite: Rewriter) -> int:
    """Computes the sizes that nodes need from the earliest tensors that have them, if that takes fewer nodes."""
    nodes, arithmetic = graph.nodes, _shape_arithmetic(graph)
    state = [(node, fact, len(node.input(0).uses), len(node.output.uses)) for node, fact in arithmetic.items()]
    if not state or rewrite.notes.get(("rebuilt shapes", graph)) == state:
        return 0  # the same arithmetic was tried in an earlier round
    rewrite.notes["rebuilt shapes", graph] = state
    builder = ShapeBuilder(rewrite)
    outer = [v for node in nodes for v in node.inputs if v.graph not in (graph, None)] if graph.parent else []
    _offer(builder, [*outer, *graph.inputs])
    replaceable: set[Value] = set()
    for node in nodes:
        if node in arithmetic and all(_is_buildable(builder, value) for value in node.outputs):
            replaceable.update(node.outputs)
            continue
        if node.subgraphs or not replaceable.isdisjoint(node.inputs):
            rewrite.at(node)
            for reader in (node, *node.nested_nodes()):
                _rebuild_inputs(reader, replaceable, builder, rewrite)
        _offer(builder, node.outputs)
    rewrite.sweep()
    return max(len(nodes) - len(graph), 0)


def _offer(builder: ShapeBuilder, values: list[Value]) -> None:
    for value in values:
        if is_frozen(value.producer):
            continue  # a runtime fuses no block whose inner values have other readers
        # A runtime that believes a declared size would fold a Shape of this value to that size.
        if value.fact not in builder.known and value.const is None and value.name and not _unproved_dims(value):
            builder.add_source(value)


def _is_buildable(builder: ShapeBuilder, value: Value) -> bool:
    entries = fact_of(value).entries
    return entries is not None and not value.is_output and all(map(builder.can_build, entries))


def _rebuild_inputs(node: Node, replaceable: set[Value], builder: ShapeBuilder, rewrite: Rewriter) -> None:
    for port, value in enumerate(node.inputs):
        fact = fact_of(value)
        if value not in replaceable or fact.entries is None or fact.shape is None:
            continue
        if fact.dtype == "int64" and len(fact.shape) <= 1:
            rebuilt = builder.vector(fact.entries) if fact.shape else builder.scalar(fact.entries[0])
            rewrite.set_input(node, port, rebuilt)
        elif (source := value.produced_by("Cast")) is not None and not source.inputs[0].produced_by("Cast"):
            replaceable.remove(value)
            _rebuild_inputs(source, replaceable, builder, rewrite)


def _unproved_dims(value: Value) -> list[Dim]:
    """Returns the inferred dims for which the value declares a size that is not proved."""
    declared, shape = value.type.shape, fact_of(value).shape
    if declared is None or shape is None or declared == shape:
        return []
    return [dim for size, dim in zip(declared, shape, strict=False) if isinstance(size, int) and size != dim]


def _is_decided(dim: Dim) -> bool:
    """Checks whether a dim is a number or follows from the input dims alone, so that another size for it is wrong."""
    return all(item.key[0] == "input" for monomial in terms_of(dim) for item in monomial)
