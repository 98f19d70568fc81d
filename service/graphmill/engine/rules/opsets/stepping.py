"""Takes one node down to an older opset, through each version of its op in turn."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from onnx import helper

from graphmill.engine.ir import Graph, Model, Node
from graphmill.engine.ir.copying import ValueMap, copy_nodes, copy_value
from graphmill.engine.ops import ML
from graphmill.engine.ops.schemas import default_of, is_unknown_opset, required_of, schema_at
from graphmill.engine.rewrite.legality import signature_at
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.opsets.downgrades.compatible import COMPATIBLE
from graphmill.engine.rules.opsets.downgrades.declaring import CONVERSIONS, Downgrade, InexpressibleError
from graphmill.engine.rules.opsets.editing import editing, unlimited_rewriter
from graphmill.engine.rules.opsets.older_dtypes import fit_dtypes
from graphmill.engine.shapes.facts import fact_of, has_large_constant, kind_of

RULE_NAME = "lower_opset"


@cache
def versions_at(opset: int) -> dict[str, int]:
    """Returns the version of each standard domain in the first ONNX release that has this opset."""
    release = next((row for row in helper.VERSION_TABLE if row[2] >= opset), helper.VERSION_TABLE[-1])
    return {"": opset, ML: release[3]}


def has_changed(op: str, domain: str, old: int, opset: int) -> bool:
    """Checks whether an op, as it is at version `old` of its domain, is newer than a runtime of this opset."""
    schema = schema_at(op, old, domain) if domain in versions_at(opset) else None
    return schema is not None and schema.since_version > versions_at(opset)[domain]


def needs_conversion(node: Node, model: Model, opset: int) -> bool:
    return has_changed(node.op, node.domain, model.opsets.get(node.domain, 0), opset) and not model.function_of(node)


def opset_check(model: Model, opset: int) -> Callable[[Node], str | None]:
    """Returns `why_not_at_opset` for one model. It tries the conversion only once for nodes that are alike."""
    reasons: dict[Hashable, str | None] = {}

    def check(node: Node) -> str | None:
        if node.subgraphs or has_large_constant(node) or not needs_conversion(node, model, opset):
            return why_not_at_opset(node, model, opset)
        if (kind := (model.opset, kind_of(node))) not in reasons:
            reasons[kind] = why_not_at_opset(node, model, opset)
        return reasons[kind]

    return check


def why_not_at_opset(node: Node, model: Model, opset: int) -> str | None:
    """Returns why a node cannot be expressed at an older opset, or None if it can. The node is not changed."""
    if node.domain in versions_at(opset) and is_unknown_opset(node.domain, own := model.opsets.get(node.domain, 0)):
        return f"it is not known what {node.op} means at opset {own}"
    if not needs_conversion(node, model, opset):
        return None
    # The conversion is tried on a copy. Its graph is not the model's main graph, so inference learns nothing from it.
    trial = replace(model, graph=Graph(), opsets=dict(model.opsets), ir_version=max(model.ir_version, 4))
    try:
        step_down(_isolated_copy(node), unlimited_rewriter(trial, RULE_NAME), opset)
    except InexpressibleError as error:
        return str(error)
    return None


def step_down(node: Node, rewrite: Rewriter, opset: int) -> None:
    """Converts a node, and the nodes that its conversions add, from the model's opset to an older one."""
    old, wanted = dict(rewrite.model.opsets), versions_at(opset)
    pending = [(node, old[node.domain])]
    while pending:
        current, version = pending.pop()
        domain = current.domain
        schema = schema_at(current.op, version, domain)
        if current.graph is None or schema is None:
            continue
        is_last = schema.since_version <= wanted[domain]
        version = wanted[domain] if is_last else schema.since_version - 1
        with _editing_at(rewrite, current, version) as made:
            if not is_last:
                _convert(Downgrade(current, rewrite, schema.since_version))
            elif signature := signature_at(current.op, version, domain):
                fit_dtypes(current, rewrite, signature, old[domain])
        pending += [(member, version) for member in (made if is_last else [*made, current])]


@contextmanager
def _editing_at(rewrite: Rewriter, node: Node, version: int) -> Iterator[list[Node]]:
    """Makes one rewrite in the forms of an older opset. The yielded list holds the new nodes afterwards."""
    opsets, made = rewrite.model.opsets, list[Node]()
    newest, root = opsets[node.domain], (node.graph or rewrite.graph).root
    opsets[node.domain] = rewrite.opset = version
    root.journal, existing = rewrite.journal, {node, *(reader for value in node.outputs for reader in value.readers)}
    try:
        with editing(rewrite, node):
            yield made
            made += [member for member in dict.fromkeys(rewrite.journal.changed) if member not in existing]
    finally:
        opsets[node.domain], root.journal = newest, None


def _convert(change: Downgrade) -> None:
    node, key = change.node, (change.node.op, change.version)
    older = signature_at(node.op, change.version - 1, node.domain)
    if key not in CONVERSIONS and key not in COMPATIBLE:
        if older is None:
            raise InexpressibleError(f"there is no {node.op} before {node.domain or 'opset'} {change.version}")
        raise InexpressibleError(f"{node.op} changed in opset {change.version}, and that change cannot be undone")
    for convert in CONVERSIONS.get(key, ()):
        if node.graph is not None:
            convert(change)
    required = required_of(node.op, change.version - 1, node.domain)
    if node.graph is None or older is None or required is None:
        return
    for name, content in node.attrs.items():
        if name not in older.attributes:
            if content != default_of(node.op, change.version, node.domain, name):
                change.refuse(f"{name}={content!r:.40}")
            change.edit(**{name: None})
    if len(node.inputs) not in required[0]:
        change.edit()  # this drops the unconnected ports at the end
    if len(node.inputs) not in required[0] or len(node.outputs) not in required[1]:
        change.refuse(f"{len(node.inputs)} inputs and {len(node.outputs)} outputs")


def _isolated_copy(node: Node) -> Node:
    """Returns a copy of a node in a graph of its own, whose values have the same facts and constants."""
    graph = Graph()
    mapping: ValueMap = {value: graph.add_constant(copy_value(value)) for value in dict.fromkeys(node.reads())}
    (copy,) = copy_nodes([node], mapping)
    for original, value in mapping.items():
        value.fact = fact_of(original)
    graph.add(copy)
    graph.set_outputs([mapping[value] for value in node.outputs if value.uses])
    return copy
