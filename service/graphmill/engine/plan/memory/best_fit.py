"""Allocates buffers by best fit in one pass through time, for sets of buffers that are too large to search."""

from bisect import bisect_left, insort
from collections.abc import Sequence


def allocate_best_fit(spans: Sequence[tuple[int, int, int]]) -> tuple[list[int], int]:
    """Returns the offset of each buffer and the total size.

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
