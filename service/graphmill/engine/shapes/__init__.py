"""Symbolic shape inference. A fact holds in every run that succeeds, and whatever is not proved stays unknown.

The names here are public, for users' rules.
"""

from graphmill.engine.shapes.facts import dtype_of, rank_of, shape_of

__all__ = ["dtype_of", "rank_of", "shape_of"]
