"""Patterns for arithmetic with one finite float, which exporters write in many ways."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isfinite

from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.rewrite.patterns import Bindings, OpPattern, Pattern, Scalar, scalar_of
from graphmill.engine.rules.operand_checks import fits_into

ARITHMETIC = ("Add", "Sub", "Mul", "Div")


def scalar_step(node: Node) -> tuple[Value, float, float] | None:
    """Reads an arithmetic node as `x * scale + shift`, and returns those three. The constant may not add dims."""
    for port in (1, 0):
        number, x = scalar_of(node.inputs[port]), node.inputs[1 - port]
        if not isinstance(number, float) or not isfinite(number) or not fits_into(node.inputs[port], x):
            continue
        if node.op in ("Add", "Mul"):
            return (x, 1, number) if node.op == "Add" else (x, number, 0)
        if node.op == "Sub":
            return (x, 1, -number) if port else (x, -1, number)
        return (x, 1 / number, 0) if port and number else None
    return None


@dataclass(frozen=True, eq=False)
class _ScalarStep(OpPattern):
    """Matches one such node. Steps that use the same variable names are combined into one scale and one shift."""

    names: tuple[str, str] = ("", "")

    def match(self, value: Value, bound: Bindings, model: Model) -> Iterator[Bindings]:
        # A second reader keeps the step in the graph even if that reader is matched too, as in `a * clip(a + 3)`.
        return super().match(value, bound, model) if self.is_shared or value.sole_reader else iter(())

    def match_node(self, node: Node, bound: Bindings, model: Model) -> Iterator[Bindings]:
        if (step := scalar_step(node)) is not None:
            (x, scale, shift), (scale_name, shift_name) = step, self.names
            outer_scale, outer_shift = bound.get(scale_name, 1.0), bound.get(shift_name, 0.0)
            combined = {scale_name: outer_scale * scale, shift_name: outer_scale * shift + outer_shift}
            yield from self.operands[0].match(x, {**bound, **combined, self: node}, model)


def scaled(x: Pattern, name: str = "factor") -> OpPattern:
    """Matches `x` times a number, by Mul or Div. The rule gets the product of all the factors that have this name."""
    return _ScalarStep("", ("Mul", "Div"), (x, Scalar()), False, names=(name, ""))


def maybe_scaled(x: Pattern) -> Pattern:
    return scaled(x) | x


def scaled_and_shifted(x: Pattern) -> Pattern:
    """Matches `x * scale + shift` in up to two nodes, or in none, and passes `scale` and `shift` to the rule."""
    for _ in range(2):
        x = _ScalarStep("", ARITHMETIC, (x, Scalar()), False, names=("scale", "shift")) | x
    return x
