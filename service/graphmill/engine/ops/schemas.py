"""Looks up the schemas of the ONNX standard, and tells which versions of its ops the engine knows."""

from functools import cache
from typing import Any

from onnx import defs, helper

from graphmill.engine.ir import Model, Node
from graphmill.engine.ops.table import REVIEWED_OPSETS, op_info


@cache
def schema_at(op: str, opset: int, domain: str = "") -> defs.OpSchema | None:
    return defs.get_schema(op, opset, domain) if 0 < opset < 2**31 and defs.has(op, opset, domain) else None


def schema_of(node: Node, model: Model) -> defs.OpSchema | None:
    return schema_at(node.op, model.opsets.get(node.domain, 0), node.domain)


@cache
def required_of(op: str, opset: int, domain: str) -> tuple[range, range, tuple[int, ...], tuple[str, ...]] | None:
    """Returns an op's allowed input counts, allowed output counts, required input ports and required attributes."""
    schema = schema_at(op, opset, domain)
    if schema is None:
        return None
    optional = defs.OpSchema.FormalParameterOption.Optional
    return (
        range(schema.min_input if op != "Loop" else 0, schema.max_input + 1),
        range(max(schema.min_output, 1), schema.max_output + 1),
        tuple(port for port, formal in enumerate(schema.inputs[: schema.min_input]) if formal.option != optional),
        tuple(name for name, attribute in schema.attributes.items() if attribute.required),
    )


@cache
def default_of(op: str, opset: int, domain: str, name: str) -> Any:
    schema = schema_at(op, opset, domain)
    attribute = None if schema is None else schema.attributes.get(name)
    if attribute is None or not attribute.default_value.type:
        return None
    content = helper.get_attribute_value(attribute.default_value)
    return content.decode() if isinstance(content, bytes) else content


def is_too_new(node: Node, model: Model) -> bool:
    """Checks whether a node's op is newer than the last version of it that the op table records."""
    return _is_too_new(node.op, node.domain, model.opsets.get(node.domain, 0))


def is_unknown_opset(domain: str, opset: int) -> bool:
    """Checks whether an opset is so new that there is no telling which ops it changed."""
    return domain in REVIEWED_OPSETS and opset > _newest_defined(domain)


@cache
def _newest_defined(domain: str) -> int:
    """Returns the newest opset of the installed onnx or, for a domain that it does not define, of the op table."""
    newest: int = defs.C.schema_version_map().get(domain, (1, REVIEWED_OPSETS[domain]))[1]
    return newest


@cache
def _is_too_new(op: str, domain: str, opset: int) -> bool:
    if domain not in REVIEWED_OPSETS:
        return False
    if is_unknown_opset(domain, opset):
        return True
    last = op_info(op, domain).last_version or REVIEWED_OPSETS[domain]
    return opset > last and (schema := schema_at(op, opset, domain)) is not None and schema.since_version > last
