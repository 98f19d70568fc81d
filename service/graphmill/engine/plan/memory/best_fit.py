"""Best-fit allocation in one pass through time, for sets of buffers too large to search."""

from bisect import bisect_left, insort
from collections.abc import Sequence


def sweep(spans: Sequence[tuple[int, int, int]]) -> tuple[list[int], int]:
    """Offsets and their height, for buffers given as first step, first step at which they are free, and size."""
    frees = sorted(range(len(spans)), key=lambda index: spans[index][1], reverse=True)
    heap, offsets = _Heap(), [0] * len(spans)
    for index in sorted(range(len(spans)), key=lambda index: (spans[index][0], -spans[index][2])):
        first, _, size = spans[index]
        while spans[frees[-1]][1] <= first:
            done = frees.pop()
            heap.release(offsets[done], offsets[done] + spans[done][2])
        offsets[index] = heap.allocate(size)
    return offsets, heap.height


class _Heap:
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
        start = self._start_of.get(self.height, self.height)  # a hole at the top grows into the new room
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
