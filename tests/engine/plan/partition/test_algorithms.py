"""The planners against brute force, on small seeded random DAGs."""

from itertools import combinations, count, pairwise, product
from math import inf
from random import Random

import pytest

from graphmill.engine.dag.frozen import Dag
from graphmill.engine.plan.partition import balancing, bounds
from graphmill.engine.plan.partition.balancing import Pipeline, balance
from graphmill.engine.plan.partition.clustering import fewest_clusters, without_small_clusters
from graphmill.engine.plan.partition.problem import Labels, PartitionProblem, contract, grouped
from graphmill.engine.plan.partition.refining import refine


def problem_of(predecessors, sizes=None, weights=None, weight_bytes=(), apart=None):
    dag = Dag.of(predecessors)
    flows = [((sizes or {}).get(unit, 1), (unit, *readers)) for unit, readers in enumerate(dag.successors) if readers]
    members = [(unit,) for unit in range(len(dag))]
    return PartitionProblem(dag.predecessors, dag.successors, members, flows, weights or {}, weight_bytes, apart or {})


def random_problem(random, units, density=0.3, apart=0.0, chain=False):
    predecessors = [
        [other for other in range(unit) if random.random() < density or (chain and other == unit - 1)]
        for unit in range(units)
    ]
    return problem_of(
        predecessors,
        {unit: random.randint(1, 50) for unit in range(units)},
        {unit: random.sample(range(units), random.randint(1, 2)) for unit in range(units) if random.random() < 0.7},
        [random.randint(0, 5) for _ in range(units)],
        {unit: frozenset(ps[:1]) for unit, ps in enumerate(predecessors) if ps and random.random() < apart},
    )


def is_valid(problem, labels, clusters):
    groups = [group for group in grouped(clusters) if group]
    return (
        all(clusters[p] <= clusters[unit] for unit, leaders in enumerate(problem.predecessors) for p in leaders)
        and all(clusters[p] < clusters[unit] for unit, leaders in problem.apart.items() for p in leaders)
        and all(len({labels.kinds[unit] for unit in group}) == 1 for group in groups)
        and all(problem.weight_of(group) <= labels.caps.get(labels.kinds[group[0]], inf) for group in groups)
    )


def assignments(problem, labels, parts):
    """Every valid way to put the units into this many ordered clusters."""
    found = [[]]
    for unit, leaders in enumerate(problem.predecessors):
        found = [
            [*placed, cluster]
            for placed in found
            for cluster in range(max((placed[leader] for leader in leaders), default=0), parts)
            if cluster not in placed or labels.kinds[placed.index(cluster)] == labels.kinds[unit]
        ]
    return [clusters for clusters in found if is_valid(problem, labels, clusters)]


def least_count(problem, labels):
    return next(parts for parts in count(1) if assignments(problem, labels, parts))


@pytest.mark.parametrize(("kinds", "apart"), [(2, 0), (3, 0), (4, 0), (2, 0.3)])
def test_counts_equal_brute_force(kinds, apart):
    for seed in range(150):
        random = Random(seed)
        problem = random_problem(random, random.randint(2, 8), random.uniform(0.15, 0.5), apart)
        labels = Labels([random.randrange(kinds) for _ in range(len(problem))])
        found = fewest_clusters(problem, labels)
        assert is_valid(problem, labels, found.clusters), seed
        assert found.count == found.lower_bound == least_count(problem, labels), seed


def test_with_caps_the_bound_and_the_count_enclose_brute_force():
    for seed in range(150):
        random = Random(seed)
        problem = random_problem(random, random.randint(2, 7))
        labels = Labels([random.randrange(2) for _ in range(len(problem))], {0: 10})
        found = fewest_clusters(problem, labels)
        assert is_valid(problem, labels, found.clusters), seed
        assert found.lower_bound <= least_count(problem, labels) <= found.count, seed


def test_search_beats_the_greedy_turns_and_stays_honest_without_a_budget():
    chains, length = 6, 7
    problem = problem_of([[unit - 1] if unit % length else [] for unit in range(chains * length)])
    gains = []
    for seed in range(5):
        random = Random(seed)
        labels = Labels([random.randrange(4) for _ in range(len(problem))])
        greedy, searched = fewest_clusters(problem, labels, steps=0), fewest_clusters(problem, labels)
        assert is_valid(problem, labels, searched.clusters)
        assert greedy.lower_bound <= searched.lower_bound <= searched.count <= greedy.count
        gains.append(greedy.count - searched.count)
    assert sum(gains) > 0


def test_the_forcing_path_is_a_path_that_changes_kind_at_every_step():
    for seed in range(50):
        random = Random(seed)
        problem = random_problem(random, 20, 0.15)
        kinds = [random.randrange(3) for _ in range(20)]
        tails = bounds.tails(problem, kinds)
        steps = bounds.forcing_path(problem, kinds, tails, tails.index(max(tails)))
        assert len(steps) == max(tails)
        assert all(kinds[first] == kinds[last] and first <= last for first, last in steps)
        for (_, last), (first, _) in pairwise(steps):
            assert last in problem.predecessors[first] and kinds[last] != kinds[first]


def test_refining_keeps_every_rule_and_comes_close_to_brute_force():
    unrefined = refined = least = 0
    for seed in range(200):
        random = Random(seed)
        problem = random_problem(random, 9, 0.22, apart=0.1 * (seed % 2))
        labels = Labels([random.randrange(2) for _ in range(9)], {0: 14} if seed % 4 == 0 else {})
        found = fewest_clusters(problem, labels)
        clusters = refine(problem, labels, found.clusters)
        assert is_valid(problem, labels, clusters) and max(clusters) < found.count, seed
        assert problem.crossing_bytes(clusters) <= problem.crossing_bytes(found.clusters), seed
        unrefined += problem.crossing_bytes(found.clusters)
        refined += problem.crossing_bytes(clusters)
        least += min(map(problem.crossing_bytes, assignments(problem, labels, found.count)))
    assert refined - least < 0.2 * (unrefined - least)


def test_a_free_chain_is_cut_at_its_smallest_tensor():
    problem = problem_of([[], [0], [0], [2], [3], [4], [1, 5]], {0: 100, 2: 90, 3: 2, 4: 80, 5: 70})
    labels = Labels([0, 1, 0, 0, 0, 0, 0])
    assert refine(problem, labels, fewest_clusters(problem, labels).clusters) == [0, 1, 0, 0, 2, 2, 2]


def test_no_island_is_left_or_made_by_refining():
    for seed in range(100):
        random = Random(seed)
        problem = random_problem(random, 30, 0.08)
        found = without_small_clusters(problem, Labels([int(random.random() < 0.3) for _ in range(30)]), 4, lambda _: 1)
        clusters = refine(problem, found.labels, found.clusters, min_nodes=4)
        assert is_valid(problem, found.labels, clusters)
        assert all(len(group) >= 4 for group in grouped(clusters) if found.labels.kinds[group[0]] == 0), seed


def test_contracting_takes_in_what_lies_between():
    problem = contract(problem_of([[], [0], [1], [1, 2], [3], [0]]), [(1, 3)])
    assert [list(tasks) for tasks in problem.members] == [[0], [1, 2, 3], [4], [5]]
    assert problem.predecessors == ((), (0,), (1,), (0,))


def slowest(problem, pipeline, stages):
    times = [sum(pipeline.costs[unit] for unit in group) for group in grouped(stages)]
    for size, pins in problem.flows:
        touched = {stages[unit] for unit in pins}
        for stage in touched if len(touched) > 1 else ():
            times[stage] += size * pipeline.us_per_byte
    fits = pipeline.cap is None or all(problem.weight_of(group) <= pipeline.cap for group in grouped(stages))
    return max(times) if fits else inf


def test_stages_are_exact_where_there_is_one_order():
    for seed in range(150):
        random = Random(seed)
        problem = random_problem(random, 9, 0.2, chain=True)
        costs = [random.randint(0, 30) for _ in range(9)]
        pipeline = Pipeline(costs, random.randint(1, 5), 0.25, random.choice([None, 12]))
        least = min(
            slowest(problem, pipeline, [sum(cut <= unit for cut in cuts) for unit in range(9)])
            for cuts in combinations(range(1, 9), pipeline.count - 1)
        )
        stages = balance(problem, pipeline)
        assert (inf if stages is None else slowest(problem, pipeline, stages)) == least, seed
        assert stages is None or sorted(set(stages)) == list(range(pipeline.count))


def test_stages_come_close_to_brute_force_over_all_orders():
    ratios = []
    for seed in range(30):
        random = Random(seed)
        problem, labels = random_problem(random, 7), Labels([0] * 7)
        pipeline = Pipeline([random.randint(1, 30) for _ in range(7)], 3, 0.1)
        stages = balance(problem, pipeline)
        assert is_valid(problem, labels, stages)
        full = (way for way in assignments(problem, labels, 3) if len(set(way)) == 3)
        ratios.append(slowest(problem, pipeline, stages) / min(slowest(problem, pipeline, way) for way in full))
    assert sum(ratios) / len(ratios) < 1.05


@pytest.mark.parametrize(("costs", "stages"), list(product(["even", "zero", "one slow"], [1, 7, 40])))
def test_a_long_order_is_cut_in_blocks_and_still_fills_a_tight_cap(costs, stages, monkeypatch):
    monkeypatch.setattr(balancing, "EXACT_UNITS", 100)
    units = 7 * 40 * 3
    problem = problem_of(
        [[unit - 1] if unit else [] for unit in range(units)], None, {u: [u] for u in range(units)}, [1] * units
    )
    micros = {"even": [1] * units, "zero": [0] * units, "one slow": [10**6] + [1] * (units - 1)}[costs]
    found = balance(problem, Pipeline(micros, stages, 0.0, units // stages))
    assert list(map(len, grouped(found))) == [units // stages] * stages
    assert all(grouped(balance(problem, Pipeline(micros, stages, 0.0))))
