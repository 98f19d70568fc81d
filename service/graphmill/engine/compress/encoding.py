"""Turns a layer's matrix into small integers and their scales, or into float16."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphmill.engine.compress.forms import Form
from graphmill.engine.ir import Array

FLOAT16_MAX = float(np.finfo("float16").max)
_MIN_SCALE = 1e-18
"""The scale of a channel of zeros. The product of two such scales is still a normal float."""
_MIN_HALF_SCALE = float(np.finfo("float16").smallest_subnormal)
_HALF_SCALE_PEAKS = 1e-2, FLOAT16_MAX
"""Float16 holds the scales of a matrix precisely enough if its largest weight is in this range."""
_INT4_CLIPPINGS = 1.0, 0.92, 0.84
"""With only 16 levels, finer steps often gain more than clipping the largest weight of a block loses."""
_CHUNK_ELEMENTS = 2**17


class Encoded(NamedTuple):
    levels: Array
    """The shape is (channels, blocks, block size). The last block of a channel is padded with zeros."""
    scales: Array
    """The shape is (channels, blocks, 1)."""
    width: int

    def decoded(self) -> Array:
        """Returns the matrix that the compressed layer computes with."""
        matrix: Array = np.multiply(self.levels, self.scales, dtype="float32")
        return matrix.reshape(len(matrix), -1)[:, : self.width]


def peak(array: Array) -> float:
    return float(max(array.max(), -array.min()))


def row_chunks(matrix: Array) -> Iterator[slice]:
    """Yields a few rows at a time, so that temporary arrays stay small."""
    step = max(_CHUNK_ELEMENTS // matrix.shape[1], 1)
    return (slice(start, start + step) for start in range(0, len(matrix), step))


def encode(matrix: Array, form: Form, importance: Array | None = None, min_scales: Array | None = None) -> Encoded:
    """Encodes a matrix, a few rows at a time.

    `importance` broadcasts against the matrix, and weighs the squared error of each element. `min_scales` has a lower
    bound for each channel's scale.
    """
    channels, width = matrix.shape
    if form.type == "float16":
        return Encoded(matrix.astype("float16")[:, None], np.ones((channels, 1, 1), "float32"), width)
    block = form.block or width
    is_half = form.has_half_scales and _HALF_SCALE_PEAKS[0] < peak(matrix) < _HALF_SCALE_PEAKS[1]
    levels = np.empty((channels, -(-width // block), block), "int8")
    scales = np.empty((*levels.shape[:2], 1), "float16" if is_half else "float32")
    floors = np.maximum(
        np.zeros(channels) if min_scales is None else min_scales, _MIN_HALF_SCALE if is_half else _MIN_SCALE
    )
    weights = np.broadcast_to(np.float32(1) if importance is None else importance, matrix.shape)
    for rows in row_chunks(matrix):
        blocks, floor = _in_blocks(matrix[rows], block), floors[rows, None, None]
        widest = np.maximum(blocks.max(-1, keepdims=True) / form.limit, blocks.min(-1, keepdims=True) / _lowest(form))
        clippings = _INT4_CLIPPINGS if form.type == "int4" else (1.0,)
        trials = np.stack([np.maximum(widest * share, floor).astype(scales.dtype) for share in clippings])
        scales[rows] = _best(trials, blocks, _in_blocks(weights[rows], block), form) if len(trials) > 1 else trials[0]
        levels[rows] = _rounded(blocks, scales[rows], form)
    return Encoded(levels, scales, width)


def pack_nibbles(levels: Array) -> Array:
    """Returns a flat array with two 4-bit integers in each byte, the first one in the low bits."""
    flat = levels.ravel().view("uint8")
    flat = np.append(flat, np.uint8(0)) if flat.size % 2 else flat
    return np.asarray(flat[::2] & 15 | flat[1::2] << 4)


def _lowest(form: Form) -> int:
    return -8 if form.type == "int4" else -form.limit


def _in_blocks(matrix: Array, block: int) -> Array:
    padding = -matrix.shape[1] % block
    padded = np.pad(matrix, [(0, 0), (0, padding)]) if padding else np.ascontiguousarray(matrix)
    return padded.reshape(len(matrix), -1, block)


def _rounded(blocks: Array, scales: Array, form: Form) -> Array:
    return np.asarray(np.rint(blocks / scales.astype("float32")).clip(_lowest(form), form.limit))


def _best(trials: Array, blocks: Array, importance: Array, form: Form) -> Array:
    """Returns for each block the one of the trial scales that gives the least error."""
    errors = (_rounded(blocks, scales, form) * scales.astype("float32") - blocks for scales in trials)
    weighted = np.stack([np.einsum("cbk,cbk,cbk->cb", error, error, importance) for error in errors])
    return np.asarray(np.take_along_axis(trials, weighted.argmin(axis=0)[None, ..., None], axis=0)[0])
