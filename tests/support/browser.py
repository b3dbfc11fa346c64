"""Real Chromium, worked as a person would: by mouse on a desktop, or by finger on a phone."""

import os
import shutil
import time
from contextlib import contextmanager

from selenium.webdriver import ActionChains, Chrome, ChromeOptions, ChromeService, Keys

from tests.conftest import wait_until
from tests.support.servers import need

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --window-size=1280,900"""
SCREENS = {"desktop": (1280, 800), "phone": (390, 760)}
PATIENCE_S = 60
STEP_S = 0.03  # between the events of one gesture
REST_S = 0.3  # of a finger before it lifts. Otherwise it flings, and the next tap only stops that
BETWEEN_PRESSES_S = 1.0  # so that two are never taken for a double tap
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
        self._hand_s = time.time()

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
        """The rectangle of the first match, once it is enabled and uncovered, after scrolling to it."""
        script = """
            const [node] = found;
            if (!node || node.disabled || node.closest("[aria-busy=true]")) return null;
            const isInReach = () => {
                const { x, y, width, height } = node.getBoundingClientRect();
                return node.contains(document.elementFromPoint(x + width / 2, y + height / 2));
            };
            node.scrollIntoView({ block: "nearest" });
            if (!isInReach()) node.scrollIntoView({ block: "center" });
            if (!isInReach()) return null;
            const painted = new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
            const box = node.getBoundingClientRect().toJSON();
            return painted.then(() => box)"""
        return wait_patiently(lambda: self.run(script, selector, text))

    def aim(self, selector, text=None):
        """The middle of the first match."""
        box = self.locate(selector, text)
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def press(self, selector, text=None, times=1):
        """It is never tried again: a press that misses, as the page has shifted under it, is a fault."""
        listen = """
            sessionStorage.pressed = "";
            const note = ({ target }) => {
                const isWanted = target.closest(selector)?.textContent.includes(text ?? "");
                sessionStorage.pressed = isWanted ? "hit" : target.outerHTML.slice(0, 200);
            };
            document.addEventListener("click", note, { capture: true, once: true })"""
        point = self.aim(selector, text)
        self.run(listen, selector, text)
        self.drag(point, times=times)
        pressed = wait_patiently(lambda: self.driver.execute_script("return sessionStorage.pressed"))
        assert pressed == "hit", f"A press on {selector} fell on {pressed}"

    def drag(self, *path, times=1):
        """Press at the first point and let go at the last. One point is a tap; two `times`, a double tap."""
        self._pause(BETWEEN_PRESSES_S)
        for _ in range(times):
            if self.is_phone:
                self._touch(*([point] for point in path))
                continue
            kinds = ["mouseMoved", "mousePressed", *["mouseMoved"] * (len(path) - 1), "mouseReleased"]
            for kind, (x, y) in zip(kinds, [path[0], *path, path[-1]], strict=True):
                self._send("Mouse", type=kind, x=x, y=y, button="left", clickCount=1)

    def back(self):
        """The browser's own button."""
        entries = self.command("Page.getNavigationHistory")
        self.command(
            "Page.navigateToHistoryEntry", entryId=entries["entries"][entries["currentIndex"] - 1]["id"]
        )

    def hover(self, x, y):
        self.command("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)

    def zoom(self, x, y):
        """Four times, about a point: by pinching, or with the wheel."""
        self._pause(BETWEEN_PRESSES_S)
        if self.is_phone:
            self._touch(*([(x - apart, y), (x + apart, y)] for apart in (20, 50, 80)))
        else:
            self.command("Input.dispatchMouseEvent", type="mouseWheel", x=x, y=y, deltaX=0, deltaY=-600)

    def type(self, keys):
        ActionChains(self.driver, duration=0).send_keys(keys).perform()

    def type_shifted(self, keys):
        ActionChains(self.driver, duration=0).key_down(Keys.SHIFT).send_keys(keys).key_up(
            Keys.SHIFT
        ).perform()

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
            self._send("Touch", type="touchMove" if number else "touchStart", touchPoints=points)
        if len(steps) > 1:
            self._pause(REST_S)
        self._send("Touch", type="touchEnd", touchPoints=[])

    def _send(self, device, **event):
        """Stamped by the hand's own clock, so that a tap is as brief on a busy machine as on an idle one."""
        self._hand_s += STEP_S
        self.command(f"Input.dispatch{device}Event", timestamp=self._hand_s, **event)

    def _pause(self, seconds):
        self._hand_s = max(self._hand_s + seconds, time.time())
