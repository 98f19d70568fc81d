import random
from itertools import combinations

import onnx.parser
import pytest

from graphmill.engine.errors import InvalidSpecError, LimitExceededError
from graphmill.engine.formats import load_model
from graphmill.engine.inspect.drawing.grouping import MAX_ITEMS
from graphmill.engine.inspect.drawing.layout import MAX_OUTSIDE, lay_out, write_layout
from graphmill.engine.ir import Graph, Model, Node, Value
from graphmill.engine.job import JobFiles, Limits


def model_of(predecessors, control=()):
    """`predecessors` maps each name to the names that it reads."""
    graph = Graph()
    for name, reads in predecessors.items():
        graph.add(Node(name, "Task", [graph.node(read).output for read in reads], [Value(name)], domain="graph"))
    for first, then in control:
        graph.add_control(graph.node(first), graph.node(then))
    return Model(graph, "graph")


def chain(names):
    return {name: names[at - 1 : at] if at else [] for at, name in enumerate(names)}


def random_dag(seed, count, scopes):
    dice = random.Random(seed)
    names = ["/".join([*dice.choices(scopes, k=dice.randrange(3) if scopes else 0), f"n{i}"]) for i in range(count)]
    return {
        name: dice.choices(names[max(0, at - 9) : at], k=dice.randrange(3) if at else 0)
        for at, name in enumerate(names)
    }


def names(view, kind):
    return [item.name for item in view.items if item.kind == kind]


def edges(view):
    return {(view.items[edge.source].name, view.items[edge.target].name, edge.control) for edge in view.edges}


def check(layout, predecessors):
    assert sorted(name for view in layout.views for name in names(view, "node")) == sorted(predecessors)
    for view in layout.views:
        assert len(names(view, "node") + names(view, "group")) <= MAX_ITEMS
        assert len(names(view, "outside")) <= 2 * (MAX_OUTSIDE + 1)
        for item in view.items:
            assert item.width / 2 - 1 <= item.x <= view.width - item.width / 2 + 1 and 0 < item.y < view.height
        for a, b in combinations(view.items, 2):
            assert abs(a.x - b.x) >= (a.width + b.width) / 2 or abs(a.y - b.y) >= (a.height + b.height) / 2


@pytest.mark.parametrize("seed", range(12))
def test_each_node_is_drawn_once_and_no_boxes_overlap(seed):
    predecessors = random_dag(seed, 30 * (seed + 1), "abc" if seed % 2 else "")
    layout = lay_out(model_of(predecessors))
    check(layout, predecessors)
    assert layout == lay_out(model_of(predecessors))


@pytest.mark.parametrize("seed", range(5))
def test_edges_of_a_plain_graph_point_down_and_pass_beside_the_boxes(seed):
    predecessors = random_dag(seed, 80, "")
    (view,) = lay_out(model_of(predecessors)).views
    assert edges(view) == {(read, name, False) for name, reads in predecessors.items() for read in reads}
    for edge in view.edges:
        heights = [view.items[edge.source].y, *(y for _, y in edge.bends), view.items[edge.target].y]
        assert heights == sorted(set(heights))
        assert not any(y == item.y and abs(x - item.x) < item.width / 2 for x, y in edge.bends for item in view.items)


def test_a_control_edge_is_kept_apart_from_a_data_edge():
    (view,) = lay_out(model_of({"a": [], "b": ["a"], "c": []}, control=[("a", "b"), ("c", "b")])).views
    assert edges(view) == {("a", "b", False), ("a", "b", True), ("c", "b", True)}


def test_scopes_fold_and_may_form_a_cycle():
    predecessors = chain([f"net/{scope}/n{at}" for at, scope in enumerate(["a"] * 60 + ["b"] * 60 + ["a"] * 60)])
    whole, first, _ = lay_out(model_of(predecessors)).views
    assert [(item.name, item.size) for item in whole.items] == [("net/a", 120), ("net/b", 60)]
    assert edges(whole) == {("net/a", "net/b", False), ("net/b", "net/a", False)}
    assert {("net/a/n59", "net/b", False), ("net/b", "net/a/n120", False)} <= edges(first)
    assert {item.stands_for for item in first.items if item.kind == "outside"} == {(0, 1)}


def test_a_node_without_a_scope_joins_the_one_around_it():
    a, b = ([f"{scope}/n{at}" for at in range(80)] for scope in "ab")
    whole = lay_out(model_of(chain([*a[:9], "inside", *a[9:], "between", *b]))).views[0]
    assert [(item.name, item.size) for item in whole.items] == [("a", 81), ("between", 1), ("b", 80)]


@pytest.mark.parametrize(
    "predecessors",
    [
        chain([f"n{at}" for at in range(2500)]),
        chain(["a/" * (at // 3) + f"n{at}" for at in range(700)]),
        chain([f"s{at // 3}/n{at}" for at in range(2100)]),
        {"hub": [], **{f"n{at}": ["hub"] for at in range(1300)}},
        {f"n{at}": [] for at in range(700)},
        {},
    ],
    ids=["no scopes", "deep scopes", "many scopes", "star", "no edges", "empty"],
)
def test_no_view_is_large(predecessors):
    check(lay_out(model_of(predecessors)), predecessors)


def test_runs_end_where_the_graph_is_narrow():
    predecessors = {"join0": []}
    for block in range(1, 101):
        predecessors |= {f"b{block}_{at}": [f"join{block - 1}"] for at in range(6)}
        predecessors[f"join{block}"] = [f"b{block}_{at}" for at in range(6)]
    whole = lay_out(model_of(predecessors)).views[0]
    assert [edge.count for edge in whole.edges] == [6, 6]


def test_only_the_longest_edges_go_unrouted():
    predecessors = {
        name: [*reads, "n0"] if reads else [] for name, reads in chain([f"n{at}" for at in range(200)]).items()
    }
    (view,) = lay_out(model_of(predecessors)).views
    spans = {routed: [e.target - e.source for e in view.edges if (e.bends is not None) == routed] for routed in (0, 1)}
    assert max(spans[True]) < min(spans[False])


def test_clusters_are_the_first_view():
    predecessors = chain(["const", "a", "b", "c"])
    layout = lay_out(model_of(predecessors), "cluster", {"a": 0, "b": 0, "c": 1})
    assert [(item.name, item.cluster) for item in layout.views[0].items] == [
        ("const", None),
        ("part 0", 0),
        ("part 1", 1),
    ]
    assert names(layout.views[1], "node") == ["a", "b"]


def test_very_many_clusters_are_folded_into_runs():
    predecessors = chain([f"n{at}" for at in range(700)])
    layout = lay_out(model_of(predecessors), "cluster", {name: at for at, name in enumerate(predecessors)})
    check(layout, predecessors)
    assert sorted(i.cluster for view in layout.views for i in view.items if i.cluster is not None) == list(range(700))


@pytest.fixture
def branching(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[2] x, bool c) => (float[2] y) {
            [one] k = Constant <value = float {1}> ()
            [add] a = Add(x, k)
            [choose] y = If(c) <then_branch = t () => (float[2] p) { [relu] p = Relu(a) },
                                else_branch = e () => (float[2] q) { [neg] q = Neg(x) }>
        }""")
    onnx.save(model, tmp_path / "model.onnx")
    return JobFiles(tmp_path / "model.onnx")


def test_a_subgraph_is_a_view_that_shows_what_it_captures(branching):
    whole, *branches = lay_out(load_model(branching)).views
    assert {(a, b) for a, b, _ in edges(whole)} == {
        ("x", "add"),
        ("add", "choose"),
        ("x", "choose"),
        ("c", "choose"),
        ("choose", "y"),
    }
    then = next(view for view in branches if view.title == "then_branch")
    assert whole.items[then.parent[1]].name == "choose" and whole.items[then.parent[1]].opens == (1, 2)
    assert edges(then) == {("add", "relu", False), ("relu", "p", False)}


def test_refusals_name_their_cause(branching, tmp_path, monkeypatch):
    with pytest.raises(InvalidSpecError, match="partitioned"):
        write_layout(branching, tmp_path / "out", Limits(), "cluster")
    monkeypatch.setattr("graphmill.engine.inspect.drawing.layout.MAX_NODES", 2)
    with pytest.raises(LimitExceededError, match="nodes"):
        write_layout(branching, tmp_path / "out", Limits(), "scope")
