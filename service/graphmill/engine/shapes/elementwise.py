"""The earlier home of two op sets, which now come from the op table."""

from graphmill.engine.ops import Trait, ops_with

UNARY = ops_with(Trait.UNARY) - {"Cast", "Clip", "IsInf", "IsNaN"}
BROADCASTING = ops_with(Trait.BROADCASTING)
