"""Lowers Where, comparisons and logic.

A node with a bool output cannot fit a target without bool on its own. So the node that ends a chain of them, a Where or
a Cast, rebuilds the whole chain with indicators, and the old chain is left unread.
"""

from collections.abc import Sequence
from math import inf, prod

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, ops_with, sorted_ops_with
from graphmill.engine.rewrite.patterns import scalar_of
from graphmill.engine.rules.lower.indicators import blend, open_hidden_rows, order, split_infinity
from graphmill.engine.rules.lower.terms import Site, Term, concat, formula, known, require
from graphmill.engine.rules.regions import region_before
from graphmill.engine.shapes import dtype_of

_COMPARISONS = sorted_ops_with(Trait.COMPARISON)
_LOGIC = ("And", "Not", "Or", "Xor")
_TESTS = (*_COMPARISONS, "Cast", "IsInf", "IsNaN")
_CARRY_MASKS = ops_with(Trait.MOVES_DATA) | {"ScatterElements", "ScatterND", "Trilu", "Where"}
_REBUILT = _CARRY_MASKS | {*_LOGIC, *_TESTS}
_MIRRORED = {"Greater": "Less", "Less": "Greater", "GreaterOrEqual": "LessOrEqual", "LessOrEqual": "GreaterOrEqual"}


class _Indicators:
    """Turns bool tensors into float32 indicators."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._made: dict[Value, Term] = {}
        self.may_be_nan = False
        """Whether a compared float may be NaN, which would make its indicator NaN."""

    def of(self, mask: Term) -> Term:
        for node in region_before(mask.value, self._is_rebuilt):
            self._made.update(zip(node.outputs, self.rebuild(node), strict=True))
        return self._operand(mask.value)

    def rebuild(self, node: Node) -> Sequence[Term]:
        """Returns the indicators of a node's outputs."""
        first, *others = map(self._operand, node.inputs)
        match node.op:
            case "Not":
                return [1 - first]
            case "And":
                return [first * others[0]]
            case "Or":
                return [(first + others[0]).clip(0, 1)]
            case "Xor":
                return [(difference := first - others[0]) * difference]
            case "Where":
                return [first * others[0] + (1 - first) * others[1]]
            case "Cast" if dtype_of(node.inputs[0]) == "bool":
                return [first]
        if node.op in _CARRY_MASKS:
            require(node.attrs.get("reduction", "none") == "none")
            return first.ops(node, *others, outputs=len(node.outputs))
        require(first.dtype != "string")
        if any(dtype_of(value) != "bool" and Term(self._site, value).range.may_be_nan for value in node.inputs):
            require(node.op != "IsNaN")
            self._site.assume("no float that is compared is NaN")
            self.may_be_nan = True
        return [_test(node, first, *others).cast("float32")]

    def _is_rebuilt(self, value: Value) -> bool:
        is_known = value.produced_by(*_REBUILT) is not None and value not in self._made
        return is_known and dtype_of(value) == "bool" and not self._site.takes("bool")

    def _operand(self, value: Value) -> Term:
        term = self._made.get(value) or Term(self._site, value)
        return term.cast("float32") if value is not ABSENT and term.dtype == "bool" else term


def _test(node: Node, a: Term, b: Term | None = None) -> Term:
    """Returns the indicator of a comparison, or of a test of one number, whose operands are not NaN."""
    match node.op:
        case "IsNaN":
            return a.clip(0, 0)
        case "IsInf":
            low, high = -node.attrs.get("detect_negative", 1), node.attrs.get("detect_positive", 1)
            return (sign := split_infinity(a)[1].clip(low, high)) * sign
        case "Cast":
            return (sign := order(a, a.term(0), -1)) * sign
        case "Equal":
            return 1 - (sign := order(a, known(b), -1)) * sign
    greater = order(a, known(b), 0) if node.op in ("Greater", "LessOrEqual") else order(known(b), a, 0)
    return 1 - greater if node.op.endswith("OrEqual") else greater


@formula("Where")
def lower_softmax_guard(site: Site, mask: Term, fill: Term, weights: Term) -> Term:
    """Replaces `Where(IsNaN(softmax), 0, softmax)` with arithmetic that gives zeros for rows that are wholly masked."""
    test, softmax = known(mask.value.produced_by("IsNaN")), known(weights.value.produced_by("Softmax"))
    require(test.inputs[0] is weights.value and scalar_of(fill.value) == 0 and fill.rank <= weights.rank)
    axis = Site(softmax, site.rewrite)["axis"] - weights.rank
    require(axis == -1 or site.rewrite.opset >= 13)
    scores, bias = _scores_and_bias(Term(site, softmax.inputs[0]))
    if scores is not None:
        site.assume("attention scores are finite, and their mask holds no NaN or +inf")
        if bias is None or bias.range.low > -inf:
            return weights
    else:
        site.assume("the input of a Softmax holds no NaN or +inf")
    require(known(bias).rank >= -axis)
    opened, seen = open_hidden_rows(known(bias), known(bias).rank + axis, lowest_hides=False)
    return (opened if scores is None else scores + opened).op(softmax) * seen


def _scores_and_bias(logits: Term) -> tuple[Term | None, Term | None]:
    """Splits a Softmax's input into a scaled matrix product and what is added to it. Either may be missing."""
    if _is_scaled_product(logits):
        return logits, None
    add = logits.value.produced_by("Add")
    for scores, bias in (add.inputs, add.inputs[::-1]) if add else ():
        if _is_scaled_product(Term(logits.site, scores)):
            return Term(logits.site, scores), Term(logits.site, bias)
    return None, logits


def _is_scaled_product(x: Term) -> bool:
    value = x.value
    while node := value.produced_by("Add", "Mul", "Div", "Tanh", "Reshape", "Transpose"):
        if node.op in ("Add", "Mul", "Div") and not Term(x.site, node.inputs[1]).range.is_finite:
            return False
        value = node.inputs[0]
    return value.produced_by("MatMul", "Gemm", "Einsum") is not None


@formula("Where")
def lower_where_to_arithmetic(site: Site, mask: Term, a: Term, b: Term) -> Term:
    """Replaces Where with a sum of masked products, in which no infinity is multiplied by zero."""
    require(a.dtype not in ("bool", "string"))
    if a.range.may_be_nan or b.range.may_be_nan:
        site.assume("the values that a Where does not select hold no NaN")
    return blend(_Indicators(site).of(mask), a, b)


@formula("Where")
def lower_where_to_gather(site: Site, mask: Term, a: Term, b: Term) -> Term:
    """Replaces Where with a Gather from the elements of both choices."""
    indicators = _Indicators(site)
    chosen = indicators.of(mask).cast("int32")
    size_a, size_b = prod(a.static_shape), prod(b.static_shape)
    require(not indicators.may_be_nan and size_a + size_b < 2**31)
    table = concat([b.reshape([size_b]), a.reshape([size_a])], 0)
    if size_a == size_b == 1 and max(a.rank, b.rank) <= mask.rank:
        return table.take(chosen)
    in_b = flat_positions(site, b.static_shape)
    distance = size_b if a.shape == b.shape else flat_positions(site, a.static_shape) + size_b - in_b
    return table.take(chosen * distance + in_b)


def flat_positions(site: Site, shape: Sequence[int], strides: Sequence[int] | None = None) -> Term:
    """Returns each element's place in row-major order, as a sum over the axes that is folded if it is small enough."""
    total = site.constant(np.zeros([1] * len(shape)), "int32")
    for axis, size in enumerate(shape):
        stride = prod(shape[axis + 1 :]) if strides is None else strides[axis]
        total += (np.arange(size) * stride).reshape([size] + [1] * (len(shape) - axis - 1))
    return total


@formula("Cast")
def lower_cast_of_mask(site: Site, mask: Term) -> Term:
    """Computes a mask that is cast to numbers with numbers from the start."""
    require(mask.dtype == "bool" and not site.takes("bool") and site.output.dtype != "string")
    return _Indicators(site).of(mask).cast(site.output.dtype)


@formula(*_LOGIC, *_COMPARISONS, "IsInf", *sorted(_CARRY_MASKS))
def lower_mask_to_arithmetic(site: Site, *_: Term | None) -> list[Term]:
    """Computes a comparison, logic or another op on masks with numbers, and casts the result to bool."""
    require(site.output.dtype == "bool")
    return [result.cast("bool") for result in _Indicators(site).rebuild(site.node)]


@formula(*_MIRRORED)
def lower_comparison_to_mirror(site: Site, a: Term, b: Term) -> Term:
    """Replaces `a > b` with `b < a`, and so on."""
    return b.op(_MIRRORED[site.op], a)


@formula("GreaterOrEqual", "LessOrEqual")
def lower_comparison_or_equal(site: Site, a: Term, b: Term) -> Term:
    """Replaces `a >= b` with `a > b or a == b`, and `a <= b` likewise."""
    return a.op(site.op.removesuffix("OrEqual"), b).op("Or", a.op("Equal", b))


@formula("IsNaN")
def lower_is_nan(site: Site, x: Term) -> Term:
    """Replaces IsNaN with `x != x`."""
    return x.op("Equal", x).op("Not")


@formula("IsInf")
def lower_is_inf(site: Site, x: Term) -> Term:
    """Replaces IsInf with a comparison with infinity."""
    negative, positive = site["detect_negative"], site["detect_positive"]
    require(negative or positive)
    return (abs(x) if negative and positive else x).op("Equal", inf if positive else -inf)


@formula("And", "Or")
def lower_logic_by_negation(site: Site, a: Term, b: Term) -> Term:
    """Replaces And with Or, or Or with And, by De Morgan's laws."""
    return a.op("Not").op("Or" if site.op == "And" else "And", b.op("Not")).op("Not")
