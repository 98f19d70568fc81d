from itertools import combinations, pairwise
from random import Random
from statistics import mean

import pytest

from graphmill.engine.dag import reachability
from graphmill.engine.dag.frozen import Dag
from graphmill.engine.plan.streams import happens_before
from graphmill.engine.plan.streams.happens_before import needed_events
from graphmill.engine.plan.streams.schedule import critical_path, lower_bound, simulate
from graphmill.engine.plan.streams.strategies import Pools, plan_schedule, problem_of
from graphmill.engine.spec.schedule import StreamsSpec
from tests.support.planning import closure
from tests.support.task_graphs import SHAPES, list_makespan, optimal_makespan, random_costs, random_dag

SYNC = 2.0


def case(seed, tasks):
    random = Random(seed)
    return random_dag(random, tasks, SHAPES[seed % 3]), random_costs(random, tasks)


def planned(dag, costs, count, strategy="makespan", sync=SYNC, passes=200):
    pools = Pools([0] * len(dag), [None if strategy == "concurrency" else count])
    schedule = plan_schedule(dag, costs, pools, StreamsSpec(count=count, strategy=strategy, sync_us=sync), passes)
    return schedule, simulate(dag, costs, schedule, sync).makespan


def edges_of(dag):
    return {(predecessor, task) for task, predecessors in enumerate(dag.predecessors) for predecessor in predecessors}


def stream_edges(streams, order):
    return {pair for stream in set(streams) for pair in pairwise(task for task in order if streams[task] == stream)}


def unimplied(edges):
    reach = closure(edges)
    return {(a, b) for a, b in edges if not any((other, b) in reach for first, other in edges if first == a)}


def test_makespan_beats_list_scheduling_in_the_mean_and_never_loses():
    ratios = []
    for seed in range(18):
        (dag, costs), count = case(seed, 40 + 5 * seed), (2, 4, 8)[seed // 6]
        schedule, makespan = planned(dag, costs, count, passes=50)
        assert len(set(schedule.streams)) <= count
        assert makespan >= lower_bound(problem_of(dag, costs, Pools([0] * len(dag), [count]), SYNC)) - 1e-9
        ratios.append(makespan / list_makespan(dag, costs, count, SYNC))
    assert max(ratios) <= 1 + 1e-12
    assert mean(ratios) <= 0.975


def test_makespan_is_close_to_the_optimum_of_small_graphs():
    gaps = []
    for seed in range(30):
        (dag, costs), count = case(seed, 7), 2 + seed % 2
        gaps.append(planned(dag, costs, count)[1] / optimal_makespan(dag, costs, count, SYNC))
    assert min(gaps) >= 1 - 1e-12
    assert mean(gaps) <= 1.005


def test_one_stream_is_kept_when_waits_cost_more_than_they_gain():
    dag = Dag.of([[], [], [0, 1]])
    schedule, makespan = planned(dag, [1, 1, 1], 4, sync=100)
    assert (list(schedule.streams), makespan) == ([0, 0, 0], 3)


def test_a_short_task_fills_a_gap_without_any_search():
    dag = Dag.of([[], [0], [0], []])
    assert planned(dag, [10, 10, 10, 9], 2, sync=0, passes=0)[1] == 20


def test_very_many_streams_run_independent_tasks_at_once():
    schedule, makespan = planned(Dag.of([[]] * 100), [5.0] * 100, 100)
    assert (len(set(schedule.streams)), makespan) == (100, 5)


@pytest.mark.parametrize("seed", range(6))
def test_main_stream_holds_exactly_the_critical_path(seed):
    dag, costs = case(seed, 50)
    schedule, _ = planned(dag, costs, 3, "main_stream", passes=10)
    assert [task for task in schedule.order if schedule.streams[task] == 0] == critical_path(dag, costs)
    assert max(schedule.streams) <= 2


def chain_covers(count, ordered):
    covers = [[]]
    for task in range(count):
        covers = [
            [*streams, stream]
            for streams in covers
            for stream in range(max(streams, default=-1) + 2)
            if all((other, task) in ordered for other, on in enumerate(streams) if on == stream)
        ]
    return covers


@pytest.mark.parametrize("seed", range(40))
def test_concurrency_has_the_fewest_waits_of_all_plans_that_keep_independent_tasks_apart(seed):
    dag, costs = case(seed, 8)
    schedule, _ = planned(dag, costs, 1, "concurrency")
    ordered, streams = closure(edges_of(dag)), schedule.streams
    assert all(pair in ordered for pair in combinations(range(8), 2) if streams[pair[0]] == streams[pair[1]])
    needed = unimplied(edges_of(dag))
    fewest = min(sum(cover[a] != cover[b] for a, b in needed) for cover in chain_covers(8, ordered))
    assert len(needed_events(dag, schedule)) == fewest


def test_concurrency_reuses_the_streams_of_finished_chains():
    predecessors = [[]]
    for _ in range(5):
        fork = len(predecessors) - 1
        predecessors += [[fork], [fork], [fork], [fork + 1, fork + 2, fork + 3]]
    schedule, _ = planned(Dag.of(predecessors), [1.0] * len(predecessors), 1, "concurrency")
    assert set(schedule.streams) == {0, 1, 2}


@pytest.mark.parametrize("widest_clock", [0, 64])
@pytest.mark.parametrize("strategy", ["makespan", "concurrency", "main_stream"])
def test_events_are_exactly_the_waits_that_nothing_implies(strategy, widest_clock, monkeypatch):
    monkeypatch.setattr(happens_before, "_WIDEST_CLOCK", widest_clock)
    monkeypatch.setattr(reachability, "_BLOCK", 7)
    for seed in range(9):
        dag, costs = case(seed, 40)
        schedule, _ = planned(dag, costs, 4, strategy, passes=4)
        kept = unimplied(edges_of(dag) | stream_edges(schedule.streams, schedule.order))
        expected = {(a, b) for a, b in kept if schedule.streams[a] != schedule.streams[b]}
        assert sorted(needed_events(dag, schedule)) == sorted(expected)


def test_the_same_seed_gives_the_same_plan():
    dag, costs = case(1, 80)
    assert planned(dag, costs, 4) == planned(dag, costs, 4)
