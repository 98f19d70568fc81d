"""Computes wide Convs with fewer multiplications, by letting two neighbouring outputs share products.

The runtime's Conv already runs at the processor's peak, so only less arithmetic can make it faster. One step along an
axis turns a Conv into a few shorter ones on sums and differences of its input, each with half as many outputs. Two
steps are nested at most. All factors are 1 or 1/2, so the result rounds about as the plain Conv does.

The sums are written as depthwise Convs, since those stay in the runtime's blocked layout. The many small kernels gain
little from a second thread, so this is only for a target that says it has one.
"""

from collections.abc import Sequence
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from graphmill.engine.formats.onnx.metadata import inherit_metadata
from graphmill.engine.ir import Array, Graph, Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import graph_pass
from graphmill.engine.rules.simplify.folding import leave_to_runtime
from graphmill.engine.rules.simplify.views import reshape_to
from graphmill.engine.rules.tune.convolutions import BLOCK, own_float_weight
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.shapes import shape_of
from graphmill.engine.shapes.dims import Dim, Symbol, terms_of

_PLANS = ((0,), (1,), (0, 1), (0, 0), (1, 1))
"""The spatial axes of the steps that are considered for a Conv."""
_UNKNOWN_SIZE = 16
"""What a dynamic size is taken to be. It is small, so that only a Conv that gains on short inputs is changed."""
_GROWTH_BYTES = 2**17
"""More than the nodes and the small constants of one Conv take."""
_BLOCKED_OPS = ("Add", "BatchNormalization", "Concat", "Mul", "Relu", "Sum")
"""These run in the blocked layout, or within a Conv, only if a Conv gives their operands. One with the bias does."""

# Times, in multiply-adds of a Conv, as measured with AVX2.
_PASS, _INTERLEAVE = 13, 70
"""For each element: of a sum, and of putting the outputs back in order, with the changes of layout around that."""
_WEIGHT_FETCH, _PRODUCT = 9, 200_000
"""For reading one weight from memory, and for starting the nodes of one product."""
_MARGIN = 1.25
"""The added work must still pay if it takes this much longer, as it may beside wider vector units."""


class _Product(NamedTuple):
    """One of the shorter Convs of a step."""

    signs: tuple[int, ...]
    """Its input is this sum of neighbouring elements, at every second place."""
    taps: Array
    """The matrix that gives its kernel from the longer one."""


def _products(size: int) -> list[_Product]:
    """Returns Winograd's F(2, 3) for three taps, and otherwise Karatsuba's split into even and odd taps."""
    if size == 3:
        signs = ((1, 0, -1), (0, 1, 1), (0, -1, 1), (0, 1, 0, -1))
        taps = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, -1]])
        return list(map(_Product, signs, taps[:, :, np.newaxis]))
    padded = np.eye(size, size + size % 2)
    even, odd = padded[:, ::2], padded[:, 1::2]
    return [_Product((1, -1), even), _Product((0, 1), even + odd), _Product((0, -1, 1), odd)]


@graph_pass()
def share_conv_products(graph: Graph, rewrite: Rewriter) -> int:
    """Computes Convs with many channels from fewer products, as Winograd's algorithm does, for one thread."""
    if rewrite.target.threads != 1 or not rewrite.target.runtime_can(Capability.CPU_KERNELS) or rewrite.opset < 7:
        return 0
    if rewrite.spec.compress:
        return 0  # compression needs the plain Convs, and gains more from them
    plans = {node: plan for node in graph.nodes if _is_plain(node, rewrite) and (plan := _best_plan(node))}
    constants, count = dict[tuple[object, ...], Value](), 0
    for node, plan in plans.items():
        if rewrite.can_afford(_GROWTH_BYTES):
            rewrite.at(node)
            result = _SharedProducts(node, rewrite, constants).result(plan)
            _move_metadata(node, result, graph)
            rewrite.replace(node, [result])
            count += 1
    return count


def _move_metadata(conv: Node, result: Value, graph: Graph) -> None:
    """Gives a Conv's metadata to the last new node alone. A stack trace on each of them would take megabytes."""
    assert result.producer is not None
    inherit_metadata(result.producer, [conv])
    graph.update(conv, "metadata", None)


def _is_plain(node: Node, rewrite: Rewriter) -> bool:
    """Checks for a 2-D Conv without groups, strides or dilations, whose channels fill whole blocks."""
    weight, attrs = own_float_weight(node, "Conv"), node.attrs
    if weight is None or len(weight.shape) != 4 or any(channels % BLOCK for channels in weight.shape[:2]):
        return False
    if {attrs.get("group", 1), *attrs.get("strides", ()), *attrs.get("dilations", ())} != {1}:
        return False
    sizes = (shape_of(node.output) or ())[2:]
    can_crop = rewrite.opset >= 10 or all(isinstance(size, int) for size in sizes)
    return bool(sizes) and can_crop and attrs.get("auto_pad", "NOTSET") == "NOTSET"


def _best_plan(conv: Node) -> tuple[int, ...]:
    """Returns the steps that are expected to save the most time, which may be none."""
    outputs, inputs, *kernel = (_likely(dim) for dim in shape_of(conv.inputs[1]) or ())
    sizes = [_likely(dim) for dim in (shape_of(conv.output) or ())[2:]]

    def time(plan: tuple[int, ...]) -> float:
        taps, tiles, count, added = kernel[:], sizes[:], 1, _INTERLEAVE * outputs * prod(sizes) if plan else 0
        for axis in plan:
            products = _products(taps[axis])
            count, taps[axis], tiles[axis] = count * len(products), products[0].taps.shape[1], ceil(tiles[axis] / 2)
            added += _PASS * count * prod(tiles) * (inputs + outputs)
        multiplying = count * prod(taps) * inputs * outputs * (prod(tiles) + _WEIGHT_FETCH)
        return multiplying + _MARGIN * (added + _PRODUCT * (count - 1))

    # A step leaves one tap of two or three, which cannot be split again.
    return min([(), *(p for p in _PLANS if all(kernel[axis] > (1, 3)[p.count(axis) - 1] for axis in p))], key=time)


def _likely(dim: Dim) -> int:
    """Returns the size to expect of a dim. After upsampling, that is a multiple of the unknown size."""

    def size_of(symbol: Symbol) -> int:
        kind, *operands = symbol.key
        members = operands[0] if kind in ("broadcast", "max") and isinstance(operands[0], frozenset) else ()
        return max([_UNKNOWN_SIZE, *map(_likely, members)])

    return max(1, sum(factor * prod(map(size_of, symbols)) for symbols, factor in terms_of(dim).items()))


_Phases = dict[tuple[int, int], Value]
"""The outputs of a Conv, by their row and column within each tile."""


class _SharedProducts:
    """Makes the nodes that replace one Conv."""

    def __init__(self, conv: Node, rewrite: Rewriter, constants: dict[tuple[object, ...], Value]) -> None:
        self._conv, self._rewrite, self._constants = conv, rewrite, constants
        weight = conv.inputs[1].const
        assert weight is not None
        self._outputs, self._inputs, *self._kernel = weight.shape
        self._weight = rewrite.op("Reshape", conv.inputs[1], rewrite.ints([*weight.shape[:2], 1, -1]))
        self._pads: list[int] = list(conv.attrs.get("pads", [0] * 4))

    def result(self, plan: Sequence[int]) -> Value:
        taps = np.eye(prod(self._kernel)).reshape(-1, *self._kernel)
        x, bias = self._conv.inputs[0], self._conv.input(2)
        stays_blocked = any(reader.is_op(*_BLOCKED_OPS) for reader in self._conv.output.readers)
        phases = self._convolve(x, taps, ABSENT if stays_blocked else bias, self._pads, plan)
        # A step needs an element of padding in front, which gives one output too many where there was none.
        starts = [2 ** plan.count(axis) - 1 - (axis in plan and self._pads[axis] > 0) for axis in (0, 1)]
        result = self._cropped(self._interleaved(phases), starts)
        if not stays_blocked:
            return result
        one = self._for_each_channel(np.array([[1]]), self._outputs)
        return self._rewrite.op("Conv", result, one, bias, group=self._outputs)

    def _convolve(self, x: Value, taps: Array, bias: Value, pads: list[int], plan: Sequence[int]) -> _Phases:
        """`taps` gives the kernel's rows and columns from the taps of the original one."""
        if not plan:
            return {(0, 0): self._rewrite.op("Conv", x, self._kernel_of(taps), bias, pads=pads)}
        axis, size, parts = plan[0], taps.shape[1 + plan[0]], []
        other_pads = [0 if index % 2 == axis else pad for index, pad in enumerate(pads)]
        for index, product in enumerate(_products(size)):
            # Every product must give the same number of outputs, whether the length is even or odd.
            after = pads[axis + 2] + len(product.signs) + 2 * (product.taps.shape[1] - 1) - size
            summed = self._sums(x, product.signs, axis, max(pads[axis], 1), after)
            shorter = np.moveaxis(np.tensordot(taps, product.taps, (1 + axis, 0)), -1, 1 + axis)
            # The second product is added to both outputs, so it takes the bias.
            parts.append(self._convolve(summed, shorter, bias if index == 1 else ABSENT, other_pads, plan[1:]))
        return {
            ((2 * row + odd, column) if axis == 0 else (row, 2 * column + odd)): output
            for row, column in parts[0]
            for odd, output in enumerate(self._combined([part[row, column] for part in parts]))
        }

    def _sums(self, x: Value, signs: tuple[int, ...], axis: int, before: int, after: int) -> Value:
        def along(number: int, otherwise: int) -> list[int]:
            return [number, otherwise] if axis == 0 else [otherwise, number]

        places = np.flatnonzero(signs).tolist()
        weight = self._for_each_channel(np.take(signs, places).reshape(along(-1, 1)), self._inputs)
        pads = [*along(before - places[0], 0), *along(after, 0)]
        dilations = along(max(places[-1] - places[0], 1), 1)
        return self._rewrite.op(
            "Conv", x, weight, group=self._inputs, strides=along(2, 1), dilations=dilations, pads=pads
        )

    def _kernel_of(self, taps: Array) -> Value:
        """The runtime computes this once, when it loads the model, so the file does not grow."""
        rewrite = self._rewrite
        flat = rewrite.op("MatMul", self._weight, self._constant(taps.reshape(len(taps), -1)))
        assert flat.producer is not None
        leave_to_runtime(flat.producer, rewrite)
        return flat if taps.shape[1] == 1 else rewrite.op("Reshape", flat, rewrite.ints([0, 0, *taps.shape[1:]]))

    def _combined(self, products: list[Value]) -> list[Value]:
        """Returns the even and the odd outputs. The runtime does an Add within a Conv that nothing else reads."""
        op = self._rewrite.op
        first, even, *middle, last = products
        odd = even
        if middle:  # a Sub would leave the blocked layout
            minus_one = self._for_each_channel(np.array([[-1]]), self._outputs)
            negated = op("Conv", middle[0], minus_one, group=self._outputs)
            even, odd = op("Add", even, middle[0]), op("Add", negated, odd)
        return [op("Add", first, even), op("Add", last, odd)]

    def _interleaved(self, phases: _Phases) -> Value:
        rewrite, first = self._rewrite, phases[0, 0]
        rows, columns = (index + 1 for index in max(phases))

        def joined(parts: list[Value], axis: int) -> Value:
            return rewrite.op("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]

        by_column = [joined([phases[row, column] for row in range(rows)], 3) for column in range(columns)]
        if columns > 1:
            by_column = [rewrite.for_opset("Unsqueeze", part, axes=[4]).output for part in by_column]
        tiles, factors = joined(by_column, 4), [1, 1, rows, columns]
        shape = [dim * factor for dim, factor in zip(shape_of(first) or (), factors, strict=True)]
        if (result := reshape_to(rewrite, tiles, shape)) is not None:
            return result
        return rewrite.op("Reshape", tiles, rewrite.op("Mul", rewrite.op("Shape", first), rewrite.ints(factors)))

    def _cropped(self, whole_tiles: Value, starts: list[int]) -> Value:
        rewrite, wanted = self._rewrite, (shape_of(self._conv.output) or ())[2:]
        if (shape_of(whole_tiles) or ())[2:] == wanted:
            return whole_tiles
        if all(isinstance(size, int) for size in wanted):
            ends = [start + size for start, size in zip(starts, wanted, strict=True)]
            return rewrite.for_opset("Slice", whole_tiles, starts=starts, ends=ends, axes=[2, 3]).output
        sizes = rewrite.op("Slice", rewrite.op("Shape", self._conv.inputs[0]), rewrite.ints([2]), rewrite.ints([4]))
        beyond = [starts[axis] + sum(self._pads[axis::2]) + 1 - self._kernel[axis] for axis in (0, 1)]
        bounds = rewrite.ints(starts), rewrite.op("Add", sizes, rewrite.ints(beyond)), rewrite.ints([2, 3])
        return rewrite.op("Slice", whole_tiles, *bounds)

    def _for_each_channel(self, kernel: Array, channels: int) -> Value:
        return self._constant(np.tile(kernel, (channels, 1, 1, 1)))

    def _constant(self, array: Array) -> Value:
        """All Convs share these, or they would soon use up the size budget."""
        floats = array.astype("float32")
        if (key := (floats.shape, floats.tobytes())) not in self._constants:
            self._constants[key] = self._rewrite.constant(floats)
        return self._constants[key]
