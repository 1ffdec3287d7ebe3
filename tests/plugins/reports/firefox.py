"""Drives an ordinary Firefox by its Marionette protocol. Playwright needs a build of its own."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager

KEYS = {"Escape": "\ue00c", "Enter": "\ue007"}


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._receive()  # Its greeting.
        self.send("NewSession")

    def send(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        *_, error, result = self._receive()
        assert not error, error
        return result.get("value") if isinstance(result, dict) else result

    def evaluate(self, expression):
        return self.send("ExecuteScript", script=f"return {expression}", args=[])

    def wait_for(self, selector):
        self.send("SetTimeouts", implicit=20_000)
        (element,) = self.send("FindElement", using="css selector", value=selector).values()
        return element

    def click(self, selector):
        self.send("ElementClick", id=self.wait_for(selector))

    def press(self, key):
        strokes = [{"type": each, "value": KEYS[key]} for each in ("keyDown", "keyUp")]
        self.send("PerformActions", actions=[{"type": "key", "id": "keys", "actions": strokes}])

    def _receive(self):
        length = b""
        while (letter := self._stream.read(1)) not in (b":", b""):
            length += letter
        return json.loads(self._stream.read(int(length)))


@contextmanager
def started(program, profile):
    """With the dark theme, on a free port."""
    preferences = {
        "marionette.port": 0,
        "layout.css.prefers-color-scheme.content-override": 0,
    }
    lines = [f"user_pref({json.dumps(k)}, {json.dumps(v)});" for k, v in preferences.items()]
    (profile / "user.js").write_text("\n".join(lines))
    words = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port, deadline = profile / "MarionetteActivePort", time.monotonic() + 90
            while not (port.exists() and port.read_text()):
                assert process.poll() is None and time.monotonic() < deadline, "it did not start"
                time.sleep(0.1)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), 90) as connection:
                yield Firefox(connection.makefile("rwb"))
        finally:
            process.terminate()
