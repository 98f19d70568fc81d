"""Computes each size that a graph needs once."""

from graphmill.engine.ir import Graph, Node, TensorType, Value
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import graph_pass
from graphmill.engine.rules.matching import is_integer_divisor, is_movable
from graphmill.engine.rules.simplify.shape_builder import ShapeBuilder
from graphmill.engine.shapes import Dim, Fact, fact_of
from graphmill.engine.shapes.dims import terms_of

_ARITHMETIC = (
    *("Abs", "Add", "And", "Cast", "Concat", "Div", "Equal", "Expand", "Flatten", "Gather", "Greater", "Identity"),
    *("Less", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Range", "ReduceProd", "Reshape", "Shape", "Size"),
    *("Slice", "Split", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where"),
)


def _is_arithmetic(node: Node) -> bool:
    return bool(node.outputs) and fact_of(node.output).entries is not None and node.is_op(*_ARITHMETIC)


@graph_pass()
def drop_stale_annotations(graph: Graph, rewrite: Rewriter) -> int:
    """Removes declared inner shapes that are proved wrong, as after an input was made dynamic by hand."""
    stale = [
        value
        for node in graph.nodes
        for value in node.outputs
        if value.source is not None and any(map(_is_decided, _declared_sizes_in_doubt(value))) and not value.is_output
    ]
    for value in stale:
        graph.update(value, "source", None)
        graph.update(value, "type", TensorType())
    return len(stale)


@graph_pass()
def share_shapes(graph: Graph, rewrite: Rewriter) -> int:
    """Replaces each shape expression by the earliest one that is proved equal."""
    first: dict[Fact, Value] = {fact_of(value): value for value in reversed(graph.inputs)}
    shared = 0
    for node in graph.nodes:
        if _is_arithmetic(node) and len(node.outputs) == 1:
            twin = first.setdefault(fact_of(node.output), node.output)
            if twin is not node.output and not node.output.is_output:
                rewrite.replace(node, [twin])
                shared += 1
    return shared


@graph_pass()
def rebuild_shapes(graph: Graph, rewrite: Rewriter) -> int:
    """Builds the sizes that nodes need anew from the earliest tensors that have them, if that takes fewer nodes."""
    nodes = graph.nodes
    if not any(map(_is_arithmetic, nodes)):
        return 0
    builder = ShapeBuilder(rewrite)
    outer = [value for node in nodes for value in node.inputs if value.graph not in (graph, None)]
    for value in (*outer, *graph.inputs):
        _note(builder, value)
    replaceable: set[Value] = set()
    for node in nodes:
        if _is_arithmetic(node) and all(_is_buildable(builder, value) for value in node.outputs):
            replaceable.update(node.outputs)
            continue
        rewrite.at(node)
        for reader in (node, *node.nested_nodes()):
            _rebuild_inputs(reader, replaceable, builder, rewrite)
        for value in node.outputs:
            _note(builder, value)
    rewrite.sweep()
    return max(len(nodes) - len(graph), 0)


def _note(builder: ShapeBuilder, value: Value) -> None:
    # A runtime that believes a declared size would fold a Shape of this value to it.
    if value.const is None and value.name and is_movable(value) and not _declared_sizes_in_doubt(value):
        builder.note_tensor(value)
        builder.note_entries(value)


def _is_buildable(builder: ShapeBuilder, value: Value) -> bool:
    entries = fact_of(value).entries
    if entries is None or value.is_output or (0 in entries and is_integer_divisor(value)):
        return False
    return all(map(builder.can_build, entries))


def _rebuild_inputs(node: Node, replaceable: set[Value], builder: ShapeBuilder, rewrite: Rewriter) -> None:
    for port, value in enumerate(node.inputs):
        fact = fact_of(value)
        if value not in replaceable or fact.entries is None or fact.shape is None:
            continue
        if fact.dtype == "int64" and len(fact.shape) <= 1:
            rebuilt = builder.vector(fact.entries) if fact.shape else builder.scalar(fact.entries[0])
            rewrite.graph.set_input(node, port, rebuilt)
        elif (
            (source := value.producer) is not None and source.is_op("Cast") and not source.inputs[0].produced_by("Cast")
        ):
            replaceable.remove(value)
            _rebuild_inputs(source, replaceable, builder, rewrite)


def _declared_sizes_in_doubt(value: Value) -> list[Dim]:
    """The inferred dims for which a value declares a size that is not proved."""
    declared, shape = value.type.shape, fact_of(value).shape
    if declared is None or shape is None:
        return []
    return [dim for size, dim in zip(declared, shape, strict=False) if isinstance(size, int) and size != dim]


def _is_decided(dim: Dim) -> bool:
    return all(item.key[0] == "input" for monomial in terms_of(dim) for item in monomial)
