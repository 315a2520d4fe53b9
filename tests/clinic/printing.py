"""Printing in Debian's Firefox, which Playwright cannot drive, and reading what a browser has printed."""

import base64
import json
import re
import socket
import subprocess
from contextlib import contextmanager

from clinic.peers import LOOPBACK, wait_for

_PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "fission.autostart": False}


class Firefox:
    """A client of Marionette, Firefox's own protocol: each message is its length, a colon and JSON."""

    def __init__(self, stream):
        self._stream = stream
        self._read()
        self.ask("NewSession", timeouts={"pageLoad": 300_000, "implicit": 300_000})

    def _read(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def ask(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._read()
        assert not error, error
        return result

    def log_in(self, bench):
        self.ask("Navigate", url=bench.url("login"))
        self.ask("AddCookie", cookie=bench.cookie())

    def pdf(self, url, ready="body"):
        self.ask("Navigate", url=url)
        self.ask("FindElement", using="css selector", value=ready)
        return base64.b64decode(self.ask("Print", page={"width": 21.0, "height": 29.7})["value"])


@contextmanager
def firefox(profile):
    profile.mkdir()
    (profile / "user.js").write_text("".join(f"user_pref({k!r}, {json.dumps(v)});" for k, v in _PREFERENCES.items()))
    command, port = (
        ["firefox-esr", "--headless", "--marionette", "--profile", profile],
        profile / "MarionetteActivePort",
    )
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            number = wait_for(lambda: port.exists() and port.read_text(), "Firefox")
            with socket.create_connection((LOOPBACK, int(number))) as connection, connection.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()


def _poppler(pdf, *command):
    return subprocess.run(command, input=pdf, capture_output=True, check=True).stdout.decode()


def sheets_of(pdf):
    """The text of each sheet, with single spaces."""
    return [" ".join(sheet.split()) for sheet in _poppler(pdf, "pdftotext", "-raw", "-", "-").split("\f")[:-1]]


def picture_heights_mm(pdf):
    rows = [re.split(r" +", line.strip()) for line in _poppler(pdf, "pdfimages", "-list", "-").splitlines()[2:]]
    return [25.4 * int(row[4]) / float(row[-3]) for row in rows if row[2] == "image"]
