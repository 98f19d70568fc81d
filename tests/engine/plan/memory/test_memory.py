import json
from itertools import permutations
from random import Random

import pytest

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats.graph_json.reader import from_document
from graphmill.engine.plan.memory import arena
from graphmill.engine.plan.memory.arena import Block, plan_arena
from graphmill.engine.plan.memory.low_peak_order import low_peak_order
from graphmill.engine.plan.streams import happens_before
from graphmill.engine.plan.streams.happens_before import HappensBefore
from graphmill.engine.plan.tasks import freeze
from graphmill.engine.shapes.planning import planning_types
from tests.support.planning import buffers_of, overlap, plan, random_nodes, task, unsafe_pairs

IN_PLACE = {"inplace_input": 0}


def test_a_chain_takes_turns_in_two_aligned_places(tmp_path):
    chain = [task("x", op="Data"), *(task(new, old, size=100) for old, new in zip("xabc", "abcd", strict=True))]
    memory = plan(tmp_path, chain, memory={"alignment": 64}).memory
    assert (memory.arena_bytes, memory.lower_bound_bytes, memory.total_bytes) == (256, 256, 512)
    assert [(row.tensor, row.offset, row.bytes, row.first_step, row.last_step) for row in memory.buffers] == [
        *(("a:0", 128, 100, 0, 1), ("b:0", 0, 100, 1, 2), ("c:0", 128, 100, 2, 3), ("d:0", 0, 100, 3, 3))
    ]
    assert memory.input_shapes == {"x": [64]}


def test_branches_share_bytes_on_one_stream_but_not_on_two(tmp_path):
    nodes = [task("a", size=1024, cost=9), task("b", "a", size=0), task("c", size=1024, cost=9), task("d", "c", size=0)]
    assert plan(tmp_path, nodes, memory={}).memory.arena_bytes == 1024
    memory = plan(tmp_path, nodes, memory={}, streams={"count": 2}).memory
    assert (memory.arena_bytes, memory.lower_bound_bytes) == (2048, 2048)
    assert (memory.buffers[0].start_us, memory.buffers[0].end_us) == (0, 10)


@pytest.mark.parametrize("limits", [(8192, 2**24), (0, 2**24), (8192, 80), (0, 80)], ids=str)
@pytest.mark.parametrize("strategy", ["makespan", "concurrency", "single"])
def test_no_two_buffers_that_may_be_live_overlap(tmp_path, monkeypatch, strategy, limits):
    monkeypatch.setattr(arena, "_MAX_SEARCHED_BLOCKS", limits[0])
    monkeypatch.setattr(happens_before, "_MAX_CLOCK_CELLS", limits[1])
    for seed in range(4):
        nodes = random_nodes(seed)
        report = plan(tmp_path, nodes, streams={"strategy": strategy}, memory={"alignment": 24})
        assert unsafe_pairs(nodes, report) == []
        assert all(row.offset % 24 == 0 for row in report.memory.buffers)
        assert report.memory.lower_bound_bytes <= report.memory.arena_bytes < report.memory.total_bytes


def test_the_search_packs_what_greedy_by_size_cannot():
    spans = [(0, 0, 3), (0, 1, 2), (1, 2, 2), (2, 2, 3), (1, 1, 1)]
    blocks = [Block(size, first, {0: last}) for first, last, size in spans]
    assert plan_arena(blocks, HappensBefore([0] * 3)).size == 5


def test_an_in_place_chain_is_one_buffer(tmp_path):
    report = plan(tmp_path, [task("a"), task("b", "a", marks=IN_PLACE), task("c", "b", marks=IN_PLACE)], memory={})
    assert report.memory.arena_bytes == 64
    assert [row.reuses for row in report.memory.buffers] == [None, "a:0", "b:0"]


@pytest.mark.parametrize(
    ("nodes", "spec"),
    [
        ([task("a"), task("b", "a", marks=IN_PLACE), task("late", "a", "b")], {}),
        ([task("a"), task("b", "a", size=65, marks=IN_PLACE)], {}),
        ([task("a"), task("b", "a", marks=IN_PLACE)], {"outputs": ["a", "b"]}),
        ([task("a"), task("early", "a", stream_label="x"), task("b", "a", marks=IN_PLACE)], {"streams": {}}),
        ([task("a"), task("v", "a", op="Reshape"), task("b", "a", marks=IN_PLACE), task("late", "v")], {}),
        ([task("a"), task("v", "a", op="Reshape"), task("b", "a", "v", marks=IN_PLACE)], {}),
    ],
    ids=["later reader", "too small", "output", "other stream", "live view", "read through a view"],
)
def test_an_unsafe_in_place_mark_is_not_honoured(tmp_path, nodes, spec):
    buffers = buffers_of(plan(tmp_path, nodes, memory={}, **spec))
    assert buffers["b"].reuses is None
    assert not overlap(buffers["a"], buffers["b"])


def test_an_input_is_never_overwritten(tmp_path):
    report = plan(tmp_path, [task("x", op="Data"), task("b", "x", marks=IN_PLACE)], memory={})
    assert [(row.tensor, row.reuses) for row in report.memory.buffers] == [("b:0", None)]


def test_a_view_keeps_its_input_alive(tmp_path):
    nodes = [task("a"), task("v", "a", op="Reshape"), task("w", "v", op="Squeeze"), task("b", "w")]
    assert buffers_of(plan(tmp_path, nodes, memory={}))["a"].last_step == 3


@pytest.mark.parametrize("says", [{"attrs": {"reference": True}}, {"marks": {"attrs": {"reuse_input": True}}}])
def test_an_output_that_says_it_is_a_reference_keeps_the_inputs_alive(tmp_path, says):
    nodes = [task("a"), task("same", "a", **says), task("b", "same")]
    assert buffers_of(plan(tmp_path, nodes, memory={}))["a"].last_step == 2


def test_what_is_written_into_a_variable_has_no_buffer(tmp_path):
    nodes = [task("a", marks={"assign_var_name": "v"}), task("v", "a", op="Variable"), task("w", op="Variable")]
    memory = plan(tmp_path, [*nodes, task("b", "v"), task("set", "w", "b", op="Assign")], memory={}).memory
    assert [(row.tensor, row.variable) for row in memory.in_variables] == [("a:0", "v"), ("set:0", "w")]
    assert [row.tensor for row in memory.buffers] == ["b:0"]


def test_a_view_of_a_variable_lies_in_it_even_in_a_subgraph(tmp_path):
    inner = {"f": {"nodes": [task("set", "view", "a", op="Assign")]}}
    nodes = [task("v", op="Variable"), task("view", "v", op="Reshape"), task("a"), task("call", subgraphs=inner)]
    memory = plan(tmp_path, nodes, memory={}).memory
    assert [(row.tensor, row.variable) for row in memory.in_variables] == [("view:0", "v"), ("set:0", "v")]


def test_what_feeds_a_variable_without_a_mark_is_never_overwritten(tmp_path):
    nodes = [task("a"), task("v", "a", op="Variable"), task("b", after=["a"]), task("c", "b", "v")]
    buffers = buffers_of(plan(tmp_path, nodes, memory={}))
    assert not any(overlap(buffers["a"], buffers[name]) for name in "bc")


def test_tensors_of_unknown_size_are_listed(tmp_path):
    memory = plan(tmp_path, [task("a", size=-1), task("b", "a")], memory={}).memory
    assert ([row.tensor for row in memory.unknown_size], memory.arena_bytes) == (["a:0"], 64)


@pytest.mark.parametrize(("op", "size"), [("If", 64 + 64 + 256), ("While", 64 + 64 + 256 + 128)])
def test_subgraphs_lie_in_the_arena_beside_what_they_capture(tmp_path, op, size):
    bodies = {"one": {"nodes": [task("p", "a", size=256)]}, "two": {"nodes": [task("q", "a", size=128)]}}
    report = plan(tmp_path, [task("a"), task("owner", op=op, subgraphs=bodies), task("z", "owner")], memory={})
    buffers = buffers_of(report)
    assert (report.memory.arena_bytes, buffers["p"].graph, buffers["p"].first_step) == (size, "owner/one", 1)
    assert not any(overlap(buffers["p"], buffers[name]) for name in ("a", "owner"))


def test_sizes_beyond_64_bits_stay_exact(tmp_path):
    nodes = [task("a", size=2**62), task("b", "a", size=2**62), task("c", "a", "b", size=2**62)]
    assert plan(tmp_path, nodes, memory={}).memory.arena_bytes == 3 * 2**62


def test_the_memory_order_finishes_one_branch_before_the_next(tmp_path):
    nodes = [task(f"big{i}", "x", size=6400) for i in range(3)] + [task(f"small{i}", f"big{i}") for i in range(3)]
    nodes += [task("x", op="Data"), task("sum", "small0", "small1", "small2")]
    assert plan(tmp_path, nodes, memory={}).memory.arena_bytes == 3 * 6400 + 64
    report = plan(tmp_path, nodes, memory={}, order="memory")
    assert report.memory.arena_bytes == 6400 + 3 * 64
    saved = [node["name"] for node in json.loads((tmp_path / "out/graph.json").read_text())["nodes"]]
    assert saved == report.order.nodes == ["x", *buffers_of(report)]


@pytest.mark.parametrize("seed", range(20))
def test_the_memory_order_of_a_small_graph_is_the_best_of_all(seed):
    random = Random(seed)
    nodes = []
    for index in range(7):
        inputs = random.sample([node["name"] for node in nodes], min(index, random.randint(0, 2)))
        nodes.append(task(f"t{index}", *inputs, size=random.randint(1, 100)))
    model = from_document({"nodes": nodes})
    dag = freeze(model.graph, planning_types(model)).dag
    legal = [
        order
        for order in permutations(range(7))
        if all(
            predecessor in order[:place] for place, each in enumerate(order) for predecessor in dag.predecessors[each]
        )
    ]
    chosen = low_peak_order(dag)
    assert tuple(chosen) in legal
    assert peak_bytes(dag, chosen) == min(peak_bytes(dag, order) for order in legal)


def peak_bytes(dag, order):
    """The most bytes that are live at once when the tasks run in this order."""
    spans = [
        (
            order.index(t.producer),
            len(order) if t.is_output else max(map(order.index, (t.producer, *t.readers))),
            t.bytes,
        )
        for t in dag.tensors
    ]
    return max(sum(size for first, last, size in spans if first <= step <= last) for step in range(len(order)))


def test_a_sample_shape_sizes_every_tensor_with_its_symbol(tmp_path):
    nodes = [task("x", op="Data", size="N"), task("y", op="Data", size="N"), task("a", "x", "y", op="Add", size="N")]
    nodes += [task("b", "a", op="Neg", size="N"), task("c", "b", op="Identity", size="M")]
    stages = {"partition": {"by": "stages", "count": 3}, "memory": {}, "verify": True}
    report = plan(tmp_path, nodes, sample_shapes={"x": [1000]}, **stages)
    assert [(row.tensor, row.bytes) for row in report.memory.buffers] == [("a:0", 1000), ("b:0", 1000)]
    assert [row.tensor for row in report.memory.unknown_size] == ["c:0"]
    assert (report.partition.crossing_bytes, report.verification.status) == (2000, "passed")
    with pytest.raises(InvalidSpecError, match="sample_shapes: dim 'N' is both 3 and, in 'y:0', 4"):
        plan(tmp_path, nodes, sample_shapes={"x": [3], "y": [4]})
