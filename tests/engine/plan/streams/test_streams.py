import json
from collections import Counter

import pytest

from graphmill.engine.errors import InvalidGraphError, InvalidSpecError, LimitExceededError, VerificationError
from graphmill.engine.plan import tasks as dag
from graphmill.engine.stages import streams as stages
from tests.support.planning import guaranteed_order, plan, random_nodes, streams_of, task, waits_of

STRATEGIES = ["makespan", "concurrency", "main_stream", "single"]
DIAMOND = [task("a"), task("b", "a", cost=20), task("c", "a", cost=10), task("d", "b", "c")]


def body(*nodes):
    return {"nodes": list(nodes)}


def test_a_diamond_on_two_streams(tmp_path):
    report = plan(tmp_path, DIAMOND, streams={"count": 2})
    streams = report.streams
    assert (streams.makespan_us, streams.serial_us, streams.lower_bound_us) == (22, 32, 22)
    assert (streams.timing, streams.critical_path, streams.costs.sources) == ("simulated", [*"abd"], {"cost_us": 4})
    assert [(row.node, row.stream, row.position, row.start_us, row.end_us) for row in streams.assignments] == [
        *(("a", 0, 0, 0, 1), ("b", 0, 1, 1, 21), ("c", 1, 0, 3, 13), ("d", 0, 2, 21, 22))
    ]
    assert waits_of(report) == {("a", "c"), ("c", "d")}
    saved = json.loads((tmp_path / "out/graph.json").read_text())
    assert {node["name"]: node["stream_id"] for node in saved["nodes"]} == streams_of(report)
    assert sorted(report.artifacts) == ["graph.json", "report.json", "rewrites.json", "trace.json"]


def test_the_trace_has_a_slice_for_each_node_and_an_arrow_for_each_wait(tmp_path):
    plan(tmp_path, DIAMOND, streams={"count": 2})
    events = json.loads((tmp_path / "out/trace.json").read_text())["traceEvents"]
    slices = {event["name"]: (event["tid"], event["ts"], event["dur"]) for event in events if event["ph"] == "X"}
    assert slices == {"a": (1, 0, 1), "b": (1, 1, 20), "c": (2, 3, 10), "d": (1, 21, 1)}
    arrows = [(event["id"], event["ph"], event["tid"]) for event in events if event["ph"] in "sf"]
    assert arrows == [(0, "s", 1), (0, "f", 2), (1, "s", 2), (1, "f", 1)]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("seed", range(6))
def test_every_dependency_holds_and_times_follow_from_the_rows(tmp_path, strategy, seed):
    nodes = random_nodes(seed, 25)
    report = plan(tmp_path, nodes, streams={"count": 3, "strategy": strategy})
    needed = {(predecessor, node["name"]) for node in nodes for predecessor in node["inputs"] + node["after"]}
    assert needed <= guaranteed_order(report)
    costs, ends, free = {node["name"]: node["cost_us"] for node in nodes}, {}, Counter()
    for row in report.streams.assignments:
        start = max([free[row.stream], *(ends[a] + 2 for a, b in waits_of(report) if b == row.node)])
        ends[row.node] = free[row.stream] = start + costs[row.node]
        assert (row.start_us, row.end_us) == pytest.approx((start, ends[row.node]))
    assert report.streams.lower_bound_us <= report.streams.makespan_us == pytest.approx(max(ends.values()))


@pytest.mark.parametrize("op", ["Const", "Variable", "Data"])
def test_a_taskless_node_gets_no_stream_but_orderings_through_it_hold(tmp_path, op):
    nodes = [task("first"), task("via", op=op, after=["first"], stream_id=7), task("last", "via", stream_label="x")]
    report = plan(tmp_path, nodes, streams={})
    assert (set(streams_of(report)), waits_of(report)) == ({"first", "last"}, {("first", "last")})
    assert "stream_id" not in json.loads((tmp_path / "out/graph.json").read_text())["nodes"][1]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_graph_without_tasks_has_an_empty_plan(tmp_path, strategy):
    report = plan(tmp_path, [task("x", op="Data")], streams={"strategy": strategy}, memory={}, order="memory")
    assert (report.streams.assignments, report.streams.makespan_us, report.memory.arena_bytes) == ([], 0, 0)


@pytest.mark.parametrize("stage", [{"streams": {}}, {"memory": {}}, {"partition": {"by": "shape"}}])
def test_a_taskless_node_with_subgraphs_cannot_be_planned(tmp_path, stage):
    with pytest.raises(InvalidGraphError, match="'k' has subgraphs, but a Const launches nothing"):
        plan(tmp_path, [task("k", op="Const", subgraphs={"f": body(task("a"))})], **stage)


def test_too_many_orderings_through_a_taskless_node_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(dag, "MAX_INHERITED_EDGES", 8)
    gate = task("gate", op="Const", after=[*"abc"])
    with pytest.raises(LimitExceededError, match="through 'gate'"):
        plan(tmp_path, [*map(task, "abc"), gate, *(task(name, "gate") for name in "xyz")], streams={})


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_label_has_one_stream_of_its_own_within_the_count(tmp_path, strategy):
    nodes = random_nodes(3)
    labelled = {node["name"] for node in nodes[::5]}
    nodes = [node | {"stream_label": "copy"} if node["name"] in labelled else node for node in nodes]
    streams = streams_of(plan(tmp_path, nodes, streams={"count": 3, "strategy": strategy}))
    assert {name for name, stream in streams.items() if stream == streams["t0"]} == labelled
    assert strategy == "concurrency" or len(set(streams.values())) <= 3


def test_labels_beyond_the_count_are_honoured_and_noted(tmp_path):
    report = plan(tmp_path, [task("a", stream_label="x"), task("b", stream_label="y"), task("c")], streams={"count": 1})
    assert len(set(streams_of(report).values())) == 3
    assert "3 streams are used where count is 1" in report.streams.notes[0]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_stream_spans_two_engines_and_the_count_is_for_each(tmp_path, strategy):
    nodes = [node | {"engine": "npu" if index % 3 else "cpu"} for index, node in enumerate(random_nodes(2))]
    report = plan(tmp_path, nodes, streams={"count": 2, "strategy": strategy})
    streams, engines = streams_of(report), {stream.id: stream.engine for stream in report.streams.streams}
    assert all(engines[streams[node["name"]]] == node["engine"] for node in nodes)
    assert strategy == "concurrency" or max(Counter(engines.values()).values()) == (1 if strategy == "single" else 2)


def test_a_long_stream_is_split_and_its_parts_wait_for_each_other(tmp_path):
    chain = [task("t0"), *(task(f"t{index}", f"t{index - 1}") for index in range(1, 7))]
    report = plan(tmp_path, chain, streams={"count": 1, "max_tasks": 3})
    assert list(streams_of(report).values()) == [0, 0, 0, 1, 1, 1, 2]
    assert (waits_of(report), report.streams.makespan_us) == ({("t2", "t3"), ("t5", "t6")}, 11)


def test_the_task_limit_counts_the_tasks_of_subgraphs(tmp_path):
    branches = {key: body(task(f"{key}1"), task(f"{key}2", f"{key}1")) for key in "pqr"}
    nodes = [task("a"), task("case", "a", op="Case", cost=None, subgraphs=branches)]
    report = plan(tmp_path, nodes, streams={"count": 1, "max_tasks": 4})
    assert [stream.tasks for stream in report.streams.streams] == [4, 4]
    starts = {row.node: (row.stream, row.start_us) for row in report.streams.assignments}
    assert [starts[f"{key}1"] for key in "pqr"] == [(0, 0), (1, 2), (1, 2)]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_subgraph_starts_on_its_owners_stream_and_keeps_off_the_outer_ones(tmp_path, strategy):
    inner = body(task("p", "a"), task("q", "p", cost=50), task("r", "p", cost=50), task("s", "q", "r"))
    call = {"name": "call", "op": "PartitionedCall", "subgraphs": {"f": inner}}
    report = plan(tmp_path, [task("a"), task("long", "a", cost=200), call], streams={"count": 3, "strategy": strategy})
    streams = streams_of(report)
    assert [row.node for row in report.streams.assignments if row.graph == "call/f"][0] == "p"  # noqa: RUF015
    assert streams["p"] == streams["call"]
    assert max(streams.values()) <= 2
    assert strategy == "single" or streams["long"] not in {streams[name] for name in "pqrs"}
    assert ("a", "call") in guaranteed_order(report)


def test_an_owner_takes_as_long_as_its_planned_body(tmp_path):
    branches = {"then": body(task("p", cost=50), task("q", cost=50)), "else": body(task("r", cost=10))}
    report = plan(tmp_path, [{"name": "if", "op": "If", "subgraphs": branches}], streams={"device": {"launch_us": 1}})
    times = report.streams
    assert (times.serial_us, times.makespan_us, times.lower_bound_us) == (101, 1 + 2 + 50 + 2, 51)


def test_a_plan_that_fails_its_check_writes_nothing(tmp_path, monkeypatch):
    make = stages.streams_report
    monkeypatch.setattr(stages, "streams_report", lambda *given: make(*given).model_copy(update={"events": []}))
    with pytest.raises(VerificationError, match="may start before"):
        plan(tmp_path, DIAMOND, streams={})
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize(
    ("streams", "message"),
    [({"count": 0}, "streams.count"), ({"strategy": "fast"}, "streams.strategy"), ({"measure": True}, "needs an ONNX")],
)
def test_a_bad_spec_names_the_field(tmp_path, streams, message):
    with pytest.raises(InvalidSpecError, match=message):
        plan(tmp_path, DIAMOND, streams=streams)


def test_an_absurd_cost_is_refused_by_name(tmp_path):
    with pytest.raises(LimitExceededError, match="'a' costs more"):
        plan(tmp_path, [task("a", cost=1e308), task("b", cost=1e308)], streams={})
