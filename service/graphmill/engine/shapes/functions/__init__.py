"""The shape functions, by family of ops. Importing this package registers them in `dispatch.SHAPE_FUNCTIONS`."""

from graphmill.engine.shapes.functions import (
    construction,
    convolutions,
    elementwise,
    indexing,
    matrices,
    reductions,
    resizing,
    views,
)

__all__ = ["construction", "convolutions", "elementwise", "indexing", "matrices", "reductions", "resizing", "views"]
