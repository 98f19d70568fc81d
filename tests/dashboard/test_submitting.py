"""The job that runs is the one that the form shows: once, and in the project that the header names."""

import io
import json
import zipfile

import numpy as np
import sqlalchemy as sa
from playwright.sync_api import expect

from graphmill.store import tables, tokens
from tests.dashboard.steps import UNCHANGED, choose, run, sign_in, spec_of, type_in
from tests.support.deployment import Api, tiny_model

NPU = {"name": "npu", "ops": ["Add"]}


def test_a_target_file_has_a_row_and_gives_way_to_another_choice(page, api):
    page.goto("/#/new")
    page.get_by_label("Partition", exact=True).check()
    with_sample_engine = spec_of(page)
    choose(page, {"tiny.onnx": tiny_model(), "npu.json": b'{"name": "npu", "ops": ["Add"],}'})
    expect(page.get_by_role("row", name="npu.json")).to_contain_text("It cannot be read as a target")
    page.get_by_role("button", name="Run job").click()
    expect(page.get_by_label("Use npu.json as")).to_be_focused()
    choose(page, {"npu.json": b'{"name": "old", "opset": 13}'})
    expect(page.get_by_label("Target", exact=True)).to_be_checked()
    assert spec_of(page) == {"partition": {"by": "engine"}, "target": {"name": "old", "opset": 13}}
    page.get_by_role("button", name="Remove npu.json").dblclick()
    expect(page.get_by_role("row", name="tiny.onnx")).to_be_visible()
    assert spec_of(page) == with_sample_engine

    choose(page, {"npu.json": json.dumps(NPU).encode()})
    expect(page.get_by_label("Target", exact=True)).to_be_checked()
    page.get_by_role("button", name="Just simplify").click()
    assert spec_of(page) == {}
    page.get_by_role("button", name="Fit a device").click()
    assert run(page, api)["spec"] == {"target": NPU}

    page.get_by_role("link", name="Run again").click()
    expect(kept := page.get_by_role("row", name="the earlier job's target")).to_be_visible()
    page.get_by_label("Device or runtime").press_sequentially("nnapi")
    expect(kept).to_have_count(0)
    assert spec_of(page) == {"target": "nnapi"}


def test_ops_and_shapes_are_read_as_they_were_meant_or_refused(page):
    page.goto("/#/new")
    choose(page, {"tiny.onnx": tiny_model()})
    shape = page.get_by_label("Input shapes of x")
    for text, dims in {
        "1X3X48X192": [1, 3, 48, 192],
        "?x3xHxW": [None, 3, "H", "W"],
        "(-1, max_len)": [None, "max_len"],
        "1 x 4": [1, 4],
        "1xmax_len": None,
        "1,,4": None,
        "3a": None,
    }.items():
        type_in(shape, text)
        assert spec_of(page).get("input_shapes", {}).get("x") == dims
        assert shape.evaluate("input => input.validity.valid") == (dims is not None)

    page.get_by_label("Partition", exact=True).check()
    fallback = page.locator(".entry").last
    expect(fallback).to_contain_text("Every op")
    type_in(fallback.get_by_label("Ops", exact=True), "conv RELU, Cnov")
    page.keyboard.press("Enter")
    assert spec_of(page)["partition"]["engines"][1]["ops"] == ["Conv", "Relu", "Cnov"]
    expect(fallback.locator(".caution")).to_have_text("Neither the model nor a built-in target has Cnov.")
    expect(fallback).not_to_contain_text("Every op")


def test_the_form_outlasts_back_a_lost_reply_and_a_revoked_token(visit, service, project, api):
    def lose_the_reply(route):
        route.fetch(headers=route.request.all_headers() | {"authorization": f"Bearer {api.token}"})
        route.fulfill(status=502)

    for status in (401, 502):
        visit.expect_refusal(status)
    page, (token_id, token) = visit.page, tokens.create(service.store, project, "", True)
    page.goto("/#/new")
    sign_in(page, token)
    choose(page, {"tiny.onnx": tiny_model()})
    expect(page.get_by_text("Read as onnx")).to_be_visible()
    type_in(page.get_by_label("Spec as JSON"), json.dumps(UNCHANGED))
    page.get_by_role("link", name="Jobs", exact=True).click()
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    page.go_back()
    expect(page.get_by_text("Read as onnx")).to_be_visible()

    tokens.revoke(service.store, token_id)
    page.get_by_role("button", name="Run job").click()
    sign_in(page, api.token)
    page.route("**/v1/jobs", lose_the_reply, times=1)
    page.get_by_role("button", name="Run job").click()
    expect(page.get_by_role("heading", name="No answer came")).to_be_visible()
    job = run(page, api)
    assert (job["name"], job["spec"]) == ("tiny.onnx", UNCHANGED)
    assert [one["id"] for one in api.get("/v1/jobs").json()["items"]] == [job["id"]]

    page.go_back()
    expect(page.get_by_text("Read as onnx")).to_be_visible()
    second_tab = visit.context.new_page()
    second_tab.goto("/")
    second_tab.get_by_role("button", name="Sign out").click()
    with Api(service.url, service.token(f"other-{project}")) as other:
        sign_in(second_tab, other.token)
        expect(page.locator("#account")).to_contain_text(f"other-{project}")
        assert run(page, other)["name"] == "tiny.onnx"
    page.go_back()
    expect(page.get_by_text("Read as onnx")).to_be_visible()
    page.reload()
    assert spec_of(page) == UNCHANGED


def test_a_folder_is_one_upload_and_its_samples_are_packed(page, api, service, tmp_path):
    def choose_folder(name):
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Choose a folder").click()
        chooser.value.set_files(tmp_path / name)

    models = {"net/onnx/first.onnx": tiny_model(), "net/second.onnx": tiny_model()}
    samples = io.BytesIO()
    np.savez(samples, x=np.ones((2, 4), "float32"))
    feeds = {"first.npz": samples.getvalue(), "second.npz": samples.getvalue(), "cat/\N{CAT}.md": b"a note"}
    others = {"net/config.json": b"{}", "net/.git/HEAD": b"hidden"} | {f"feeds/{name}": feeds[name] for name in feeds}
    for name, content in (models | others).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    page.goto("/#/new")
    choose(page, {"sentences.txt": b""})
    choose_folder("net")
    expect(page.get_by_text("Read as a folder: 2 models among 3 files")).to_be_visible()
    expect(page.get_by_label("Use sentences.txt as")).to_have_value("samples")
    choose_folder("feeds")
    expect(page.get_by_label("Use feeds as")).to_have_value("samples")
    job = run(page, api)
    assert (job["status"], job["name"]) == ("succeeded", "net"), job
    assert {"config.json", "onnx/first.onnx", "second.onnx"} < set(job["artifacts"])
    expect(page.get_by_label("Verdict").first).to_contain_text("6 → 4 nodes")
    with service.store.db.read() as connection:
        digest = connection.scalar(sa.select(tables.jobs.c.samples).where(tables.jobs.c.id == job["id"]))
    with zipfile.ZipFile(service.store.blobs.fetch(digest, tmp_path)) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == feeds

    page.get_by_role("link", name="Run again").click()
    expect(page.get_by_text("Read as a folder")).to_be_visible()
    with page.expect_response("**/v1/graphs?name=net") as upload:
        choose_folder("net")
    assert upload.value.json()["id"] == job["graph_id"]
