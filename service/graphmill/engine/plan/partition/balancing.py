"""Cuts a graph into pipeline stages so that the slowest stage is as fast as possible.

It uses dynamic programming over a few topological orders. The time of a stage is that of its units, plus the time to
transfer each tensor that it receives or sends. Each such tensor counts once.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from math import inf, isqrt
from random import Random

import numpy as np

from graphmill.engine.dag.orders import post_order
from graphmill.engine.ir import Array
from graphmill.engine.plan.partition.problem import PartitionProblem

EXACT_UNITS = 4096
"""An order with more units is cut only at about `_COARSE_BLOCKS` places, where few bytes are live."""
_COARSE_BLOCKS = 1024
_TABLE_STEPS = 300_000_000
_ORDER_STEPS = 20_000
_MOST_ORDERS = 24


@dataclass(frozen=True)
class Pipeline:
    """The number of stages wanted, and what their work and transfers cost."""

    costs: Sequence[float]
    """The microseconds of each unit."""
    count: int
    us_per_byte: float
    cap: int | None = None
    """The most weight bytes that a stage may hold."""


def balance(problem: PartitionProblem, pipeline: Pipeline) -> list[int] | None:
    """Returns the stage of each unit, with no stage empty, or None if no order that was tried fits under the cap."""
    flows = _TensorUses.of([endpoints for _, endpoints in problem.flows], [size for size, _ in problem.flows])
    holders: list[list[int]] = [[] for _ in problem.weight_bytes]
    for unit, weights in problem.weights.items() if pipeline.cap is not None else ():
        for weight in weights:
            holders[weight].append(unit)
    weights_held = _TensorUses.of(holders, problem.weight_bytes)
    best, slowest = None, inf
    for order in _orders(problem):
        blocked = _BlockedOrder(problem, pipeline, order, flows, weights_held)
        if (time := blocked.solve(np.maximum)[0]) < slowest:
            best, slowest = blocked, time
    if best is None:
        return None
    # Many solutions have the same slowest stage. The one with the least total time transfers the fewest bytes.
    return best.solve(lambda before, stage: before + np.where(stage <= slowest, stage, inf))[1]


def _orders(problem: PartitionProblem) -> Iterator[tuple[int, ...]]:
    """Returns the distinct topological orders to try.

    They are: each unit just before its first reader, the stored order, each unit just after its inputs, the order by
    depth, and random orders.
    """
    sinks = [unit for unit, successors in enumerate(problem.successors) if not successors]
    sources = [unit for unit, predecessors in enumerate(problem.predecessors) if not predecessors]
    random = Random(0)

    def by_depth() -> list[int]:
        depths: list[int] = []
        for predecessors in problem.predecessors:
            depths.append(1 + max(map(depths.__getitem__, predecessors), default=0))
        return sorted(range(len(problem)), key=depths.__getitem__)

    def candidates() -> Iterator[Sequence[int]]:
        yield post_order(problem.predecessors.__getitem__, sinks)
        yield range(len(problem))
        yield post_order(problem.successors.__getitem__, reversed(sources))[::-1]
        yield by_depth()
        while True:
            shuffled = [random.sample(predecessors, len(predecessors)) for predecessors in problem.predecessors]
            yield post_order(shuffled.__getitem__, random.sample(sinks, len(sinks)))

    tries = min(max(_ORDER_STEPS // problem.size, 4 if len(problem) <= EXACT_UNITS else 2), _MOST_ORDERS)
    return iter(dict.fromkeys(tuple(order) for _, order in zip(range(tries), candidates(), strict=False)))


@dataclass(frozen=True)
class _TensorUses:
    """Pairs of a tensor and a unit that produces or reads it, as two parallel arrays, with the bytes of each tensor."""

    tensors: Array
    units: Array
    bytes: Array

    @staticmethod
    def of(units: Sequence[Sequence[int]], sizes: Sequence[int]) -> "_TensorUses":
        tensors = np.repeat(np.arange(len(units)), np.fromiter(map(len, units), np.int64))
        return _TensorUses(tensors, np.fromiter(chain.from_iterable(units), np.int64), np.array(sizes, float))

    def visits(self, block_of: Array) -> tuple[Array, Array, Array, Array]:
        """Returns four arrays, with an entry for each tensor and each block that uses it.

        They hold the block, the previous block that uses the tensor (or -1), the last such block, and the tensor's
        bytes.
        """
        span = len(block_of)
        tensors, blocks = np.divmod(np.unique(self.tensors * span + block_of[self.units]), span)
        previous = np.where(np.diff(tensors, prepend=-1) == 0, np.roll(blocks, 1), -1)
        return blocks, previous, blocks[np.searchsorted(tensors, tensors, "right") - 1], self.bytes[tensors]


class _StageBytes:
    """Yields an array for each block: the bytes of each stage that ends there, indexed by the stage's first block.

    A change `(when, low, high, size)` adds `size` bytes to every stage that ends at block `when` or later, and that
    starts after block `low` and no later than block `high`.
    """

    def __init__(self, blocks: int, *changes: tuple[Array, Array, Array, Array]) -> None:
        when, low, high, size = (np.concatenate(column) for column in zip(*changes, strict=True))
        order = np.argsort(np.tile(when, 2), kind="stable")
        self._places, self._sizes = np.concatenate([low + 1, high + 1])[order], np.concatenate([size, -size])[order]
        self._starts = np.searchsorted(np.tile(when, 2)[order], np.arange(blocks + 1)).tolist()

    def __iter__(self) -> Iterator[Array]:
        steps = np.zeros(len(self._starts))
        for block, (start, end) in enumerate(pairwise(self._starts)):
            np.add.at(steps, self._places[start:end], self._sizes[start:end])
            yield steps[: block + 1].cumsum()


class _BlockedOrder:
    """One topological order, divided into blocks. Stages can end only between blocks."""

    def __init__(
        self, problem: PartitionProblem, pipeline: Pipeline, order: Sequence[int], flows: _TensorUses, held: _TensorUses
    ) -> None:
        self._pipeline = pipeline
        places = np.argsort(order)
        work = np.concatenate([[0], np.array(pipeline.costs, float)[list(order)].cumsum()])
        cuts = np.arange(len(order) + 1)
        if len(order) > (most := min(EXACT_UNITS, isqrt(_TABLE_STEPS // pipeline.count))):
            forced = _fullest_cuts(problem, order, pipeline)
            cuts = np.union1d(_cheap_cuts(work, flows.visits(places), min(most, _COARSE_BLOCKS)), forced)
        self._block_of, self._work = np.searchsorted(cuts, places, "right") - 1, work[cuts]
        block, previous, last, size = flows.visits(self._block_of)
        made, read = previous < 0, previous >= 0
        self._transfers = _StageBytes(
            len(cuts) - 1,
            (block[read], previous[read], block[read], size[read]),
            (block[made], previous[made], block[made], size[made]),
            (last[made], previous[made], block[made], -size[made]),
        )
        block, previous, _, size = held.visits(self._block_of)
        self._weights = _StageBytes(len(cuts) - 1, (block, previous, block, size))

    def solve(self, combine: Callable[[Array, Array], Array]) -> tuple[float, list[int]]:
        """Minimizes the stages' times as joined by `combine`. Returns that minimum and the stage of each unit."""
        count, cap, work = self._pipeline.count, self._pipeline.cap, self._work
        best, starts = np.full((count + 1, len(work)), inf), np.zeros((count + 1, len(work)), np.int64)
        best[0, 0], rows, weights = 0, np.arange(count), iter(self._weights)
        for end, transfers in enumerate(self._transfers, 1):
            times = work[end] - work[:end] + transfers * self._pipeline.us_per_byte
            if cap is not None:
                times[next(weights) > cap] = inf
            options = combine(best[:-1, :end], times)
            starts[1:, end] = choice = options.argmin(axis=1)
            best[1:, end] = options[rows, choice]
        ends = [len(work) - 1]
        for stage in range(count, 1, -1):
            ends.append(starts[stage, ends[-1]])
        return float(best[-1, -1]), np.searchsorted(ends[::-1], self._block_of, "right").tolist()


def _cheap_cuts(work: Array, visits: tuple[Array, Array, Array, Array], blocks: int) -> Array:
    """Returns the places where a long order may be cut.

    These are the place that the fewest bytes cross in each stretch of equal work or length, and both sides of each slow
    unit.
    """
    place, previous, last, size = visits
    made, ends = previous < 0, len(work)
    live = (np.bincount(place[made] + 1, size[made], ends) - np.bincount(last[made] + 1, size[made], ends)).cumsum()
    by_work = np.searchsorted(work, np.linspace(0, work[-1], blocks // 2)[:-1])
    edges = np.union1d(by_work, np.linspace(0, ends, blocks // 2).astype(np.int64))
    slow = np.flatnonzero(np.diff(work) > 8 * work[-1] / blocks)
    cheapest = [start + live[start:end].argmin() for start, end in pairwise(edges)]
    return np.unique(np.concatenate([[0, ends - 1], cheapest, slow, slow + 1]))


def _fullest_cuts(problem: PartitionProblem, order: Sequence[int], pipeline: Pipeline) -> list[int]:
    """Returns where the stages end if each is filled to the cap.

    Allowing these cuts ensures that an order that fits under the cap still fits when it is divided into blocks.
    """
    cuts, held, load = [0], set[int](), 0
    for place, unit in enumerate(order if pipeline.cap is not None else ()):
        weights = problem.weights.get(unit, ())
        load += sum(problem.weight_bytes[weight] for weight in weights if weight not in held)
        if load > (pipeline.cap or 0):
            cuts.append(place)
            held, load = set(), problem.weight_of([unit])
        held.update(weights)
    return cuts[: pipeline.count]
