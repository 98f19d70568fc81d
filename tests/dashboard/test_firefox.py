"""A short pass through the dashboard in Firefox."""

import pytest

from tests.support.firefox import ENTER, TAB, find_firefox, firefox
from tests.support.service_fixtures import require


@pytest.fixture
def browser(tmp_path):
    require(find_firefox(), "Firefox")
    with firefox(tmp_path) as window:
        yield window


def test_from_signing_in_to_a_node_of_the_result(browser, service, api):
    browser.open(f"{service.url}/#/new?example=1")
    browser.type("//input[@name='token']", api.token + ENTER)
    browser.find("//p[starts-with(., 'Read as onnx')]")
    browser.type("//input[@id='labels']", "fox" + TAB)
    browser.click("//button[.='Run job']")
    browser.find("//h2[contains(., 'Verification passed')]")
    assert api.get("/v1/jobs").json()["items"][0]["labels"] == ["fox"]
    browser.click("//nav//a[.='Graph']")
    browser.find("//canvas[@data-view]")
    browser.type("//input[@id='find']", "wide" + ENTER)
    browser.find("//aside[contains(., 'pads')]")
    browser.click("//nav//a[.='Memory']")
    browser.find("//canvas[@data-boxes]")
