"""Drives the system's Firefox by Marionette, its own protocol. Playwright needs commands that the ESR lacks."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

ENTER, TAB = "\ue007", "\ue004"
_TIMEOUT_S = 90
_PREFERENCES = {
    "marionette.port": 0,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "extensions.update.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "toolkit.telemetry.enabled": False,
}


def find_firefox():
    return shutil.which("firefox-esr") or shutil.which("firefox")


@contextmanager
def firefox(profile):
    """Yields a window of a headless Firefox that keeps its files in the empty folder `profile`."""
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [find_firefox(), "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            port_file, deadline = profile / "MarionetteActivePort", time.monotonic() + _TIMEOUT_S
            while not (port_file.exists() and (port := port_file.read_text())):
                assert process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
                time.sleep(0.1)
            address = ("127.0.0.1", int(port))
            with socket.create_connection(address, 2 * _TIMEOUT_S) as connection, connection.makefile("rwb") as stream:
                yield Window(stream)
        finally:
            process.kill()


class Window:
    """Elements are named by XPath, and are waited for."""

    def __init__(self, stream):
        self._stream = stream
        self._receive()  # Firefox greets first.
        self._call("NewSession")
        self._call("SetTimeouts", implicit=1000 * _TIMEOUT_S)

    def open(self, url):
        self._call("Navigate", url=url)

    def find(self, xpath):
        [element] = self._call("FindElement", using="xpath", value=xpath)["value"].values()
        return element

    def click(self, xpath):
        self._call("ElementClick", id=self.find(xpath))

    def type(self, xpath, text):
        self._call("ElementSendKeys", id=self.find(xpath), text=text)

    def _call(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error["message"]
        return result

    def _receive(self):
        length = b""
        while (digit := self._stream.read(1)).isdigit():
            length += digit
        return json.loads(self._stream.read(int(length)))
