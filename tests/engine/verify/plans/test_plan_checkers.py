import subprocess
import sys
from itertools import permutations
from random import Random

import pytest

from graphmill.engine.formats.graph_json.reader import from_document
from graphmill.engine.report.schedule import Event
from graphmill.engine.shapes.planning import planning_types
from graphmill.engine.verify.plans import replay
from graphmill.engine.verify.plans.memory import check_memory_plan
from graphmill.engine.verify.plans.replay import PlanFault
from graphmill.engine.verify.plans.streams import check_stream_plan
from tests.support.planning import buffers_of, plan, random_nodes, task, unsafe_pairs

FORK = [task("a"), task("b", "a", cost=20), task("c", "a", cost=10), task("d", "b", "c")]


@pytest.fixture(autouse=True, params=[32, 0], ids=["clocks", "bit sets"])
def each_method(request, monkeypatch):
    monkeypatch.setattr(replay, "_MOST_CLOCKS", request.param)
    monkeypatch.setattr(replay, "_TARGETS_AT_ONCE", 8)


def check_memory(nodes, report):
    model = from_document({"nodes": nodes})
    check_memory_plan(model, report.memory, planning_types(model), report.streams)


def test_the_checkers_load_no_planner():
    code = (
        "import sys, graphmill.engine.verify.plans.memory, graphmill.engine.verify.plans.streams;"
        "sys.exit(any(name.startswith('graphmill.engine.plan') for name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("strategy", ["makespan", "concurrency", "main_stream"])
@pytest.mark.parametrize("seed", range(4))
def test_a_plan_with_any_one_event_removed_is_rejected(tmp_path, strategy, seed):
    inner = {"nodes": [task("p", "t3"), task("q", "p", cost=50), task("r", "p", stream_label="x"), task("s", "q", "r")]}
    nodes = [*random_nodes(seed), task("gate", op="Const", after=["t5", "t6"])]
    nodes.append(task("call", "gate", op="PartitionedCall", subgraphs={"f": inner}))
    streams, model = plan(tmp_path, nodes, streams={"strategy": strategy}).streams, from_document({"nodes": nodes})
    check_stream_plan(model, streams)
    assert {event.graph for event in streams.events} == {"", "call/f"}
    for removed in streams.events:
        with pytest.raises(PlanFault, match="may start before"):
            check_stream_plan(model, streams.model_copy(update={"events": [e for e in streams.events if e != removed]}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda plan: plan.events.append(Event(id=9, record_after="d", wait_before="c")), "deadlock"),
        (lambda plan: plan.events.append(Event(id=9, record_after="d", wait_before="z")), "on no stream"),
        (lambda plan: plan.assignments.pop(), "'d' is on no stream"),
        (lambda plan: plan.assignments.append(plan.assignments[0]), "twice"),
        (lambda plan: plan.assignments.reverse(), "listed before"),
        (lambda plan: setattr(plan.assignments[1], "position", 0), "repeat or skip"),
        (lambda plan: setattr(plan.assignments[1], "graph", "a/f"), "no subgraph"),
    ],
)
def test_a_malformed_stream_plan_is_rejected(tmp_path, spoil, message):
    streams = plan(tmp_path, FORK, streams={}).streams
    spoil(streams)
    with pytest.raises(PlanFault, match=message):
        check_stream_plan(from_document({"nodes": FORK}), streams)


@pytest.mark.parametrize("mark", ["engine", "stream_label"])
def test_a_stream_that_mixes_engines_or_labels_is_rejected(tmp_path, mark):
    streams = plan(tmp_path, FORK, streams={}).streams
    with pytest.raises(PlanFault, match="share stream 0"):
        check_stream_plan(from_document({"nodes": [FORK[0] | {mark: "x"}, *FORK[1:]]}), streams)


@pytest.mark.parametrize("seed", range(6))
def test_a_moved_buffer_is_rejected_exactly_when_it_is_unsafe(tmp_path, seed):
    nodes, random = random_nodes(seed, 14), Random(seed)
    for node in nodes:
        node["outputs"][0].pop("inplace_input", None)
    report = plan(tmp_path, nodes, streams={"count": 1 + seed % 3}, memory={"alignment": 1})
    for place, row in enumerate(report.memory.buffers):
        row.offset = (place + 1) * 20_000
    report.memory.arena_bytes, verdicts = 10**6, set()
    for moved, target in permutations(report.memory.buffers, 2):
        home, moved.offset = moved.offset, target.offset + random.randint(-moved.bytes, target.bytes)
        verdicts.add(unsafe := bool(unsafe_pairs(nodes, report)))
        if unsafe:
            with pytest.raises(PlanFault, match=r"overlaps|overwrites"):
                check_memory(nodes, report)
        else:
            check_memory(nodes, report)
        moved.offset = home
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    "nodes",
    [
        [task("a"), task("b", "a")],
        [task("a"), task("b", "a", marks={"inplace_input": 0}), task("late", "a", "b")],
        [task("a"), task("v", "a", op="Reshape"), task("b", "v")],
        [task("a"), task("owner", op="If", subgraphs={"then": {"nodes": [task("b", "a")]}})],
        [task("a"), task("same", "a", attrs={"reference": True}), task("b", "same")],
    ],
    ids=["no mark", "later reader", "view", "capture", "reference"],
)
def test_overwriting_a_live_input_is_rejected(tmp_path, nodes):
    report = plan(tmp_path, nodes, memory={})
    buffers = buffers_of(report)
    buffers["b"].offset, buffers["b"].reuses = buffers["a"].offset, "a:0"
    with pytest.raises(PlanFault, match="overlaps 'a:0'"):
        check_memory(nodes, report)


def test_overwriting_what_a_variable_has_yet_to_take_is_rejected(tmp_path):
    nodes = [task("a"), task("v", "a", op="Variable"), task("b", after=["a"])]
    buffers = buffers_of(report := plan(tmp_path, nodes, memory={}))
    buffers["b"].offset = buffers["a"].offset
    with pytest.raises(PlanFault, match="overwrites 'a:0'"):
        check_memory(nodes, report)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda plan: plan.buffers.pop(), "no buffer"),
        (lambda plan: plan.buffers.append(plan.buffers[0]), "two buffers"),
        (lambda plan: plan.buffers.append(plan.buffers[0].model_copy(update={"tensor": "z"})), "no task computes"),
        (lambda plan: setattr(plan.buffers[0], "bytes", 32), "takes 64"),
        (lambda plan: setattr(plan.buffers[0], "offset", 1), "not aligned"),
        (lambda plan: setattr(plan, "arena_bytes", 64), "outside the arena"),
    ],
)
def test_a_malformed_memory_plan_is_rejected(tmp_path, spoil, message):
    report = plan(tmp_path, FORK, memory={})
    spoil(report.memory)
    with pytest.raises(PlanFault, match=message):
        check_memory(FORK, report)
