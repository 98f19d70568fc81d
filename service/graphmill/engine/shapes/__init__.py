"""Symbolic shape inference. A fact holds in every run that succeeds, and whatever is not proved stays unknown."""

from graphmill.engine.shapes.dims import Dim
from graphmill.engine.shapes.facts import Fact, Shape, dtype_of, fact_of, rank_of, shape_of
from graphmill.engine.shapes.inference import infer_model, infer_node
from graphmill.engine.shapes.planning import planning_types

__all__ = [
    "Dim",
    "Fact",
    "Shape",
    "dtype_of",
    "fact_of",
    "infer_model",
    "infer_node",
    "planning_types",
    "rank_of",
    "shape_of",
]
