"""The views keep the user's place, and say what they leave out of sight."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import UNCHANGED, graph_json, open_job, tab, task, type_in
from tests.support.verifying import with_weights

BRANCHES = """g (float[n, 4] image, bool flag) => (float[n, 4] y) {
    scaled = Mul(image, gain)
    y = If(flag) <then_branch = t () => (float[n, 4] a) { a = Sin(scaled) },
                  else_branch = e () => (float[n, 4] b) { b = Cos(scaled) }>
}"""


def test_search_finds_tensors_and_inputs_and_a_branch_stays_open(page, api, canvas, panel):
    open_job(page, api.run(with_weights(BRANCHES, gain=(4,)).SerializeToString(), UNCHANGED), "/graph")
    canvas.find("If")
    for text, title in (("IMAG", "Graph input"), ("scaled", "Mul"), ("if", "If"), ("gain", "Mul"), ("if", "If")):
        page.keyboard.type(f"/{text}")
        page.keyboard.press("Enter")
        expect(panel.get_by_role("heading", level=2)).to_have_text(title)
    for branch, op in (("else_branch", "Cos"), ("then_branch", "Sin")):
        panel.get_by_role("link", name=f"Open {branch}").click()
        for side in ("Before", "After"):
            canvas.find(op)
            page.get_by_role("button", name=side).click()
            expect(page.get_by_role("button", name=side)).to_have_attribute("aria-pressed", "true")
            expect(page.get_by_role("navigation", name="Open groups")).to_contain_text(branch)


def test_selecting_a_constant_that_is_not_drawn_stays_in_the_branch(page, api, canvas, panel):
    text = BRANCHES.replace("a = Sin(scaled)", "[one] c = Constant<value = float {1}>()  a = Add(scaled, c)")
    open_job(page, api.run(with_weights(text, gain=(4,)).SerializeToString(), UNCHANGED), "/graph?side=before")
    type_in(page.get_by_label("Find a node"), "add")
    page.keyboard.press("Enter")
    panel.get_by_role("link", name="one", exact=True).press("Enter")
    expect(panel.get_by_role("heading", level=2)).to_have_text("Constant")
    panel.get_by_label("Close").click()
    expect(panel).to_have_count(0)
    expect(page.get_by_role("navigation", name="Open groups")).to_contain_text("then_branch")


def test_every_match_can_be_reached_and_closing_the_panel_stays_in_the_group(page, api, canvas, panel):
    names = [f"{scope}/n{at}" for scope in ("encoder", "decoder") for at in range(80)]
    model = graph_json(*(task(name, *names[at - 1 : at]) for at, name in enumerate(names)))
    open_job(page, api.run(model, UNCHANGED), "/graph")
    canvas.find("decoder")
    type_in(page.get_by_label("Find a node"), "task")
    for _ in range(16):
        page.keyboard.press("PageDown")
    page.keyboard.press("Enter")
    expect(panel.locator("code").first).to_have_text("decoder/n79")
    panel.get_by_role("link", name="decoder/n78").click()
    panel.get_by_label("Close").press("Enter")
    expect(panel).to_have_count(0)
    expect(page.get_by_role("navigation", name="Open groups")).to_contain_text("decoder")
    expect(canvas.element).to_be_focused()


def test_the_focus_and_a_slow_click_outlast_the_lists_updates(page, api, tmp_path):
    job, _, _ = api.start_held(tmp_path)
    page.goto("/#/jobs")
    rows = page.locator(".jobs tbody tr")
    cancel = rows.last.get_by_role("button", name="Cancel", exact=True)
    cancel.focus()
    api.run(graph_json(task("only")), UNCHANGED)
    expect(rows).to_have_count(2)
    expect(cancel).to_be_focused()
    cancel.hover()
    page.mouse.down()
    with page.expect_response("**/v1/workers"):
        api.run(graph_json(task("only")), UNCHANGED)
    page.mouse.up()
    assert api.job(job, wait=30)["status"] == "cancelled"


def test_plans_name_their_sizes_and_the_arena_marks_its_peak(page, api, canvas):
    text = """g (float[n, 256] x) => (float[1, 1] y) {
        a = Concat<axis=1>(x, x)  b = Concat<axis=1>(a, a)  y = ReduceMax(b)
    }"""
    spec = UNCHANGED | {"partition": {"by": "stages", "count": 2}, "streams": {}, "memory": {}}
    job = api.run(with_weights(text).SerializeToString(), spec)
    plan = api.get(f"/v1/jobs/{job['id']}/report").json()["memory"]
    open_job(page, job)
    for view in ("Partitions", "Streams", "Memory"):
        tab(page, view)
        expect(page.locator("[aria-current]", has_text=view)).to_be_visible()
        expect(page.locator(".assumptions")).to_contain_text(f"input sizes: x {plan['input_shapes']['x']}")
        expect(page.locator(".assumptions")).to_contain_text("Guessed")
        expect(page.locator("main")).not_to_contain_text("cluster", ignore_case=True)
    canvas.find(f"simulated peak {plan['lower_bound_bytes'] // 1024} KiB")


def test_the_arena_tells_upper_bounds_and_tensors_from_weights(page, api, canvas):
    text = """g (float[5] x) => (float[?, ?] y) <int8[3] q = {1, 2, 3}, float s = {0.5}> {
        found = NonZero(x)  cast = Cast<to=1>(found)  w = DequantizeLinear(q, s)  top = ReduceMax(w)  y = Mul(cast, top)
    }"""
    job = api.run(with_weights(text).SerializeToString(), UNCHANGED | {"memory": {}})
    open_job(page, job, "/memory")
    expect(page.get_by_role("row", name="NonZero")).to_contain_text("at most 40 B")
    expect(page.get_by_role("row", name="DequantizeLinear")).to_contain_text("depends only on weights")
    plan = api.get(f"/v1/jobs/{job['id']}/report").json()["memory"]
    canvas.find(f"peak {plan['lower_bound_bytes']} B")


def test_the_timeline_counts_the_lanes_that_are_out_of_sight(page, api, canvas):
    model = graph_json(*(task(f"n{at}") for at in range(30)))
    open_job(page, api.run(model, UNCHANGED | {"streams": {"strategy": "concurrency"}}), "/streams")
    canvas.find("stream 0")
    shown = sum(text.startswith("stream ") for text in canvas.texts())
    canvas.find(f"↓ {30 - shown} more streams: drag up to see")


def test_a_double_click_cancels_one_job(page, api, tmp_path):
    older, newer = (api.start_held(tmp_path)[0] for _ in range(2))
    page.goto("/#/jobs?status=running")
    cancel = page.get_by_role("button", name="Cancel", exact=True)
    expect(cancel).to_have_count(2)
    cancel.first.click()
    expect(page.locator(".jobs tbody tr")).to_contain_text(["cancelled", "running"])
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.mouse.move(0, 0)
    expect(page.locator(".jobs tbody tr")).to_have_count(1)
    assert [api.job(job)["status"] for job in (older, newer)] == ["running", "cancelled"]

    page.goto(f"/#/compare?a={older['id']}&b={newer['id']}")
    expect(status := page.get_by_role("row", name="Status")).to_contain_text("running")
    api.post(f"/v1/jobs/{older['id']}/cancel")
    expect(status).not_to_contain_text("running")


def test_the_place_outlasts_a_search_the_other_side_and_another_tab(page, api, visit, canvas, panel):
    chain = " ".join(f"[n{at}] t{at + 1} = Sin(t{at})" for at in range(60))
    constant = "[Gain] c = Constant<value = float {3}>()  [last] y = Mul(t60, c)"
    model = with_weights(f"g (float[4] t0) => (float[4] y) {{ {chain} {constant} }}").SerializeToString()
    open_job(page, api.run(model, UNCHANGED | {"streams": {}}), "/graph?view=length&group=order&colour=stream")
    for _ in range(2):
        canvas.element.press("0")
        assert "n30" not in canvas.texts()
        page.keyboard.type("/n30")
        page.keyboard.press("Enter")
        canvas.find("n30")
    expect(panel).to_contain_text("Waits forn29 on its own stream")
    panel.get_by_label("Close").click()
    page.keyboard.press("PageDown")
    spot = canvas.find("n37")
    page.get_by_role("button", name="Before").click()
    expect(page.locator(".legend")).to_contain_text("activation")
    assert canvas.find("n37") == pytest.approx(spot)
    tab(page, "Streams")
    expect(page.get_by_text("Makespan, simulated")).to_be_visible()
    tab(page, "Graph")
    assert canvas.find("n37") == pytest.approx(spot)
    page.get_by_role("button", name="After").click()
    expect(page.get_by_label("Colour")).to_have_value("stream")
    expect(page.get_by_label("Group")).to_have_value("order")

    visit.expect_refusal(503)
    page.route("**/tensors?containing=t7", lambda route: route.fulfill(status=503), times=1)
    type_in(page.get_by_label("Find a node"), "t7")
    expect(page.get_by_role("listbox")).to_contain_text("were not searched")
    page.keyboard.press("Enter")
    expect(panel.locator("code").first).to_have_text("n6")
    page.keyboard.type("/gain")
    page.keyboard.press("Enter")
    expect(panel.get_by_role("heading", level=2)).to_have_text("Constant")
    canvas.find("last")


def test_a_double_click_opens_a_group_although_the_panel_comes_under_the_pointer(page, api, canvas, panel):
    names = [f"{scope}/n{at}" for scope in ("encoder", "decoder") for at in range(80)]
    model = graph_json(*(task(name, *names[at - 1 : at]) for at, name in enumerate(names)))
    open_job(page, api.run(model, UNCHANGED), "/graph")
    canvas.find("decoder")
    for _ in range(6):
        canvas.element.press("ArrowLeft")
    canvas.click("decoder")
    assert panel.evaluate("panel => panel.offsetLeft") < 640 + 6 * 80
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(page.get_by_role("navigation", name="Open groups")).to_contain_text("decoder")
