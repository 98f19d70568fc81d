"""Looks up the schemas of the ONNX standard."""

from functools import cache

from onnx import defs

from graphmill.engine.ir import Model, Node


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
