"""Reorders and repeats the axes of a tensor of any rank, with tensors no higher than the target's rank."""

from collections.abc import Sequence

from graphmill.engine.rules.lower.terms import Term, require
from graphmill.engine.shapes.dims import Dim, product


def permute(x: Term, dims: Sequence[Dim], perm: Sequence[int], shape: Sequence[Dim] | None = None) -> Term:
    """Transposes the elements of `x`, taken to have the shape `dims`, and gives the result `shape` if there is one."""
    limit = x.site.max_rank
    if tuple(dims) == x.shape and len(dims) <= limit:
        x = x.transpose(perm)
        return x if shape is None else x.reshape(shape)
    current, wanted = ([axis for axis in axes if dims[axis] != 1] for axes in (range(len(dims)), perm))
    while current != wanted:
        blocks = _runs(current, wanted)
        order = sorted(range(len(blocks)), key=lambda index: wanted.index(blocks[index][0]))
        if len(blocks) > limit:
            require(limit >= 3)
            blocks, order = _first_move(blocks, order, limit)
        x = x.reshape([product(dims[axis] for axis in block) for block in blocks]).transpose(order)
        current = [axis for index in order for axis in blocks[index]]
    return x if shape is None else x.reshape(shape)


def _runs(current: list[int], wanted: list[int]) -> list[list[int]]:
    """Splits the axes into the runs that stay together."""
    runs: list[list[int]] = []
    for axis in current:
        if runs and wanted.index(axis) == wanted.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def _first_move(runs: list[list[int]], order: list[int], limit: int) -> tuple[list[list[int]], list[int]]:
    """Returns at most `limit` blocks, and an order of them that puts the first misplaced run in its place."""
    place = next(index for index, source in enumerate(order) if index != source)
    source = order[place]
    end = source + 1 if limit > 3 else len(runs)
    parts = (runs[:place], runs[place:source], runs[source:end], runs[end:])
    blocks = [[axis for run in part for axis in run] for part in parts if part]
    first = int(place > 0)
    return blocks, [*range(first), first + 1, first, *range(first + 2, len(blocks))]


def around(x: Term, dims: Sequence[Dim], start: int, end: int) -> Term:
    """Returns the elements in three axes: the dims before `start`, those up to `end`, and the rest."""
    return x.reshape([product(dims[:start]), product(dims[start:end]), product(dims[end:])])


def repeat(x: Term, dims: Sequence[Dim], shape: Sequence[Dim]) -> Term:
    """Broadcasts the elements of `x`, taken to have the shape `dims`, to `shape`, one axis at a time."""
    current = [1] * (len(shape) - len(dims)) + list(dims)
    for axis, dim in enumerate(shape):
        if current[axis] != dim:
            require(current[axis] == 1)
            x = around(x, current, axis, axis + 1).op("Expand", x.site.sizes([1, dim, 1]))
            current[axis] = dim
    return x
