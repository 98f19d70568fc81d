"""Turns the ways in which exporters hide weights into plain constants that layers read."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np

from graphmill.engine.compress.editing import Editor
from graphmill.engine.compress.layers import is_read_as_weight, is_weight
from graphmill.engine.formats.onnx.types import DTYPE_CODES
from graphmill.engine.ir import Model, Node, Tensor, Value
from graphmill.engine.ir.model import body_records, called_functions
from graphmill.engine.rules.opsets.editing import inline_call
from graphmill.engine.spec.target import TargetSpec
from graphmill.engine.targets import Target

_LAYER_OPS = "Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Gather", "LSTM", "GRU", "RNN"


def freeze_weights(model: Model, fed: Collection[str]) -> list[str]:
    """Old exports list their weights as inputs too. Returns the names of those that are constants from now on.

    A single number, such as a threshold, and an input that the samples feed, are meant to be set, and stay inputs.
    """
    graph = model.graph
    frozen = [value for value in graph.inputs if value.default and value.default.size > 1 and value.name not in fed]
    if not any(is_weight(value.default) for value in frozen):
        return []
    graph.inputs, model.ir_version = [value for value in graph.inputs if value not in frozen], max(model.ir_version, 4)
    for value in frozen:
        graph.add_constant(value).const, value.default = value.default, None
    return [value.name for value in frozen]


def inlined(model: Model, target: Target) -> Model:
    """Inlines the local functions that hold layers, since each call needs its own forms and ranges."""

    def holds_layers(node: Node) -> bool:
        if target.lists(target.qualified_name(node.domain, node.op)):
            return False  # the target has a kernel for the whole function
        bodies = (model.functions[key] for key in called_functions(model, [node]))
        return any(op in _LAYER_OPS for body in bodies for (_, op, _), _ in body_records(body))

    if not model.functions or not any(map(holds_layers, model.graph.all_nodes())):
        return model
    editor = Editor(model)
    pending = list(editor.model.graph.all_nodes())
    while sum(inline_call(node, editor.rewrite) for node in pending if node.graph is not None and holds_layers(node)):
        pending = list(editor.model.graph.all_nodes())  # the bodies may hold further calls
    called = called_functions(editor.model, editor.model.graph.all_nodes())
    editor.model.functions = {key: model.functions[key] for key in called}
    return editor.finish()


def with_casts_folded(model: Model, folder: Path) -> Model:
    """Turns each weight that is stored in half precision, and cast to float32 for its layers, into that float32."""
    casts = {
        node: stored
        for node in model.graph.all_nodes()
        if node.is_op("Cast") and node.attrs["to"] == DTYPE_CODES["float32"]
        if (stored := node.inputs[0].const) and is_weight(stored) and is_read_as_weight(node.output, stored.shape)
    }
    if not casts:
        return model
    editor = Editor(model, folder=folder)

    def fold(cast: Node, stored: Tensor) -> None:
        editor.rewrite.replace(editor.node(cast), [editor.rewrite.constant(stored.numpy().astype("float32"))])

    for cast, stored in casts.items():
        editor.attempt(cast, partial(fold, cast, stored))
    return editor.finish()


def with_tied_transposes(model: Model, target: TargetSpec | None) -> Model:
    """Replaces each matrix that is the transpose of another with a Transpose, as the two are one shared weight."""
    seen, pairs = dict[tuple[object, ...], Value](), []
    for value in model.graph.constants:
        if value.const is not None and is_weight(value.const) and len(value.const.shape) == 2 and value.uses:
            matrix = value.const.numpy()
            other = seen.get((matrix.shape[::-1], matrix[:, 0].tobytes()))
            if other is not None and other.const is not None and np.array_equal(other.const.numpy().T, matrix):
                pairs.append((value, other))
            else:
                seen[matrix.shape, matrix[0].tobytes()] = value
    if not pairs:
        return model
    editor = Editor(model, target)

    def tie(value: Value, other: Value) -> None:
        editor.rewrite.graph = editor.model.graph
        transposed = editor.rewrite.op("Transpose", editor.values[other], perm=[1, 0])
        editor.rewrite.replace_value(editor.values[value], transposed)

    for value, other in pairs:
        editor.attempt(value.readers[0].within(model.graph) or model.graph.sink, partial(tie, value, other))
    return editor.finish()
