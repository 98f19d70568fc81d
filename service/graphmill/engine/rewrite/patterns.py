"""Patterns describe the nodes that a rule replaces, as an expression that ends in the last of them.

    x, axis = variables("x axis")
    shifted = op.Exp(x - op.ReduceMax(x, axes=[axis], keepdims=1))
    softmax = shifted / op.ReduceSum(shifted, axes=[axis], keepdims=1)

Matching takes care of three things for every rule:

- The two operands of a commutative op match in either order.
- Only matched nodes may read an inner node, so that it goes away with them, unless its pattern is `shared()`.
- A number matches a constant of one element, but not if that constant would add dims to the result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import EllipsisType
from typing import Any

from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.ir.dtypes import NATIVE
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, op_info, ops_with
from graphmill.engine.rewrite.outline import CONSTANT, OMITTED, Outline
from graphmill.engine.shapes import rank_of
from graphmill.engine.shapes.operands import attribute_of, operand_ports

Bindings = dict[Any, Any]
"""What has matched so far: content by variable name, and the node of each `OpPattern`."""


def scalar_of(value: Value) -> float | None:
    """Returns the number in a constant of one element, of any rank, and None for any other value."""
    const = value.const
    if const is None or const.size != 1 or const.dtype not in NATIVE:
        return None
    number: float = const.numpy().item()
    return number


def split_op_name(name: str) -> tuple[str, str]:
    """Returns the domain and the op of a name such as `Relu` or `com.microsoft.Gelu`."""
    domain, _, op_name = name.rpartition(".")
    return domain, op_name


class Pattern:
    """Matches a value. Arithmetic on patterns builds the ONNX op, and `a | b` matches either, trying `a` first."""

    def match(self, value: Value, bound: Bindings, model: Model) -> Iterator[Bindings]:
        """Yields `bound`, extended, for each way in which the value matches."""
        raise NotImplementedError

    def admits(self, source: str) -> bool:
        """Tells whether a value from this source, as an outline names it, could match."""
        raise NotImplementedError

    def named(self, name: str) -> Pattern:
        """Also passes the matched value to the rule, under this name."""
        return Named(self, Var(name))

    def where(self, test: Callable[[Value], bool]) -> Pattern:
        """Matches only the values that pass the test."""
        return Tested(self, test)

    def __or__(self, other: Pattern | float) -> Pattern:
        return Either((self, _as_pattern(other)))

    def __neg__(self) -> OpPattern:
        return op.Neg(self)

    def __add__(self, other: Pattern | float) -> OpPattern:
        return op.Add(self, other)

    def __sub__(self, other: Pattern | float) -> OpPattern:
        return op.Sub(self, other)

    def __mul__(self, other: Pattern | float) -> OpPattern:
        return op.Mul(self, other)

    def __truediv__(self, other: Pattern | float) -> OpPattern:
        return op.Div(self, other)

    def __pow__(self, other: Pattern | float) -> OpPattern:
        return op.Pow(self, other)

    def __rsub__(self, other: float) -> OpPattern:
        return op.Sub(other, self)

    def __rtruediv__(self, other: float) -> OpPattern:
        return op.Div(other, self)

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True, eq=False)
class Var(Pattern):
    """Matches any value or attribute, and passes it to the rule. Variables of one name match the same thing."""

    name: str
    optional: bool = False
    """Whether it also matches an input that is left out, as `ABSENT`."""

    def bind(self, content: Any, bound: Bindings) -> Iterator[Bindings]:
        if self.name not in bound:
            yield {**bound, self.name: content}
        elif bound[self.name] == content:
            yield bound

    def match(self, value: Value, bound: Bindings, model: Model) -> Iterator[Bindings]:
        return self.bind(value, bound) if self.optional or value is not ABSENT else iter(())

    def admits(self, source: str) -> bool:
        return self.optional or source != OMITTED


class Const(Var):
    """Matches a constant, and passes the value to the rule without reading its elements."""

    def match(self, value: Value, bound: Bindings, model: Model) -> Iterator[Bindings]:
        return self.bind(value, bound) if value.const is not None or (self.optional and value is ABSENT) else iter(())

    def admits(self, source: str) -> bool:
        return source == CONSTANT or (self.optional and source == OMITTED)


@dataclass(frozen=True, eq=False)
class Scalar(Pattern):
    """Matches a constant of one element that passes the test, and passes its number to the rule if it has a name."""

    name: str = ""
    test: Callable[[float], bool] | None = None

    def match(self, value: Value, bound: Bindings, model: Model) -> Iterator[Bindings]:
        number = scalar_of(value)
        if number is not None and (self.test is None or self.test(number)):
            yield from Var(self.name).bind(number, bound) if self.name else (bound,)

    def admits(self, source: str) -> bool:
        return source == CONSTANT


@dataclass(frozen=True, eq=False)
class Named(Pattern):
    pattern: Pattern
    variable: Var

    def match(self, value: Value, bound: Bindings, model: Model) -> Iterator[Bindings]:
        for found in self.pattern.match(value, bound, model):
            yield from self.variable.bind(value, found)

    def admits(self, source: str) -> bool:
        return self.pattern.admits(source)


@dataclass(frozen=True, eq=False)
class Tested(Pattern):
    pattern: Pattern
    test: Callable[[Value], bool]

    def match(self, value: Value, bound: Bindings, model: Model) -> Iterator[Bindings]:
        return self.pattern.match(value, bound, model) if self.test(value) else iter(())

    def admits(self, source: str) -> bool:
        return self.pattern.admits(source)


@dataclass(frozen=True, eq=False)
class Either(Pattern):
    choices: tuple[Pattern, ...]

    def match(self, value: Value, bound: Bindings, model: Model) -> Iterator[Bindings]:
        for choice in self.choices:
            yield from choice.match(value, bound, model)

    def admits(self, source: str) -> bool:
        return any(choice.admits(source) for choice in self.choices)


@dataclass(frozen=True, eq=False)
class OpPattern(Pattern):
    """Matches an output of a node. One object that stands in several places matches the same node in all of them."""

    domain: str
    ops: tuple[str, ...]
    operands: tuple[Pattern, ...]
    has_more_inputs: bool
    attrs: dict[str, Any] = field(default_factory=dict)
    is_shared: bool = False
    node_name: str = ""

    def shared(self) -> OpPattern:
        """Lets other nodes read this one too. It then stays in the graph, with all that it reads."""
        return replace(self, is_shared=True)

    def node(self, name: str) -> OpPattern:
        """Also passes the matched node to the rule, under this name."""
        return replace(self, node_name=name)

    def match(self, value: Value, bound: Bindings, model: Model) -> Iterator[Bindings]:
        node = value.producer
        if node is None or node.op not in self.ops or node.domain != self.domain:
            return iter(())
        if self in bound:
            return iter((bound,) if bound[self] is node else ())
        return self.match_node(node, bound, model)

    def match_node(self, node: Node, bound: Bindings, model: Model) -> Iterator[Bindings]:
        inputs, count = node.inputs, len(self.operands)
        if len(inputs) > count and not self.has_more_inputs:
            covered = operand_ports(node, self.attrs)
            if any(inputs[port] is not ABSENT and port not in covered for port in range(count, len(inputs))):
                return
        bound = {**bound, self: node}
        if self.node_name:
            bound[self.node_name] = node
        given = inputs[:count] + [ABSENT] * (count - len(inputs))
        commutes = len(inputs) == 2 and node.op in self._commuting_ops and given[0] is not given[1]
        for values in (given, given[::-1]) if commutes else (given,):
            for found in self._match_operands(node, values, 0, bound, model):
                if (complete := self._match_attributes(node, found, model)) is not None:
                    yield complete

    def admits(self, source: str) -> bool:
        return source in self.ops

    def admits_root(self, outline: Outline) -> bool:
        """Tells whether a node with this outline could be the pattern's last one."""
        if outline.domain != self.domain or outline.op not in self.ops:
            return False
        sources = outline.sources + (OMITTED,) * len(self.operands)
        commutes = len(outline.sources) == 2 and outline.op in self._commuting_ops
        return self._admits_operands(sources) or (commutes and self._admits_operands(sources[1::-1]))

    def _admits_operands(self, sources: tuple[str, ...]) -> bool:
        return all(operand.admits(source) for operand, source in zip(self.operands, sources, strict=False))

    @cached_property
    def _commuting_ops(self) -> frozenset[str]:
        return ops_with(Trait.COMMUTATIVE, domain=self.domain) if len(self.operands) == 2 else frozenset()

    def _match_operands(
        self, node: Node, values: list[Value], port: int, bound: Bindings, model: Model
    ) -> Iterator[Bindings]:
        if port == len(values):
            yield bound
            return
        operand, value = self.operands[port], values[port]
        if isinstance(operand, Scalar) and _adds_dims(value, node):
            return
        for found in operand.match(value, bound, model):
            yield from self._match_operands(node, values, port + 1, found, model)

    def _match_attributes(self, node: Node, bound: Bindings, model: Model) -> Bindings | None:
        found: Bindings | None = bound
        for name, wanted in self.attrs.items():
            if found is not None:
                found = _match_attribute(wanted, attribute_of(node, name, model), found)
        return found


def _adds_dims(constant: Value, node: Node) -> bool:
    rank = 0 if constant.const is None else len(constant.const.shape)
    if not rank or Trait.BROADCASTING not in op_info(node.op, node.domain).traits:
        return False
    return all((rank_of(value) or 0) < rank for value in node.inputs if value is not constant)


def _match_attribute(wanted: Any, content: Any, bound: Bindings) -> Bindings | None:
    if isinstance(wanted, Var):
        return None if content is None and not wanted.optional else next(wanted.bind(content, bound), None)
    if not isinstance(wanted, list):
        return bound if (content is not None and wanted(content) if callable(wanted) else content == wanted) else None
    if not isinstance(content, list) or len(content) != len(wanted):
        return None
    found: Bindings | None = bound
    for wanted_item, item in zip(wanted, content, strict=True):
        found = None if found is None else _match_attribute(wanted_item, item, found)
    return found


def _as_pattern(operand: Pattern | float) -> Pattern:
    return operand if isinstance(operand, Pattern) else Scalar(test=lambda number: number == operand)


class _Ops:
    """`op.Relu(x)` is a pattern for one op, and `op("Mul", "Div")(x, y)` for any of several.

    A last operand of `...` allows more inputs. A keyword matches an attribute, or the input that stands for it in
    later opsets, against a literal, a variable, a test function or a list of those.
    """

    def __call__(self, *names: str) -> Callable[..., OpPattern]:
        domains, ops = zip(*map(split_op_name, names), strict=True)
        if len(set(domains)) > 1:
            raise ValueError("the ops of one pattern must have one domain: join the domains' patterns with |")

        def build(*operands: Pattern | float | EllipsisType, **attrs: Any) -> OpPattern:
            given = tuple(_as_pattern(operand) for operand in operands if not isinstance(operand, EllipsisType))
            return OpPattern(domains[0], ops, given, len(given) < len(operands), attrs)

        return build

    def __getattr__(self, name: str) -> Callable[..., OpPattern]:
        if name.startswith("_"):
            raise AttributeError(name)
        return self(name)


op = _Ops()


def variables(names: str) -> list[Var]:
    """Returns a variable for each word."""
    return [Var(name) for name in names.split()]


def result_of(*ops: str) -> OpPattern:
    """Returns a pattern for an output of one of these ops, whatever that node reads and whoever else reads it."""
    return op(*ops)(...).shared()


def root_patterns(pattern: Pattern) -> list[OpPattern]:
    """Returns the alternatives for a pattern's last node."""
    if isinstance(pattern, Either):
        return [root for choice in pattern.choices for root in root_patterns(choice)]
    if not isinstance(pattern, OpPattern):
        raise ValueError("a rule's pattern must end in an op")
    return [pattern]


def find_matches(root: OpPattern, node: Node, model: Model) -> Iterator[Bindings]:
    """Yields each match that ends in `node` and whose inner nodes have no other readers."""
    if node.op in root.ops and node.domain == root.domain:
        for bound in root.match_node(node, {}, model):
            if _is_closed(node, bound):
                yield bound


def _is_closed(root: Node, bound: Bindings) -> bool:
    matched = [(key, node) for key, node in bound.items() if isinstance(key, OpPattern)]
    members = {node for _, node in matched}
    staying = {node for pattern, node in matched if pattern.is_shared}
    pending = list(staying)
    while pending:
        for value in pending.pop().inputs:
            if (producer := value.producer) is not None and producer in members and producer not in staying:
                staying.add(producer)
                pending.append(producer)
    return all(
        node.graph is root.graph and all(reader in members for value in node.outputs for reader, _ in value.uses)
        for node in members - staying
        if node is not root
    )
