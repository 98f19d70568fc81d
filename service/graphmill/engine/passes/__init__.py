"""Rewrite rules and their driver. Other packages add rules through the `graphmill.rules` entry point."""

from graphmill.engine.rewrite.registry import RuleInfo, list_rules, register
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import Rule, graph_pass, rule

__all__ = ["Rewriter", "Rule", "RuleInfo", "graph_pass", "list_rules", "register", "rule"]
