"""Declares lowerings: rules that rewrite a node that the target does not take."""

from collections.abc import Callable
from dataclasses import replace

from graphmill.engine.ir import Node
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import Outcome, Rule, rule

LoweringFunction = Callable[[Node, Rewriter], Outcome]


def lowering(*ops: str, min_opset: int = 7) -> Callable[[LoweringFunction], Rule]:
    """Declares one way to compute an op from other ops. It is offered only nodes that the target does not take.

    The function returns the node's replacement, or None to decline. It may make any standard op of the model's opset:
    the search lowers those that the target lacks in turn. If it is not exact, it calls `rewrite.approximate`.
    """
    return lambda function: replace(rule(*ops, min_opset=min_opset)(function), is_lowering=True)
