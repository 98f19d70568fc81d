import json

import numpy as np
import onnx
import pytest
from onnx import helper

import graphmill
from graphmill.engine.cost.fused_kernels import anchored_kernels, share_kernels
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats import load_model
from graphmill.engine.job import JobFiles
from graphmill.engine.plan.partition import timed_stages
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.shapes.planning import planning_types
from graphmill.engine.spec import parse_spec
from tests.support.partitions import engines, partitioned
from tests.support.planning import task
from tests.support.rewriting import parse

STAGES = {"by": "stages", "count": 2}


def convolutions(folder, layers=4):
    """Each layer is a Conv `c` and a Relu `r`, whose outputs have their names in capitals."""
    nodes = []
    for layer in range(layers):
        nodes.append(helper.make_node("Conv", [f"R{layer - 1}", "w"], [f"C{layer}"], f"c{layer}", pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"C{layer}"], [f"R{layer}"], f"r{layer}"))
    x, y = (helper.make_tensor_value_info(f"R{layer}", 1, [1, 32, 32, 32]) for layer in (-1, layers - 1))
    weight = onnx.numpy_helper.from_array(np.random.default_rng(0).normal(0, 0.05, (32, 32, 3, 3)).astype("f"), "w")
    graph = helper.make_graph(nodes, "g", [x], [y], [weight])
    onnx.save(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "in.onnx")
    return folder / "in.onnx"


def chain(*costs):
    return {"nodes": [task(f"t{at}", *[f"t{at - 1}"][:at], cost=cost) for at, cost in enumerate(costs)]}


def test_a_fused_kernel_is_shared_by_the_work_of_its_nodes(tmp_path):
    model = load_model(JobFiles(convolutions(tmp_path, 2)))
    as_run = [
        helper.make_node("ReorderInput", ["R-1"], ["t0"], "ReorderInput"),
        helper.make_node("Conv", ["t0"], ["t1"], "R0_nchwc"),
        helper.make_node("FusedConv", ["t1"], ["R1"]),
    ]
    kernels = anchored_kernels(model.graph, as_run, {"ReorderInput": 10, "R0_nchwc": 90, "FusedConv_7": 300})
    micros = {node.name: time for node, time in share_kernels(model, kernels, planning_types(model, {})).items()}
    assert [micros["c0"] + micros["r0"], micros["c1"] + micros["r1"]] == pytest.approx([100, 300])
    assert micros["c0"] > 10 * micros["r0"] > 0


def test_a_profile_with_the_runtimes_fusions_prices_the_stages(tmp_path):
    times = {"R0_nchwc": 300, "c1/SomeFusion/": 100, "fused c2": 100, "R3_nchwc": 100}
    (tmp_path / "p.json").write_text(json.dumps([{"name": f"{k}_kernel_time", "dur": v} for k, v in times.items()]))
    spec = {"optimize": False, "verify": False, "partition": STAGES}
    report = graphmill.run(convolutions(tmp_path), spec, tmp_path / "out", profile=tmp_path / "p.json")
    assert report.partition.clusters[0].nodes[:2] == ["c0", "r0"]
    assert [cluster.compute_us for cluster in report.partition.clusters] == pytest.approx([300, 300], abs=10)
    assert not report.depends_on_machine


def test_measured_stages_have_both_times_and_name_the_cpu(tmp_path):
    spec = {"optimize": False, "partition": STAGES | {"measure": True}}
    report = graphmill.run(convolutions(tmp_path), spec, tmp_path / "out")
    stages, clusters = report.partition.stages, report.partition.clusters
    assert (stages.costs.sources, report.partition.verification.status) == ({"measured": 8}, "passed")
    assert all(cluster.compute_us > 0 and cluster.measured_us > 0 for cluster in clusters)
    assert stages.measured.slowest_us == max(cluster.measured_us for cluster in clusters)
    assert stages.costs.cpu in str(report)
    assert report.depends_on_machine
    assert parse_spec(spec).asks_for_times


def test_the_cuts_move_when_the_parts_take_other_times_than_their_nodes(tmp_path, monkeypatch):
    costs = {f"t{at}": 3e-3 if at < 2 else 1e-3 for at in range(8)}

    def open_parts(testbed, model, types, plan, feed):
        return [(None, part.nodes) for part in timed_stages.list_parts(model, plan, plan.kinds[0])]

    def time_in_turns(runs, seconds):
        return [*(sum(costs[node.name] for node in nodes) for _, nodes in runs[:-1]), sum(costs.values())]

    monkeypatch.setattr(timed_stages, "_open_parts", open_parts)
    monkeypatch.setattr(timed_stages, "time_in_turns", time_in_turns)
    body = " ".join(f"[t{at}] v{at + 1} = Sin(v{at})" for at in range(8))
    report = partitioned(f"g (float[20000] v0) => (float[20000] v8) {{ {body} }}", STAGES | {"measure": True}, tmp_path)
    assert report.stages.measured.plans_timed > 1
    assert report.stages.measured.slowest_us <= 7001  # even numbers of nodes would take 8,000


def test_parts_that_cannot_be_timed_leave_the_plan_of_the_measured_nodes(tmp_path, monkeypatch):
    def refuse(*_):
        raise RunError("no kernel")

    monkeypatch.setattr(timed_stages, "_open_parts", refuse)
    report = graphmill.run(convolutions(tmp_path), {"partition": STAGES | {"measure": True}}, tmp_path / "out")
    assert (report.partition.stages.measured, len(report.partition.clusters)) == (None, 2)
    assert "not_timed" in [warning.code for warning in report.warnings]


@pytest.mark.parametrize(
    ("options", "message"), [(STAGES, "partition.measure needs an ONNX"), ({"by": "shape"}, "does not apply")]
)
def test_measure_is_for_stages_of_onnx_models(tmp_path, options, message):
    with pytest.raises(InvalidSpecError, match=message):
        partitioned(chain(1, 1), options | {"measure": True}, tmp_path)


@pytest.mark.parametrize(("costs", "node"), [((1, 8, 1), "t1"), ((1, 4, 5), None), ((1,) * 11, None)])
def test_a_node_that_holds_the_balance_back_is_named(tmp_path, costs, node):
    found = partitioned(chain(*costs), STAGES, tmp_path, verify=False).stages.bottleneck
    assert (found and (found.node, found.share)) == (node and (node, 0.8))


def weighted(*ops):
    """A chain in which each Add has a weight of 16 bytes."""
    weights = ", ".join(f"float[4] w{at} = {{{at}, 1, 2, 3}}" for at, op in enumerate(ops) if op == "Add")
    body = " ".join(f"v{at + 1} = {op}(v{at}{f', w{at}' * (op == 'Add')})" for at, op in enumerate(ops))
    return parse(f"g (float[4] v0) => (float[4] v{len(ops)}) <{weights}> {{ {body} }}")


@pytest.mark.parametrize(
    ("ops", "options", "forced"),
    [
        (["Add", "Add", "Neg", "Add"], engines("Add", max_weight_bytes=16), [1]),
        (["Add", "Neg", "Add"], engines("Add", max_weight_bytes=16), []),
        (["Add", "Add", "Neg", "Neg"], STAGES | {"max_weight_bytes": 16}, [1]),
        (["Add", "Add", "Neg", "Neg"], STAGES | {"max_weight_bytes": 32}, []),
    ],
)
def test_only_a_cut_that_the_cap_forced_says_so(tmp_path, ops, options, forced):
    report = partitioned(weighted(*ops), options, tmp_path, verify=False)
    assert [part.id for part in report.clusters if "max_weight_bytes" in (part.forced_by_cap or "")] == forced
    assert ("max_weight_bytes" in report.lower_bound_reason) == (bool(forced) and report.by == "engine")
