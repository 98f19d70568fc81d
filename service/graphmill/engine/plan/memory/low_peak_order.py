"""An order with a low peak of live bytes: the best of a few quick orders, then a beam search for a better one."""

from collections.abc import Callable, Sequence
from heapq import heapify, heappop, heappush, nsmallest
from typing import NamedTuple

from graphmill.engine.dag.frozen import Dag
from graphmill.engine.dag.orders import post_order

_STEPS = 150_000
_MAX_SEARCHED_TASKS = 10_000
_MAX_WIDTH = 1000


def low_peak_order(dag: Dag, share: float = 1.0) -> list[int]:
    """Never has a higher peak than the DAG's own order. `share` is this DAG's part of the search budget."""
    sizes = _Sizes(dag)
    orders = [list(range(len(dag))), _on_demand(dag, sizes), _greedy(dag, sizes)]
    best = min(orders, key=sizes.peak)
    if len(dag) <= _MAX_SEARCHED_TASKS and sizes.peak(best) > sizes.least_peak():
        return _searched(dag, sizes, best, int(_STEPS * share)) or best
    return best


def peak_bytes(dag: Dag, order: Sequence[int]) -> int:
    return _Sizes(dag).peak(order)


class _Sizes:
    """A task's inputs and outputs are live together. What has no known size counts as nothing."""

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
        pairs = zip(self.written, self.may_free, strict=True)
        return max((written + sum(map(self.bytes.__getitem__, read)) for written, read in pairs), default=0)


def _on_demand(dag: Dag, sizes: _Sizes) -> list[int]:
    """Depth first from the sinks, the operand that needs most beyond its result first. On a tree this is near best."""
    need, operands = [0] * len(dag), []
    for task, predecessors in enumerate(dag.predecessors):
        operands.append(sorted(predecessors, key=lambda predecessor: sizes.kept[predecessor] - need[predecessor]))
        held = 0
        for predecessor in operands[task]:
            need[task] = max(need[task], held + need[predecessor])
            held += sizes.kept[predecessor]
        need[task] = max(need[task], held + sizes.written[task])
    sinks = [task for task, successors in enumerate(dag.successors) if not successors]
    return post_order(operands, sorted(sinks, key=lambda task: sizes.kept[task] - need[task]))


def _greedy(dag: Dag, sizes: _Sizes) -> list[int]:
    """The ready task that adds the fewest live bytes, and of those the one that became ready last."""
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


class _State(NamedTuple):
    peak: int
    live: int
    done: int
    """A bit set of tasks."""
    ready: tuple[int, ...]
    """Those before the last task ran. They are brought up to date only for the states that the beam keeps."""
    last: int
    before: int
    """Where the state before this one stands in the trail."""


def _searched(dag: Dag, sizes: _Sizes, rival: list[int], steps: int) -> list[int] | None:
    """An order with a lower peak than `rival`. Exact while the beam holds every set of finished tasks."""
    limit, floor = sizes.peak(rival), sizes.least_peak()
    predecessors = [sum(1 << predecessor for predecessor in tasks) for tasks in dag.predecessors]
    readers = [sum(1 << reader for reader in tensor.readers) for tensor in sizes.tensors]

    def successor(state: _State, task: int, place: int) -> _State:
        done = state.done | 1 << task
        freed = sum(sizes.bytes[index] for index in sizes.may_free[task] if done & readers[index] == readers[index])
        peak = max(state.peak, state.live + sizes.written[task])
        return _State(peak, state.live + sizes.kept[task] - freed, done, state.ready, task, place)

    beam = [_State(floor, 0, 0, tuple(task for task in rival if not predecessors[task]), -1, -1)]
    trail: list[tuple[int, int]] = []
    for remaining in range(len(dag), 0, -1):
        reached: dict[int, _State] = {}
        tried = 0
        for state in beam:
            trail.append((state.last, state.before))
            tried += len(state.ready)
            for option in _worth_trying(state, len(trail) - 1, successor):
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


def _worth_trying(state: _State, place: int, successor: Callable[[_State, int, int], _State]) -> list[_State]:
    """A task that raises neither the peak nor the live bytes can always go first."""
    options = []
    for task in state.ready:
        option = successor(state, task, place)
        if option.peak == state.peak and option.live <= state.live:
            return [option]
        options.append(option)
    return options


def _with_ready(state: _State, dag: Dag, predecessors: list[int]) -> _State:
    freed = (task for task in dag.successors[state.last] if state.done & predecessors[task] == predecessors[task])
    return state._replace(ready=(*freed, *(task for task in state.ready if task != state.last)))
