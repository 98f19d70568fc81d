"""Runs the shape functions over nodes, graphs and control flow, and stores the facts on the values."""

from collections.abc import Mapping, Sequence

from graphmill.engine.errors import GraphmillError
from graphmill.engine.formats.onnx.functions import expand_call
from graphmill.engine.ir import Graph, Model, Node, Value
from graphmill.engine.ops.schemas import is_too_new, is_unknown_opset
from graphmill.engine.shapes.dims import Dim, forget_symbols, key_of, symbol
from graphmill.engine.shapes.facts import (
    UNKNOWN,
    Fact,
    fact_of,
    is_trackable,
    own_dim,
    own_entry,
    own_shape,
)
from graphmill.engine.shapes.functions import (  # noqa: F401 (importing a family registers its functions)
    SHAPE_FUNCTIONS,
    construction,
    convolutions,
    elementwise,
    indexing,
    machine_learning,
    matrices,
    runtime_attention,
    runtime_ops,
    views,
)
from graphmill.engine.shapes.preconditions import BOUNDING_OPS, learn_bounds
from graphmill.engine.shapes.standard import infer_standard

_MAX_SIZE = 2**62


def infer_model(model: Model, sizes: Mapping[str, Sequence[int]] | None = None) -> None:
    """Infers all facts from scratch, in the stored node order. `sizes` overrides the shapes of the named inputs.

    The declared input types are the only thing that inference trusts. Dims with the same name have the same size.
    """
    end_inference(model)
    for value in model.graph.inputs:
        declared = (sizes or {}).get(value.name, value.type.shape)
        shape: list[Dim] = []
        for axis, dim in enumerate(declared or ()):
            # A name that repeats within one input is often only a placeholder, so it is not trusted.
            named = isinstance(dim, str) and dim not in (declared or ())[:axis]
            name = dim if named else (value.name, axis)
            shape.append(dim if isinstance(dim, int) else symbol(("input", name)))
        value.fact = completed_fact(Fact(value.type.dtype, None if declared is None else tuple(shape)), value)
    _infer_graph(model.graph, model)


def end_inference(model: Model) -> None:
    """Discards all facts and symbols of a model."""
    _forget_facts(model.graph)
    forget_symbols()


def _forget_facts(root: Graph) -> None:
    for graph in root.graphs():
        for value in graph.values():
            value.fact = None


def infer_node(node: Node, model: Model) -> list[Value]:
    """Updates the facts of a node's outputs and subgraphs from its inputs. Returns the outputs that changed."""
    if node.op == "Constant" and not node.domain:
        return []  # `fact_of` computes the fact of a constant on first use
    try:
        facts = _facts_of(node, model)
    except (ArithmeticError, AttributeError, GraphmillError, LookupError, TypeError, ValueError):
        facts = []  # the node is malformed or would fail, which is allowed in a branch that is never taken
    changed = []
    for value in node.outputs:
        old, new = value.fact, facts[value.port] if value.port < len(facts) else UNKNOWN
        if new == old:
            continue
        fact = completed_fact(new if old is None else merge_facts(new, old, value), value)
        if fact != old:
            value.fact = fact
            changed.append(value)
    always_runs = node.graph is model.graph
    if node.op in BOUNDING_OPS and always_runs and not node.domain and not is_too_new(node, model):
        learn_bounds(node)
    return changed


def merge_facts(new: Fact, old: Fact, value: Value) -> Fact:
    """Combines two true facts about one value. The old fact fills in what the new one leaves unknown."""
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
    if model.functions and model.function_of(node) is not None:
        return _call_facts(node, model)
    if is_too_new(node, model):
        _infer_bodies_alone(node, model)
        return [] if is_unknown_opset(node.domain, model.opsets[node.domain]) else infer_standard(node, model)
    if node.subgraphs:
        return _control_flow_facts(node, model)
    function = SHAPE_FUNCTIONS.get((node.domain, node.op))
    facts = None if function is None else function(node, model)
    return infer_standard(node, model) if facts is None else [facts] if isinstance(facts, Fact) else facts


def completed_fact(fact: Fact, value: Value) -> Fact:
    """Drops an impossible shape, and gives a symbol to each unknown element of a short integer vector."""
    dtype, shape, entries = fact
    if shape is None:
        return fact
    for dim in shape:
        if isinstance(dim, int) and not 0 <= dim < _MAX_SIZE:
            return Fact(dtype)
    if entries is None and len(shape) < 2 and is_trackable(dtype, sizes := fact.static_shape):
        return Fact(dtype, shape, tuple(own_entry(value, index, dtype) for index in range(sizes[0] if sizes else 1)))
    return fact


def _infer_graph(graph: Graph, model: Model) -> None:
    for node in graph.nodes:
        infer_node(node, model)


def _infer_body(body: Graph, inputs: Sequence[Fact], model: Model) -> list[Fact]:
    """Infers a subgraph or a function body from the facts of its inputs, and returns the facts of its outputs."""
    _forget_facts(body)
    for port, value in enumerate(body.inputs):
        value.fact = completed_fact(inputs[port] if port < len(inputs) else UNKNOWN, value)
    _infer_graph(body, model)
    return [fact_of(value) for value in body.outputs]


def _call_facts(call: Node, model: Model) -> list[Fact]:
    """Returns the facts of the outputs of a call to a local function."""
    body = expand_call(call, model)
    if body is None:
        return []
    results = _infer_body(body, [fact_of(value) for value in call.inputs], model)
    outer = {dim for value in call.inputs for dim in fact_of(value).shape or ()}
    return [_without_inner_symbols(outer, fact, value) for fact, value in zip(results, call.outputs, strict=False)]


def _without_inner_symbols(known: set[Dim], fact: Fact, value: Value) -> Fact:
    """Returns the fact with each dim that is neither a number nor `known` replaced by the value's own symbol.

    A function body is built again for each inference, so its inner symbols would differ every time.
    """
    if fact.shape is None:
        return Fact(fact.dtype)
    dims = (dim if isinstance(dim, int) or dim in known else own_dim(value, i) for i, dim in enumerate(fact.shape))
    return Fact(fact.dtype, tuple(dims))


def _control_flow_facts(node: Node, model: Model) -> list[Fact]:
    if node.is_op("If"):
        branches = [_infer_body(node.subgraphs[name], [], model) for name in ("then_branch", "else_branch")]
        return [_either(*triple) for triple in zip(*branches, node.outputs, strict=True)]
    if node.is_op("Loop"):
        return _loop_facts(node, model)
    if node.is_op("Scan") and model.opset >= 9:
        return _scan_facts(node, model)
    _infer_bodies_alone(node, model)
    return []


def _infer_bodies_alone(node: Node, model: Model) -> None:
    """Infers the subgraphs of an unknown op, with nothing known about their inputs."""
    for body in node.subgraphs.values():
        _infer_body(body, [], model)


def _either(first: Fact, second: Fact, value: Value) -> Fact:
    """Returns the fact of a value that has either the first fact or the second."""
    dtype = first.dtype or second.dtype
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return Fact(dtype)
    shape = tuple(
        dim if dim == other else own_dim(value, axis)
        for axis, (dim, other) in enumerate(zip(first.shape, second.shape, strict=True))
    )
    return Fact(dtype, shape)


def _loop_facts(node: Node, model: Model) -> list[Fact]:
    """Assumes that the carried values keep their shapes, and weakens that until a pass over the body confirms it."""
    body, first = node.subgraphs["body"], [fact_of(value) for value in node.inputs[2:]]
    # Making the assumption at each level of nested loops would take exponential time.
    nested = any(inner.is_op("Loop") for inner in body.all_nodes())
    carried = [Fact(fact.dtype, None if nested else fact.shape) for fact in first]
    while True:
        results = _infer_body(body, [Fact("int64"), Fact("bool"), *carried], model)[1:]
        weakened = [_either(*triple) for triple in zip(carried, results, body.inputs[2:], strict=False)]
        if weakened == carried:
            break
        carried = weakened
    finals = [_either(*triple) for triple in zip(first, carried, node.outputs, strict=False)]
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
