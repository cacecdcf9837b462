"""Drives stock Firefox through WebDriver BiDi, with a subset of the interface of Playwright.

Playwright needs its own build of Firefox, or BiDi commands that Firefox ESR does not implement.
"""

import base64
import json
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from websockets.sync.client import connect

TIMEOUT_SECONDS = 120
# Without name resolution and proxies, no background service can open a connection.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "fission.autostart": False,  # one content process for all sites starts faster
    "dom.ipc.processPrelaunch.enabled": False,
    "dom.ipc.keepProcessesAlive.web": 1,
    "browser.newtab.preload": False,
}
# From the table of normalized key values in the WebDriver specification.
KEY_CODES = {
    **{"Backspace": "\ue003", "Tab": "\ue004", "Enter": "\ue006", "\n": "\ue006", "Space": " "},
    **{"Shift": "\ue008", "Control": "\ue009", "Escape": "\ue00c", "Delete": "\ue017"},
    **{"ArrowLeft": "\ue012", "ArrowUp": "\ue013", "ArrowRight": "\ue014", "ArrowDown": "\ue015"},
}
CENTER_SCRIPT = """(element) => {
  element.scrollIntoView({block: "nearest", inline: "nearest"});
  const {x, y, width, height} = element.getBoundingClientRect();
  const center = [x + width / 2, y + height / 2];
  return !element.disabled && element.contains(document.elementFromPoint(...center)) && center;
}"""


def wait_until(get_value, description):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := get_value()):
        assert time.monotonic() < deadline, f"Timeout while waiting for {description}"
        time.sleep(0.03)
    return value


@contextmanager
def launch_firefox(program, profile):
    lines = [f'user_pref("{name}", {json.dumps(value)});' for name, value in PREFERENCES.items()]
    (profile / "user.js").write_text("\n".join(lines))
    options = "--headless", "--no-remote", "--remote-debugging-port=0", "--profile", profile
    port_file = profile / "WebDriverBiDiServer.json"
    with subprocess.Popen([program, *options, "about:blank"], stderr=subprocess.DEVNULL) as process:
        try:
            address = wait_until(lambda: port_file.exists() and port_file.read_text(), program)
            url = "ws://{ws_host}:{ws_port}/session".format_map(json.loads(address))
            options = {"proxy": None, "max_size": None, "ping_interval": None}
            with connect(url, open_timeout=TIMEOUT_SECONDS, **options) as socket:
                yield Firefox(socket)
        finally:
            process.kill()


class Firefox:
    def __init__(self, socket):
        self.socket, self.errors = socket, []
        self.send_command("session.new", capabilities={})
        self.send_command("session.subscribe", events=["log.entryAdded"])

    def send_command(self, method, **parameters):
        self.socket.send(json.dumps({"id": 1, "method": method, "params": parameters}))
        while (message := json.loads(self.socket.recv(TIMEOUT_SECONDS)))["type"] == "event":
            if message["params"]["type"] == "javascript" and message["params"].get("stackTrace"):
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def new_page(self):
        return Page(self, self.send_command("browsingContext.create", type="tab")["context"])


class Page:
    """Selectors are plain CSS."""

    def __init__(self, browser, context):
        self.browser, self.context = browser, context
        self.mouse = SimpleNamespace(
            move=lambda x, y: self._send_pointer({"type": "pointerMove", "x": x, "y": y}),
            down=lambda: self._send_pointer({"type": "pointerDown", "button": 0}),
            up=lambda: self._send_pointer({"type": "pointerUp", "button": 0}),
            click=lambda x, y: self._click_at(x, y, 1),
            dblclick=lambda x, y: self._click_at(x, y, 2),
        )
        self.keyboard = SimpleNamespace(
            down=lambda key: self._send_keys([key], []),
            up=lambda key: self._send_keys([], [key]),
            press=lambda keys: self._send_keys(keys.split("+"), keys.split("+")[::-1]),
            type=lambda text: [self._send_keys(key, key) for key in text],
        )

    def _send_command(self, method, **parameters):
        return self.browser.send_command(method, context=self.context, **parameters)

    def _send_input(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self._send_command("input.performActions", actions=[source])

    def _send_pointer(self, *actions):
        self._send_input("pointer", actions)

    def _send_keys(self, pressed, released):
        events = [("keyDown", key) for key in pressed] + [("keyUp", key) for key in released]
        self._send_input("key", [{"type": t, "value": KEY_CODES.get(k, k)} for t, k in events])

    def _click_at(self, x, y, count):
        click = {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}
        # Moving away first resets the click count, so that two calls are not a double click.
        moves = {"type": "pointerMove", "x": 0, "y": 0}, {"type": "pointerMove", "x": x, "y": y}
        self._send_pointer(*moves, *click * count)

    def goto(self, url):
        self._send_command("browsingContext.navigate", url=url, wait="complete")

    def reload(self):
        self._send_command("browsingContext.reload", wait="complete")

    def bring_to_front(self):
        self._send_command("browsingContext.activate")

    def close(self):
        self._send_command("browsingContext.close")

    def set_viewport_size(self, size):
        self._send_command("browsingContext.setViewport", viewport=size)

    def screenshot(self, path):
        data = self._send_command("browsingContext.captureScreenshot")["data"]
        Path(path).write_bytes(base64.b64decode(data))

    def evaluate(self, function, argument=None):
        expression = f"Promise.try({function}, {json.dumps(argument)}).then(JSON.stringify)"
        target = {"context": self.context}
        response = self.browser.send_command(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert response["type"] == "success", response["exceptionDetails"]["text"]
        return json.loads(response["result"].get("value", "null"))

    def wait_for_function(self, function, arg=None):
        return wait_until(lambda: self.evaluate(function, arg), f"{function} with {arg}")

    def wait_for_selector(self, selector):
        self.wait_for_function("(s) => document.querySelector(s)?.checkVisibility()", selector)

    def eval_on_selector(self, selector, function, arg=None):
        script = f"([selector, arg]) => ({function})(document.querySelector(selector), arg)"
        return self.evaluate(script, [selector, arg])

    def inner_text(self, selector):
        return self.eval_on_selector(selector, "(element) => element.innerText")

    def is_visible(self, selector):
        return self.eval_on_selector(selector, "(element) => !!element?.checkVisibility()")

    def _find_center(self, selector):
        self.wait_for_selector(selector)
        return wait_until(lambda: self.eval_on_selector(selector, CENTER_SCRIPT), selector)

    def click(self, selector):
        self.mouse.click(*self._find_center(selector))

    def dblclick(self, selector):
        self.mouse.dblclick(*self._find_center(selector))

    def fill(self, selector, text):
        self.eval_on_selector(selector, "(element) => { element.focus(); element.select(); }")
        self.keyboard.press("Delete")
        self.keyboard.type(text)

    def select_option(self, selector, label):
        script = """(element, label) => {
          element.selectedIndex = [...element.options].findIndex((o) => o.label === label);
          element.dispatchEvent(new Event("change", {bubbles: true}));
        }"""
        self.eval_on_selector(selector, script, label)
