"""Finds what running a node does besides computing its outputs."""

from functools import lru_cache
from typing import Any

from graphmill.engine.ir.model import ONNX, Model, body_records
from graphmill.engine.ir.node import ABSENT, Node
from graphmill.engine.ops.domains.dialects import DIALECTS
from graphmill.engine.ops.entries import Effect, Trait
from graphmill.engine.ops.stateful import written_ports
from graphmill.engine.ops.table import has_trait, op_info


def is_task(node: Node) -> bool:
    """Checks whether a node launches work. Inputs, outputs, constants and variables do not."""
    return _launches_work(node.op, node.domain)


@lru_cache(maxsize=4096)
def _launches_work(op: str, domain: str) -> bool:
    return Trait.TASKLESS not in op_info(op, domain).traits


def effect_of(node: Node, model: Model) -> Effect:
    """Returns the strongest effect of a node, of its subgraphs and of the function that it calls."""
    effect = _own_effect(node, model)
    if node.subgraphs:
        body = (inner for inner in node.nested_nodes() if not _is_subgraph_boundary(inner))
        effect = max([effect, *(_own_effect(inner, model) for inner in body)])
    return effect


def nodes_on_weights(model: Model) -> set[Node]:
    """Returns the pure nodes that depend only on weights. A runtime can compute them once, when it loads the model."""
    found: set[Node] = set()
    for node in model.graph.all_nodes():
        reads = node.reads() if node.subgraphs else node.inputs
        for value in reads:
            if value.const is None and value.producer not in found and value is not ABSENT:
                break
        else:
            if reads and not node.control_predecessors and effect_of(node, model) is Effect.PURE:
                found.add(node)
    return found


def _is_subgraph_boundary(node: Node) -> bool:
    """Checks whether a node in a subgraph only passes values in or out."""
    return has_trait(node, Trait.INPUT) or (node.op == "NetOutput" and not is_task(node))


def _own_effect(node: Node, model: Model) -> Effect:
    if model.dialect != ONNX:
        return _stateful_effect(node, model.dialect)
    if model.functions and (function := model.function_of(node)) is not None:
        return _function_effect(function, model)
    if node.op == "Dropout" and node.domain == "":
        return Effect.PURE if _is_inference_dropout(node, model) else Effect.RANDOM
    return _onnx_effect(node.op, node.domain)


def _onnx_effect(op: str, domain: str) -> Effect:
    # An ONNX model may use the name of a stateful dialect as a custom domain, with ops of its own.
    return Effect.UNKNOWN if domain in DIALECTS else op_info(op, domain).effect


def _stateful_effect(node: Node, dialect: str) -> Effect:
    info = op_info(node.op, dialect)
    if Trait.VARIABLE in info.traits:
        return Effect.WRITES if node.reads() else Effect.READS
    if info.effect is Effect.READS:
        return Effect.READS
    if node.subgraphs and Trait.CONTROL_FLOW in info.traits:
        effect = Effect.PURE
    else:
        effect = Effect.WRITES if written_ports(node) else info.effect
    return max(effect, Effect.WRITES) if any(value.marks.assign_var_name for value in node.outputs) else effect


def _is_inference_dropout(node: Node, model: Model) -> bool:
    if model.opset < 7:
        return bool(node.attrs.get("is_test"))
    training = node.input(2)
    return training is ABSENT or (training.const is not None and not training.const.numpy().any())


def _function_effect(function: Any, model: Model) -> Effect:
    effect = Effect.PURE
    for key, record in body_records(function):
        if key in model.functions:
            effect = max(effect, _function_effect(model.functions[key], model))
        elif record.op_type == "Dropout" and (len(record.input) > 2 or model.opset < 7):
            effect = max(effect, Effect.RANDOM)
        else:
            effect = max(effect, _onnx_effect(record.op_type, key[0]))
    return effect
