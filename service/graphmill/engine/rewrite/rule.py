"""How a rule is declared. Its function's name is the one users see, and its docstring is its description."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import getdoc
from typing import Any

from graphmill.engine.ir import ONNX, Graph, Node, Value
from graphmill.engine.rewrite.rewriter import Rewriter

ANY_OP = "*"
Outcome = Value | Sequence[Value | None] | bool | None
NodeFunction = Callable[[Node, Rewriter], Outcome]
GraphFunction = Callable[[Graph, Rewriter], int]


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    description: str
    ops: tuple[str, ...]
    """The ops that it starts from. Empty for a whole-graph pass."""
    dialects: tuple[str, ...]
    priority: int
    """Lower is tried first."""
    min_opset: int
    function: Callable[[Any, Rewriter], Any]


def rule(
    *ops: str, dialects: Sequence[str] = (ONNX,), priority: int = 50, min_opset: int = 7
) -> Callable[[NodeFunction], Rule]:
    """A rewrite that starts from a node of one of these ops (standard ones, in ONNX), or of any with `"*"`.

    It returns the node's replacement: a value, or one for each output, with None for those that nothing reads. Or it
    returns True after making its own edits through the rewriter. None or False declines, and undoes any edits.
    By default it leaves alone the ONNX opsets before 7, where broadcasting and many defaults were different.
    """
    if not ops:
        raise ValueError("a rule needs at least one op")
    return lambda function: _declare(function, ops, dialects, priority, min_opset)


def graph_pass(*, dialects: Sequence[str] = (ONNX,), priority: int = 50) -> Callable[[GraphFunction], Rule]:
    """A rewrite of a whole graph, called on the root and on each subgraph, with the nodes in a runnable order.

    It returns how many changes it made. Returning 0 undoes any edits.
    """
    return lambda function: _declare(function, (), dialects, priority, 0)


def _declare(
    function: Callable[..., Any], ops: tuple[str, ...], dialects: Sequence[str], priority: int, min_opset: int
) -> Rule:
    description = " ".join((getdoc(function) or "").split("\n\n")[0].split())
    return Rule(function.__name__, description, ops, tuple(dialects), priority, min_opset, function)
