"""The dashboard in Chromium, against a real service."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from graphmill.demo import example_model
from tests.dashboard.steps import UNCHANGED, choose, fits_a_phone, graph_json, open_job, run, tab, task, type_in
from tests.support.deployment import environment, tiny_model
from tests.support.rewriting import parse
from tests.support.verifying import with_weights

MARKUP = '<img src=x onerror="alert(1)">'


def test_from_the_example_through_each_view_to_a_download(page, api, canvas, panel):
    page.goto("/")
    page.get_by_role("link", name="Try the example model").click()
    expect(page.get_by_text("Read as onnx")).to_be_visible()
    assert fits_a_phone(page)
    job = run(page, api)
    report = api.get(f"/v1/jobs/{job['id']}/report").json()

    fewer = job["nodes_before"] - job["nodes_after"]
    expect(page.get_by_label("Verdict").get_by_role("heading", level=2)).to_have_text(f"{fewer} nodes fewer.")
    assert fits_a_phone(page)
    expect(page.locator(".notice").first).to_contain_text("Verification passed")
    expect(page.locator(".figures")).to_contain_text(f"{job['nodes_before']} → {job['nodes_after']}")
    for rule in report["optimize"]["rules"]:
        expect(page.get_by_text(rule, exact=True)).to_be_visible()

    tab(page, "Graph")
    canvas.click("wide")
    for text in (
        "Conv",
        "pads",
        "float32[batch, 16, 32, 32]",
        "stem_relu",
        report["optimize"]["changed_nodes"]["wide"],
    ):
        expect(panel).to_contain_text(text)
    assert "BatchNormalization" not in canvas.texts()
    page.get_by_role("button", name="Before").click()
    canvas.find("BatchNormalization")
    page.get_by_role("button", name="After").click()
    page.get_by_label("Colour").select_option("stream")
    canvas.find("s1")
    assert fits_a_phone(page)

    tab(page, "Partitions")
    cuts = page.get_by_role("complementary", name="Cuts")
    cluster = next(cluster for cluster in report["partition"]["clusters"] if "wide" in cluster["nodes"])
    expect(cuts.get_by_role("heading", name=f"Part {cluster['id']}")).to_be_visible()
    canvas.find("64 KiB")
    canvas.click("part 1")
    expect(cuts).to_contain_text(report["partition"]["reasons"]["gate"])

    tab(page, "Streams")
    expect(panel.locator("code").first).to_have_text("wide")
    canvas.find("stream 1")
    assert any(text.startswith("lower bound") for text in canvas.texts())
    canvas.click("stem")
    assert fits_a_phone(page)

    tab(page, "Memory")
    expect(panel.locator("code").first).to_have_text("stem")
    expect(page.locator("[data-boxes]")).to_have_attribute("data-boxes", str(len(report["memory"]["buffers"])))

    tab(page, "Partitions")
    cuts.get_by_label("Close").click()
    expect(cuts).to_contain_text(f"Supporting {report['partition']['unsupported_ops'][0]['op']}")

    tab(page, "Result")
    with page.expect_download() as download:
        page.get_by_role("link", name="model.onnx", exact=True).click()
    assert download.value.path().read_bytes() == api.get(f"/v1/jobs/{job['id']}/artifacts/model.onnx").content


def test_dropped_files_and_the_form_make_the_job_and_so_do_the_commands(page, api, tmp_path):
    onnx.save(example_model(), tmp_path / "my net;1.onnx", save_as_external_data=True, location="weights.bin")
    np.savez(tmp_path / "inputs.npz", x=np.ones((1, 3, 32, 32), np.float32))
    (tmp_path / "costs.csv").write_text("Op Name,Task Duration(us)\nstem,40\n")
    page.goto("/#/new")
    dropped = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files) transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }""",
        [[path.name, list(path.read_bytes())] for path in sorted(tmp_path.iterdir())],
    )
    page.locator(".drop").wait_for()
    page.locator("header.top").dispatch_event("drop", {"dataTransfer": dropped})
    type_in(page.get_by_label("Sample shapes of x"), "2, 3, 32, 32")
    page.get_by_label("Partition", exact=True).check()
    assert page.locator("datalist option[value=Sigmoid]").count() > 0
    page.get_by_label("By", exact=True).select_option("stages")
    page.get_by_label("Streams", exact=True).check()
    page.get_by_label("Strategy").select_option("single")
    for label, text in (("Skip", "fold_constants"), ("Labels", "it's $HOME")):
        type_in(page.get_by_label(label, exact=True), text)
        page.keyboard.press("Enter")
    commands = [page.get_by_label(f"{name} command", exact=True).inner_text() for name in ("graphmill", "curl")]

    job = run(page, api)
    assert job["status"] == "succeeded", job
    assert (job["name"], job["labels"], job["has_profile"], job["has_samples"]) == (
        "my net;1.onnx",
        ["it's $HOME"],
        1,
        1,
    )
    assert job["spec"] == {
        "sample_shapes": {"x": [2, 3, 32, 32]},
        "optimize": {"skip": ["fold_constants"]},
        "partition": {"by": "stages", "count": 2},
        "streams": {"strategy": "single"},
    }
    env = environment(token=api.token, no_proxy="*")
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    for command in commands if shutil.which("curl") else commands[:1]:
        subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=env, capture_output=True)
        again = api.get("/v1/jobs").json()["items"][0]
        assert again["id"] != job["id"] and again["cached"] and again["labels"] == job["labels"]
        job = again


def test_a_failure_tells_its_cause_and_can_be_run_again_with_other_settings(page, api):
    failed = api.run(spec={"input_shapes": {"x": [3, 5]}}, label=["nightly"])
    page.goto(f"/#/jobs/{failed['id']}")
    expect(page.locator(".notice")).to_contain_text(failed["error"]["message"])
    expect(page.locator(".notice")).to_contain_text("What to do")
    page.get_by_role("link", name="Run again").click()
    expect(page.get_by_text("Read as onnx")).to_be_visible()
    expect(page.get_by_label("Input shapes of x")).to_have_value("3, 5")
    type_in(page.get_by_label("Input shapes of x"), "")
    job = run(page, api)
    assert (job["status"], job["spec"], job["labels"], job["graph_id"]) == (
        "succeeded",
        {},
        ["nightly"],
        failed["graph_id"],
    )


def test_the_form_changes_the_interface(page, api):
    page.goto("/#/new")
    choose(page, {"model.onnx": api.get("/v1/example").content})
    type_in(page.get_by_label("Input shapes of x"), "1, ?, 32, 32")
    page.get_by_text("More options").first.click()
    type_in(page.get_by_label("Change the batch"), "rows")
    type_in(page.get_by_label("Rename"), "x = image")
    job = run(page, api)
    assert job["spec"] == {"input_shapes": {"x": [1, None, 32, 32]}, "rebatch": "rows", "rename": {"x": "image"}}
    assert job["verdict"] == "passed"


def test_an_unreadable_model_and_a_wrong_spec_are_explained(page, visit):
    visit.expect_refusal(422)
    page.goto("/#/new")
    choose(page, {"model.onnx": b"version https://git-lfs.github.com/spec/v1\n"})
    expect(page.get_by_role("status")).to_contain_text("Git LFS pointer")
    choose(page, {"other.onnx": tiny_model()})
    expect(page.get_by_text("Read as onnx")).to_be_visible()
    type_in(page.get_by_label("Spec as JSON"), '{"verify": false, "strems": {}}')
    expect(page.get_by_label("Verify", exact=True)).not_to_be_checked()
    page.get_by_role("button", name="Run job").click()
    expect(page.get_by_role("alert")).to_contain_text("strems: unknown key")


def test_the_list_is_live_and_filters_pages_and_cancels(page, api, tmp_path):
    model, rows = tiny_model(), page.locator(".jobs tbody tr")
    for number in range(26):
        api.run(model, UNCHANGED, label=[f"n={number}"])
    page.goto("/")
    expect(rows).to_have_count(25)
    assert fits_a_phone(page)
    page.get_by_role("link", name="Older").click()
    expect(rows).to_contain_text(["n=0"])
    type_in(page.get_by_label("Label"), "n=7")
    page.keyboard.press("Enter")
    expect(rows).to_contain_text(["n=7"])
    box = page.get_by_label("Label").bounding_box()
    page.mouse.click(box["x"] + box["width"] - 16, box["y"] + box["height"] / 2)
    expect(rows).to_have_count(25)

    page.goto("/#/jobs")
    job, _, _ = api.start_held(tmp_path)
    expect(rows.first).to_contain_text("running")
    expect(page.locator(".figure", has_text="Running").locator("strong")).to_have_text("1")
    rows.first.get_by_role("button", name="Cancel", exact=True).click()
    page.get_by_role("button", name="cancelled").click()
    expect(rows).to_have_count(1)
    assert api.job(job)["status"] == "cancelled"


def test_a_running_job_turns_into_its_result_and_can_be_deleted(page, api, tmp_path):
    job, hold, _ = api.start_held(tmp_path)
    page.goto(f"/#/jobs/{job['id']}")
    expect(page.get_by_role("status")).to_contain_text("Stage: mischief")
    hold.unlink()
    expect(page.get_by_text("Verification passed")).to_be_visible()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No jobs yet")).to_be_visible()


def test_a_large_graph_opens_folded_and_can_be_walked_by_keyboard(page, api, canvas, panel):
    names = [f"{scope}/n{at}" for scope in ("encoder", "decoder") for at in range(100)]
    open_job(
        page,
        api.run(graph_json(*(task(name, *names[at - 1 : at]) for at, name in enumerate(names))), UNCHANGED),
        "/graph",
    )
    canvas.find("decoder")
    assert "Task" not in canvas.texts()
    canvas.element.press("n")
    expect(panel).to_contain_text("100 nodes")
    page.keyboard.press("Enter")
    before = canvas.find("n1")
    page.keyboard.press("ArrowDown")
    assert canvas.find("n1")["y"] < before["y"]

    page.keyboard.type("/decoder/n70")
    page.keyboard.press("Enter")
    canvas.find("n70")
    panel.get_by_role("link", name="decoder/n71").press("Enter")
    expect(panel.locator("code").first).to_have_text("decoder/n71")
    page.reload()
    canvas.find("n71")
    expect(page.get_by_role("navigation", name="Open groups")).to_contain_text("decoder")
    canvas.element.press("Backspace")
    canvas.click("encoder", click_count=2)
    canvas.find("n0")


def test_the_mouse_pans_and_zooms_and_subgraphs_open(page, api, canvas, panel):
    body = {"nodes": [task("argument", op="Data"), task("inner", "argument")]}
    model = graph_json(task("first"), task("second", after=["first"]), task("call", "second", subgraphs={"body": body}))
    open_job(page, api.run(model, UNCHANGED), "/graph")
    first, second = canvas.find("first"), canvas.find("second")
    assert canvas.dashed_edges() == 1
    page.mouse.move(200, 400)
    page.mouse.down()
    page.mouse.move(260, 400, steps=3)
    page.mouse.up()
    assert canvas.find("first")["x"] == pytest.approx(first["x"] + 60)
    page.get_by_label("Zoom in").click()
    assert canvas.find("second")["y"] - canvas.find("first")["y"] == pytest.approx(1.5 * (second["y"] - first["y"]))
    canvas.click("call")
    panel.get_by_role("link", name="Open body").click()
    canvas.click("inner")
    expect(panel).to_contain_text("Inside")


def test_an_empty_arena_says_why(page, api):
    open_job(page, api.run(graph_json({"name": "unsized", "op": "Task"}), UNCHANGED | {"memory": {}}), "/memory")
    expect(page.locator(".bench")).to_contain_text("No computed tensor has a known size")
    expect(page.get_by_role("link", name="unsized")).to_be_visible()


def test_markup_in_names_stays_text(page, api, canvas, panel):
    model = graph_json(task(MARKUP, op="<b>", attrs={MARKUP: MARKUP}), task("constructor", MARKUP, op="__proto__"))
    engines = [{"name": MARKUP, "ops": ["<b>"]}, {"name": "cpu"}]
    page.goto("/#/new")
    choose(page, {f"{MARKUP}.json": model})
    expect(page.get_by_text("Read as")).to_be_visible()
    type_in(
        page.get_by_label("Spec as JSON"), json.dumps({"partition": {"engines": engines}, "streams": {}, "memory": {}})
    )
    type_in(page.get_by_label("Labels"), MARKUP)
    job = run(page, api)
    assert job["status"] == "succeeded", job

    def stays_text(place):
        expect(place).to_contain_text(MARKUP)
        expect(page.locator("main img, main b")).to_have_count(0)

    stays_text(page.get_by_role("heading", level=1))
    tab(page, "Graph")
    canvas.click("<b>")
    stays_text(panel.locator("section", has_text="Attributes"))
    for view in ("Partitions", "Streams", "Memory"):
        tab(page, view)
        page.locator("[data-view], [data-boxes]").wait_for()
        stays_text(page.get_by_role("complementary"))
    page.goto("/#/jobs")
    stays_text(page.locator("tbody .chip"))


def test_the_policy_blocks_inline_script_and_markup_and_that_would_fail_a_test(page, visit):
    page.goto("/")
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    attempt = "html => { try { document.body.innerHTML = html } catch (error) { return error.name } }"
    assert page.evaluate(attempt, MARKUP) == "TypeError"
    with page.expect_console_message(lambda message: "Content Security Policy" in message.text):
        page.evaluate("document.body.setAttribute('style', 'display: none')")
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    assert visit.faults
    visit.faults.clear()


def test_signing_in_with_a_read_only_token_and_out(visit, service, project, api):
    visit.expect_refusal(401)
    api.run(spec=UNCHANGED)
    page, token = visit.page, service.token(project, can_submit=False)
    page.goto("/#/jobs?status=succeeded")
    type_in(page.get_by_label("Token"), "wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("unknown")
    type_in(page.get_by_label("Token"), f" {token} ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="tiny.onnx")).to_be_visible()
    expect(page.get_by_role("link", name="Run again")).to_have_count(0)
    assert token not in page.evaluate("JSON.stringify([location.href, document.cookie, localStorage, sessionStorage])")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_the_theme_follows_the_system_until_it_is_chosen(page):
    page.emulate_media(color_scheme="dark")
    page.goto("/")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.get_by_role("button", name="Light theme").click()
    page.reload()
    expect(page.get_by_role("button", name="Dark theme")).to_be_visible()
    expect(page.locator("html")).to_have_css("color-scheme", "light")


def test_the_api_page_renders_from_the_service_alone(page):
    page.goto("/")
    page.get_by_role("link", name="API").click()
    page.locator(".opblock-post", has_text="Submit Job").click()
    expect(page.get_by_text("Request body")).to_be_visible()


def test_a_compressed_result_shows_its_accuracy_and_each_layers_form(page, api):
    model = with_weights("g (float[4, 64] x) => (float[4, 64] y) { y = MatMul(x, w) }", w=(64, 64))
    open_job(page, job := api.run(model.SerializeToString(), {"compress": {"goal": "size", "alternatives": 2}}))
    expect(page.get_by_role("heading", name="smaller, but")).to_contain_text("more samples must confirm")
    expect(page.locator(".finding", has_text="Answers")).to_contain_text("generated inputs")
    expect(page.get_by_role("row", name="Cosine y as").get_by_role("cell").nth(4)).to_have_text("0.99")
    report = api.get(f"/v1/jobs/{job['id']}/report").json()["compress"]
    worst = report["changed_samples"][0]
    row = page.locator(".card", has_text="that changed most").locator("tbody tr").first
    expect(row.get_by_role("cell")).to_contain_text(
        [worst["sample"], *(worst[side][0]["name"] for side in ("original", "result"))]
    )
    assert fits_a_phone(page)
    file = report["alternatives"][0]["file"]
    with page.expect_download() as download:
        page.get_by_role("link", name=f"Download {file}").press("Enter")
    assert download.value.path().read_bytes() == api.get(f"/v1/jobs/{job['id']}/artifacts/{file}").content
    page.get_by_role("link", name="See each layer's form").click()
    expect(page.get_by_role("cell", name=report["layers"][0]["form"], exact=True)).to_be_visible()


def test_the_form_fixes_inputs(page, api):
    text = "g (float[2] x, float[1,2] gain, float bias) => (float[1,2] y) { p = Mul(x, gain) y = Add(p, bias) }"
    page.goto("/#/new")
    choose(page, {"model.onnx": parse(text).SerializeToString()})
    page.get_by_text("More options").first.click()
    type_in(page.get_by_label("Fix inputs"), "gain=[[1, 2.5]], bias = -3")
    job = run(page, api)
    assert (job["spec"], job["verdict"]) == ({"constants": {"gain": [[1, 2.5]], "bias": -3}}, "passed")
