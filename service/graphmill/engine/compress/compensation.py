"""Error-compensated rounding, as in GPTQ: each weight's rounding error is passed on to weights that are rounded later.

A layer's inputs are correlated, so an error on one input can mostly be cancelled on others. The correlations are
learned from rows of the input, and the gain is then measured on rows from other samples.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphmill.engine.ir import Array

MAX_COLUMNS = 768
"""Wider inputs are compensated in separate groups of columns, so that time and memory grow linearly with the width."""
_LEAST_DAMPING, _DAMPING_PER_COLUMN = 0.003, 0.1
"""Correlations from few rows are partly chance. They are damped more, the more columns there are for each row."""
_MUST_LEAVE = 0.85
"""Compensation is used only if it leaves at most this share of the error on the other samples."""
_BATCH = 64


class ColumnGroup(NamedTuple):
    columns: Array
    """The columns of the matrix, in the order in which they are rounded."""
    shares: Array
    """Element (j, k), for k < j, is the share of the k-th column's error that is added to the j-th."""


Feedback = Sequence[ColumnGroup]


def learn_feedback(rows: Array, floor: Array, other_rows: Array) -> tuple[Feedback, Array] | None:
    """Returns the feedback, and what each column's rounding then costs, as a share of all columns' cost without it.

    `floor` is a mean square that is added to each column, independently of all others. The result is None if
    `other_rows` show too little gain.
    """
    width, feedback, plain = rows.shape[1], [], np.square(other_rows).mean(axis=0) + floor
    importance = np.empty(width, "float32")
    for columns in np.array_split(np.arange(width), -(-width // MAX_COLUMNS)):
        energies = np.square(rows[:, columns]).mean(axis=0) + floor[columns]
        order = np.argsort(-energies, kind="stable")  # loud inputs go first, while most others can still make up
        columns, norms = columns[order], np.sqrt(energies[order])
        scaled = rows[:, columns] / norms
        correlations = (scaled.T @ scaled).astype("float64") / len(rows)
        np.fill_diagonal(correlations, 1 + _LEAST_DAMPING + _DAMPING_PER_COLUMN * len(columns) / len(rows))
        upper = np.linalg.cholesky(correlations[::-1, ::-1])[::-1, ::-1]
        upper = (upper / upper.diagonal()).astype("float32")
        inverse = _inverse(upper)
        left = np.square((other_rows[:, columns] / norms) @ inverse.T).mean(axis=0)
        importance[columns] = (left + np.square(inverse) @ (floor[columns] / norms**2)) * norms**2
        feedback.append(ColumnGroup(columns, upper.T * norms / norms[:, None]))
    importance /= plain.sum()
    return (feedback, importance) if importance.sum() < _MUST_LEAVE else None


def rescaled(feedback: Feedback, factors: Array) -> Feedback:
    """Returns the feedback for a matrix whose columns were multiplied by these factors."""
    return [ColumnGroup(at, shares * factors[at, None] / factors[at]) for at, shares in feedback]


def round_with_feedback(matrix: Array, scales: Array, block: int, bounds: tuple[int, int], feedback: Feedback) -> Array:
    """Returns the matrix's levels. `scales` has a column for each `block` of the matrix's columns."""
    levels, scales = np.empty(matrix.shape[::-1], "int8"), np.ascontiguousarray(scales.T)
    for columns, shares in feedback:
        errors = matrix.T[columns]  # each row holds weights at first, and their errors once they are rounded
        for start in range(0, len(columns), _BATCH):
            batch = slice(start, start + _BATCH)
            wanted = errors[batch] + shares[batch, :start] @ errors[:start]
            for place, (column, row) in enumerate(zip(columns[batch].tolist(), wanted, strict=True), start):
                scale = scales[column // block]
                row += shares[place, start:place] @ errors[start:place]
                row /= scale
                np.minimum(np.maximum(np.rint(row, out=row), bounds[0], out=row), bounds[1], out=row)
                levels[column] = row
                errors[place] -= row * scale
    return levels.T


def _inverse(upper: Array) -> Array:
    """Inverts an upper triangular matrix by halves, which takes a fraction of the time of numpy's general routine."""
    if (half := len(upper) // 2) < _BATCH:
        return np.asarray(np.linalg.inv(upper))
    inverse = np.zeros_like(upper)
    inverse[:half, :half], inverse[half:, half:] = _inverse(upper[:half, :half]), _inverse(upper[half:, half:])
    inverse[:half, half:] = -inverse[:half, :half] @ upper[:half, half:] @ inverse[half:, half:]
    return inverse
