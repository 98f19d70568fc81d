"""Edits a copy of a model through the rewriter, given nodes and values of the model itself."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import ml_dtypes
import numpy as np

from graphmill.engine.compress.bases import Basis, hadamard
from graphmill.engine.compress.chains import ChainNode
from graphmill.engine.compress.encoding import Encoded, pack_nibbles
from graphmill.engine.compress.layers import Layer, Use
from graphmill.engine.compress.ranges import Range
from graphmill.engine.formats.onnx.binding import bind_names
from graphmill.engine.ir import Array, Graph, Model, Node, Tensor, Value
from graphmill.engine.ir.copying import ValueMap, copy_graph
from graphmill.engine.ir.dtypes import BITS
from graphmill.engine.ir.tensor import FileTensor
from graphmill.engine.rewrite.legality import IllegalRewriteError
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import Phase
from graphmill.engine.rewrite.spill import Spill
from graphmill.engine.rewrite.target_guard import target_veto
from graphmill.engine.rules.opsets.editing import unlimited_rewriter
from graphmill.engine.rules.widening import cast_to
from graphmill.engine.shapes import rank_of
from graphmill.engine.shapes.inference import end_inference, infer_model
from graphmill.engine.spec.target import TargetSpec
from graphmill.engine.targets import Target


class Editor:
    """Holds the copy, and its inferred shapes until `finish`. Large new constants go to a file in `folder`."""

    def __init__(self, model: Model, target: TargetSpec | None = None, folder: Path | None = None) -> None:
        self.values: ValueMap = {}
        """The copy of each of the model's values."""
        graph = copy_graph(model.graph, self.values)
        self.model = replace(model, graph=graph, opsets=dict(model.opsets), functions=dict(model.functions))
        infer_model(self.model)
        veto, self.spill = target_veto(self.model, [Target(target, self.model)] if target else []), Spill(folder)
        # Like a lowering, a form may take quantized ops apart. Unlike one, it must leave the fit no worse.
        self.rewrite = unlimited_rewriter(self.model, "compress", self.spill, lambda e: veto(replace(e, phase=None)))
        graph.journal = self.rewrite.journal
        self._shared: dict[Hashable, Value] = {}

    def node(self, original: Node) -> Node:
        """Returns the copy of one of the model's nodes, or of a graph's sink."""
        if original.is_sink:
            parent = graph_of(original).parent
            if parent is None:
                return self.model.graph.sink
            name = next(name for name, graph in parent.subgraphs.items() if graph is original.graph)
            return self.node(parent).subgraphs[name].sink
        producer = self.values[original.output].producer
        assert producer is not None
        return producer

    def attempt(self, original: Node, change: Callable[[], None], *, keep: bool = True) -> bool:
        """Makes one rewrite at a node. Returns False, and undoes it, if it is illegal or the target refuses it."""
        node, rewrite = self.node(original), self.rewrite
        rewrite.begin(graph_of(node), node)
        try:
            change()
            is_accepted = rewrite.accepts(Phase.LOWER)
        except IllegalRewriteError:  # as when the model's opset lacks an op for this dtype
            is_accepted = False
        if is_accepted and keep:
            rewrite.commit()
        rewrite.end(undo=not (is_accepted and keep))
        return is_accepted

    def finish(self) -> Model:
        self.model.graph.journal = None
        end_inference(self.model)
        bind_names(self.model)
        return self.model

    def round_input(self, node: Node, port: int, range: Range) -> None:
        """Puts QuantizeLinear and DequantizeLinear before a port. Readers of one value share them."""
        self.rewrite.at(node)
        self.rewrite.set_input(node, port, self.rounded(node.inputs[port], range))

    def round_around(self, member: ChainNode, ranges: dict[Value, Range]) -> None:
        """Puts Q/DQ pairs on all of a node's tensors, which runtimes read as one int8 op."""
        node, rewrite = self.node(member.node), self.rewrite
        for port, value in enumerate(member.inputs):
            self.round_input(node, port, ranges[value])
        for value in member.results:
            result = self.values[value]
            if uses := [use for use in result.uses if not _quantizes(use[0], ranges[value].bits)]:
                rounded = self.rounded(result, ranges[value])
                for reader, port in uses:
                    rewrite.set_input(reader, port, rounded)

    def rounded(self, value: Value, range: Range) -> Value:
        """Returns the output of a Q/DQ pair on a value."""
        rewrite = self.rewrite

        def pair() -> Value:
            operands = rewrite.constant(range.scale), rewrite.constant(range.zero_point)
            return rewrite.op("DequantizeLinear", rewrite.op("QuantizeLinear", value, *operands), *operands)

        rounded = self.shared((value, range.bits), pair)
        return self.shared((rounded, range.bits), lambda: rounded)

    def shared(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Makes a value once for all layers of the current graph."""
        key = key, self.rewrite.graph
        if key not in self._shared or self._shared[key].graph is None:  # the edit that made it may have been undone
            self._shared[key] = make()
        return self._shared[key]


@dataclass
class LayerEdit:
    """What a form needs to rewrite one layer."""

    editor: Editor
    layer: Layer
    encoded: Encoded
    ranges: dict[Value, Range]
    """The calibrated ranges of the layer's activations, by the values of the model itself."""
    basis: Basis | None = None
    partner: "LayerEdit | None" = None
    _stored: dict[str, Value] = field(default_factory=dict)

    @property
    def rewrite(self) -> Rewriter:
        return self.editor.rewrite

    def op(self, op: str, *inputs: Value | Array, **attrs: object) -> Value:
        """Adds a node beside the current reader, and returns its output. Arrays become constants."""
        values = (item if isinstance(item, Value) else self.rewrite.constant(item) for item in inputs)
        return self.rewrite.op(op, *values, **attrs)

    def transposed(self, matrix: Value) -> Value:
        """Older releases of ONNX Runtime abort on a Transpose without `perm` behind a DequantizeLinear."""
        return self.op("Transpose", matrix, perm=[1, 0])

    def in_basis(self, x: Value) -> Value:
        """Adds the nodes that bring a product's input into the weights' basis. Layers with one basis share them."""
        assert self.basis is not None
        shape = [-1, *[1] * (len(self.layer.layout.shape) - 2)] if self.layer.is_conv else [-1]
        inverse = 1 / self.basis.factors.reshape(shape)
        return self.editor.shared((x, self.basis), lambda: self._rotated(self.op("Mul", x, inverse)))

    def in_plain_basis(self, rows: Value) -> Value:
        """Adds the nodes that undo the basis on some rows of a table."""
        return self.op("Mul", self._rotated(rows), 1 / self.basis.factors) if self.basis else rows

    def _rotated(self, rows: Value) -> Value:
        if not (block := self.basis.block if self.basis else 0):
            return rows
        if not (rank := rank_of(rows)):
            raise IllegalRewriteError("the rank of the input is not known")

        def shared(array: Array) -> Value:
            return self.editor.shared((array.shape, array.tobytes()), lambda: self.rewrite.constant(array))

        kept, width = [0] * (rank - 1), self.layer.layout.width
        blocks = self.op("Reshape", rows, shared(np.array([*kept, width // block, block], "int64")))
        rotated = self.op("MatMul", blocks, shared(hadamard(block)))
        return self.op("Reshape", rotated, shared(np.array([*kept, width], "int64")))

    def readers(self, *, only_products: bool = False) -> Iterator[tuple[Use, Node]]:
        """Yields each use of the weight with its node in the copy. New nodes then go beside that node."""
        for use in self.layer.products if only_products else self.layer.uses:
            if (node := self.editor.node(use.node)).graph is None:
                raise IllegalRewriteError("the form of another weight has replaced this reader")
            self.rewrite.at(node)
            yield use, node

    def stored(self, kind: str, content: Callable[[], Array], *, as_int4: bool = False) -> Value:
        """Returns the layer's constant of this kind, which is stored once, where all subgraphs can read it."""
        if kind not in self._stored:
            rewrite, array, here = self.rewrite, content(), self.rewrite.graph
            rewrite.graph = self.editor.model.graph
            self._stored[kind] = rewrite.constant(self._int4(array) if as_int4 else array)
            self._stored[kind].name, rewrite.graph = f"{self.layer.weight.name}_{kind}", here
        return self._stored[kind]

    def as_weight(self, matrix: Value) -> Value:
        """Adds the nodes that turn the layer's matrix into the weight's own shape."""
        layout, weight = self.layer.layout, matrix
        if len(layout.view) > 2:
            weight = self.op("Reshape", weight, np.array([layout.view[axis] for axis in layout.order]))
        if layout.order != sorted(layout.order):
            weight = self.op("Transpose", weight, perm=np.argsort(layout.order).tolist())
        return weight if layout.view == layout.shape else self.op("Reshape", weight, np.array(layout.shape))

    def scaled_weight(self, levels: Value) -> Value:
        """Adds the nodes that turn levels, in the shape in which they were encoded, into the float32 weight."""
        scales = self.stored("scale", lambda: self.encoded.scales)
        blocks = self.op("Mul", *(cast_to(self.rewrite, value, "float32") for value in (levels, scales)))
        return self.as_weight(
            self.without_padding(self.op("Reshape", blocks, np.array([len(self.encoded.levels), -1])))
        )

    def without_padding(self, rows: Value) -> Value:
        """Cuts rows of the layer's matrix, which were stored in whole blocks, to their real width."""
        if self.encoded.levels[0].size == (width := self.layer.layout.width):
            return rows
        return self.op("Slice", rows, np.array([0]), np.array([width]), np.array([-1]))

    def _int4(self, levels: Array) -> Tensor:
        packed = self.editor.spill.keep(pack_nibbles(levels))
        if isinstance(packed, FileTensor):
            return FileTensor("int4", levels.shape, packed.span)
        return Tensor.of(levels.astype(ml_dtypes.int4))


def _quantizes(node: Node, bits: int) -> bool:
    zero_point = node.input(2).const
    return node.is_op("QuantizeLinear") and (BITS[zero_point.dtype] if zero_point else 8) == bits


def graph_of(item: Node | Value) -> Graph:
    assert item.graph is not None
    return item.graph
