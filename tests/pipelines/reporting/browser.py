"""Headless Chromium, driven through its DevTools pipe: no port, and no driver to install."""

import base64
import json
import os
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass

_FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_GIVE_UP_S = 180


@dataclass
class Visit:
    errors: list[str]
    """Console errors and warnings, exceptions and dialogs."""
    requests: list[str]
    """All but the page itself and `data:` URLs."""


class Browser:
    def __init__(self, process):
        self._process, self._unread, self._events, self._calls, self._session = process, b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def _send(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        return self._calls

    def _receive(self):
        while b"\0" not in self._unread:
            piece = self._process.stdout.read1(1 << 20)
            assert piece, "Chromium ended, or did not answer"
            self._unread += piece
        text, _, self._unread = self._unread.partition(b"\0")
        if "method" in (message := json.loads(text)):
            self._events.append((message["method"], message["params"]))
            if message["method"] == "Page.javascriptDialogOpening":
                self._send("Page.handleJavaScriptDialog", accept=False)
        return message

    def call(self, method, **params):
        number = self._send(method, **params)
        while (message := self._receive()).get("id") != number:
            pass
        assert "error" not in message, message
        return message["result"]

    def evaluate(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def visit(self, file, width=1200):
        """Load a page, and unfold all of it."""
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)
        self._events.clear()
        self.call("Page.navigate", url=file.as_uri())
        while all(method != "Page.loadEventFired" for method, _ in self._events):
            self._receive()
        self.evaluate("document.querySelectorAll('details').forEach(d => d.open = true); document.body.offsetHeight")
        found = Visit([], [])
        for method, params in self._events:
            if method == "Network.requestWillBeSent":
                url = params["request"]["url"]
                found.requests += [url] * (url != file.as_uri() and not url.startswith("data:"))
            elif method == "Log.entryAdded" and params["entry"]["level"] in ("error", "warning"):
                found.errors.append(params["entry"]["text"])
            elif method in ("Runtime.consoleAPICalled", "Runtime.exceptionThrown", "Page.javascriptDialogOpening"):
                found.errors.append(json.dumps(params))
        return found

    def screenshot(self, top, height):
        """PNG bytes of a strip of the page."""
        clip = {"x": 0, "y": top, "width": self.evaluate("innerWidth"), "height": height, "scale": 1}
        return base64.b64decode(self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)["data"])


@contextmanager
def chromium(program, profile):
    command = [program, *_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    # Chromium reads commands from descriptor 3 and answers on 4.
    wired = ["bash", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "chromium", *command]
    with subprocess.Popen(wired, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        watchdog = threading.Timer(_GIVE_UP_S, process.kill)
        watchdog.start()
        try:
            yield Browser(process)
        finally:
            # It ends when its commands do.
            process.stdin.close()
            process.wait()
            watchdog.cancel()
