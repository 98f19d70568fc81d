"""Finds the weights that can be compressed, and describes how their readers use them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from graphmill.engine.ir import Array, Model, Node, Tensor, Value
from graphmill.engine.ir.node import ABSENT

LARGEST_BIAS = 2**30
"""A static layer adds its bias as an int32, which must leave room for the sum."""
_MIN_ELEMENTS = 128
"""A smaller weight would save less than the nodes that restore it take."""
_STRIP_COLUMNS = 16
_FLOATS = "float32", "float16", "bfloat16"
_QUANTIZED_OP_MARKS = "Quantize", "Dequantize", "QLinear", "Integer", "NBits", "QGemm", "QAttention", "QMoE", "Bnb4"
"""The float matrices that these ops read are scales."""


class Layout(NamedTuple):
    """Shows a weight as a matrix with a row for each output channel. An op sums along a row, which shares a scale."""

    shape: tuple[int, ...]
    view: tuple[int, ...]
    """A shape of the same elements, in which `channel_axes` are counted."""
    channel_axes: tuple[int, ...]

    @property
    def order(self) -> list[int]:
        """The axes of the view, with the channel axes first."""
        return [*self.channel_axes, *(axis for axis in range(len(self.view)) if axis not in self.channel_axes)]

    @property
    def channels(self) -> int:
        return prod(self.view[axis] for axis in self.channel_axes)

    @property
    def width(self) -> int:
        return prod(self.shape) // self.channels

    @property
    def axis(self) -> int | None:
        """The channel axis of the weight itself, if it has exactly one."""
        return self.channel_axes[0] if len(self.channel_axes) == 1 else None

    def as_matrix(self, weight: Array) -> Array:
        return weight.reshape(self.view).transpose(self.order).reshape(self.channels, -1)

    def as_weight(self, matrix: Array) -> Array:
        moved = matrix.reshape([self.view[axis] for axis in self.order])
        return contiguous(moved.transpose(np.argsort(self.order))).reshape(self.shape)


class Use(NamedTuple):
    """A node that reads a weight."""

    node: Node
    port: int
    is_transposed: bool
    """Whether the node reads the weight, which then has rank 2, through a Transpose."""
    role: Literal["product", "lookup", "other"]
    """A product multiplies its first input by the weight, and a lookup gathers whole rows of the layer's matrix."""


@dataclass(eq=False)
class Layer:
    """A weight with all of its readers. They get one form together, so that a shared weight is stored once."""

    weight: Value
    tensor: Tensor
    layout: Layout
    uses: list[Use]
    """The first one decides the layout."""
    partner: "Layer | None" = None
    """The other weight of an LSTM that alone reads both. Its integer kernel takes both in one form, or neither."""

    @property
    def node(self) -> Node:
        return self.uses[0].node

    @cached_property
    def products(self) -> list[Use]:
        return [use for use in self.uses if use.role == "product"]

    @property
    def is_conv(self) -> bool:
        return bool(self.products) and self.node.op == "Conv"

    @property
    def is_matrix(self) -> bool:
        return len(self.layout.shape) == 2 and not self.is_conv

    @property
    def is_float32(self) -> bool:
        return self.tensor.dtype == "float32"

    @property
    def is_small(self) -> bool:
        return self.tensor.size < _MIN_ELEMENTS

    @property
    def is_timed(self) -> bool:
        """Whether an integer kernel could change the layer's time, which depends on its node's first input."""
        return bool(self.products or self.partner)

    def matrix(self) -> Array:
        """Reads the weight. The result is not kept, so that only one layer is in memory at a time."""
        return self.layout.as_matrix(self.tensor.numpy().astype("float32", copy=False))

    def by_column(self, per_input_channel: Array) -> Array:
        """Spreads a number for each channel of a product's input so that it broadcasts against the matrix."""
        if per_input_channel.size == 1:
            return per_input_channel.repeat(self.layout.width)[None]
        if not self.is_conv:
            return per_input_channel[None]
        groups = self.node.attrs.get("group", 1)
        rows = per_input_channel.reshape(groups, -1).repeat(prod(self.layout.shape[2:]), axis=1)
        return rows if groups == 1 else rows.repeat(self.layout.channels // groups, axis=0)

    def by_input_channel(self, matrix: Array) -> Array:
        """Returns the mean of the matrix's elements that each channel of a product's input meets."""
        if not self.is_conv:
            return np.asarray(matrix.mean(axis=0))
        groups = self.node.attrs.get("group", 1)
        grouped = matrix.reshape(groups, self.layout.channels // groups, self.layout.shape[1], -1)
        return np.asarray(grouped.mean(axis=(1, 3)).ravel())

    @cached_property
    def bias(self) -> tuple[Node, int] | None:
        """The node and the port of a constant that is added to each channel."""
        if len(self.products) != 1 or self.layout.axis is None:
            return None
        node = self.node
        if node.op != "MatMul":
            return (node, 2) if node.input(2).const is not None and node.attrs.get("beta", 1) else None
        adder = node.output.sole_reader
        if adder is None or not adder.is_op("Add"):
            return None
        port = 1 - adder.inputs.index(node.output)
        added = adder.inputs[port].const
        return (adder, port) if added is not None and added.shape[-1:] == (self.layout.channels,) else None


def contiguous(array: Array) -> Array:
    """Returns the array in row-major order. A transposed matrix is copied in strips, which suit the CPU's cache."""
    if array.ndim != 2 or array.flags.c_contiguous:
        return np.ascontiguousarray(array)
    copy = np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[1], _STRIP_COLUMNS):
        copy[:, start : start + _STRIP_COLUMNS] = array[:, start : start + _STRIP_COLUMNS]
    return copy


def has_constant_bias(node: Node) -> bool:
    """Checks that the bias of a Conv or a Gemm is a constant, or is absent."""
    return node.input(2) is ABSENT or node.input(2).const is not None


def channel_bias(node: Node, channels: int) -> Array | None:
    """Returns the bias of a Conv or a Gemm, if it has one number for each channel."""
    bias = node.input(2).array()
    return bias.astype("float64") if bias is not None and bias.shape == (channels,) else None


def is_quantized(model: Model) -> bool:
    return any(mark in node.op for node in model.graph.all_nodes() for mark in _QUANTIZED_OP_MARKS)


def find_layers(model: Model) -> list[Layer]:
    """Returns the layers of all graphs, in the order of their first readers."""
    read = dict.fromkeys(value for node in model.graph.all_nodes() for value in node.inputs)
    layers = [layer for value in read if is_weight(value.const) and (layer := _layer_of(value))]
    _pair_lstm_weights(layers)
    return layers


def _pair_lstm_weights(layers: Sequence[Layer]) -> None:
    """Makes the input weight and the recurrent weight of each LSTM partners, unless another node reads one of them."""
    by_node = {
        (layer.node, layer.uses[0].port): layer for layer in layers if len(layer.uses) == 1 and not layer.is_small
    }
    for (node, port), layer in by_node.items():
        if node.is_op("LSTM") and port in (1, 2) and not node.attrs.get("layout"):
            layer.partner = by_node.get((node, 3 - port))


def is_weight(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.dtype in _FLOATS and len(tensor.shape) > 1 and tensor.size > 1


def is_read_as_weight(value: Value, shape: tuple[int, ...]) -> bool:
    return any(_layout(use, shape) for use in _uses(value, len(shape)))


def _layer_of(weight: Value) -> Layer | None:
    tensor = weight.const
    assert tensor is not None
    found = [(use, _layout(use, tensor.shape)) for use in _uses(weight, len(tensor.shape))]
    found.sort(key=lambda pair: (pair[1] is None, pair[0].role != "product"))
    (first, layout), uses = found[0], []
    if layout is None or not np.isfinite(tensor.numpy()).all():
        return None
    for use, own in found:
        agrees = own == layout and (use.role == "lookup" or (use.node.op == "Conv") == (first.node.op == "Conv"))
        uses.append(use if agrees else use._replace(role="other"))
    return Layer(weight, tensor, layout, uses)


def _uses(weight: Value, rank: int) -> Iterator[Use]:
    for node, port in weight.uses:
        if (
            rank == 2
            and node.is_op("Transpose")
            and list(node.attrs.get("perm", [1, 0])) == [1, 0]
            and node.output.uses
        ):
            yield from (_use(reader, at, rank, is_transposed=True) for reader, at in node.output.uses)
        else:
            yield _use(node, port, rank, is_transposed=False)


def _use(node: Node, port: int, rank: int, *, is_transposed: bool) -> Use:
    if port == 1 and node.is_op("Conv", "MatMul", "Gemm") and not node.attrs.get("transA"):
        return Use(node, port, is_transposed, "other" if _is_constant(node.inputs[0]) else "product")
    is_lookup = port == 0 and node.is_op("Gather") and rank == 2 and node.attrs.get("axis", 0) in (0, -2)
    return Use(node, port, is_transposed, "lookup" if is_lookup else "other")


def _is_constant(value: Value) -> bool:
    transpose = value.produced_by("Transpose")
    return (transpose.inputs[0] if transpose else value).const is not None


def _layout(use: Use, shape: tuple[int, ...]) -> Layout | None:
    """Returns None for a reader that does not make its constant a weight, as an Add does not."""
    node, port, rank, view = use.node, use.port, len(shape), shape
    axes: tuple[int, ...]
    match "Einsum" if node.domain and not node.is_sink else node.op, port:
        case "Conv", 1:
            axes = (0,)
        case "ConvTranspose", 1 if (groups := node.attrs.get("group", 1)) > 1 and shape[0] % groups == 0:
            view, axes = (groups, shape[0] // groups, shape[1], prod(shape[2:])), (0, 2)
        case "ConvTranspose", 1:
            axes = (1,)
        case "MatMul", _:
            axes = tuple(axis for axis in range(rank) if axis != rank - 1 - port)
        case "Gemm", 0 | 1:
            axes = (port ^ bool(node.attrs.get("transB" if port else "transA")),)
        case "Gather", 0:
            axes = (node.attrs.get("axis", 0) % rank,)
        case "Slice", 0:  # a table of positions, cut to the input's length
            axes = tuple(range(rank - 1))
        case "LSTM" | "GRU" | "RNN", 1 | 2:
            axes = (0, 1)
        case "Einsum", _ if not any(mark in node.op for mark in _QUANTIZED_OP_MARKS):  # and unknown ops
            axes = (rank - 1,)
        case _:
            return None
    return Layout(shape, view, (1 - axes[0],) if use.is_transposed else axes)
