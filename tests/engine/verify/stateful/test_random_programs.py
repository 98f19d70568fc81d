"""Random race-free graphs give the same outputs and final variables after optimizing, in any legal order."""

from collections import Counter

import numpy as np

from graphmill.engine.formats.graph_json.reader import from_document
from graphmill.engine.formats.graph_json.writer import to_document
from graphmill.engine.rewrite.registry import all_rules
from graphmill.engine.spec import JobSpec
from graphmill.engine.stages.optimize import optimize
from graphmill.engine.verify.stateful.feeds import Feed
from graphmill.engine.verify.stateful.interpreter import interpret, random_order
from graphmill.engine.verify.stateful.races import find_races
from tests.support.stateful import random_program

PROGRAMS = 400
FEED = Feed({}, 2, (2, 2), 2**20)


def outcome(graph, seed):
    result = interpret(graph, FEED, random_order(seed))
    return result.outputs, result.variables


def test_results_equal_their_originals_in_random_orders():
    fired = Counter()
    for seed in range(PROGRAMS):
        original = from_document(random_program(seed))
        assert find_races(original.graph).races == [], seed
        expected = outcome(original.graph, 0)
        np.testing.assert_equal(outcome(original.graph, 1), expected, f"the program of seed {seed} has a race")

        result = optimize(original, JobSpec())
        assert (result.log.failed, result.log.looping) == ({}, []), seed
        fired.update(result.log.counts.keys())
        reloaded = from_document(to_document(result.model))
        assert find_races(reloaded.graph).races == [], seed
        for order in range(5):
            np.testing.assert_equal(outcome(reloaded.graph, order), expected, f"seed {seed}, order {order}")
        assert optimize(reloaded, JobSpec()).log.history == [], seed

    stateful = {rule.name for rule in all_rules() if "graph" in rule.dialects}
    assert {name for name in stateful if fired[name] < 5} == set(), "the programs no longer exercise these rules"
