import json
import random

import pytest

import graphmill
from graphmill.engine.dag.orders import CycleError, topological
from graphmill.engine.errors import InvalidSpecError
from tests.support.rewriting import parse, run_spec
from tests.support.stateful import run, sketch

KINDS = ["stable", "bfs", "dfs", "rdfs"]
TREE = "x Data; y Data; a Task x; b Task x; c Task y; a2 Task a; b2 Task ^b; end Task c b2 a2"


def order_of(graph, order):
    result = run(graph, {"order": order, "optimize": False, "verify": False})
    assert result.report.order.nodes == [node["name"] for node in result.graph["nodes"]]
    return " ".join(result.report.order.nodes)


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("stable", "x y a b c a2 b2 end"),
        ("bfs", "x y a b c a2 b2 end"),
        ("dfs", "x a a2 b b2 y c end"),
        ("rdfs", "y c x b b2 a a2 end"),
        ({"by": "dfs", "reverse": True}, "x b b2 a a2 y c end"),
        ({"by": "stable", "inputs": ["y", "x"]}, "y x a b c a2 b2 end"),
        ({"by": "bfs", "inputs": ["y", "x"]}, "y x c a b a2 b2 end"),
        ({"by": "dfs", "inputs": ["y", "x"]}, "y c x a a2 b b2 end"),
        ({"by": "rdfs", "inputs": ["x", "y"]}, "x y c b b2 a a2 end"),
    ],
)
def test_each_order(order, expected):
    assert order_of(sketch(TREE), order) == expected


def test_subgraphs_are_ordered_too_and_their_captures_come_first():
    body = sketch("p Task; q Task; p2 Task p late; q2 Task q")
    result = run(sketch("call If; late Task", call={"subgraphs": {"then": body}}), {"order": "dfs"})
    assert result.report.order.nodes == ["late", "call"]
    assert [node["name"] for node in result["call"]["subgraphs"]["then"]["nodes"]] == ["p", "p2", "q", "q2"]


def test_an_onnx_model_is_ordered_from_the_readers_of_its_inputs():
    model = parse("g (float[2] x, float[2] y) => (float[2] z) { a = Neg(x) b = Abs(y) c = Exp(a) z = Add(c, b) }")
    assert run_spec(model, {"order": "dfs"}).ops == ["Neg", "Exp", "Abs", "Add"]
    assert run_spec(model, {"order": {"by": "bfs", "inputs": ["y", "x"]}}).ops == ["Abs", "Neg", "Exp", "Add"]


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ("sideways", "spec.order"),
        ({"by": "rdfs", "reverse": True}, "reverse goes only with bfs or dfs"),
        ({"inputs": ["z"]}, r"no input 'z'; its inputs are \['x', 'y'\]"),
        *(({"by": kind, "inputs": ["y", "x"]}, "edges do not allow that order") for kind in KINDS),
    ],
)
def test_an_order_that_cannot_be_is_refused(order, message):
    with pytest.raises(InvalidSpecError, match=message):
        order_of(sketch("x Data; y Data ^x; z Task x y"), order)


@pytest.mark.parametrize("kind", KINDS)
def test_random_graphs_get_runnable_orders_that_stable_keeps(kind):
    for seed in range(100):
        rng = random.Random(seed)
        hidden = rng.sample(range(15), 15)
        predecessors = [[a for a in hidden[: hidden.index(b)] if rng.random() < 0.2] for b in range(15)]
        first = [node for node in rng.sample(range(15), 15) if not predecessors[node]]
        order = topological(predecessors, kind, first=first, reverse=seed % 2 == 1)
        assert sorted(order) == list(range(15))
        assert [node for node in order if node in first] == first
        renumbered = [[order.index(a) for a in predecessors[b]] for b in order]
        assert all(a < b for b, needed in enumerate(renumbered) for a in needed)
        assert topological(renumbered, "stable") == list(range(15))


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_chain_stored_backwards_is_sorted(kind):
    size = 100_000
    assert topological([*([node + 1] for node in range(size - 1)), []], kind) == list(reversed(range(size)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_cycle_is_given_in_the_direction_of_its_edges(kind):
    with pytest.raises(CycleError) as caught:
        topological([[], [0, 3], [1], [2], [3]], kind)
    assert caught.value.nodes in ([1, 2, 3], [2, 3, 1], [3, 1, 2])


def test_dump_saves_the_graph_after_each_stage(tmp_path):
    body = sketch("p Data; copy Identity p; q Relu copy")
    (tmp_path / "in.json").write_text(json.dumps(sketch("x Data; f PartitionedCall x", f={"subgraphs": {"f": body}})))
    report = graphmill.run(tmp_path / "in.json", {"dump": True, "order": "bfs"}, tmp_path / "out")
    dumps = [name for name in report.artifacts if name.startswith("dump/")]
    assert dumps == ["dump/0_load.json", "dump/1_optimize.json", "dump/2_order.json"]
    assert [graphmill.open_graph(tmp_path / "out" / name).summary().nodes for name in dumps] == [5, 4, 4]
