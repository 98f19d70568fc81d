"""The public names for writing rules. Other packages add rules through the `graphmill.rules` entry point."""

from graphmill.engine.rewrite.lowering import lowering
from graphmill.engine.rewrite.patterns import Const, Scalar, op, result_of, variables
from graphmill.engine.rewrite.registry import RuleInfo, list_rules, register
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import Rule, graph_pass, rule

__all__ = [
    "Const",
    "Rewriter",
    "Rule",
    "RuleInfo",
    "Scalar",
    "graph_pass",
    "list_rules",
    "lowering",
    "op",
    "register",
    "result_of",
    "rule",
    "variables",
]
