"""Joins a generator's models into one, which follows a whole text in one pass and returns the logits on the way.

A search can treat it like any model. An error in the encoder then counts by what it does to the text.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from graphmill.engine.formats.onnx.binding import bind_names
from graphmill.engine.ir import Graph, Model, Node, Tensor, TensorType, Value
from graphmill.engine.ir.copying import ValueMap, copy_model, copy_nodes, copy_value
from graphmill.engine.ir.naming import Names
from graphmill.engine.rules.opsets.raising import raise_opset
from graphmill.engine.workload.generation import CACHE_SWITCH, DECODER, ENCODER_MASK, ENCODER_STATES, Generator

ENCODER = "encoder/"
"""The names of the encoder's nodes and weights get this in front, as those of the decoder get `DECODER`."""
_OPSET_WITH_SLICE_INPUTS = 10


def joined(generator: Generator, encoder: Model | None, decoder: Model) -> Model:
    """Returns the model that takes `Generator.feed`. The decoder is the one for the first step."""
    opset = max(decoder.opset, encoder.opset if encoder else 0, _OPSET_WITH_SLICE_INPUTS)
    encoder, decoder = encoder and _at_opset(encoder, opset), _at_opset(decoder, opset)
    joiner, known = _Joiner(), dict[str, Value]()
    if encoder:
        states = next(iter(joiner.add(encoder, ENCODER, "", {}).values()))
        mask = next((value for value in joiner.graph.inputs if value.name == "attention_mask"), None)
        known = {ENCODER_STATES: states} | ({ENCODER_MASK: mask} if mask else {})
    joiner.return_spans(joiner.add(decoder, DECODER, DECODER, known)["logits"], generator.spans(1, 1))
    other = encoder or decoder
    model = replace(
        decoder,
        graph=joiner.graph,
        opsets=other.opsets | decoder.opsets,
        functions=other.functions | decoder.functions,
        ir_version=max(other.ir_version, decoder.ir_version, 4),
    )
    bind_names(model)
    return model


class _Joiner:
    def __init__(self) -> None:
        self.graph, self._names, self._copies = Graph("generator"), Names(), ValueMap()

    def add(self, model: Model, prefix: str, input_prefix: str, known: dict[str, Value]) -> dict[str, Value]:
        """Copies a model, some of whose inputs are `known` values, and returns its outputs by name."""
        for value in model.graph.inputs:
            self._copies[value] = known.get(value.name) or self.graph.add_input(copy_value(value))
            if value.name not in known:
                _rename(self._copies[value], input_prefix)
        outputs = self._add_body(model.graph, prefix)
        return {slot.name: value for slot, value in zip(model.graph.output_slots, outputs, strict=True)}

    def return_spans(self, logits: Value, names: Iterable[str]) -> None:
        graph, axes = self.graph, Tensor.of(np.array([1], "int64"))
        axis, outputs = graph.add_constant(Value("position_axis", axes.type, axes)), []
        for name in names:
            ends = [graph.add_input(Value(f"{name}/{end}", TensorType("int64", (1,)))) for end in ("start", "end")]
            outputs.append(graph.add(Node(name, "Slice", [logits, *ends, axis], [Value(name)])).output)
        dtype = logits.type.dtype or "float32"
        graph.set_outputs(outputs, [Value(value.name, TensorType(dtype, (None,) * 3)) for value in outputs])
        for unread in [value for value in graph.constants if not value.uses]:
            graph.remove_constant(unread)

    def _add_body(self, source: Graph, prefix: str) -> list[Value]:
        """Of a merged decoder, only the branch without a cache is copied, so that each weight has one reader."""
        copies = self._copies
        for value in source.constants:
            copies[value] = self.graph.add_constant(copy_value(value))
            copies[value].name = prefix + value.name
        for node in source.nodes:
            if node.is_op("If") and node.inputs[0].name == CACHE_SWITCH:
                copies |= zip(node.outputs, self._add_body(node.subgraphs["else_branch"], prefix), strict=True)
                continue
            (copy,) = copy_nodes([node], copies)
            copy.name = self._names.fresh(prefix + node.name)
            if any(isinstance(value, Tensor) for value in node.attrs.values()):
                copy.source = None  # its record refers to the large tensors of its own model
            for value in copy.outputs:
                _rename(value, prefix)
            self.graph.add(copy)
        for value, slot in zip(source.outputs, source.output_slots, strict=True):
            copies[value].type = copies[value].type if copies[value].type.dtype else TensorType(slot.type.dtype)
        return [copies[value] for value in source.outputs]


def _rename(value: Value, prefix: str) -> None:
    """Dims are renamed too. Both models may have a `sequence_length`, and a runtime would take the two as equal."""
    shape = value.type.shape and tuple(prefix + dim if isinstance(dim, str) else dim for dim in value.type.shape)
    value.name, value.type, value.source = value.name and prefix + value.name, replace(value.type, shape=shape), None


def _at_opset(model: Model, opset: int) -> Model:
    if model.opset < opset:
        raise_opset(model := copy_model(model), opset)
    return model
