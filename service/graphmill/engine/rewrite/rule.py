"""Declares rules. A rule's function name is the name that users see, and its docstring is its description."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from inspect import getdoc
from typing import Any

from graphmill.engine.ir import ONNX, Graph, Node, Value
from graphmill.engine.rewrite.outline import Outline, OutlineTest
from graphmill.engine.rewrite.patterns import OpPattern, Pattern, find_matches, root_patterns
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.shapes import dtype_of

ANY_OP = "*"
DEFAULT_PRIORITY = 50
Outcome = Value | Sequence[Value | None] | bool | None
GraphFunction = Callable[[Graph, Rewriter], int]


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    description: str
    ops: tuple[str, ...]
    """The ops that the rule starts from. A whole-graph pass has none."""
    dialects: tuple[str, ...]
    priority: int
    """Orders the rules of plug-ins: a lower number is tried first, and below 50 before the built-in rules."""
    min_opset: int
    function: Callable[..., Any]
    """The function as it was written."""
    patterns: tuple[OpPattern, ...] = ()
    dtypes: Collection[str] | None = None
    when: OutlineTest | None = None
    is_lowering: bool = False
    """Whether the rule is tried only by the search for a node that the target does not take."""

    def admits(self, outline: Outline) -> bool:
        """Tells whether the rule could fire on a node of one of its ops that has this outline."""
        if self.when is not None and not self.when(outline):
            return False
        return not self.patterns or any(pattern.admits_root(outline) for pattern in self.patterns)

    def apply(self, node: Node, rewrite: Rewriter) -> Outcome:
        """Offers a node to the rule. A rule with a pattern is offered each match until it takes one."""
        if self.dtypes is not None and dtype_of(node.output) not in self.dtypes:
            return None
        function: Callable[..., Outcome] = self.function
        if not self.patterns:
            return function(node, rewrite)
        for pattern in self.patterns:
            for bound in find_matches(pattern, node, rewrite.model):
                code, known = function.__code__, {"node": node, **bound}
                names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
                if outcome := function(rewrite, **{name: known[name] for name in names if name in known}):
                    return outcome
                rewrite.undo()
        return None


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
    roots = tuple(dict.fromkeys(names))
    return lambda function: Rule(
        function.__name__,
        _describe(function),
        roots,
        tuple(dialects),
        priority,
        min_opset,
        function,
        patterns,
        dtypes,
        when,
    )


def graph_pass(
    *, dialects: Sequence[str] = (ONNX,), priority: int = DEFAULT_PRIORITY
) -> Callable[[GraphFunction], Rule]:
    """Declares a rewrite of a whole graph. It is called on the root and on each subgraph, in a runnable order.

    The function returns how many changes it made. Returning 0 undoes any edits.
    """
    return lambda function: Rule(function.__name__, _describe(function), (), tuple(dialects), priority, 0, function)


def _describe(function: Callable[..., Any]) -> str:
    return " ".join((getdoc(function) or "").split("\n\n")[0].split())
