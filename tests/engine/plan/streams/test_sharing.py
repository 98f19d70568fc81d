import json
from random import Random

import onnx
import pytest

import graphmill
from graphmill.engine.cost import task_costs
from graphmill.engine.dag.frozen import Dag
from graphmill.engine.errors import InvalidProfileError
from graphmill.engine.plan.streams import stream_file
from graphmill.engine.plan.streams.schedule import Schedule, simulate
from graphmill.engine.plan.streams.sharing import Sharing, simulate_sharing
from graphmill.engine.runtime.backends.onnxruntime import OrtSettings, open_session
from graphmill.engine.verify.plans.replay import PlanFault
from graphmill.engine.verify.plans.streams import check_shared_devices
from tests.support.planning import random_nodes, task
from tests.support.rewriting import parse
from tests.support.task_graphs import random_costs, random_dag

PRODUCTS = """g (float[N, N] x) => (float[N, N] y) { p = Neg(x) q = Abs(x)
    a = MatMul(p, p) b = MatMul(q, q) c = MatMul(a, a) d = MatMul(b, b) y = Add(c, d) }"""


def products(folder, size, **spec):
    onnx.save(parse(PRODUCTS), folder / "in.onnx")
    spec = {"optimize": False, "verify": False, "sample_shapes": {"x": [size, size]}, **spec}
    return graphmill.run(folder / "in.onnx", spec, folder / "out")


def profiled(folder, table, nodes=None, **streams):
    (folder / "in.json").write_text(json.dumps({"nodes": nodes or [task(name) for name in "ab"]}))
    (folder / "profile.csv").write_text(table)
    spec = {"optimize": False, "verify": False, "streams": streams}
    return graphmill.run(folder / "in.json", spec, folder / "out", profile=folder / "profile.csv").streams


@pytest.mark.parametrize(
    ("shares", "devices", "ends"),
    [
        ([1, 1], "aa", [20, 40]),
        ([0.75, 0.75], "aa", [15, 35]),
        ([0.5, 0.5], "aa", [10, 30]),
        ([0, 1], "aa", [10, 30]),
        ([1, 1], "ab", [10, 30]),
    ],
)
def test_tasks_slow_each_other_by_the_sum_of_their_shares(shares, devices, ends):
    timing = simulate_sharing(Dag.of([[], []]), [10, 30], Schedule([0, 1], [0, 1]), 0, None, Sharing(shares, devices))
    assert timing.ends == pytest.approx(ends)


@pytest.mark.parametrize("seed", range(10))
def test_shares_that_always_fit_change_no_time(seed):
    random = Random(seed)
    dag, costs = random_dag(random, 30, "local"), random_costs(random, 30)
    schedule, parent = Schedule([random.randrange(3) for _ in costs], range(30)), random.choice([None, 0])
    sharing = Sharing([random.choice([0, 0.3]) for _ in costs], [None] * 30)
    shared, plain = (
        simulate_sharing(dag, costs, schedule, 2, parent, sharing),
        simulate(dag, costs, schedule, 2, parent),
    )
    assert [*shared.starts, *shared.ends, shared.makespan] == pytest.approx(
        [*plain.starts, *plain.ends, plain.makespan]
    )


def test_large_kernels_get_no_events_and_small_ones_overlap(tmp_path):
    small, large = (products(tmp_path, size, streams={}).streams for size in (8, 4096))
    assert (len(small.streams), small.makespan_us < 0.8 * small.serial_us) == (2, True)
    assert (len(large.streams), large.events, large.makespan_us) == (1, [], pytest.approx(large.serial_us))
    forced = products(tmp_path, 4096, streams={"strategy": "concurrency"}).streams
    assert len(forced.streams) == 2
    assert forced.makespan_us >= forced.lower_bound_us == pytest.approx(forced.serial_us)


@pytest.mark.parametrize(
    ("table", "device", "makespan"),
    [
        ("name,duration_us,device_share\na,100,0.5\nb,100,0.5", {}, 100),
        ("Name;Duration(us);Device Share\na;100;0,75\nb;100;75 %", {}, 150),
        ("name,duration_us,device_share\na,100,1\nb,100,1\nTotal,200,2", {}, 200),
        ("Op Name,Task Duration(us),Block Dim\na,100,48\nb,100,12", {"cores": 24}, 150),
        ("Op Name,Task Duration(us),Block Dim\na,100,48\nb,100,N/A", {"cores": 24}, 100),
        ("Op Name,Task Duration(us),Block Dim\na,100,48\nb,100,48", {}, 100),
    ],
)
def test_a_profile_gives_the_shares(tmp_path, table, device, makespan):
    assert profiled(tmp_path, table, device=device).makespan_us == pytest.approx(makespan)


@pytest.mark.parametrize("cell", ["50", "-1", "half"])
def test_a_share_that_is_none_names_its_line(tmp_path, cell):
    with pytest.raises(InvalidProfileError, match=r"line 3.*share from 0 to 1"):
        profiled(tmp_path, f"name,duration_us,device_share\na,1,1\nb,1,{cell}")


@pytest.mark.parametrize("strategy", ["makespan", "concurrency", "main_stream"])
@pytest.mark.parametrize("seed", range(3))
def test_the_checker_accepts_shared_times_and_no_faster_ones(tmp_path, strategy, seed):
    random, nodes = Random(seed), random_nodes(seed, 25)
    rows = (f"{node['name']},{random.randint(5, 50)},{random.choice([0, 0.3, 0.6, 1])}" for node in nodes)
    plan = profiled(tmp_path, "\n".join(["name,duration_us,device_share", *rows]), nodes, strategy=strategy)
    assert plan.makespan_us >= sum(row.share * row.alone_us for row in plan.shares) - 1e-9
    assert strategy != "makespan" or plan.makespan_us <= plan.serial_us
    for row in plan.shares:
        row.share = 1
    with pytest.raises(PlanFault, match="ends sooner"):
        check_shared_devices(plan)


@pytest.mark.parametrize(("cores", "streams"), [(1, 1), (3, 2)])
def test_a_measured_plan_uses_the_cores_that_the_runtime_leaves_and_its_order(tmp_path, monkeypatch, cores, streams):
    monkeypatch.setattr(task_costs, "stream_cores", lambda: cores)
    monkeypatch.setattr(task_costs, "contention", lambda *_: 1.0)
    monkeypatch.setattr(task_costs, "wait_us", lambda _: 7.0)
    report = products(tmp_path, 192, streams={"count": 2, "measure": True})
    plan = report.streams
    assert (len(plan.streams), plan.sync_us, report.depends_on_machine) == (streams, 7, True)
    assert plan.costs.cpu in str(report)
    open_session(tmp_path / "out/model.onnx", OrtSettings(optimized=False, saved_as=tmp_path / "as_run.onnx"))
    places = {node.name: place for place, node in enumerate(onnx.load(tmp_path / "as_run.onnx").graph.node)}
    for stream in range(streams):
        own = [places[row.node] for row in plan.assignments if row.stream == stream]
        assert own == sorted(own)


def test_the_benchmark_times_the_plan(tmp_path):
    timed = products(tmp_path, 8, streams={}, benchmark=True).streams.benchmark
    assert timed.time_ratio == pytest.approx(timed.planned_ms / timed.one_stream_ms)
    assert timed.default_ms > 0


@pytest.mark.parametrize(("planned", "is_slower"), [(1.2, True), (0.8, False)])
def test_a_file_that_is_slower_than_one_stream_is_not_handed_out(tmp_path, monkeypatch, planned, is_slower):
    monkeypatch.setattr(stream_file, "wall_seconds", lambda *_: [1.0, planned, 0.5])
    report = products(tmp_path, 8, streams={}, benchmark=True)
    assert (report.streams.ort_streams.status == "slower") == is_slower
    assert ("ort_streams.json" in report.artifacts) == (tmp_path / "out/ort_streams.json").exists() == (not is_slower)
