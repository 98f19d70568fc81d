"""What running a node does besides computing its outputs. Only pure nodes are folded, merged or dropped."""

from enum import IntEnum
from functools import cache
from typing import Any

from graphmill.engine.ir.model import ONNX, Model, body_records
from graphmill.engine.ir.node import ABSENT, Node
from graphmill.engine.ops import stateful as ops


class Effect(IntEnum):
    """In rising order, so that a body has the greatest effect of its nodes."""

    PURE = 0
    RANDOM = 1
    READS = 2
    WRITES = 3
    UNKNOWN = 4


_ONNX_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_PURE_VENDOR_OPS = {
    *("Attention", "BiasGelu", "DequantizeLinear", "DynamicQuantizeMatMul", "EmbedLayerNormalization", "FastGelu"),
    *("FusedConv", "FusedGemm", "FusedMatMul", "Gelu", "MatMulIntegerToFloat", "MatMulNBits", "QuantizeLinear"),
    *("QuickGelu", "RotaryEmbedding", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
}
_BOUNDARY = ops.INPUTS | {"NetOutput"}
"""In a subgraph these only pass values in and out."""


def is_task(node: Node) -> bool:
    """Whether a node launches work, unlike an input, an output, a constant or a variable."""
    if node.domain in ops.DIALECTS:
        return node.op not in ops.TASKLESS
    return not node.is_op("Constant")


def effect_of(node: Node, model: Model) -> Effect:
    """A call or a control-flow node has the effects of its body too."""
    effect = _own_effect(node, model)
    if node.subgraphs:
        body = (inner for inner in node.nested_nodes() if not ops.is_in(inner, _BOUNDARY))
        effect = max([effect, *(_own_effect(inner, model) for inner in body)])
    return effect


def _own_effect(node: Node, model: Model) -> Effect:
    if model.dialect != ONNX:
        return _stateful_effect(node)
    if (function := model.function_of(node)) is not None:
        return _function_effect(function, model)
    if node.is_op("Dropout"):
        return Effect.PURE if _is_inference_dropout(node, model) else Effect.RANDOM
    return _onnx_effect(node.domain, node.op)


def _stateful_effect(node: Node) -> Effect:
    if node.op in ops.VARIABLES:
        return Effect.WRITES if node.reads() else Effect.READS
    if node.op in ops.INPUTS or node.op == "ReadVariableOp":
        return Effect.READS
    if node.op in ops.PURE or (node.subgraphs and node.op in ops.CONTROL_FLOW):
        effect = Effect.PURE
    elif node.op == "NetOutput" or ops.written_ports(node):
        effect = Effect.WRITES
    else:
        effect = Effect.RANDOM if node.op in ops.RANDOM else Effect.UNKNOWN
    return max(effect, Effect.WRITES) if any(value.marks.assign_var_name for value in node.outputs) else effect


def _is_inference_dropout(node: Node, model: Model) -> bool:
    if model.opset < 7:
        return bool(node.attrs.get("is_test"))
    training = node.input(2)
    return training is ABSENT or (training.const is not None and not training.const.numpy().any())


@cache
def _onnx_effect(domain: str, op: str) -> Effect:
    from onnx import defs  # the other dialects need not load it

    if domain == "" and op in _ONNX_RANDOM:
        return Effect.RANDOM
    if domain == "com.microsoft":
        return Effect.PURE if op in _PURE_VENDOR_OPS else Effect.UNKNOWN
    return Effect.PURE if domain in ("", "ai.onnx.ml") and defs.has(op, domain) else Effect.UNKNOWN


def _function_effect(function: Any, model: Model) -> Effect:
    effect = Effect.PURE
    for key, record in body_records(function):
        if key in model.functions:
            effect = max(effect, _function_effect(model.functions[key], model))
        elif record.op_type == "Dropout" and (len(record.input) > 2 or model.opset < 7):
            effect = max(effect, Effect.RANDOM)
        else:
            effect = max(effect, _onnx_effect(key[0], record.op_type))
    return effect
