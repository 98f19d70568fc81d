"""Declares rules. A rule's function name is the name that users see, and its docstring is its description."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from inspect import getdoc
from typing import TYPE_CHECKING, Any

from graphmill.engine.ir import ONNX, Graph, Node, Value
from graphmill.engine.rewrite.outline import Outline, OutlineTest
from graphmill.engine.rewrite.patterns import OpPattern, Pattern, find_matches, root_patterns
from graphmill.engine.shapes import dtype_of

if TYPE_CHECKING:
    from graphmill.engine.rewrite.rewriter import Rewriter

ANY_OP = "*"
DEFAULT_PRIORITY = 50
Outcome = Value | Sequence[Value | None] | bool | None
GraphFunction = Callable[[Graph, "Rewriter"], int]


class Phase(IntEnum):
    """Each phase goes over the whole graph before the next one starts.

    The rules of earlier phases keep running, to tidy up after the later ones, but they may not undo their work.
    """

    SIMPLIFY = 0
    """Removes work, and brings the graph into the forms that fusions look for."""
    FUSE = 1
    """Merges several nodes into one."""
    TUNE = 2
    """Chooses the forms that the runtime is fastest with, if the job asks for that."""
    LOWER = 3
    """Replaces what the target lacks with what it has."""


@dataclass(frozen=True, eq=False)
class Rule:
    function: Callable[..., Any]
    """The function as it was written."""
    ops: tuple[str, ...]
    """The ops that the rule starts from. A whole-graph pass has none."""
    dialects: tuple[str, ...]
    priority: int
    """Orders the rules of plug-ins: a lower number is tried first, and below 50 before the built-in rules."""
    min_opset: int
    patterns: tuple[OpPattern, ...] = ()
    dtypes: Collection[str] | None = None
    when: OutlineTest | None = None
    is_lowering: bool = False
    """Whether the rule is tried only by the search for a node that the target does not take."""

    @cached_property
    def name(self) -> str:
        return self.function.__name__

    @property
    def description(self) -> str:
        return " ".join((getdoc(self.function) or "").split("\n\n")[0].split())

    def admits(self, outline: Outline) -> bool:
        """Tells whether the rule could fire on a node of one of its ops that has this outline."""
        if self.when is not None and not self.when(outline):
            return False
        return not self.patterns or any(pattern.admits_root(outline) for pattern in self.patterns)

    def apply(self, node: Node, rewrite: Rewriter) -> bool:
        """Offers a node to the rule, and returns whether it made a rewrite. The caller commits or undoes that."""
        if self.dtypes is not None and dtype_of(node.output) not in self.dtypes:
            return False
        outcome: Outcome = self._first_match_taken(node, rewrite) if self.patterns else self.function(node, rewrite)
        if outcome and outcome is not True:
            rewrite.replace(node, [outcome] if isinstance(outcome, Value) else outcome)
        return bool(outcome)

    def _first_match_taken(self, node: Node, rewrite: Rewriter) -> Any:
        for pattern in self.patterns:
            for bound in find_matches(pattern, node, rewrite.model):
                known = {"node": node, **bound}
                if outcome := self.function(
                    rewrite, **{name: known[name] for name in self._variables if name in known}
                ):
                    return outcome
                rewrite.undo()
        return None

    @cached_property
    def _variables(self) -> tuple[str, ...]:
        """The names of the function's parameters after the rewriter."""
        code = self.function.__code__
        return code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]


def rule(
    *ops: str | Pattern,
    dialects: Sequence[str] = (ONNX,),
    priority: int = DEFAULT_PRIORITY,
    min_opset: int = 7,
    dtypes: Collection[str] | None = None,
    when: OutlineTest | None = None,
) -> Callable[[Callable[..., Outcome]], Rule]:
    """Declares a rewrite of one node, which is found by patterns or by op names.

    With patterns, the function takes the rewriter and then any of the patterns' variables by name. `node` is the last
    matched node. With op names (`Relu`, `com.microsoft.Gelu`, or `*` for all) it takes the node and the rewriter.

    The function returns the node's replacement: a value, or one for each output, with None for those that nothing
    reads. It may instead make its own edits through the rewriter and return True. None or False undoes any edits.

    `dtypes` limits the type of the node's first output, and `when` limits the node's outline. By default a rule leaves
    alone the ONNX opsets before 7, in which broadcasting and many defaults were different.
    """
    names = [name for name in ops if isinstance(name, str)]
    patterns = tuple(root for pattern in ops if isinstance(pattern, Pattern) for root in root_patterns(pattern))
    if bool(names) == bool(patterns):
        raise ValueError("a rule needs at least one op name or one pattern, and cannot have both")
    names += [f"{root.domain}.{name}".removeprefix(".") for root in patterns for name in root.ops]
    conditions = tuple(dict.fromkeys(names)), tuple(dialects), priority, min_opset
    return lambda function: Rule(function, *conditions, patterns, dtypes, when)


def graph_pass(
    *, dialects: Sequence[str] = (ONNX,), priority: int = DEFAULT_PRIORITY
) -> Callable[[GraphFunction], Rule]:
    """Declares a rewrite of a whole graph. It is called on the root and on each subgraph, in a runnable order.

    The function returns how many changes it made. Returning 0 undoes any edits.
    """
    return lambda function: Rule(function, (), tuple(dialects), priority, 0)


def lowering(*ops: str, min_opset: int = 7) -> Callable[[Callable[[Node, Rewriter], Outcome]], Rule]:
    """Declares one way to compute an op from other ops. It is offered only nodes that the target does not take.

    The function returns the node's replacement, or None to decline. It may make any standard op of the model's opset:
    the search lowers those that the target lacks in turn. If it is not exact, it calls `rewrite.approximate`.
    """
    return lambda function: replace(rule(*ops, min_opset=min_opset)(function), is_lowering=True)
