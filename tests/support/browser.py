"""Chromium, and a page that notes everything that a dashboard must never do."""

import shutil
from contextlib import contextmanager

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def find_chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_chromium(), args=_QUIET) as browser,
    ):
        yield browser


class Visit:
    """A fresh browser profile on one service. `faults` has console errors, uncaught errors and foreign requests."""

    def __init__(self, browser, url, **options):
        self.url, self.faults, self._expected = url, [], []
        self.context = browser.new_context(base_url=url, viewport={"width": 1280, "height": 720}, **options)
        self.context.set_default_timeout(60_000)
        self.context.on("console", self._note_message)
        self.context.on("weberror", lambda error: self.faults.append(f"uncaught: {error.error.stack}"))
        self.context.on("request", self._note_request)
        self.page = self.context.new_page()

    def expect_refusal(self, status):
        """Chromium logs every 4xx answer as an error, even one that the page handles."""
        self._expected.append(f"Failed to load resource: the server responded with a status of {status}")

    def _note_message(self, message):
        if message.type == "error" and not message.text.startswith(tuple(self._expected)):
            self.faults.append(f"console: {message.text} ({message.location['url']})")

    def _note_request(self, request):
        if not request.url.startswith((f"{self.url}/", "data:", f"blob:{self.url}/")):
            self.faults.append(f"foreign request: {request.url}")
