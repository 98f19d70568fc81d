"""The New job page keeps what the user gives it, and sends all of it."""

import io
import json
import zipfile

import numpy as np
import onnx
from playwright.sync_api import expect

from graphmill.demo import example_model
from tests.dashboard.steps import UNCHANGED, choose, graph_json, run, spec_of, submitted, tab, task, type_in
from tests.support.deployment import tiny_model
from tests.support.verifying import with_weights

PROFILE = b"Op Name,Task Duration(us)\nn0,40\n"


def chain(length):
    return graph_json(task("n0"), *(task(f"n{at}", f"n{at - 1}") for at in range(1, length)))


def rerun(page, job):
    page.goto(f"/#/jobs/{job['id']}")
    page.get_by_role("link", name="Run again").click()
    expect(page.get_by_role("button", name="Run job")).to_be_visible()


def test_a_list_field_takes_keys_and_tab_leaves_it(page):
    page.goto("/#/new")
    skip = page.get_by_label("Skip", exact=True)
    type_in(skip, "one")
    expect(skip).to_have_value("one")
    page.keyboard.press("Enter")
    page.keyboard.type("two")
    page.keyboard.press("Tab")
    expect(page.locator("summary:focus")).to_have_text("More options")
    assert spec_of(page) == {"optimize": {"skip": ["one", "two"]}}


def test_what_was_typed_outlasts_other_changes(page):
    page.goto("/#/new")
    choose(page, {"first.onnx": tiny_model()})
    shapes, text = page.get_by_label("Sample shapes of x"), page.get_by_label("Spec as JSON")
    type_in(shapes, "2, -")
    partition = page.get_by_label("Partition", exact=True)
    partition.check()
    type_in(page.get_by_label("Name", exact=True).first, "dsp")
    page.get_by_label("By", exact=True).press("ArrowDown")
    assert spec_of(page) == {"partition": {"by": "shape"}}
    page.keyboard.press("ArrowUp")
    partition.uncheck()
    partition.check()
    assert spec_of(page)["partition"]["engines"][0]["name"] == "dsp"

    type_in(text, '{"dump": tr')
    page.get_by_label("Memory", exact=True).check()
    choose(page, {"second.onnx": chain(3)})
    expect(page.get_by_text("Read as json: 3 nodes")).to_be_visible()
    expect(shapes).to_have_value("2, -")
    expect(text).to_have_value('{"dump": tr')
    expect(page.get_by_text("Your text stays as it is")).to_be_visible()
    page.get_by_role("button", name="Discard the text").click()
    assert spec_of(page) == {"memory": {}}


def test_a_click_counts_although_leaving_a_field_moves_the_button(page):
    page.goto("/#/new")
    type_in(page.get_by_label("Skip", exact=True), ",".join(letter * 22 for letter in "abcde"))
    page.get_by_label("Partition", exact=True).click(delay=50)
    expect(page.get_by_label("By", exact=True)).to_be_visible()
    assert len(spec_of(page)["optimize"]["skip"]) == 5


def test_running_again_sends_the_external_data_that_was_missing(page, api, visit, tmp_path):
    visit.expect_refusal(422)
    onnx.save(example_model(), tmp_path / "net.onnx", save_as_external_data=True, location="weights.bin")
    failed = api.run((tmp_path / "net.onnx").read_bytes(), UNCHANGED)
    assert "is missing" in failed["error"]["message"]
    rerun(page, failed)
    choose(page, {"weights.bin": (tmp_path / "weights.bin").read_bytes()})
    job = run(page, api)
    assert (job["status"], job["name"]) == ("succeeded", failed["name"])
    graph = api.get(f"/v1/graphs/{job['graph_id']}").json()
    assert (graph["data"], graph["bytes"]) == (["weights.bin"], sum(path.stat().st_size for path in tmp_path.iterdir()))


def test_a_profile_is_kept_for_another_model_shows_its_share_and_can_be_removed(page, api):
    samples = io.BytesIO()
    np.savez(samples, x=np.ones(1))
    files = {
        "model": ("a.json", chain(2)),
        "profile": ("bad.csv", b"nonsense"),
        "samples": ("x.npz", samples.getvalue()),
    }
    failed = api.post("/v1/jobs?wait=90", files=files, data={"spec": json.dumps(UNCHANGED | {"streams": {}})}).json()
    page.goto(f"/#/jobs/{failed['id']}")
    expect(page.locator(".notice")).to_contain_text("remove the profile or drop another")
    rerun(page, failed)
    choose(page, {"good.csv": PROFILE})
    first = run(page, api)

    rerun(page, first)
    choose(page, {"other.json": chain(4)})
    second = run(page, api)
    assert (second["name"], second["has_profile"], second["has_samples"]) == ("other.json", True, True)
    expect(page.get_by_text("The profile matches 25% of the nodes")).to_be_visible()
    tab(page, "Streams")
    expect(page.locator(".assumptions")).to_contain_text("The profile matches 25%")

    rerun(page, second)
    choose(page, {"notes.txt": b"taken for a profile"})
    page.get_by_label("Use notes.txt as").press("ArrowUp")
    page.get_by_role("button", name="Remove notes.txt").click()
    page.get_by_role("button", name="Remove the earlier job's profile").click()
    third = run(page, api)
    assert (third["graph_id"], third["has_profile"], third["has_samples"]) == (second["graph_id"], False, True)


def test_the_form_counts_nodes_as_the_report_does(page, api):
    text = """<ir_version: 8, opset_import: ["" : 18, "local" : 1]>
        g (float[2] x) => (float[2] y) { c = Constant <value = float[2] {1, 2}> ()  s = Add(x, c)  y = local.f(s) }
        <domain: "local", opset_import: ["" : 18]> f (a) => (b) { e = Exp(a)  b = Neg(e) }"""
    page.goto("/#/new")
    choose(page, {"model.onnx": onnx.parser.parse_model(text).SerializeToString()})
    expect(page.get_by_text("Read as onnx: 3 nodes,")).to_be_visible()
    assert run(page, api)["nodes_before"] == 3


def test_the_keyboard_alone_starts_a_job_and_the_focus_shows(page, api):
    def tab_to(control):
        control.wait_for()
        for _ in range(60):
            page.keyboard.press("Tab")
            if control.evaluate("element => element.matches(':focus-visible')"):
                return expect(control).to_have_css("outline-style", "solid")
        raise AssertionError(f"Tab never reached {control}")

    page.goto("/#/new")
    tab_to(example := page.get_by_role("button", name="Use the example model"))
    page.keyboard.press("Enter")
    expect(page.get_by_text("Read as onnx")).to_be_visible()
    expect(example).to_be_focused()
    tab_to(verify := page.get_by_label("Verify", exact=True))
    page.keyboard.press("Space")
    expect(verify).to_be_focused()
    tab_to(page.get_by_role("button", name="Run job"))
    page.keyboard.press("Enter")
    assert submitted(page, api)["spec"] == {"verify": False}


def test_the_aims_fit_a_device_and_make_it_fast(page):
    page.goto("/#/new")
    page.get_by_role("button", name="Fit a device").click()
    page.get_by_label("Device or runtime").press_sequentially("coreml")
    page.get_by_role("button", name="Make it fast").click()
    assert spec_of(page) == {"target": "coreml", "compress": {"goal": "speed"}, "benchmark": True}
    page.get_by_role("button", name="Just simplify").click()
    assert spec_of(page) == {}
    page.get_by_role("button", name="Fit a device").click()
    assert spec_of(page) == {"target": "coreml"}


def test_a_target_that_needs_fixed_shapes_says_so_before_and_after_the_job(page, api):
    page.goto("/#/new")
    choose(page, {"model.onnx": tiny_model()})
    page.get_by_role("button", name="Fit a device").click()
    page.get_by_label("Device or runtime").press_sequentially("qnn")
    advice = page.get_by_text("This target needs fixed shapes")
    expect(advice).to_be_visible()
    job = run(page, api)
    expect(page.locator(".card", has_text="What does not fit").locator("tbody tr")).to_contain_text(["Pin n with dims"])
    rerun(page, job)
    expect(advice).to_be_visible()
    type_in(page.get_by_label("Pin named dims"), "n=1")
    expect(advice).to_have_count(0)
    run(page, api)
    expect(page.get_by_role("heading", name="it fits qnn")).to_be_visible()


def test_a_dropped_target_and_compression_end_in_one_download(page, api):
    model = with_weights("g (float[4, 64] x) => (float[4, 64] y) { h = MatMul(x, w)  y = Sin(h) }", w=(64, 64))
    target = {"name": "chip", "exclude_ops": ["Sin", "Cos"]}
    page.goto("/#/new")
    choose(page, {"net.onnx": model.SerializeToString(), "chip.json": json.dumps(target).encode("utf-8-sig")})
    expect(page.get_by_label("Target", exact=True)).to_be_checked()
    page.get_by_label("Compress", exact=True).check()
    page.get_by_label("Make it", exact=True).press("ArrowDown")
    page.get_by_label("Benchmark", exact=True).check()
    job = run(page, api)
    assert job["spec"] == {"target": target, "compress": {"goal": "size"}, "benchmark": True}
    expect(page.locator(".verdicts")).to_contain_text("compressed_without_samples")
    expect(page.get_by_role("heading", name="it does not fit chip")).to_be_visible()
    expect(page.locator(".card", has_text="What does not fit")).to_contain_text("Sin")
    expect(page.locator(".finding", has_text="Speed")).to_contain_text("on one thread of")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download everything").click()
    assert download.value.suggested_filename == f"net-{job['id'][:8]}.zip"
    with zipfile.ZipFile(download.value.path()) as archive:
        assert sorted(archive.namelist()) == sorted(job["artifacts"])


def test_try_it_out_starts_a_job_from_a_model_alone(page):
    page.goto("/")
    page.get_by_role("link", name="API").click()
    page.locator(".opblock-post", has_text="Submit Job").click()
    page.get_by_role("button", name="Try it out").click()
    upload = {"name": "tiny.onnx", "mimeType": "application/octet-stream", "buffer": tiny_model()}
    page.locator("[data-property-name=model] input[type=file]").set_input_files(upload)
    with page.expect_response(lambda response: response.request.method == "POST") as answer:
        page.get_by_role("button", name="Execute").click()
    assert answer.value.ok, answer.value.text()
    assert answer.value.json()["name"] == "tiny.onnx"
