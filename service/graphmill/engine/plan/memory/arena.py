"""Gives each block an offset in one arena.

Two blocks may share bytes only if every use of one has ended before the other is written.
"""

from bisect import bisect_left, insort
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from graphmill.engine.plan.memory.lowest_first import heaviest_clique, pack
from graphmill.engine.plan.memory.tightening import MAX_BUFFERS, tighten
from graphmill.engine.plan.streams.happens_before import HappensBefore, Uses

_MAX_SEARCHED_BLOCKS = 8192
_MAX_SEARCHED_BYTES = 2**46


@dataclass(slots=True)
class Block:
    """A range of bytes that holds one tensor, a chain of in-place tensors, or the tensors of a node's subgraphs."""

    size: int
    """The size is a multiple of the alignment, so every offset is one too."""
    first: int
    """The step that first writes the block."""
    uses: Uses | None
    """The uses, including the first write. None means that the block outlives the graph."""
    slack: int = 0
    """For the block of a subgraph, the bytes by which its size exceeds its lower bound."""


@dataclass(frozen=True, slots=True)
class Arena:
    offsets: list[int]
    size: int
    lower_bound: int


def plan_arena(blocks: Sequence[Block], happens_before: HappensBefore) -> Arena:
    """Places the blocks by a search, or in a single pass if their table of conflicts would be too large."""
    filled = [block for block in blocks if block.size]
    sizes, bound = [block.size for block in filled], _peak_live(filled, happens_before.never)
    if 0 < len(filled) <= _MAX_SEARCHED_BLOCKS and sum(sizes) <= _MAX_SEARCHED_BYTES:
        conflicts = happens_before.follows([block.uses for block in filled], [block.first for block in filled])
        conflicts = ~(conflicts | conflicts.T)
        if not happens_before.is_serial:
            bound = max(bound, heaviest_clique(conflicts, [block.size - block.slack for block in filled]))
        is_searchable = happens_before.is_serial and len(filled) <= MAX_BUFFERS
        offsets = pack(conflicts, sizes, bound, at_length=happens_before.is_serial and not is_searchable)
        if is_searchable:
            offsets = tighten([(b.first, _end(b, happens_before.never), b.size) for b in filled], offsets, bound)
    else:
        offsets = _offsets_by_stream(filled, happens_before)
    size = max((offset + size for offset, size in zip(offsets, sizes, strict=True)), default=0)
    placed = iter(offsets)
    return Arena([next(placed) if block.size else 0 for block in blocks], size, bound)


def _peak_live(blocks: Sequence[Block], steps: int) -> int:
    """Returns the most bytes that are live when the tasks run one at a time in launch order, as any plan allows."""
    changes = [0] * (steps + 1)
    for block in blocks:
        changes[block.first] += block.size - block.slack
        changes[_end(block, steps)] -= block.size - block.slack
    return max(accumulate(changes))


def _end(block: Block, steps: int) -> int:
    """Returns the step after the block's last use, in a graph with this many steps."""
    return steps if block.uses is None else max(block.uses.values()) + 1


def _offsets_by_stream(blocks: Sequence[Block], happens_before: HappensBefore) -> list[int]:
    """Returns offsets that give each stream its own region for the blocks that it writes.

    Along one stream, lifetimes are intervals, so one pass can allocate them.
    """
    regions: dict[int, list[int]] = {}
    for index, block in enumerate(blocks):
        regions.setdefault(happens_before.streams[block.first], []).append(index)
    offsets, base = [0] * len(blocks), 0
    for stream, members in regions.items():
        spans = [
            (b.first, happens_before.never if b.uses is None else happens_before.first_after(b.uses, stream), b.size)
            for b in map(blocks.__getitem__, members)
        ]
        inner, height = allocate_best_fit(spans)
        for index, offset in zip(members, inner, strict=True):
            offsets[index] = base + offset
        base += height
    return offsets


def allocate_best_fit(spans: Sequence[tuple[int, int, int]]) -> tuple[list[int], int]:
    """Returns the offset of each buffer and the total size, by best fit in one pass through time.

    Each span holds a buffer's first step, the first step at which it is free again, and its size.
    """
    firsts, ends, sizes = zip(*spans, strict=True)
    frees = sorted(range(len(spans)), key=ends.__getitem__, reverse=True)
    largest_first = sorted(range(len(spans)), key=sizes.__getitem__, reverse=True)
    free_list, offsets = _FreeList(), [0] * len(spans)
    for index in sorted(largest_first, key=firsts.__getitem__):
        while ends[frees[-1]] <= firsts[index]:
            done = frees.pop()
            free_list.release(offsets[done], offsets[done] + sizes[done])
        offsets[index] = free_list.allocate(sizes[index])
    return offsets, free_list.height


class _FreeList:
    def __init__(self) -> None:
        self.height = 0
        self._by_size: list[tuple[int, int]] = []
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def allocate(self, size: int) -> int:
        place = bisect_left(self._by_size, (size, 0))
        if place < len(self._by_size):
            room, start = self._by_size[place]
            self._take(start)
            if room > size:
                self.release(start + size, start + room)
            return start
        start = self._start_of.get(self.height, self.height)  # a free range at the top is extended
        if start < self.height:
            self._take(start)
        self.height = start + size
        return start

    def release(self, start: int, end: int) -> None:
        if start in self._start_of:
            start = self._start_of[start]
            self._take(start)
        if end in self._end_of:
            end = self._take(end)
        self._end_of[start], self._start_of[end] = end, start
        insort(self._by_size, (end - start, start))

    def _take(self, start: int) -> int:
        end = self._end_of.pop(start)
        del self._start_of[end], self._by_size[bisect_left(self._by_size, (end - start, start))]
        return end
