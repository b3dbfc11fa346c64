"""Alerts through Apprise: one for a visit, with its picture. No camera ever waits for a service."""

import logging
import math
import threading
import time
from collections import deque
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote

from tiledet.daemon.config.tables import NotifyConfig
from tiledet.daemon.events import Event
from tiledet.daemon.trouble import Trouble
from tiledet.errors import SettingError

log = logging.getLogger(__name__)

MAX_WAITING = 20  # for each service: a megabyte of pictures, and as many as a phone should get at once
MAX_AGE_S = 300.0  # an older alert would be about somebody who has long gone
RETRY_S = (2.0, 10.0, 30.0, 60.0)  # the pauses between attempts: a router's restart fits in their sum


class Alert(NamedTuple):
    title: str
    body: str
    picture: bytes | None
    made_at: float


class Alerts:
    """Decides which arrivals are worth an alert."""

    def __init__(self, config: NotifyConfig, labels: frozenset[str] | None = None) -> None:
        """`labels` are the configuration's classes with their groups spelt out, or None for all."""
        self._config, self._labels = config, labels
        self._services = [Service(url.get_secret_value(), n) for n, url in enumerate(config.urls, 1)]
        self._alerted: set[str] = set()  # the ids of objects that are still present
        self._last_alert_at: dict[tuple[str, str], float] = {}

    @property
    def problem(self) -> str | None:
        return " ".join(filter(None, (service.problem for service in self._services))) or None

    @property
    def lost_events(self) -> int:
        return sum(service.lost_alerts for service in self._services)

    def start(self) -> None:
        for service in self._services:
            service.start()

    def close(self, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        for service in self._services:
            service.close(max(0.0, deadline - time.monotonic()))

    def add_event(self, event: Event) -> None:
        if event.event_type == "departure" and event.zone is None:
            self._alerted.discard(event.object_id)
        # Each camera and class cools down by itself, so that a cat never silences a person.
        now, kind = time.monotonic(), (event.camera, event.label)
        if (
            self._is_wanted(event)
            and now - self._last_alert_at.get(kind, -math.inf) >= self._config.cooldown_s
        ):
            self._last_alert_at[kind] = now
            self._alerted.add(event.object_id)
            alert = self._compose(event, now)
            for service in self._services:
                service.add(alert)

    def _is_wanted(self, event: Event) -> bool:
        config = self._config
        return (
            event.event_type == "arrival"
            and event.object_id not in self._alerted
            and (event.zone in config.zones if config.zones else event.zone is None)
            and (config.cameras is None or event.camera in config.cameras)
            and (self._labels is None or event.label in self._labels)
        )

    def _compose(self, event: Event, now: float) -> Alert:
        place = event.camera if event.zone is None else f"{event.camera}, {event.zone}"
        title = f"{event.label[:1].upper()}{event.label[1:]} at {place}"
        body = f"Arrived at {datetime.fromtimestamp(event.timestamp).astimezone():%H:%M:%S %Z}."
        if page_url := self._config.page_url:
            body += f"\n{page_url.rstrip('/')}/#visit={quote(event.object_id)}"
        return Alert(title, body, event.snapshot if self._config.picture else None, now)


class Service:
    """One of Apprise's URLs, with a queue and a thread of its own, so that a dead one holds up no other."""

    def __init__(self, url: str, number: int) -> None:
        try:
            import apprise  # here, since only a daemon with [notify] should pay for its many plugins
        except ImportError:
            raise SettingError("Alerts need Apprise: pip install apprise") from None
        logging.getLogger("apprise").propagate = False  # it quotes parts of URLs, which are secrets
        # With no icon, which the phone would fetch from Apprise's site for each alert.
        asset = apprise.AppriseAsset(app_id="tiledet", async_mode=False, image_url_mask="", image_url_logo="")
        self._apprise = apprise.Apprise(asset=asset)
        if not self._apprise.add(url):
            raise SettingError(f"Apprise does not accept URL {number}: `apprise --details` lists the forms.")
        self.lost_alerts = 0
        self._name = f"URL {number} of [notify] ({self._apprise[0].service_name})"
        self._trouble = Trouble(f"Alerts reach {self._name} again.")
        self._waiting: deque[Alert] = deque()
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tiledet-alerts", daemon=True)

    @property
    def problem(self) -> str | None:
        return self._trouble.problem

    def start(self) -> None:
        self._thread.start()

    def add(self, alert: Alert) -> None:
        with self._changed:
            self._waiting.append(alert)
            if len(self._waiting) > MAX_WAITING:
                del self._waiting[1]  # the oldest but the one that is being sent
                self.lost_alerts += 1
            self._changed.notify()

    def close(self, timeout_s: float) -> None:
        with self._changed:
            self._closing.set()
            self._changed.notify()
        self._thread.join(timeout_s)
        if self._waiting:
            log.warning("Alerts that never reached %s: %d.", self._name, len(self._waiting))

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closing.is_set())
                if not self._waiting:
                    return
            delivered = self._deliver(self._waiting[0])
            with self._changed:
                alert = self._waiting.popleft()
                self.lost_alerts += not delivered
            if not delivered:
                log.warning("An alert never reached %s: %s.", self._name, alert.title)

    def _deliver(self, alert: Alert) -> bool:
        for pause_s in (0.0, *RETRY_S):
            if (pause_s and self._closing.wait(pause_s)) or time.monotonic() - alert.made_at > MAX_AGE_S:
                break
            if self._send(alert):
                self._trouble.set(None)
                return True
            self._trouble.set(f"Alerts do not reach {self._name}: `apprise -vv -b test URL` shows why.")
        return False

    def _send(self, alert: Alert) -> bool:
        from apprise.attachment.memory import AttachMemory

        picture = alert.picture and AttachMemory(alert.picture, name="arrival.jpg", mimetype="image/jpeg")
        # As plain text, which Apprise escapes for the services that take HTML or Markdown.
        return bool(self._apprise.notify(alert.body, alert.title, body_format="text", attach=picture))
