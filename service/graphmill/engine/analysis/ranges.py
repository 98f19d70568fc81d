"""Finds the least and the greatest element that each tensor of a model can hold, and whether it may hold NaN."""

from dataclasses import replace
from functools import reduce
from math import ceil, floor, inf, prod

import numpy as np

from graphmill.engine.analysis.intervals import ValueRange
from graphmill.engine.dag.orders import post_order
from graphmill.engine.ir import Graph, Node, Tensor, Value
from graphmill.engine.ir.dtypes import FLOATS, INTEGERS, NATIVE
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, ops_with
from graphmill.engine.shapes.dims import at_least
from graphmill.engine.shapes.facts import dtype_of, fact_of, shape_of
from graphmill.engine.shapes.operands import FAR, reduced_axes

_USUAL_ELEMENTS = ValueRange(-(2**15), 2**15)
_USUAL_DIM, _USUAL_TURNS = 2**10, 32
_MAX_FLOAT_BYTES_READ = 2**24
_PICKING = ops_with(Trait.MOVES_DATA) - {"Concat", "Pad"} | {"Compress"}
_INDEX_OUTPUTS = {"ArgMax": 0, "ArgMin": 0, "TopK": 1}
_ZERO = ValueRange(0, 0)


class Ranges:
    """The interval of each value, which is worked out when it is first asked for. The values must hold facts.

    By default the intervals hold in every run. With `usual`, inputs and dims are taken to be of modest size instead,
    so an interval that is still too wide shows an overflow on ordinary data. With `masks`, integers that are cast to
    floats are taken to be 0 or 1. Control flow is followed only if its `root` graph is given, which is visited at once.
    """

    def __init__(self, root: Graph | None = None, *, usual: bool = False, masks: bool = False) -> None:
        self._usual, self._masks = usual, masks
        self._longest = _USUAL_DIM if usual else FAR
        self._known: dict[Value, ValueRange] = {}
        if root is not None:
            self._visit(root, _USUAL_TURNS if usual else 1)

    def __getitem__(self, value: Value) -> ValueRange:
        for node in post_order(lambda node: self._unvisited(*node.inputs), self._unvisited(value)):
            self._record(node, [self._result(node, output) for output in node.outputs])
        if value not in self._known:
            self._known[value] = _of_tensor(value.const) or self._anything(value)
        return self._known[value]

    def _unvisited(self, *values: Value) -> list[Node]:
        producers = (value.producer for value in values if value.const is None and value not in self._known)
        return [node for node in producers if node is not None]

    def _anything(self, value: Value) -> ValueRange:
        whole, usual = ValueRange.of_dtype(dtype_of(value)), _USUAL_ELEMENTS
        return ValueRange(max(whole.low, usual.low), min(whole.high, usual.high)) if self._usual else whole

    def _visit(self, graph: Graph, turns: int) -> None:
        for node in graph.nodes:
            results = self._control_flow(node, turns) if node.subgraphs else []
            self._record(node, results + [self._result(node, value) for value in node.outputs[len(results) :]])

    def _record(self, node: Node, results: list[ValueRange | None]) -> None:
        """Keeps the intervals of a node's outputs, as far as their dtypes hold them."""
        for value, result in zip(node.outputs, results, strict=False):
            dtype = dtype_of(value) or ""
            whole = ValueRange.of_dtype(dtype)
            if result is None or (self._usual and not result.is_bounded) or dtype not in NATIVE | FLOATS:
                result = self._anything(value)
            elif dtype in FLOATS:
                result = result.rounded_to(dtype)
            elif not result.is_within(whole):  # it wraps around
                result = whole if dtype == "int64" else self._anything(value)
            if value.const is None:
                self._known[value] = replace(result, may_be_nan=False) if dtype in INTEGERS else result

    def _control_flow(self, node: Node, turns: int) -> list[ValueRange | None]:
        if node.is_op("Loop"):
            return self._loop(node, turns)
        for body in node.subgraphs.values():
            self._visit(body, turns)
        if not node.is_op("If"):
            return []
        first, second = (body.outputs for body in node.subgraphs.values())
        return [self[one] | self[other] for one, other in zip(first, second, strict=False)]

    def _loop(self, node: Node, turns: int) -> list[ValueRange | None]:
        """Follows the carried values for some turns. A proof instead assumes nothing about them."""
        body = node.subgraphs["body"]
        count = self._anything(body.inputs[0]) if node.inputs[0] is ABSENT else self[node.inputs[0]]
        self._known[body.inputs[0]] = ValueRange(0, max(min(count.high, self._longest if self._usual else inf) - 1, 0))
        carried = [self[value] if self._usual else self._anything(value) for value in node.inputs[2:]]
        for _ in range(turns):
            self._known.update(zip(body.inputs[2:], carried, strict=False))
            self._visit(body, 1)  # more turns in nested loops would take exponential time
            carried = [known | self[value] for known, value in zip(carried, body.outputs[1:], strict=False)]
        self._known.update(zip(body.inputs[2:], carried, strict=False))
        return [*carried, *(self[value] for value in body.outputs[1 + len(carried) :])]

    def _result(self, node: Node, output: Value) -> ValueRange | None:
        if (numbers := fact_of(output).ints) is not None:
            return ValueRange.around(numbers)
        if node.domain or node.subgraphs or not node.inputs or dtype_of(output) == "bool":
            return None
        if (sized := self._from_sizes(node, output)) is not None:
            return sized
        if node.op in ("Concat", "Where", "Pad", "Trilu", "ScatterElements", "ScatterND", "ConstantOfShape", "OneHot"):
            return self._mixed(node)
        first = self[node.inputs[0]]
        if node.op in _PICKING or (node.op in ("TopK", "Unique") and output.port == 0):
            return first
        return self._of_sum(node, first) or self._arithmetic(node, first)

    def _from_sizes(self, node: Node, output: Value) -> ValueRange | None:
        """Returns the interval of a size or an index."""
        lengths = self._lengths(node.inputs[0])
        if node.op in ("Shape", "NonZero"):
            return ValueRange(0, max(lengths, default=0))
        if node.op == "Size":
            return ValueRange(0, self._size(node.inputs[0]))
        if _INDEX_OUTPUTS.get(node.op) == output.port:
            axis = node.attrs.get("axis", -1 if node.op == "TopK" else 0)
            return ValueRange(0, lengths[axis] if -len(lengths) <= axis < len(lengths) else self._longest)
        if node.op in ("NonMaxSuppression", "SequenceLength"):
            return ValueRange(0, self._longest)
        return None

    def _mixed(self, node: Node) -> ValueRange | None:
        """Returns the interval of an op whose elements are each a copy from one of several sources."""
        if node.op == "ConstantOfShape":
            return _of_tensor(node.attrs["value"]) if "value" in node.attrs else _ZERO
        if node.attrs.get("reduction", "none") != "none" or "value" in node.attrs:
            return None
        ports = {"Concat": range(len(node.inputs)), "Where": (1, 2), "OneHot": (2,)}.get(node.op, (0, 2))
        return reduce(ValueRange.__or__, (_ZERO if node.input(p) is ABSENT else self[node.inputs[p]] for p in ports))

    def _of_sum(self, node: Node, first: ValueRange) -> ValueRange | None:
        """Returns the interval of a reduction, or of another op that adds up many elements."""
        data, is_integer = node.inputs[0], dtype_of(node.output) in INTEGERS
        match node.op:
            case "ReduceMax" | "ReduceMean" | "ReduceMin" | "ReduceSum":
                # Of no elements, a mean is NaN, and a maximum is the lowest number of its dtype.
                is_filled = self._usual or all(at_least(dim, 1) for dim in shape_of(data) or (0,))
                axes, is_ranked = reduced_axes(node), shape_of(data) is not None
                count = (
                    prod(self._lengths(data)[a] for a in axes) if axes is not None and is_ranked else self._size(data)
                )
                total = first * ValueRange(0, min(count, FAR**2))
                if node.op in ("ReduceMax", "ReduceMin"):
                    return first if is_filled else None
                if node.op == "ReduceSum" and is_integer:
                    return total
                if node.op == "ReduceMean" and is_filled and total.rounded_to("float32").is_bounded:
                    return first
                return ValueRange(0, inf, first.may_be_nan or not is_filled) if first.low >= 0 else None
            case "CumSum" if is_integer:
                return first * ValueRange(0, max(self._lengths(data), default=1))
            case "MatMul" if is_integer:
                return first * self[node.inputs[1]] * ValueRange(0, self._lengths(data)[-1])
        return None

    def _arithmetic(self, node: Node, first: ValueRange) -> ValueRange | None:
        is_integer, others = dtype_of(node.output) in INTEGERS, (self[value] for value in node.inputs[1:])
        match node.op:
            case "Cast" | "CastLike" if not is_integer:
                is_mask = self._masks and dtype_of(node.inputs[0]) in INTEGERS
                return ValueRange(0, 1) if is_mask else first
            case "Cast" | "CastLike" | "Floor" | "Ceil" | "Round" if first.is_bounded:
                return ValueRange(floor(first.low), ceil(first.high), first.may_be_nan)
            case "Add":
                return first + next(others)
            case "Sub":
                return first + -next(others)
            case "Mul" if node.inputs[0] is node.inputs[1]:
                return ValueRange(0, first.magnitude * first.magnitude, first.may_be_nan)
            case "Mul":
                return first * next(others)
            case "Neg":
                return -first
            case "Abs":
                return replace(first, low=0, high=first.magnitude)
            case "Relu":
                return first.at_least(_ZERO)
            case "Max" | "Min":
                return reduce(ValueRange.at_least if node.op == "Max" else ValueRange.at_most, others, first)
            case "Clip":
                for port, name, bound_by in ((1, "min", ValueRange.at_least), (2, "max", ValueRange.at_most)):
                    if name in node.attrs:
                        first = bound_by(first, ValueRange.around([node.attrs[name]]))
                    elif node.input(port) is not ABSENT:
                        first = bound_by(first, self[node.inputs[port]])
                return first
            case "Div" if is_integer:
                least = next(others).low
                return ValueRange(first.low // least, -(-first.high // least)) | _ZERO if least > 0 else first | -first
            case "Mod" if is_integer:
                divisor = next(others)
                is_positive = (first if node.attrs.get("fmod") else divisor).low >= 0
                return ValueRange(0 if is_positive else min(1 - divisor.magnitude, 0), max(divisor.magnitude - 1, 0))
            case "Range":
                return first | next(others)
            case "Pow" if is_integer and self._usual:
                power = max(first.magnitude, 1) ** ceil(min(max(next(others).high, 0), 64))
                return ValueRange(-power, power)
            case "Exp" | "Sqrt":
                return ValueRange(0, inf, True)
            case "Sign" | "Sigmoid" | "HardSigmoid" | "Tanh":
                return ValueRange(-1, 1, first.may_be_nan)
            case "Softmax" | "Sin" | "Cos":
                return ValueRange(-1, 1, not first.is_finite)
        return None

    def _lengths(self, value: Value) -> list[int]:
        """Returns the greatest length of each axis. A tensor of unknown rank counts as having one axis."""
        shape = shape_of(value)
        return [self._longest] if shape is None else [dim if isinstance(dim, int) else self._longest for dim in shape]

    def _size(self, value: Value) -> int:
        return FAR**2 if shape_of(value) is None and not self._usual else prod(self._lengths(value))


def _of_tensor(tensor: Tensor | None) -> ValueRange | None:
    if (
        tensor is None
        or tensor.dtype not in NATIVE
        or (tensor.dtype in FLOATS and tensor.nbytes > _MAX_FLOAT_BYTES_READ)
    ):
        return None
    array = tensor.numpy()
    numbers = array[~np.isnan(array)]
    return ValueRange.around(
        [numbers.min().item(), numbers.max().item()] if numbers.size else [], numbers.size < array.size
    )
