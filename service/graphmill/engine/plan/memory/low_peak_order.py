"""Finds an order of tasks with a low peak of live bytes.

It takes the best of three quick orders, and then looks for a better one with a beam search.
"""

from collections.abc import Callable, Sequence
from heapq import heapify, heappop, heappush, nsmallest
from typing import NamedTuple

from graphmill.engine.dag.frozen import Dag
from graphmill.engine.dag.orders import post_order

_STEPS = 150_000
_MAX_SEARCHED_TASKS = 10_000
_MAX_WIDTH = 1000


def low_peak_order(dag: Dag, share: float = 1.0) -> list[int]:
    """Returns an order whose peak is no higher than that of the DAG's own order.

    `share` is the fraction of the search budget that this DAG may use.
    """
    sizes = _LiveBytes(dag)
    orders = [list(range(len(dag))), _on_demand(dag, sizes), _greedy(dag, sizes)]
    best = min(orders, key=sizes.peak)
    if len(dag) <= _MAX_SEARCHED_TASKS and sizes.peak(best) > sizes.least_peak():
        return _beam_search(dag, sizes, best, int(_STEPS * share)) or best
    return best


class _LiveBytes:
    """The bytes that each task allocates and may free.

    The inputs and outputs of a task are live at the same time. A tensor of unknown size counts as empty.
    """

    def __init__(self, dag: Dag) -> None:
        self.tensors = [tensor for tensor in dag.tensors if tensor.producer is not None and tensor.bytes]
        self.bytes = [tensor.bytes or 0 for tensor in self.tensors]
        self.written, self.kept = [0] * len(dag), [0] * len(dag)
        self.may_free: list[list[int]] = [[] for _ in dag.names]
        for index, tensor in enumerate(self.tensors):
            assert tensor.producer is not None
            self.written[tensor.producer] += self.bytes[index]
            self.kept[tensor.producer] += self.bytes[index] if tensor.readers or tensor.is_output else 0
            for reader in () if tensor.is_output else tensor.readers:
                self.may_free[reader].append(index)

    def peak(self, order: Sequence[int]) -> int:
        unread = [len(tensor.readers) for tensor in self.tensors]
        live = peak = 0
        for task in order:
            peak = max(peak, live + self.written[task])
            live += self.kept[task]
            for index in self.may_free[task]:
                unread[index] -= 1
                live -= 0 if unread[index] else self.bytes[index]
        return peak

    def least_peak(self) -> int:
        """Returns a lower bound on the peak: the most bytes that any single task needs."""
        pairs = zip(self.written, self.may_free, strict=True)
        return max((written + sum(map(self.bytes.__getitem__, read)) for written, read in pairs), default=0)


def _on_demand(dag: Dag, sizes: _LiveBytes) -> list[int]:
    """Returns a depth-first order from the sinks, which is nearly optimal on a tree.

    Of a task's operands, the one that needs the most memory beyond its own result is computed first.
    """
    need, operands = [0] * len(dag), []
    for task, predecessors in enumerate(dag.predecessors):
        operands.append(sorted(predecessors, key=lambda predecessor: sizes.kept[predecessor] - need[predecessor]))
        held = 0
        for predecessor in operands[task]:
            need[task] = max(need[task], held + need[predecessor])
            held += sizes.kept[predecessor]
        need[task] = max(need[task], held + sizes.written[task])
    sinks = [task for task, successors in enumerate(dag.successors) if not successors]
    return post_order(operands.__getitem__, sorted(sinks, key=lambda task: sizes.kept[task] - need[task]))


def _greedy(dag: Dag, sizes: _LiveBytes) -> list[int]:
    """Returns the order that always runs the ready task that adds the fewest live bytes.

    Ties go to the task that became ready last.
    """
    waiting = [len(predecessors) for predecessors in dag.predecessors]
    unread = [set(tensor.readers) for tensor in sizes.tensors]
    growth = [
        kept - sum(sizes.bytes[index] for index in read if len(unread[index]) == 1)
        for kept, read in zip(sizes.kept, sizes.may_free, strict=True)
    ]
    ready = [(growth[task], 0, task) for task, count in enumerate(waiting) if not count]
    heapify(ready)
    done: dict[int, None] = {}
    while ready:
        task = heappop(ready)[2]
        if task in done:
            continue
        done[task], changed = None, list(dag.successors[task])
        for successor in changed:
            waiting[successor] -= 1
        for index in sizes.may_free[task]:
            unread[index].remove(task)
            if len(unread[index]) == 1:
                changed += unread[index]
                growth[changed[-1]] -= sizes.bytes[index]
        for other in changed:
            if not waiting[other]:
                heappush(ready, (growth[other], -len(done), other))
    return list(done)


class _Prefix(NamedTuple):
    """The beginning of an order, which is one state of the beam search."""

    peak: int
    live: int
    done: int
    """The tasks that have run, as a bit set."""
    ready: tuple[int, ...]
    """The tasks that were ready before `last` ran. This is updated only for the states that the beam keeps."""
    last: int
    before: int
    """The position of the previous state in the trail."""


def _beam_search(dag: Dag, sizes: _LiveBytes, best_known: list[int], steps: int) -> list[int] | None:
    """Returns an order with a lower peak than `best_known`, or None if it finds none.

    The search is exact as long as the beam is wide enough for every set of finished tasks.
    """
    limit, floor = sizes.peak(best_known), sizes.least_peak()
    predecessors = [sum(1 << predecessor for predecessor in tasks) for tasks in dag.predecessors]
    readers = [sum(1 << reader for reader in tensor.readers) for tensor in sizes.tensors]

    def advance(state: _Prefix, task: int, place: int) -> _Prefix:
        done = state.done | 1 << task
        freed = sum(sizes.bytes[index] for index in sizes.may_free[task] if done & readers[index] == readers[index])
        peak = max(state.peak, state.live + sizes.written[task])
        return _Prefix(peak, state.live + sizes.kept[task] - freed, done, state.ready, task, place)

    beam = [_Prefix(floor, 0, 0, tuple(task for task in best_known if not predecessors[task]), -1, -1)]
    trail: list[tuple[int, int]] = []
    for remaining in range(len(dag), 0, -1):
        reached: dict[int, _Prefix] = {}
        tried = 0
        for state in beam:
            trail.append((state.last, state.before))
            tried += len(state.ready)
            for option in _worth_trying(state, len(trail) - 1, advance):
                if option.peak < (reached[option.done].peak if option.done in reached else limit):
                    reached[option.done] = option
        steps -= tried
        if not reached or steps < -_STEPS:
            return None
        width = max(1, min(_MAX_WIDTH, steps * len(beam) // (tried * remaining)))
        beam = [
            _with_ready(state, dag, predecessors) for state in nsmallest(width, reached.values(), key=lambda s: s[:2])
        ]
    order, (task, place) = [], (beam[0].last, beam[0].before)
    while task >= 0:
        order.append(task)
        task, place = trail[place]
    return order[::-1]


def _worth_trying(state: _Prefix, place: int, advance: Callable[[_Prefix, int, int], _Prefix]) -> list[_Prefix]:
    """Returns the states after one more task.

    If a task raises neither the peak nor the live bytes, it can always go first, so no other task is tried.
    """
    options = []
    for task in state.ready:
        option = advance(state, task, place)
        if option.peak == state.peak and option.live <= state.live:
            return [option]
        options.append(option)
    return options


def _with_ready(state: _Prefix, dag: Dag, predecessors: list[int]) -> _Prefix:
    freed = (task for task in dag.successors[state.last] if state.done & predecessors[task] == predecessors[task])
    return state._replace(ready=(*freed, *(task for task in state.ready if task != state.last)))
