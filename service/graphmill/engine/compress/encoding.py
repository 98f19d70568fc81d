"""Turns a layer's matrix into small integers and their scales, or into float16."""

from collections.abc import Iterator
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from graphmill.engine.compress.compensation import Feedback, round_with_feedback
from graphmill.engine.compress.layers import Layout
from graphmill.engine.ir import Array
from graphmill.engine.spec.compress import NumberType

FLOAT16_MAX = float(np.finfo("float16").max)
PER_INT32 = {"int6": 5, "int5": 6}
"""The number of weights of these types that are packed into one int32."""
_MIN_SCALE = 1e-18
"""The scale of a channel of zeros. The product of two such scales is still a normal float."""
_MIN_HALF_SCALE = float(np.finfo("float16").smallest_subnormal)
_HALF_SCALE_PEAKS = 1e-2, FLOAT16_MAX
"""Float16 holds the scales of a matrix precisely enough if its largest weight is in this range."""
_INT4_CLIPPINGS = 1.0, 0.92, 0.84
"""With only 16 levels, finer steps often gain more than clipping the largest weight of a block loses."""
_CHUNK_ELEMENTS = 2**17


class Encoding(NamedTuple):
    """How the numbers of a weight are stored."""

    type: NumberType
    limit: int = 127
    """The largest integer that stands for a weight."""
    block: int | None = None
    """The number of neighbouring weights that share a scale. By default a whole channel does."""
    has_half_scales: bool = False
    has_signed_scales: bool = False
    """Whether a scale may be negative, so that the extra level of int4, -8, serves either sign."""

    @property
    def bits(self) -> int:
        return int(self.type.lstrip(ascii_lowercase))

    @property
    def lowest(self) -> int:
        return -8 if self.type == "int4" else -self.limit

    def stored_bytes(self, layout: Layout) -> int:
        if self.type == "float16":
            return 2 * layout.channels * layout.width
        block = self.block or layout.width
        bits = 32 / PER_INT32[self.type] if self.type in PER_INT32 else self.bits
        return round(
            layout.channels * -(-layout.width // block) * (block * bits / 8 + (2 if self.has_half_scales else 4))
        )


class Encoded(NamedTuple):
    levels: Array
    """The shape is (channels, blocks, block size). The last block of a channel is padded with zeros."""
    scales: Array
    """The shape is (channels, blocks, 1)."""
    width: int

    @property
    def level_matrix(self) -> Array:
        """The levels with a row for each channel, and without the padding."""
        return self.levels.reshape(len(self.levels), -1)[:, : self.width]

    def decoded(self, rows: slice = slice(None)) -> Array:
        """Returns the matrix that the compressed layer computes with."""
        matrix: Array = np.multiply(self.levels[rows], self.scales[rows], dtype="float32")
        return matrix.reshape(len(matrix), -1)[:, : self.width]


def peak(array: Array) -> float:
    return float(max(array.max(), -array.min()))


def row_chunks(matrix: Array, elements: int = _CHUNK_ELEMENTS) -> Iterator[slice]:
    """Yields a few rows at a time, so that temporary arrays stay small."""
    step = max(elements // matrix.shape[1], 1)
    return (slice(start, start + step) for start in range(0, len(matrix), step))


def blank(layout: Layout, encoding: Encoding) -> Encoded:
    """Returns zeros with the shapes and dtypes that `encode` gives."""
    block = encoding.block or layout.width
    shape = layout.channels, -(-layout.width // block)
    levels = np.zeros((*shape, block), "float16" if encoding.type == "float16" else "int8")
    return Encoded(levels, np.ones((*shape, 1), "float16" if encoding.has_half_scales else "float32"), layout.width)


def encode(
    matrix: Array,
    encoding: Encoding,
    importance: Array | None = None,
    min_scales: Array | None = None,
    feedback: Feedback | None = None,
) -> Encoded:
    """Encodes a matrix, a few rows at a time.

    `importance` broadcasts against the matrix, and weighs the squared error of each element. `min_scales` has a lower
    bound for each channel's scale. With `feedback`, later columns make up for the rounding errors of earlier ones.
    """
    channels, width = matrix.shape
    if encoding.type == "float16":
        return Encoded(matrix.astype("float16")[:, None], np.ones((channels, 1, 1), "float32"), width)
    block = encoding.block or width
    is_half = encoding.has_half_scales and _HALF_SCALE_PEAKS[0] < peak(matrix) < _HALF_SCALE_PEAKS[1]
    levels = np.zeros((channels, -(-width // block), block), "int8")
    scales = np.empty((*levels.shape[:2], 1), "float16" if is_half else "float32")
    floors = np.maximum(
        np.zeros(channels) if min_scales is None else min_scales, _MIN_HALF_SCALE if is_half else _MIN_SCALE
    )
    weights = np.broadcast_to(np.float32(1) if importance is None else importance, matrix.shape)
    for rows in row_chunks(matrix):
        blocks = _in_blocks(matrix[rows], block)
        trials = _trial_scales(blocks, floors[rows, None, None], encoding).astype(scales.dtype)
        scales[rows] = _best(trials, blocks, _in_blocks(weights[rows], block), encoding) if len(trials) > 1 else trials
        if feedback is None:
            levels[rows] = _rounded(blocks, scales[rows], encoding)
    encoded = Encoded(levels, scales, width)
    for rows in row_chunks(matrix, 16 * _CHUNK_ELEMENTS) if feedback else ():
        assert feedback is not None
        steps = scales[rows, :, 0].astype("float32")
        encoded.level_matrix[rows] = round_with_feedback(
            matrix[rows], steps, block, (encoding.lowest, encoding.limit), feedback
        )
    return encoded


def pack_nibbles(levels: Array) -> Array:
    """Returns a flat array with two 4-bit integers in each byte, the first one in the low bits."""
    flat = levels.ravel().view("uint8")
    flat = np.append(flat, np.uint8(0)) if flat.size % 2 else flat
    return np.asarray(flat[::2] & 15 | flat[1::2] << 4)


def _trial_scales(blocks: Array, floor: Array, encoding: Encoding) -> Array:
    high, low = blocks.max(-1, keepdims=True), blocks.min(-1, keepdims=True)
    sign = np.where(high > -low, -1, 1) if encoding.has_signed_scales else 1
    widest = np.maximum(*(np.maximum(end / encoding.limit, end / encoding.lowest) for end in (sign * high, sign * low)))
    clippings = _INT4_CLIPPINGS if encoding.type == "int4" else (1.0,)
    return np.stack([sign * np.maximum(widest * share, floor) for share in clippings])


def _in_blocks(matrix: Array, block: int) -> Array:
    padding = -matrix.shape[1] % block
    padded = np.pad(matrix, [(0, 0), (0, padding)]) if padding else np.ascontiguousarray(matrix)
    return padded.reshape(len(matrix), -1, block)


def _rounded(blocks: Array, scales: Array, encoding: Encoding) -> Array:
    return np.asarray(np.rint(blocks / scales.astype("float32")).clip(encoding.lowest, encoding.limit))


def _best(trials: Array, blocks: Array, importance: Array, encoding: Encoding) -> Array:
    """Returns for each block the one of the trial scales that gives the least error."""
    errors = (_rounded(blocks, scales, encoding) * scales.astype("float32") - blocks for scales in trials)
    weighted = np.stack([np.einsum("cbk,cbk,cbk->cb", error, error, importance) for error in errors])
    return np.asarray(np.take_along_axis(trials, weighted.argmin(axis=0)[None, ..., None], axis=0)[0])
