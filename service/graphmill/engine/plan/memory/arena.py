"""Offsets in one arena, for blocks that may share bytes only if one is finished with before the other is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from graphmill.engine.plan.memory.best_fit import sweep
from graphmill.engine.plan.memory.lowest_first import heaviest_clique, pack
from graphmill.engine.plan.streams.happens_before import Precedence, Uses

_MAX_SEARCHED_BLOCKS = 8192
_MAX_SEARCHED_BYTES = 2**46


@dataclass(slots=True)
class Block:
    size: int
    """A multiple of the alignment, so every offset is one too."""
    first: int
    """The step that writes it first."""
    uses: Uses | None
    """With that write. None means that it outlives the graph."""
    slack: int = 0
    """For the room of a subgraph, the bytes by which that exceeds its own lower bound."""


@dataclass(frozen=True, slots=True)
class Arena:
    offsets: list[int]
    size: int
    lower_bound: int


def plan_arena(blocks: Sequence[Block], precedence: Precedence) -> Arena:
    """Searches where the table of conflicts is small enough, and otherwise allocates in one sweep."""
    filled = [block for block in blocks if block.size]
    sizes, bound = [block.size for block in filled], _peak_live(filled, precedence.never)
    if 0 < len(filled) <= _MAX_SEARCHED_BLOCKS and sum(sizes) <= _MAX_SEARCHED_BYTES:
        conflicts = precedence.follows([block.uses for block in filled], [block.first for block in filled])
        conflicts = ~(conflicts | conflicts.T)
        if not precedence.is_serial:
            bound = max(bound, heaviest_clique(conflicts, [block.size - block.slack for block in filled]))
        offsets = pack(conflicts, sizes, bound, is_tight=precedence.is_serial)
    else:
        offsets = _swept(filled, precedence)
    size = max((offset + size for offset, size in zip(offsets, sizes, strict=True)), default=0)
    placed = iter(offsets)
    return Arena([next(placed) if block.size else 0 for block in blocks], size, bound)


def _peak_live(blocks: Sequence[Block], steps: int) -> int:
    """With the tasks run one at a time in launch order, which every stream plan allows."""
    changes = [0] * (steps + 1)
    for block in blocks:
        changes[block.first] += block.size - block.slack
        changes[steps if block.uses is None else max(block.uses.values()) + 1] -= block.size - block.slack
    return max(accumulate(changes))


def _swept(blocks: Sequence[Block], precedence: Precedence) -> list[int]:
    """Each stream gets a region for the blocks that it writes, since along one stream lifetimes are intervals."""
    regions: dict[int, list[int]] = {}
    for index, block in enumerate(blocks):
        regions.setdefault(precedence.streams[block.first], []).append(index)
    offsets, base = [0] * len(blocks), 0
    for stream, members in regions.items():
        spans = [
            (b.first, precedence.never if b.uses is None else precedence.first_after(b.uses, stream), b.size)
            for b in map(blocks.__getitem__, members)
        ]
        inner, height = sweep(spans)
        for index, offset in zip(members, inner, strict=True):
            offsets[index] = base + offset
        base += height
    return offsets
