"""What a user does in the dashboard, by real keys and clicks, and the small graphs that the tests show."""

import json
import re

UNCHANGED = {"optimize": False, "verify": False}


def graph_json(*nodes):
    return json.dumps({"nodes": nodes}).encode()


def task(name, *inputs, op="Task", **fields):
    outputs = [{"dtype": "float32", "shape": [4, 8]}]
    return {"name": name, "op": op, "inputs": inputs, "outputs": outputs, "cost_us": 5, **fields}


def open_job(page, job, view=""):
    assert job["status"] == "succeeded", job
    page.goto(f"/#/jobs/{job['id']}{view}")


def tab(page, name):
    page.get_by_role("navigation", name="Views").get_by_role("link", name=name).click()


def submitted(page, api):
    page.wait_for_url(re.compile(r"#/jobs/\w+$"))
    return api.job({"id": page.url.rpartition("/")[2]}, wait=90)


def run(page, api):
    page.get_by_role("button", name="Run job").click()
    return submitted(page, api)


def choose(page, files):
    uploads = [{"name": name, "mimeType": "application/octet-stream", "buffer": data} for name, data in files.items()]
    page.locator("input[type=file]").set_input_files(uploads)


def type_in(field, text):
    """Replaces the field's text, key by key."""
    field.click()
    field.page.keyboard.press("ControlOrMeta+a")
    field.page.keyboard.press("Backspace")
    field.page.keyboard.type(text)


def spec_of(page):
    return json.loads(page.get_by_label("Spec as JSON").input_value())


def sign_in(page, token):
    type_in(page.get_by_label("Token"), token)
    page.keyboard.press("Enter")


def fits_a_phone(page):
    """Narrows the window for a moment, and tells whether nothing but a table scrolls sideways."""
    size = page.viewport_size
    page.set_viewport_size({"width": 375, "height": 700})
    overflows = "all => all.filter((element) => element.scrollWidth > element.clientWidth).length"
    found = page.locator("html, .page, .tab, .bench").evaluate_all(overflows)
    page.set_viewport_size(size)
    return found == 0
