"""The public names for writing rules. Other packages add rules through the `graphmill.rules` entry point."""

from graphmill.engine.rewrite.patterns import Const, Scalar, op, result_of, variables
from graphmill.engine.rewrite.registry import register
from graphmill.engine.rewrite.rule import graph_pass, lowering, rule

__all__ = ["Const", "Scalar", "graph_pass", "lowering", "op", "register", "result_of", "rule", "variables"]
