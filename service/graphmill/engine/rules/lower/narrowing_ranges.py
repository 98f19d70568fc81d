"""Interval analysis: finds the least and the greatest element that each tensor of a model can hold."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from math import ceil, floor, inf, isfinite, prod

import numpy as np

from graphmill.engine.ir import Graph, Node, Value
from graphmill.engine.ir.dtypes import INTEGERS, NATIVE
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, ops_with
from graphmill.engine.shapes.dims import at_least
from graphmill.engine.shapes.facts import dtype_of, fact_of, shape_of
from graphmill.engine.shapes.operands import FAR, reduced_axes

_USUAL_ELEMENT, _USUAL_DIM = 2**15, 2**10
_USUAL_TURNS = 32
_LARGEST_FLOATS_READ = 4096
_PICKING = ops_with(Trait.MOVES_DATA) - {"Concat", "Pad"} | {"Compress"}
_INDEX_OUTPUTS = {"ArgMax": 0, "ArgMin": 0, "TopK": 1}


@dataclass(frozen=True)
class Interval:
    """The numbers from `low` to `high`. The bounds of integers are exact, as they are Python's integers."""

    low: float
    high: float

    @staticmethod
    def around(numbers: Iterable[float]) -> "Interval":
        found = list(numbers)
        return Interval(min(found, default=0), max(found, default=0))

    @staticmethod
    def of_dtype(dtype: str | None) -> "Interval":
        if dtype in INTEGERS:
            return Interval(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return Interval(0, 1) if dtype == "bool" else Interval(-inf, inf)

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def is_within(self, other: "Interval") -> bool:
        return other.low <= self.low and self.high <= other.high

    def __or__(self, other: "Interval") -> "Interval":
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def __add__(self, other: "Interval") -> "Interval":
        return Interval(self.low + other.low, self.high + other.high)

    def __neg__(self) -> "Interval":
        return Interval(-self.high, -self.low)

    def __mul__(self, other: "Interval") -> "Interval":
        return Interval.around(a and b and a * b for a in (self.low, self.high) for b in (other.low, other.high))

    def at_least(self, other: "Interval") -> "Interval":
        return Interval(max(self.low, other.low), max(self.high, other.high))

    def at_most(self, other: "Interval") -> "Interval":
        return Interval(min(self.low, other.low), min(self.high, other.high))


_ZERO = Interval(0, 0)


class Ranges:
    """The interval of each value in a graph and its subgraphs. NaN is left out, as no Cast to integers defines it.

    By default the intervals hold in every run. With `usual`, inputs and dims are taken to be of modest size instead,
    so an interval that is still too wide shows an overflow on ordinary data.
    """

    def __init__(self, root: Graph, *, usual: bool = False) -> None:
        self._usual = usual
        self._longest = _USUAL_DIM if usual else FAR
        self._known: dict[Value, Interval] = {}
        self._visit(root, _USUAL_TURNS if usual else 1)

    def __getitem__(self, value: Value) -> Interval:
        if value not in self._known:
            self._known[value] = self._of_constant(value) or self._anything(value)
        return self._known[value]

    def _anything(self, value: Value) -> Interval:
        whole, usual = Interval.of_dtype(dtype_of(value)), Interval(-_USUAL_ELEMENT, _USUAL_ELEMENT)
        return Interval(max(whole.low, usual.low), min(whole.high, usual.high)) if self._usual else whole

    def _of_constant(self, value: Value) -> Interval | None:
        tensor = value.const
        if tensor is None or tensor.dtype not in NATIVE:
            return None
        if tensor.dtype not in INTEGERS and tensor.size > _LARGEST_FLOATS_READ:
            return None
        array = tensor.numpy()
        bounds = [array.min().item(), array.max().item()] if array.size else []
        return Interval.around(bounds) if all(map(isfinite, bounds)) else None

    def _visit(self, graph: Graph, turns: int) -> None:
        for node in graph.nodes:
            results = self._control_flow(node, turns) if node.subgraphs else [None] * len(node.outputs)
            for value, result in zip(node.outputs, results, strict=False):
                if value.const is not None:
                    continue
                if not node.subgraphs and not node.domain:
                    result = self._result(node, value)
                whole = Interval.of_dtype(dtype_of(value))
                if result is not None and not result.is_within(whole):  # it wraps around
                    result = whole if dtype_of(value) == "int64" else None
                self._known[value] = result or self._anything(value)

    def _control_flow(self, node: Node, turns: int) -> list[Interval | None]:
        if node.is_op("Loop"):
            return self._loop(node, turns)
        for body in node.subgraphs.values():
            self._visit(body, turns)
        if not node.is_op("If"):
            return []
        first, second = (body.outputs for body in node.subgraphs.values())
        return [self[one] | self[other] for one, other in zip(first, second, strict=False)]

    def _loop(self, node: Node, turns: int) -> list[Interval | None]:
        """Follows the carried values for some turns. A proof instead assumes nothing about them."""
        body = node.subgraphs["body"]
        count = self._anything(body.inputs[0]) if node.inputs[0] is ABSENT else self[node.inputs[0]]
        self._known[body.inputs[0]] = Interval(0, max(min(count.high, self._longest if self._usual else inf) - 1, 0))
        carried = [self[value] if self._usual else self._anything(value) for value in node.inputs[2:]]
        for _ in range(turns):
            self._known.update(zip(body.inputs[2:], carried, strict=False))
            self._visit(body, 1)  # more turns in nested loops would take exponential time
            carried = [known | self[value] for known, value in zip(carried, body.outputs[1:], strict=False)]
        self._known.update(zip(body.inputs[2:], carried, strict=False))
        return [*carried, *(self[value] for value in body.outputs[1 + len(carried) :])]

    def _result(self, node: Node, output: Value) -> Interval | None:
        if (numbers := fact_of(output).ints) is not None:
            return Interval.around(numbers)
        if dtype_of(output) == "bool" or not node.inputs:
            return None
        if (sized := self._from_sizes(node, output)) is not None:
            return sized
        if node.op in ("Concat", "Where", "Pad", "Trilu", "ScatterElements", "ScatterND", "ConstantOfShape", "OneHot"):
            return self._mixed(node)
        first = self[node.inputs[0]]
        if node.op in _PICKING or (node.op in ("TopK", "Unique") and output.port == 0):
            return first
        if node.op in (
            "ReduceMax",
            "ReduceMean",
            "ReduceMin",
        ):  # of no elements, these give an end of the dtype's range
            is_never_empty = all(at_least(dim, 1) for dim in shape_of(node.inputs[0]) or (0,))
            return first if is_never_empty or self._usual else None
        return self._arithmetic(node, first, [self[value] for value in node.inputs[1:] if value is not ABSENT])

    def _from_sizes(self, node: Node, output: Value) -> Interval | None:
        """Returns the interval of a size or an index."""
        lengths = self._lengths(node.inputs[0])
        if node.op in ("Shape", "NonZero"):
            return Interval(0, max(lengths, default=0))
        if node.op == "Size":
            return Interval(0, self._size(node.inputs[0]))
        if _INDEX_OUTPUTS.get(node.op) == output.port:
            axis = node.attrs.get("axis", -1 if node.op == "TopK" else 0)
            return Interval(0, lengths[axis] if -len(lengths) <= axis < len(lengths) else self._longest)
        if node.op in ("NonMaxSuppression", "SequenceLength"):
            return Interval(0, self._longest)
        return None

    def _mixed(self, node: Node) -> Interval | None:
        """Returns the interval of an op whose elements are each a copy from one of several sources."""
        if node.op == "ConstantOfShape":
            return self._of_constant(Value(const=node.attrs["value"])) if "value" in node.attrs else _ZERO
        if node.attrs.get("reduction", "none") != "none" or "value" in node.attrs:
            return None
        ports = {"Concat": range(len(node.inputs)), "Where": (1, 2), "OneHot": (2,)}.get(node.op, (0, 2))
        return reduce(Interval.__or__, (_ZERO if node.input(p) is ABSENT else self[node.inputs[p]] for p in ports))

    def _arithmetic(self, node: Node, first: Interval, others: list[Interval]) -> Interval | None:
        is_integer = dtype_of(node.output) in INTEGERS
        match node.op:
            case "Cast" | "CastLike" | "Floor" | "Ceil" | "Round" if isfinite(first.magnitude):
                # A float is rounded, by up to a part in 256.
                is_exact = is_integer or first.magnitude <= 256
                return Interval(floor(first.low), ceil(first.high)) if is_exact else _with_rounding(first)
            case "Add" | "Sub" | "Mul":
                second = -others[0] if node.op == "Sub" else others[0]
                result = first * second if node.op == "Mul" else first + second
                return result if is_integer else _with_rounding(result)
            case "Neg":
                return -first
            case "Abs":
                return Interval(0, first.magnitude)
            case "Relu":
                return first.at_least(_ZERO)
            case "Max" | "Min":
                return reduce(Interval.at_least if node.op == "Max" else Interval.at_most, others, first)
            case "Clip" if not node.attrs:
                low, high = node.input(1), node.input(2)
                raised = first if low is ABSENT else first.at_least(self[low])
                return raised if high is ABSENT else raised.at_most(self[high])
            case "Div" if is_integer:
                divisor = others[0].low
                return (
                    Interval(first.low // divisor, -(-first.high // divisor)) | _ZERO if divisor > 0 else first | -first
                )
            case "Mod" if is_integer:
                largest = others[0].magnitude
                is_positive = first.low >= 0 if node.attrs.get("fmod") else others[0].low >= 0
                return Interval(0 if is_positive else min(1 - largest, 0), max(largest - 1, 0))
            case "Range":
                return first | others[0]
            case "CumSum" if is_integer:
                return first * Interval(0, max(self._lengths(node.inputs[0]), default=1))
            case "ReduceSum" if is_integer:
                lengths, axes = self._lengths(node.inputs[0]), reduced_axes(node)
                is_known = axes is not None and shape_of(node.inputs[0]) is not None
                return first * Interval(
                    0, prod(lengths[a] for a in axes or ()) if is_known else self._size(node.inputs[0])
                )
            case "MatMul" if is_integer:
                return first * others[0] * Interval(0, self._lengths(node.inputs[0])[-1])
            case "Pow" if is_integer and self._usual:
                power = max(first.magnitude, 1) ** min(max(ceil(others[0].high), 0), 64)
                return Interval(-power, power)
            case "Sign" | "Sigmoid" | "HardSigmoid" | "Softmax" | "Tanh" | "Sin" | "Cos":
                return Interval(-1, 1)
        return None

    def _lengths(self, value: Value) -> list[int]:
        """Returns the greatest length of each axis. A tensor of unknown rank counts as having one axis."""
        shape = shape_of(value)
        return [self._longest] if shape is None else [dim if isinstance(dim, int) else self._longest for dim in shape]

    def _size(self, value: Value) -> int:
        return FAR**2 if shape_of(value) is None and not self._usual else prod(self._lengths(value))


def _with_rounding(exact: Interval) -> Interval | None:
    """Returns an interval that also holds each number of this one after it is rounded to any float, or to a whole."""
    if not isfinite(exact.magnitude) or exact.magnitude > float(np.finfo("float32").max):
        return None
    return Interval(floor(exact.low - abs(exact.low) / 256), ceil(exact.high + abs(exact.high) / 256))
