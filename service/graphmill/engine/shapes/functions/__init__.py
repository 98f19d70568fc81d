"""The shape functions, by family of ops. Importing this package registers them in `dispatch.SHAPE_FUNCTIONS`."""

from graphmill.engine.shapes.functions import (
    construction,
    convolutions,
    elementwise,
    indexing,
    machine_learning,
    matrices,
    reductions,
    resizing,
    runtime_attention,
    runtime_ops,
    views,
)

__all__ = [
    "construction",
    "convolutions",
    "elementwise",
    "indexing",
    "machine_learning",
    "matrices",
    "reductions",
    "resizing",
    "runtime_attention",
    "runtime_ops",
    "views",
]
