"""Rewrite rules and their driver. Other packages add rules through the `graphmill.rules` entry point."""

from graphmill.engine.passes.registry import RuleInfo, list_rules, register
from graphmill.engine.passes.rewriter import Rewriter
from graphmill.engine.passes.rule import Rule, graph_pass, rule

__all__ = ["Rewriter", "Rule", "RuleInfo", "graph_pass", "list_rules", "register", "rule"]
