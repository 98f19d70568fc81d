"""Lets a lowering be written as a formula: each operator or method of a term adds the nodes that compute it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from graphmill.engine.analysis.intervals import ValueRange
from graphmill.engine.analysis.ranges import Ranges
from graphmill.engine.formats.onnx.types import DTYPE_CODES
from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import FLOATS, byte_count
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.legality import IllegalRewriteError, check_new_node
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import Rule, lowering
from graphmill.engine.rules.simplify.shape_builder import ShapeBuilder
from graphmill.engine.rules.simplify.views import constant_target
from graphmill.engine.runtime.evaluation import evaluate
from graphmill.engine.shapes.dims import Dim, at_least
from graphmill.engine.shapes.facts import Shape, dtype_of, fact_of, rank_of, shape_of
from graphmill.engine.shapes.operands import attribute_of
from graphmill.engine.targets.catalog import resolve_target, wants_float16

_ANY_RANK = 64
LARGEST_HALF, _LEAST_NORMAL_HALF = 65504, 2.0**-14
_T = TypeVar("_T")


class NotLowerableError(Exception):
    """A formula needs something that is not known or not so, such as a static shape. The lowering then declines."""


def known(content: _T | None) -> _T:
    """Returns its argument, and makes the lowering decline if that is None."""
    if content is None:
        raise NotLowerableError
    return content


def require(condition: object) -> None:
    """Makes the lowering decline unless the condition holds."""
    if not condition:
        raise NotLowerableError


def fixed(dim: Dim) -> int:
    """Returns a dim as a number, and makes the lowering decline if it is dynamic."""
    return known(dim if isinstance(dim, int) else None)


@dataclass(frozen=True)
class Site:
    """The node that is being lowered, and the means to replace it."""

    node: Node
    rewrite: Rewriter

    def __getitem__(self, name: str) -> Any:
        """Returns an attribute, its default, or the constant input that stands for it, or else None."""
        return attribute_of(self.node, name, self.rewrite.model)

    def number(self, name: str) -> float:
        """Returns an attribute that is one float, or its default."""
        return float(known(self[name]))

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def output(self) -> Term:
        """The node's first output, for its shape and dtype."""
        return Term(self, self.node.output)

    @property
    def max_rank(self) -> int:
        return self.rewrite.target.max_rank or _ANY_RANK

    def is_too_high(self, value: Value) -> bool:
        return (rank_of(value) or 0) > self.max_rank

    def takes(self, dtype: str) -> bool:
        """Tells whether the target computes in this dtype."""
        return self.rewrite.target.has_dtype(dtype)

    def has(self, *ops: str) -> bool:
        """Tells whether the target has all these ops."""
        return all(map(self.rewrite.target.has_op, ops))

    def assume(self, assumption: str) -> None:
        """Declares that the lowering is exact only if the assumption holds."""
        self.rewrite.approximate(None, assumption)

    def constant(self, data: ArrayLike, dtype: str) -> Term:
        return Term(self, self.rewrite.constant(data, dtype))

    def sizes(self, dims: Sequence[Dim], *sources: Term) -> Term:
        """Returns the dims as a vector. Dynamic ones are measured on the node's inputs or on the given tensors."""
        builder = ShapeBuilder(self.rewrite)
        for value in (*self.node.inputs, *(source.value for source in sources)):
            builder.add_source(value)
        require(all(map(builder.can_build, dims)))
        return Term(self, builder.vector(tuple(dims)))

    def count(self, dim: Dim, dtype: str) -> Term:
        """Returns a dim as a scalar."""
        if dtype == "float16" and isinstance(dim, int):
            require(dim <= LARGEST_HALF)
        elif dtype == "float16":
            self.assume("a dynamic number of elements fits into float16")
        return self.constant(dim, dtype) if isinstance(dim, int) else self.sizes([dim]).reshape([]).cast(dtype)

    def positions(self, dim: Dim, dtype: str) -> Term:
        """Returns the numbers from 0 up to, but without, the dim."""
        if isinstance(dim, int):
            return self.constant(np.arange(dim), dtype)
        return self.constant(0, "int64").op("Range", self.count(dim, "int64"), 1).cast(dtype)

    def results(self, made: Node) -> list[Term]:
        """Returns the outputs of a new node. Constant ones are computed at once, so that the target needs no op."""
        fact, rewrite = fact_of(made.output), self.rewrite
        try:
            check_new_node(made, rewrite.model)
        except IllegalRewriteError as error:  # the model's opset lacks the op, or lacks it for this dtype
            raise NotLowerableError from error
        if len(made.outputs) == 1 and all(value is ABSENT or value.const is not None for value in made.inputs):
            size = None if fact.static_shape is None else byte_count(fact.dtype, prod(fact.static_shape))
            if size is not None and rewrite.can_afford(size) and (folded := evaluate(made, rewrite.model)):
                return [Term(self, rewrite.constant(known(folded[0])))]
        return [Term(self, value) for value in made.outputs]


@dataclass(frozen=True, eq=False)
class Term:
    """A tensor in a formula. A plain number or array beside it becomes a constant of its dtype."""

    site: Site
    value: Value

    @property
    def dtype(self) -> str:
        return known(dtype_of(self.value))

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    @property
    def is_half(self) -> bool:
        """Whether the tensor is or will become float16, whose squares overflow from 256 on."""
        target = self.site.rewrite.spec.target
        if self.dtype == "float32" and target and wants_float16(target):
            return "float32" not in (resolve_target(target).dtypes or ["float32"])
        return self.dtype == "float16"

    @property
    def shape(self) -> Shape:
        return known(shape_of(self.value))

    @property
    def static_shape(self) -> tuple[int, ...]:
        return known(fact_of(self.value).static_shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def range(self) -> ValueRange:
        ranges: Ranges = self.site.rewrite.notes.setdefault(Ranges, Ranges())
        return ranges[self.value]

    def term(self, operand: Operand) -> Term:
        return operand if isinstance(operand, Term) else self.site.constant(operand, self.dtype)

    def op(self, op: str | Node, *others: Operand, **named: Any) -> Term:
        """Applies an op, or one like a template, with operands such as `axes` in the form of the model's opset."""
        return self.ops(op, *others, outputs=1, **named)[0]

    def ops(self, op: str | Node, *others: Operand, outputs: int, **named: Any) -> list[Term]:
        """Applies an op that has several outputs."""
        inputs = [self.term(other).value for other in others]
        return self.site.results(self.site.rewrite.for_opset(op, self.value, *inputs, outputs=outputs, **named))

    def __add__(self, other: Operand) -> Term:
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> Term:
        return self.op("Sub", other)

    def __rsub__(self, other: Operand) -> Term:
        return self.term(other) - self

    def __mul__(self, other: Operand) -> Term:
        return self if isinstance(other, int | float) and other == 1 else self.op("Mul", other)

    def __truediv__(self, other: Operand) -> Term:
        """Divides. The quotient of integers is rounded towards zero."""
        return self if isinstance(other, int | float) and other == 1 else self.op("Div", other)

    def __rtruediv__(self, other: Operand) -> Term:
        return self.term(other) / self

    def __matmul__(self, other: Operand) -> Term:
        return self.op("MatMul", other)

    def __neg__(self) -> Term:
        return self * -1

    def __abs__(self) -> Term:
        return self.op("Abs")

    __radd__ = __add__
    __rmul__ = __mul__

    def clip(self, low: float = -np.inf, high: float = np.inf) -> Term:
        """Clips floats. An open side is written as infinity, since Clip's default would make infinities finite."""
        require(self.is_float)
        return self.op("Clip", min=float(low), max=float(high))

    def cast(self, dtype: str) -> Term:
        return self if dtype == self.dtype else self.op("Cast", to=DTYPE_CODES[dtype])

    def widened(self) -> Term:
        """Returns a 16-bit float as float32, if the target has that type."""
        return self.cast("float32") if self.dtype in ("float16", "bfloat16") and self.site.takes("float32") else self

    def scaled_down(self, axes: Sequence[int], least: float = 0) -> tuple[Term, Term | None]:
        """Divides float16 by its largest magnitude over the axes, so that its squares and sums stay in range.

        Returns the quotient and the divisor, which is at least `least`. The divisor is None if nothing was divided.
        """
        site = self.site
        if not self.is_half:
            return self, None
        if not (site.has("Clip", "ReduceMax") or site.has("Clip", "GlobalMaxPool")):
            site.assume("the squares and sums within the op fit into float16")
            return self, None
        size = abs(self).reduce("ReduceMax", axes).clip(max(least, _LEAST_NORMAL_HALF), LARGEST_HALF)
        return self / size, size

    def reshape(self, dims: Sequence[Dim]) -> Term:
        source, shape, rewrite = shape_of(self.value), tuple(dims), self.site.rewrite
        if source == shape:
            return self
        if (target := constant_target(source, shape)) is not None:
            return self.op("Reshape", shape=target)
        sizes = self.site.sizes(shape, self)
        if all(at_least(dim, 1) or (source or ())[axis : axis + 1] == (dim,) for axis, dim in enumerate(shape)):
            return self.op("Reshape", sizes)
        if min(rewrite.opset, rewrite.target.opset or rewrite.opset) >= 14:
            return self.op("Reshape", sizes, allowzero=1)
        self.site.assume("no dynamic dim is 0")
        return self.op("Reshape", sizes)

    def unsqueeze(self, *axes: int) -> Term:
        return self.op("Unsqueeze", axes=list(axes)) if axes else self

    def transpose(self, perm: Sequence[int]) -> Term:
        return self if list(perm) == sorted(perm) else self.op("Transpose", perm=list(perm))

    def slice(self, axis: int, start: int, end: int, step: int = 1) -> Term:
        return self.op("Slice", starts=[start], ends=[end], axes=[axis], steps=None if step == 1 else [step])

    def take(self, indices: Operand, axis: int = 0) -> Term:
        return self.op(
            "Gather", indices if isinstance(indices, Term) else self.site.constant(indices, "int32"), axis=axis
        )

    def reduce(self, op: str, axes: Sequence[int], *, keepdims: bool = True) -> Term:
        return self.op(op, axes=list(axes), keepdims=int(keepdims)) if axes else self


Operand = Term | ArrayLike


def concat(parts: Sequence[Term], axis: int) -> Term:
    return parts[0].op("Concat", *parts[1:], axis=axis) if len(parts) > 1 else parts[0]


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """Evaluates a polynomial by Horner's method. The constant coefficient comes first."""
    result = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        result = (result + coefficient) * x
    return result + coefficients[0]


def formula(*ops: str, any_rank: bool = False) -> Callable[[Callable[..., Term | Sequence[Term | None]]], Rule]:
    """Declares a lowering whose function takes the site, then a term for each input or None for an absent one.

    It returns a term, or one for each output. It declines through `require` and `known`. Only with `any_rank` is it
    offered a node with a tensor above the target's rank: the others get their turn once `lower_rank` has rebuilt it.
    """

    def declare(function: Callable[..., Term | Sequence[Term | None]]) -> Rule:
        @wraps(function)
        def lower(node: Node, rewrite: Rewriter) -> list[Value | None] | None:
            site = Site(node, rewrite)
            if not any_rank and any(map(site.is_too_high, (*node.inputs, *node.outputs))):
                return None
            if (dtype := dtype_of(node.output)) and not site.takes(dtype):
                return None  # no replacement could fit
            try:
                result = function(site, *(None if value is ABSENT else Term(site, value) for value in node.inputs))
            except NotLowerableError:
                return None
            terms = [*([result] if isinstance(result, Term) else result), *[None] * len(node.outputs)]
            values = [None if term is None else term.value for term in terms[: len(node.outputs)]]
            is_whole = all(new is not None or not old.uses for old, new in zip(node.outputs, values, strict=True))
            return values if is_whole else None

        return lowering(*ops)(lower)

    return declare
