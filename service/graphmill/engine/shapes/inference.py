"""Runs the shape functions over nodes, graphs and control flow, and leaves the facts on the values."""

from collections.abc import Mapping, Sequence

from graphmill.engine.errors import GraphmillError
from graphmill.engine.formats.onnx.functions import expand_call
from graphmill.engine.ir import Graph, Model, Node, Value
from graphmill.engine.shapes import contractions, elementwise, layout  # noqa: F401 (they fill the table)
from graphmill.engine.shapes.bounds import learn_bounds
from graphmill.engine.shapes.dims import Dim, forget_symbols, key_of, symbol
from graphmill.engine.shapes.dispatch import SHAPE_FUNCTIONS
from graphmill.engine.shapes.facts import (
    UNKNOWN,
    Fact,
    fact_of,
    is_trackable,
    own_dim,
    own_entry,
    own_shape,
)
from graphmill.engine.shapes.standard import infer_standard

_MAX_SIZE = 2**62


def infer_model(model: Model, sizes: Mapping[str, Sequence[int]] | None = None) -> None:
    """Infer everything afresh, in the stored order. With `sizes`, those inputs are taken to have those shapes."""
    start_inference(model, sizes or {})
    _infer_graph(model.graph, model)


def end_inference(model: Model) -> None:
    _forget_facts(model.graph)
    forget_symbols()


def _forget_facts(root: Graph) -> None:
    for graph in root.graphs():
        for value in graph.values():
            value.fact = None


def start_inference(model: Model, sizes: Mapping[str, Sequence[int]]) -> None:
    """The declared input types are all that we take on trust: dims with one name have one size."""
    end_inference(model)
    for value in model.graph.inputs:
        declared = sizes.get(value.name, value.type.shape)
        shape: list[Dim] = []
        for axis, dim in enumerate(declared or ()):
            # A name that repeats within one input is too often a placeholder to be believed.
            named = isinstance(dim, str) and dim not in (declared or ())[:axis]
            name = dim if named else (value.name, axis)
            shape.append(dim if isinstance(dim, int) else symbol(("input", name)))
        value.fact = _completed(Fact(value.type.dtype, None if declared is None else tuple(shape)), value)


def infer_node(node: Node, model: Model) -> list[Value]:
    """Update a node's outputs, and all within its subgraphs, from its inputs. Returns the outputs that changed."""
    if node.is_op("Constant"):
        return []  # a constant's fact is worked out when it is asked for
    try:
        facts = _facts_of(node, model)
    except (ArithmeticError, AttributeError, GraphmillError, LookupError, TypeError, ValueError):
        facts = []  # the node is malformed, or would fail if it ran, which in an untaken branch is allowed
    changed = []
    for port, value in enumerate(node.outputs):
        fact = facts[port] if port < len(facts) else UNKNOWN
        fact = _completed(fact if value.fact is None else merge_facts(fact, value.fact, value), value)
        if fact != value.fact:
            value.fact = fact
            changed.append(value)
    if node.graph is model.graph and node.domain == "":  # a subgraph may never run
        learn_bounds(node)
    return changed


def merge_facts(new: Fact, old: Fact, value: Value) -> Fact:
    """Two true facts about one value. Where the new one has nothing to say, the old one stands."""
    if new == old or old.shape is None:
        return new if new.dtype else Fact(old.dtype, new.shape)
    if new.shape is None or len(new.shape) != len(old.shape):
        return old
    shape = tuple(
        earlier if isinstance(earlier, int) or key_of(dim)[:2] == ("dim", value) else dim
        for dim, earlier in zip(new.shape, old.shape, strict=True)
    )
    return Fact(new.dtype or old.dtype, shape, old.entries if new.entries is None else new.entries)


def _facts_of(node: Node, model: Model) -> Sequence[Fact]:
    if model.function_of(node) is not None:
        return _call_facts(node, model)
    if node.subgraphs:
        return _control_flow_facts(node, model)
    function = SHAPE_FUNCTIONS.get(node.op) if node.domain == "" else None
    facts = None if function is None else function(node, model)
    return infer_standard(node, model) if facts is None else [facts] if isinstance(facts, Fact) else facts


def _completed(fact: Fact, value: Value) -> Fact:
    """Drops impossible shapes, and names the unknown entries of a short integer vector so that they can be followed."""
    if fact.shape is None:
        return fact
    for dim in fact.shape:
        if isinstance(dim, int) and not 0 <= dim < _MAX_SIZE:
            return Fact(fact.dtype)
    if fact.entries is None and len(fact.shape) < 2 and is_trackable(fact.dtype, sizes := fact.static_shape):
        entries = tuple(own_entry(value, index, fact.dtype) for index in range(sizes[0] if sizes else 1))
        return Fact(fact.dtype, fact.shape, entries)
    return fact


def _infer_graph(graph: Graph, model: Model) -> None:
    for node in graph.nodes:
        infer_node(node, model)


def _infer_body(body: Graph, inputs: Sequence[Fact], model: Model) -> list[Fact]:
    _forget_facts(body)
    for port, value in enumerate(body.inputs):
        value.fact = _completed(inputs[port] if port < len(inputs) else UNKNOWN, value)
    _infer_graph(body, model)
    return [fact_of(value) for value in body.outputs]


def _call_facts(call: Node, model: Model) -> list[Fact]:
    body = expand_call(call, model)
    if body is None:
        return []
    results = _infer_body(body, [fact_of(value) for value in call.inputs], model)
    outer = {dim for value in call.inputs for dim in fact_of(value).shape or ()}
    return [_in_terms_of(outer, fact, value) for fact, value in zip(results, call.outputs, strict=False)]


def _in_terms_of(known: set[Dim], fact: Fact, value: Value) -> Fact:
    """A body is read anew each time, so its own symbols would never settle."""
    if fact.shape is None:
        return Fact(fact.dtype)
    dims = (dim if isinstance(dim, int) or dim in known else own_dim(value, i) for i, dim in enumerate(fact.shape))
    return Fact(fact.dtype, tuple(dims))


def _control_flow_facts(node: Node, model: Model) -> list[Fact]:
    if node.is_op("If"):
        branches = [_infer_body(node.subgraphs[name], [], model) for name in ("then_branch", "else_branch")]
        return [_common(*triple) for triple in zip(*branches, node.outputs, strict=True)]
    if node.is_op("Loop"):
        return _loop_facts(node, model)
    if node.is_op("Scan") and model.opset >= 9:
        return _scan_facts(node, model)
    for body in node.subgraphs.values():
        _infer_body(body, [], model)
    return []


def _common(first: Fact, second: Fact, value: Value) -> Fact:
    """What holds of a value that is one or the other."""
    dtype = first.dtype or second.dtype
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return Fact(dtype)
    shape = tuple(
        dim if dim == other else own_dim(value, axis)
        for axis, (dim, other) in enumerate(zip(first.shape, second.shape, strict=True))
    )
    return Fact(dtype, shape)


def _loop_facts(node: Node, model: Model) -> list[Fact]:
    """Supposes that the carried values keep their shapes, and weakens that until one turn of the body confirms it."""
    body, first = node.subgraphs["body"], [fact_of(value) for value in node.inputs[2:]]
    nested = any(inner.is_op("Loop") for inner in body.all_nodes())  # supposing at each level would be exponential
    carried = [Fact(fact.dtype, None if nested else fact.shape) for fact in first]
    while True:
        results = _infer_body(body, [Fact("int64"), Fact("bool"), *carried], model)[1:]
        weakened = [_common(*triple) for triple in zip(carried, results, body.inputs[2:], strict=False)]
        if weakened == carried:
            break
        carried = weakened
    finals = [_common(*triple) for triple in zip(first, carried, node.outputs, strict=False)]
    return [*finals, *(Fact(fact.dtype) for fact in results[len(carried) :])]


def _scan_facts(node: Node, model: Model) -> list[Fact]:
    scanned = node.attrs["num_scan_inputs"]
    facts = [fact_of(value) for value in node.inputs]
    states = [Fact(fact.dtype, fact.shape) for fact in facts[:-scanned]]
    slices = []
    for fact, axis in zip(facts[-scanned:], node.attrs.get("scan_input_axes") or [0] * scanned, strict=True):
        kept = fact.shape and tuple(dim for index, dim in enumerate(fact.shape) if index != axis % len(fact.shape))
        slices.append(Fact(fact.dtype, kept))
    results = _infer_body(node.subgraphs["body"], states + slices, model)[len(states) :]
    stacked = [
        Fact(fact.dtype, None if fact.shape is None else own_shape(value, len(fact.shape) + 1))
        for fact, value in zip(results, node.outputs[len(states) :], strict=True)
    ]
    return states + stacked
