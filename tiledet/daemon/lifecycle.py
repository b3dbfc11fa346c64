"""The daemon's life: start, keep systemd informed, stop."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from tiledet.daemon.config.loading import blame
from tiledet.daemon.config.tables import Config
from tiledet.daemon.hub import Hub
from tiledet.daemon.problems import Trouble
from tiledet.daemon.systemd import notify, watchdog_s
from tiledet.daemon.web.server import CLOSE_S, WebServer, listen
from tiledet.detector import Detector
from tiledet.wording import format_count

log = logging.getLogger(__name__)

TURN_S = 0.1  # each turn makes up the health anew
PINGS = 4  # in each of the watchdog's periods, so that a late one does no harm
STUCK_S = 10.0  # a loop that has not turned for this long will not come back


class Daemon:
    """Holds the devices, cameras and port from its making until `close`."""

    def __init__(self, path: Path, config: Config, hide: Callable[[str], str]) -> None:
        with ExitStack() as parts:
            # The port comes first: a second daemon must fail before it touches the first one's Coral.
            listener = parts.enter_context(listen(config.http.listen)) if config.http.enabled else None
            with blame(path, "detector"):
                detector = parts.enter_context(Detector(**config.detector.arguments()))
            self._hub = Hub(path, config, detector, hide)
            self._server = WebServer(listener, self._hub) if listener else None
            log.info("Running %s on %s.", detector.model_path.name, ", ".join(detector.devices))
            on_coral = detector.devices not in (("cpu",), ("openvino",))
            if on_coral and not (config.detector.model or config.detector.device):
                log.warning(
                    "A start without the Coral would run another model, with other classes. "
                    'To wait for the Coral instead, set device = "edgetpu" under [detector].'
                )
            if self._server:
                self._server.start()
                parts.callback(self._server.join, CLOSE_S)
                log.info("The live page is at http://%s/", self._server.address)
            if not self._hub.cameras:
                remedy = "open the page to add one" if self._server else f"add [cameras.NAME] to {path}"
                log.warning("There is no camera yet: %s.", remedy)
            self._hub.start()
            parts.callback(self._hub.close)
            self._parts = parts.pop_all()

    def run(self, should_stop: Callable[[], bool]) -> None:
        """Feed the watchdog while every working loop turns, as they do when a camera or broker is away."""
        notify(READY=1)
        ping_every_s = watchdog_s() / PINGS
        status, ping_at, stuck = "", 0.0, Trouble("All loops are turning again.")
        while not should_stop():
            stuck.set(self._find_stuck())
            if ping_every_s and time.monotonic() >= ping_at and not stuck.problem:
                ping_at = time.monotonic() + ping_every_s
                notify(WATCHDOG=1)
            if (latest := stuck.problem or self._summarise()) != status:
                notify(STATUS=(status := latest))
            time.sleep(TURN_S)

    def close(self) -> None:
        notify(STOPPING=1)
        if self._server:
            self._server.is_closing = True
        self._parts.close()

    def _find_stuck(self) -> str | None:
        loops = {f"camera {name}": camera.stalled_s for name, camera in self._hub.cameras.items()}
        loops["the HTTP server"] = time.monotonic() - self._server.turned_at if self._server else 0
        names = [name for name, stalled_s in loops.items() if stalled_s > STUCK_S]
        return f"The loop of {' and '.join(names)} is stuck: restart tiledet." if names else None

    def _summarise(self) -> str:
        health = self._hub.health()
        count = len(self._hub.cameras) - len(health["off"])
        sentences = health["problems"] or [f"Watching {format_count(count, 'camera')}."]
        return " ".join([*sentences, *(f"Camera {name} is switched off." for name in health["off"])])
