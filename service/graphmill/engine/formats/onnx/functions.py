"""Builds the graph that one call of a local function stands for."""

from collections.abc import Iterable, Mapping

from onnx import AttributeProto, GraphProto, NodeProto, ValueInfoProto

from graphmill.engine.formats.onnx.reader import GraphReader, bodies, standard_domain
from graphmill.engine.formats.onnx.writer import noted_value_infos, write_node
from graphmill.engine.ir import Graph, Model, Node
from graphmill.engine.ir.model import body_records
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ir.sorting import sort_graphs
from graphmill.engine.job import Limits
from graphmill.engine.ops.schemas import schema_at


def expand_call(call: Node, model: Model) -> Graph | None:
    """Returns the function's body, with the call's attributes filled in and its omitted inputs unconnected.

    Returns None if the body cannot replace the call, for example because an op in it has another meaning under
    the model's opsets.
    """
    function = model.function_of(call)
    if function is None or call.subgraphs or len(call.outputs) > len(function.output):
        return None
    opsets = {standard_domain(entry.domain): entry.version for entry in function.opset_import}
    if not all(_means_the_same(key[0], key[1], opsets, model) for key, _ in body_records(function)):
        return None
    record = NodeProto()
    write_node(call, record, model.ir_version, model.payloads)
    body = GraphProto(
        name=function.name,
        node=function.node,
        input=[ValueInfoProto(name=name) for name in function.input],
        output=[ValueInfoProto(name=name) for name in function.output],
        value_info=noted_value_infos(function.value_info),
    )
    _bind_attributes(body.node, {given.name: given for given in (*function.attribute_proto, *record.attribute)})
    graph = GraphReader(model, Limits(), (node.name for node in body.node)).read(body, {})
    for port, formal in enumerate(graph.inputs):
        if call.input(port) is ABSENT:
            graph.replace_uses(formal, ABSENT)
    sort_graphs(graph)
    return None if ABSENT in graph.outputs else graph


def _means_the_same(domain: str, op: str, opsets: Mapping[str, int], model: Model) -> bool:
    """Returns whether an op has the same version under the function's opsets and under the model's."""
    inner, outer = opsets.get(domain), model.opsets.get(domain)
    if inner is None or outer is None or inner == outer:
        return True
    ours, theirs = schema_at(op, inner, domain), schema_at(op, outer, domain)
    return ours is not None and theirs is not None and ours.since_version == theirs.since_version


def _bind_attributes(nodes: Iterable[NodeProto], given: Mapping[str, AttributeProto]) -> None:
    """Replaces each reference to an attribute of the function with the given attribute, or removes it."""
    for node in nodes:
        for attribute in list(node.attribute):
            name, reference = attribute.name, attribute.ref_attr_name
            if not reference:
                for _, body in bodies(attribute):
                    _bind_attributes(body.node, given)
            elif reference in given:
                attribute.CopyFrom(given[reference])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
