"""Equivalence by execution, and plan checkers that share no code with the planners."""
