"""Finds the tensors that must change their dtype together, and changes it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from graphmill.engine.formats.onnx.binding import bind_names
from graphmill.engine.formats.onnx.types import DTYPE_CODES
from graphmill.engine.ir import Model, Node, Tensor, Value
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.ir.dtypes import FLOATS, INTEGERS, largest_float, smallest_float
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.legality import signature_at, typed_ports
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.spill import Spill
from graphmill.engine.rules.opsets.editing import unlimited_rewriter
from graphmill.engine.rules.widening import cast_to
from graphmill.engine.runtime.kernels import has_kernel_for
from graphmill.engine.shapes.facts import Fact, dtype_of, fact_of
from graphmill.engine.shapes.inference import end_inference, infer_model

Use = tuple[Node, int]
_KEEP_THEIR_DTYPES = ("BitCast", "DequantizeLinear", "OneHot", "Optional", "QuantizeLinear", "Random", "Sequence")
"""Parts of op names. These ops depend on the bits, put the dtype into a container, or run only a few combinations."""


@dataclass(eq=False)
class Group:
    """Tensors that the ops between them force to have one dtype."""

    values: dict[Value, None] = field(default_factory=dict)
    """The computed tensors. Constants are not among them, since each reader can get a copy."""
    made: dict[Value, None] = field(default_factory=dict)
    """Those of `values` whose producer can make the new dtype. The others need a Cast behind them."""
    uses: dict[Use, None] = field(default_factory=dict)
    """The input ports that take the new dtype. Any other reader needs a Cast back."""

    @property
    def constants(self) -> list[Value]:
        read = (node.inputs[port] for node, port in self.uses)
        return list(dict.fromkeys(value for value in read if value.const is not None))

    @property
    def nodes(self) -> list[Node]:
        """The nodes that read or write the new dtype."""
        found = (*(value.producer for value in self.made), *(node for node, _ in self.uses))
        return list(dict.fromkeys(node for node in found if node is not None and not node.is_sink))

    def other_uses(self, value: Value) -> list[Use]:
        return [use for use in value.uses if use not in self.uses]


def find_groups(model: Model, old: str, new: str) -> list[Group]:
    """Returns the groups of tensors of dtype `old` that could have dtype `new`, across all subgraphs."""
    group_of: dict[Value, Group] = {}
    of_constants: list[Group] = []  # such as the exponent of a Pow, whose dtype is its own
    for node in model.graph.all_nodes():
        if node.domain or old not in map(dtype_of, (*node.inputs, *node.outputs)) or model.function_of(node):
            continue
        for uses, made in tied_ports(node, model.opset, new):
            read = [reader.inputs[port] for reader, port in uses]
            if {dtype_of(value) for value in (*read, *made)} != {old}:
                continue
            values = [value for value in (*read, *made) if value.const is None]
            if not values and old in FLOATS:
                of_constants.append(Group(uses=dict.fromkeys(uses)))
                continue
            parts = [group_of[value] for value in values if value in group_of]
            group = max(parts, key=lambda part: len(part.values), default=None) or Group()
            for part in (*dict.fromkeys(parts), Group(dict.fromkeys(values), dict.fromkeys(made), dict.fromkeys(uses))):
                if part is not group:
                    group.values |= part.values
                    group.made |= part.made
                    group.uses |= part.uses
                    group_of.update(dict.fromkeys(part.values, group))
    return [*dict.fromkeys(group_of.values()), *of_constants]


def tied_ports(node: Node, opset: int, new: str) -> Iterator[tuple[list[Use], list[Value]]]:
    """Yields the sets of input ports and results that must have one dtype, if the op allows them dtype `new`."""
    if node.subgraphs:
        yield from _control_flow_ties(node, opset)
        return
    signature = signature_at(node.op, opset, "")
    if signature is None or node.op == "Constant" or any(part in node.op for part in _KEEP_THEIR_DTYPES):
        return
    ties: dict[str | None, tuple[list[Use], list[Value]]] = {}
    for index, (port, value) in enumerate(typed_ports(signature.inputs, node.inputs)):
        if value is not ABSENT and new in port.dtypes:
            ties.setdefault(port.group, ([], []))[0].append((node, index))
    for port, value in typed_ports(signature.outputs, node.outputs):
        if new in port.dtypes and (port.group in ties or node.op in ("Cast", "ConstantOfShape")):
            ties.setdefault(port.group, ([], []))[1].append(value)
    # ONNX Runtime runs float16 on its float32 kernels.
    if node.op == "Cast" or has_kernel_for(node.op, "float32" if new == "float16" else new, opset):
        yield from ties.values()


def _control_flow_ties(node: Node, opset: int) -> Iterator[tuple[list[Use], list[Value]]]:
    if node.op == "If":
        for value in node.outputs:
            yield [(branch.sink, value.port) for branch in node.subgraphs.values()], [value]
    elif node.op == "Loop" or (node.op == "Scan" and opset >= 9):
        body = node.subgraphs["body"]
        first_input, first_result = (2, 1) if node.op == "Loop" else (0, 0)
        carried = len(node.inputs) - first_input - node.attrs.get("num_scan_inputs", 0)
        if len(body.outputs) != first_result + len(node.outputs) or len(body.inputs) != len(node.inputs):
            return
        for value in node.outputs[:carried]:
            port = first_input + value.port
            yield [(node, port), (body.sink, first_result + value.port)], [body.inputs[port], value]
        for value in node.outputs[carried:]:
            yield [(body.sink, first_result + value.port)], [value]
        for port in range(first_input + carried, len(node.inputs)):
            yield [(node, port)], [body.inputs[port]]


def change_dtype(group: Group, rewrite: Rewriter, new: str) -> None:
    """Gives a group another dtype in place, with Casts where it meets ports that keep the old one."""
    graph, nodes = rewrite.model.graph, group.nodes
    converted: dict[tuple[Value, object], Value] = {}
    for node, port in group.uses:
        if (value := node.inputs[port]) not in group.made:
            if (key := (value, node.graph)) not in converted:
                _place_at(rewrite, node)
                converted[key] = _converted(value, rewrite, new)
            graph.set_input(node, port, converted[key])
        if node.is_sink and node.graph is not None:
            _declare(rewrite, node.graph.output_slots[port], new)
    for value in group.made:
        old, readers = fact_of(value), group.other_uses(value)
        _make_in(value, rewrite, new)
        restored: dict[object, Value] = {}
        for node, port in readers:
            if node.graph not in restored:
                _place_at(rewrite, node)
                restored[node.graph] = cast_to(rewrite, value, old.dtype or new)
            graph.set_input(node, port, restored[node.graph])
    for node in nodes:
        graph.update(node, "changed_by", rewrite.rule_name)
        if node.op == "Cast" and node.graph is not None and dtype_of(node.inputs[0]) == dtype_of(node.output):
            rewrite.replace(node, node.inputs)


def _place_at(rewrite: Rewriter, reader: Node) -> None:
    if reader.is_sink and reader.graph is not None:
        rewrite.begin(reader.graph, None)
    else:
        rewrite.at(reader)


def _converted(value: Value, rewrite: Rewriter, new: str) -> Value:
    return cast_to(rewrite, value, new) if value.const is None else rewrite.constant(_clamped(value.const, new).numpy())


def _clamped(tensor: Tensor, new: str) -> Tensor:
    array = tensor.numpy()
    if new in INTEGERS:
        array = np.clip(array, np.iinfo(new).min, np.iinfo(new).max)
    elif new == "float16":  # a bound stays finite, and an epsilon stays positive
        least = smallest_float(new) if array.size == 1 else 0
        array = np.where(np.isfinite(array), np.sign(array) * np.abs(array).clip(least, largest_float(new)), array)
    return Tensor.of(np.asarray(array).astype(new))


def _make_in(value: Value, rewrite: Rewriter, new: str) -> None:
    """Makes a value's producer give it another dtype. Most ops simply follow their inputs."""
    graph, fact = rewrite.model.graph, fact_of(value)
    if (node := value.produced_by("Cast", "ConstantOfShape")) is not None:
        fill = node.attrs.get("value") or Tensor.of(np.zeros(1, "float32"))
        changed = {"to": DTYPE_CODES[new]} if node.op == "Cast" else {"value": _clamped(fill, new)}
        graph.update(node, "attrs", node.attrs | changed)
        graph.update(node, "source", None)
    is_clamped = any(isinstance(entry, int) and abs(entry) >= 2**31 for entry in fact.entries or ())
    graph.update(value, "fact", Fact(new, fact.shape, None if is_clamped else fact.entries))
    _declare(rewrite, value, new)


def _declare(rewrite: Rewriter, value: Value, new: str) -> None:
    if value.type.dtype is not None:
        rewrite.model.graph.update(value, "type", replace(value.type, dtype=new))


def widened(model: Model, dtypes: Iterable[str], folder: Path | None = None) -> Model:
    """Returns a model that computes in float32 instead of these types. Its inputs and outputs keep theirs.

    Large weights go to a file in `folder`.
    """
    stored = {value.const.dtype for graph in model.graph.graphs() for value in graph.values() if value.const}
    for dtype in filter(stored.__contains__, dtypes):
        infer_model(model := copy_model(model))
        rewrite = unlimited_rewriter(model, "compress", Spill(folder))
        model.graph.journal = rewrite.journal
        for group in find_groups(model, dtype, "float32"):
            rewrite.begin(model.graph, None)
            change_dtype(group, rewrite, "float32")
            rewrite.commit()
            rewrite.end(undo=False)
        model.graph.journal = None
        end_inference(model)
        bind_names(model)
    return model


def runnable(model: Model) -> Model:
    """CPUs have few kernels for bfloat16, so such a model is run in float32."""
    return widened(model, ["bfloat16"])
