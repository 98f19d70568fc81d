"""The views that say what a job changed: constants, lineage, the target, compression and the comparison of jobs."""

import io
import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from graphmill.demo import example_model
from tests.dashboard.steps import UNCHANGED, choose, fits_a_phone, graph_json, open_job, run, tab, task, type_in
from tests.support.deployment import tiny_model
from tests.support.verifying import with_weights

MODEL = example_model().SerializeToString()


def centre(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2


def test_a_node_leads_to_its_heir_and_shows_its_constants(page, api, canvas, panel):
    job = api.run(MODEL, {"verify": False})
    fate = api.get(f"/v1/jobs/{job['id']}/input/lineage?node=head_bias").json()
    page.goto(f"/#/jobs/{job['id']}/graph?side=before&node=head_bias")
    bias = api.get(f"/v1/jobs/{job['id']}/input/constant?name=head_b").json()
    expect(panel.locator(".values")).to_have_text(f"[{', '.join(bias['values'])}]")
    became = panel.locator("section", has_text="What became of it")
    expect(became).to_contain_text(fate["rules"][0])
    became.get_by_role("link").click()

    expect(panel.get_by_role("heading", name="Gemm")).to_be_visible()
    panel.get_by_text("Values").press("Enter")
    expect(panel.get_by_role("img", name="Histogram")).to_be_visible()
    expect(panel).to_contain_text("and 96 more")
    panel.locator("section", has_text="Where it came from").get_by_role("link", name="head", exact=True).click()
    expect(panel.get_by_role("heading", name="MatMul")).to_be_visible()

    for query in ("input/lineage?node=nobody", "input/constant?name=x"):
        assert api.get(f"/v1/jobs/{job['id']}/{query}").status_code == 404


def test_two_jobs_are_compared_at_one_address(page, api):
    first = api.run(MODEL, {"verify": False})
    second = api.run(MODEL, {"verify": False, "optimize": {"only": ["remove_identity"]}, "memory": {}})
    page.goto(f"/#/jobs/{first['id']}")
    page.get_by_role("link", name="Compare").click()
    page.get_by_label("Job B").press("ArrowDown")
    expect(page.get_by_role("row", name="optimize.only")).to_contain_text("remove_identity")
    expect(page.locator(".card", has_text="keys that differ").locator("td:first-child")).to_have_text(
        ["memory", "optimize.only"]
    )
    assert page.url.endswith(f"compare?a={first['id']}&b={second['id']}")
    expect(page.get_by_role("row", name="BatchNormalization")).to_contain_text("+2")
    page.get_by_role("button", name="Swap").click()
    expect(page.get_by_role("row", name="BatchNormalization")).to_contain_text("\N{MINUS SIGN}2")


def test_the_graph_shows_what_does_not_fit(page, api, canvas, panel):
    target = {"name": "npu", "ops": ["Conv", "Relu", "Add", "Mul", "Gemm", "Flatten", "GlobalAveragePool", "Softmax"]}
    job = api.run(MODEL, {"verify": False, "target": target})
    page.goto(f"/#/jobs/{job['id']}/graph?colour=target")
    canvas.click("gate")
    expect(panel).to_contain_text("Does not fit")
    expect(page.locator(".legend")).to_contain_text("does not fit (1)")
    page.get_by_role("button", name="Before").click()
    expect(page.locator(".legend")).to_contain_text(re.compile(r"does not fit \(\d\d\)"))

    report = api.get(f"/v1/jobs/{job['id']}/report").json()
    use = {"node": "gate", "op": "Sigmoid", "rule": "a_rule", "description": "a line", "bound": 0.25}
    report["target"] |= {"unsupported": [{"node": "", "op": "", "reason": "it is too large"}], "approximations": [use]}
    report["optimize"]["changed_nodes"]["gate"] = "a_rule"
    page.route("**/report", lambda route: route.fulfill(json=report))
    page.get_by_role("button", name="After").click()
    page.reload()
    expect(page.locator(".legend")).to_contain_text("the model as a whole does not fit: it is too large")
    expect(panel).to_contain_text("Approximateda lineThe error is at most 0.25")
    page.get_by_role("button", name="Before").click()
    expect(panel.locator("section", has_text="What became of it")).to_contain_text("Changed in place bya_rule")


def test_a_layer_in_the_chart_leads_to_its_precision_in_the_graph(page, api, panel):
    job = api.run(MODEL, {"verify": False, "compress": {"goal": "size"}})
    layers = api.get(f"/v1/jobs/{job['id']}/report").json()["compress"]["layers"]
    page.goto(f"/#/jobs/{job['id']}/compression")
    expect(page.locator(".dot")).to_have_count(len(layers))
    page.locator(".dot").first.press("Enter")
    expect(page.locator(".legend")).to_contain_text(layers[0]["form"])
    expect(panel.get_by_role("heading", name=layers[0]["op"])).to_be_visible()
    expect(panel).to_contain_text(layers[0]["reason"])
    panel.get_by_role("link", name=layers[0]["form"]).click()
    expect(page.locator(".dot").first).to_have_class("dot selected")
    expect(page.locator(".card", has_text="Selected layer")).to_contain_text(f"{100 * layers[0]['budget_share']:.3g}%")

    # Whether a job for speed compresses anything depends on the CPU, so this report is given times.
    report = api.get(f"/v1/jobs/{job['id']}/report").json()
    timed = [layer | {"saved_ms": ms} for layer, ms in zip(layers, (-0.02, 0.1, 0.04), strict=False)]
    report["compress"] |= {"goal": "speed", "layers": timed}
    page.route("**/report", lambda route: route.fulfill(json=report))
    page.reload()
    ticks = page.locator(".tick")
    expect(ticks).to_have_text([f"{time} \N{MICRO SIGN}s" for time in range(-20, 101, 20)])
    for dot, tick in zip(page.locator(".dot").all(), (0, 6, 3), strict=True):
        assert centre(dot) == pytest.approx(centre(ticks.nth(tick)), abs=1)


def test_figures_and_fit_say_at_which_sizes_they_hold(page, api, canvas, panel):
    text = "g (float[n, 8] x) => (float[n, 8] y) { [product] y = MatMul(x, w) }"
    model = with_weights(text, w=(8, 8)).SerializeToString()
    spec = {"verify": False, "target": {"name": "npu", "static_shapes": True}}
    samples = io.BytesIO()
    np.savez(samples, x=np.ones((1, 8)))
    files = {"model": ("dynamic.onnx", model), "samples": samples.getvalue()}
    dynamic = api.post("/v1/jobs?wait=90", files=files, data={"spec": json.dumps(spec)}).json()
    pinned = api.run(model, spec | {"input_shapes": {"x": [100, 8]}})
    open_job(page, pinned)
    expect(page.locator(".figure", has_text="FLOPs")).to_contain_text("unchangedat x [100, 8]")
    for job, key, reasons in ((pinned, "every node fits", 0), (dynamic, "does not fit", 1)):
        open_job(page, job, "/graph?side=before&colour=target&node=product")
        expect(page.locator(".legend")).to_contain_text(key)
        expect(panel.get_by_text("Does not fit", exact=True)).to_have_count(reasons)

    page.goto(f"/#/compare?a={dynamic['id']}")
    type_in(page.get_by_label("Name"), "TIN")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Job B").get_by_role("option")).to_have_text(["Choose a job", re.compile("tiny.onnx")])
    page.get_by_label("Job B").press("ArrowDown")
    expect(page.get_by_role("row", name="Status").get_by_role("cell")).to_contain_text(["does not fit", "succeeded"])
    flops = page.get_by_role("row", name="FLOPs").get_by_role("cell")
    expect(flops).to_contain_text(["FLOPs", "at x [1, 8]", "at x [100, 8]", "other sizes"])
    expect(page.locator(".card", has_text="Other inputs").get_by_role("row", name="Samples")).to_contain_text("None")
    assert fits_a_phone(page)


def test_plans_show_sharing_the_slowest_stage_and_the_buffers_at_the_peak(page, api, canvas, panel):
    nodes = [task("a"), task("b"), task("c", "a", "b"), task("d", "c")]
    files = {"model": graph_json(*nodes), "profile": b"Op Name,Task Duration(us),device_share\na,100,1\nb,100,1\n"}
    plans = {"streams": {"strategy": "concurrency"}, "memory": {}, "partition": {"by": "stages", "count": 3}}
    job = api.post("/v1/jobs?wait=90", files=files, data={"spec": json.dumps(UNCHANGED | plans)}).json()
    report = api.get(f"/v1/jobs/{job['id']}/report").json()
    open_job(page, job, "/streams?node=a")
    expect(panel).to_contain_text("Alone100 \N{MICRO SIGN}s")
    expect(page.locator(".assumptions")).to_contain_text("Sharing the device slows")
    tab(page, "Memory")
    page.get_by_role("button", name="3 at the peak").click()
    expect(writers := page.locator(".below tbody").get_by_role("link")).to_have_count(3)
    assert sorted(writers.all_inner_texts()) == ["a", "b", "c"]
    tab(page, "Partitions")
    canvas.find("slowest")
    page.get_by_role("complementary", name="Cuts").get_by_label("Close").click()
    slowest = max(report["partition"]["clusters"], key=lambda stage: stage["compute_us"] + stage["transfer_us"])
    expect(page.get_by_role("row", name="slowest")).to_contain_text(f"part {slowest['id']}")


def test_a_failed_gate_shows_in_the_verdict_the_list_and_the_history_and_a_job_waits_for_its_tag(page, api):
    release = api.run(tiny_model(), {"verify": False}, label=["release"])
    page.goto("/#/new")
    choose(page, {"tiny.onnx": tiny_model()})
    type_in(page.get_by_label("Spec as JSON"), json.dumps(UNCHANGED))
    page.get_by_label("Gate", exact=True).check()
    page.get_by_label("Baseline", exact=True).press("ArrowDown")
    type_in(page.get_by_label("The baseline's label"), "release")
    type_in(page.get_by_label("Max size ratio"), "1")
    job = run(page, api)
    assert (job["baseline_job"], job["gate_passed"]) == (release["id"], False)
    expect(page.get_by_label("Verdict")).to_contain_text("it fails its gate")
    expect(page.get_by_role("row", name="size")).to_contain_text(f"{release['result_bytes']} B{job['result_bytes']} B")

    page.get_by_role("link", name="History").click()
    expect(page.locator(".dot")).to_have_class(["dot", "dot failed"])
    assert fits_a_phone(page)
    page.get_by_role("link", name="the gate failed").click()
    page.get_by_role("link", name="Run again").click()
    expect(page.get_by_label("Baseline", exact=True)).to_have_value("baseline_graph")

    waiting = api.start(spec=UNCHANGED, runs_on=["arm"])
    page.get_by_role("link", name="Jobs", exact=True).click()
    expect(page.locator(".jobs tbody tr")).to_contain_text([api.job(waiting)["stage"], "gate failed", "succeeded"])
    page.get_by_text("The workers' runtimes").click()
    expect(page.locator(".farm tbody")).to_contain_text("onnxruntime 1.")
    page.goto(f"/#/new?from={waiting['id']}")
    expect(page.get_by_text("It will wait, since no live worker has arm")).to_be_visible()
