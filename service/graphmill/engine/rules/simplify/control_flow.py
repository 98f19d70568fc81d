"""Simplifies If, Loop and Scan, and calls of local functions."""

from collections.abc import Sequence
from typing import Any

from graphmill.engine.formats.onnx.functions import expand_call
from graphmill.engine.ir import Graph, Node, Value
from graphmill.engine.ir.copying import copy_graph
from graphmill.engine.ir.sorting import stable
from graphmill.engine.ops import Effect
from graphmill.engine.ops.effects import effect_of
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.shapes.facts import fact_of
from graphmill.engine.shapes.preconditions import cannot_run


@rule("If", min_opset=1)
def inline_constant_if(node: Node, rewrite: Rewriter) -> list[Value] | None:
    """Replaces an If whose condition is the same in every run with the branch that it takes."""
    condition = fact_of(node.inputs[0]).ints
    if condition is None or len(condition) != 1:
        return None
    return _inlined(node, node.subgraphs["then_branch" if condition[0] else "else_branch"], rewrite)


@rule("If")
def remove_impossible_branch(node: Node, rewrite: Rewriter) -> list[Value] | None:
    """Replaces an If with one of its branches, if the other cannot run at the known shapes.

    Runtimes refuse to load such a branch once they can see those shapes, as after pinning or folding.
    """
    possible = [branch for branch in node.subgraphs.values() if not cannot_run(branch)]
    return _inlined(node, possible[0], rewrite) if len(possible) == 1 < len(node.subgraphs) else None


def _inlined(node: Node, branch: Graph, rewrite: Rewriter) -> list[Value] | None:
    return rewrite.inline(branch) if len(branch.outputs) == len(node.outputs) and not branch.inputs else None


@rule("*", when=lambda outline: outline.domain != "", min_opset=1)
def inline_functions(node: Node, rewrite: Rewriter) -> list[Value] | None:
    """Replaces calls of local functions with their bodies, if the model then ends with fewer nodes."""
    function = rewrite.model.function_of(node)
    if function is None or (body := expand_call(node, rewrite.model)) is None:
        return None
    key = ("inlined", function.domain, function.name, function.overload)
    results = rewrite.inline(body, node.inputs)[: len(node.outputs)]
    if key not in rewrite.notes:  # the first copy takes the place of the definition
        rewrite.notes[key] = True
        rewrite.budget.pending = 0
    for entry in function.opset_import:
        rewrite.model.opsets.setdefault("" if entry.domain == "ai.onnx" else entry.domain, entry.version)
    return results


@rule("If")
def remove_unused_if_outputs(node: Node, rewrite: Rewriter) -> list[Value | None] | None:
    """Drops the outputs of an If that nothing reads, or that are the same outer value in both branches."""
    branches = list(node.subgraphs.values())
    if any(len(branch.outputs) != len(node.outputs) for branch in branches):
        return None
    results = [_shared_outer_value(branches, port) for port in range(len(node.outputs))]
    kept = [port for port, value in enumerate(node.outputs) if value.uses and results[port] is None]
    if len(kept) == len(node.outputs) or not (kept or effect_of(node, rewrite.model) is Effect.PURE):
        return None
    if not kept:
        return results
    trimmed = {name: _trimmed(branch, [], kept) for name, branch in node.subgraphs.items()}
    computed = dict(zip(kept, rewrite.node("If", node.inputs, {}, len(kept), trimmed).outputs, strict=True))
    return [computed.get(port, value) for port, value in enumerate(results)]


def _shared_outer_value(branches: list[Graph], port: int) -> Value | None:
    results = [branch.outputs[port] for branch in branches]
    first, second = (node.inputs[0] if (node := value.produced_by("Identity")) else value for value in results)
    return first if first is second else None


@rule("Loop")
def remove_unused_loop_values(node: Node, rewrite: Rewriter) -> list[Value | None] | None:
    """Drops the carried values and scan outputs of a Loop that no result depends on."""
    body, carried = node.subgraphs["body"], len(node.inputs) - 2
    if carried < 0 or len(body.inputs) != carried + 2 or len(body.outputs) != len(node.outputs) + 1:
        return None
    kept = _needed_ports(node, body, body.inputs[2:], body.outputs[1:], body.outputs[:1], rewrite)
    if len(kept) in (0, len(node.outputs)):
        return None
    if kept[0] >= carried and rewrite.opset < 11:
        return None  # a Loop of these opsets must carry at least one value
    inputs = [0, 1, *(port + 2 for port in kept if port < carried)]
    return _rebuilt_loop(rewrite, node, inputs, kept, {}, _trimmed(body, inputs, [0, *(port + 1 for port in kept)]))


@rule("Scan", min_opset=9)
def remove_unused_scan_values(node: Node, rewrite: Rewriter) -> list[Value | None] | None:
    """Drops the states and scan outputs of a Scan that no result depends on."""
    body, states = node.subgraphs["body"], len(node.inputs) - node.attrs["num_scan_inputs"]
    if len(body.inputs) != len(node.inputs) or len(body.outputs) != len(node.outputs):
        return None
    kept = _needed_ports(node, body, body.inputs[:states], body.outputs, [], rewrite)
    if len(kept) in (0, len(node.outputs)):
        return None
    inputs = [*(port for port in kept if port < states), *range(states, len(node.inputs))]
    attrs = dict(node.attrs)
    for name in {"scan_output_axes", "scan_output_directions"} & attrs.keys():
        attrs[name] = [attrs[name][port - states] for port in kept if port >= states] or None
    return _rebuilt_loop(rewrite, node, inputs, kept, attrs, _trimmed(body, inputs, kept))


def _needed_ports(
    node: Node, body: Graph, carried: list[Value], results: list[Value], always: list[Value], rewrite: Rewriter
) -> list[int]:
    """Returns the outputs that are read, and the carried values that they or an effect need in a later iteration."""
    needed = {port for port, value in enumerate(node.outputs) if value.uses}
    if len(needed) == len(node.outputs):
        return sorted(needed)
    ports = {value: port for port, value in enumerate(carried)}
    effects = [inner for inner in body.nodes if effect_of(inner, rewrite.model) is not Effect.PURE]
    pending = [*always, *(results[port] for port in needed), *(value for inner in effects for value in inner.reads())]
    seen: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in seen and value.graph is body:
            seen.add(value)
            if value in ports:
                needed.add(ports[value])
                pending.append(results[ports[value]])
            elif value.producer is not None:
                pending.extend(value.producer.reads())
    return sorted(needed)


def _trimmed(body: Graph, inputs: Sequence[int], outputs: Sequence[int]) -> Graph:
    """Returns a copy with only these inputs and outputs, and without the nodes that depend on the other inputs."""
    copy = copy_graph(body)
    copy.set_outputs([copy.outputs[port] for port in outputs], [copy.output_slots[port] for port in outputs])
    gone = {value for port, value in enumerate(copy.inputs) if port not in inputs}
    copy.inputs = [copy.inputs[port] for port in inputs]
    dependent = []
    for inner in stable(copy):
        if gone.intersection(inner.reads()):
            gone.update(inner.outputs)
            dependent.append(inner)
    for inner in reversed(dependent):
        copy.erase(inner)
    return copy


def _rebuilt_loop(
    rewrite: Rewriter, node: Node, inputs: list[int], outputs: list[int], attrs: dict[str, Any], body: Graph
) -> list[Value | None]:
    """Adds a Loop or Scan with only these ports, and returns its outputs at the ports that they had before."""
    loop = rewrite.node(node.op, [node.inputs[port] for port in inputs], attrs, len(outputs), {"body": body})
    by_port = dict(zip(outputs, loop.outputs, strict=True))
    return [by_port.get(port) for port in range(len(node.outputs))]
