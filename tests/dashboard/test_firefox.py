"""A short pass through the dashboard in Firefox."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.steps import tab, type_in
from tests.support.browser import Visit, find_firefox, firefox
from tests.support.service_fixtures import require


@pytest.fixture(scope="module")
def browser():
    require(find_firefox(), "Firefox")
    with firefox() as browser:
        yield browser


def test_from_signing_in_to_a_node_of_the_result(browser, service, api):
    visit = Visit(browser, service.url)
    page = visit.page
    page.goto(f"{service.url}/#/new?example=1")
    type_in(page.get_by_label("Token"), api.token)
    page.keyboard.press("Enter")
    expect(page.get_by_text("Read as onnx")).to_be_visible()
    type_in(page.get_by_label("Labels"), "fox")
    page.get_by_role("button", name="Run job").click()
    expect(page.get_by_text("Verification passed")).to_be_visible()
    expect(page.get_by_role("link", name="fox")).to_be_visible()
    tab(page, "Graph")
    page.locator("[data-view]").wait_for()
    page.keyboard.type("/wide")
    page.keyboard.press("Enter")
    expect(page.get_by_role("complementary", name="Selection")).to_contain_text("pads")
    tab(page, "Memory")
    page.locator("[data-boxes]").wait_for()
    assert visit.faults == []
