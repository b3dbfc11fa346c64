"""Real Chromium, worked as a person would: by mouse on a desktop, or by finger on a phone."""

import os
import shutil
import time
from contextlib import contextmanager, suppress

from selenium.webdriver import ActionChains, Chrome, ChromeOptions, ChromeService

from tests.conftest import wait_until
from tests.support.servers import need

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --window-size=1280,900"""
SCREENS = {"desktop": (1280, 800), "phone": (390, 760)}
PATIENCE_S = 60
CLICK_S = 5  # from a press to its click, on a busy machine
POLL_S = 0.1  # each question costs three processes some work, which the page then lacks
FIND = """
    const [selector, text] = arguments;
    const found = [...document.querySelectorAll(selector)].filter(
        (node) => node.checkVisibility() && node.textContent.includes(text ?? ""));
    """


@contextmanager
def chromium():
    need("chromium", "chromedriver")
    options = ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.add_argument(
        "--host-resolver-rules=MAP rebound.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    )
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with Chrome(options, ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def wait_patiently(condition):
    return wait_until(lambda: condition() or time.sleep(POLL_S), PATIENCE_S)


class Page:
    """Selectors match only what is displayed. `@name` is short for `[data-part=name]`."""

    def __init__(self, driver, screen):
        self.driver, self.is_phone = driver, screen == "phone"
        self.width, height = SCREENS[screen]
        metrics = {"width": self.width, "height": height, "deviceScaleFactor": 1, "mobile": self.is_phone}
        self.command("Emulation.setDeviceMetricsOverride", **metrics)
        self.command("Emulation.setTouchEmulationEnabled", enabled=self.is_phone)
        self.command("Network.enable")

    def command(self, name, **arguments):
        return self.driver.execute_cdp_cmd(name, arguments)

    def open(self, url):
        self.driver.get("about:blank")
        self.driver.get(url)

    def run(self, script, selector="html", text=None):
        """`script` sees the matching elements as `found`."""
        steps = (f"[data-part={step[1:]}]" if step[0] == "@" else step for step in selector.split())
        return self.driver.execute_script(FIND + script, " ".join(steps), text)

    def texts(self, selector, text=None):
        return self.run("return found.map((node) => node.textContent.trim())", selector, text)

    def wait_for(self, selector, text=None):
        return wait_patiently(lambda: self.texts(selector, text))

    def wait_for_none(self, selector, text=None):
        wait_patiently(lambda: not self.texts(selector, text))

    def locate(self, selector, text=None):
        """The rectangle of the first match, once it is enabled, after scrolling to it."""
        script = """
            if (!found[0] || found[0].disabled) return null;
            found[0].scrollIntoView({ block: "nearest" });
            return found[0].getBoundingClientRect().toJSON()"""
        return wait_patiently(lambda: self.run(script, selector, text))

    def press(self, selector, text=None):
        """A press misses if the page shifts under it, or if it only ends a fling. A person presses again."""
        listen = """
            window.missed = true;
            const isWanted = (node) => node.matches?.(selector) && node.textContent.includes(text ?? "");
            const note = (event) => {
                window.missed = !event.composedPath().some(isWanted);
                if (!window.missed) return;
                event.preventDefault(); // or it might open something over the target
                event.stopPropagation();
            };
            addEventListener("click", note, { capture: true, once: true })"""
        for _ in range(3):
            box = self.locate(selector, text)
            self.run(listen, selector, text)
            self.drag((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2))
            with suppress(AssertionError):
                wait_until(lambda: not self.run("return window.missed"), CLICK_S)
                return
        raise AssertionError(f"No press reached {selector}")

    def drag(self, *path):
        """Press at the first point and let go at the last. One point is a tap."""
        if self.is_phone:
            self._touch(*([point] for point in path))
            return
        kinds = ["mouseMoved", "mousePressed", *["mouseMoved"] * (len(path) - 1), "mouseReleased"]
        for kind, (x, y) in zip(kinds, [path[0], *path, path[-1]], strict=True):
            self.command("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def hover(self, x, y):
        self.command("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)

    def zoom(self, x, y):
        """Four times, about a point: by pinching, or with the wheel."""
        if self.is_phone:
            self._touch(*([(x - apart, y), (x + apart, y)] for apart in (20, 50, 80)))
        else:
            self.command("Input.dispatchMouseEvent", type="mouseWheel", x=x, y=y, deltaX=0, deltaY=-600)

    def type(self, keys):
        ActionChains(self.driver, duration=0).send_keys(keys).perform()

    def fill(self, selector, text):
        self.press(selector)
        self.run("found[0].select()", selector)
        self.type(text)

    def choose(self, selector, value):
        """A browser's own pickers cannot be worked from outside."""
        script = (
            f"found[0].value = {value!r}; found[0].dispatchEvent(new Event('change', {{ bubbles: true }}))"
        )
        self.run(script, selector)

    def _touch(self, *steps):
        for number, fingers in enumerate(steps):
            points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(fingers)]
            self.command(
                "Input.dispatchTouchEvent", type="touchMove" if number else "touchStart", touchPoints=points
            )
        self.command("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
