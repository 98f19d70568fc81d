"""Exact changes of a product's input that its weights undo, and after which both lose less to rounding."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from graphmill.engine.compress.layers import Layer
from graphmill.engine.ir import Array

_BLOCKS = 64, 32, 16
"""A larger block spreads an outlier further, but takes longer to rotate."""


@dataclass(frozen=True, eq=False)
class Basis:
    """Each input channel is divided by a factor, as in SmoothQuant. Blocks of them may then be rotated, as in QuaRot.

    A rotation spreads each outlier, of the input and of the weights, evenly over its block.
    """

    factors: Array
    block: int = 0
    sharers: int = 1
    """The number of layers that read one input in this basis, and so share the nodes that change it."""

    @property
    def nodes(self) -> int:
        return 4 if self.block else 1

    def of_inputs(self, rows: Array) -> Array:
        """Takes an array with the channels on its last axis."""
        return self.rotated(rows / self.factors)

    def of_weights(self, matrix: Array, spread_factors: Array) -> Array:
        """Takes rows of a layer's matrix, and the factors as they broadcast against them."""
        return self.rotated(matrix * spread_factors)

    def rotated(self, rows: Array) -> Array:
        if not self.block:
            return rows
        return np.asarray(rows.reshape(-1, self.block) @ hadamard(self.block)).reshape(rows.shape)

    def importance(self, plain: Array, spread_factors: Array) -> Array:
        """Returns what a squared error of each weight costs in this basis, given what it costs in the plain one."""
        scaled = np.asarray(plain / spread_factors**2)
        return scaled.reshape(-1, self.block).mean(axis=1).repeat(self.block)[None] if self.block else scaled


def rotation_block(layers: Sequence[Layer]) -> int:
    """Returns the size of the blocks in which the input of these layers can be rotated, or else 0."""
    if not all(layer.is_matrix and can_change_basis(layer) for layer in layers):
        return 0
    return next((block for block in _BLOCKS if layers[0].layout.width % block == 0), 0)


def can_change_basis(layer: Layer) -> bool:
    """A table that is tied to the product can undo the change after its lookup."""
    return layer.is_float32 and all(use.role != "other" for use in layer.uses)


@cache
def hadamard(size: int) -> Array:
    """Returns Sylvester's matrix for a power of two, scaled so that it is its own inverse."""
    matrix = np.ones((1, 1), "float32")
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix / np.float32(size**0.5)
