"""Which arrivals and crossings are worth an alert, and what it says."""

import math
import time
from datetime import datetime
from urllib.parse import quote

from tiledet.daemon.config.tables import NotifyConfig
from tiledet.daemon.events import Event
from tiledet.daemon.outputs.alerts.exchanges import WORD
from tiledet.daemon.outputs.alerts.service import Alert, Service


class Alerts:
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
        return sum(service.ledger.lost for service in self._services)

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
            alert = self._compose(event)
            for service in self._services:
                service.add(alert)

    def _is_wanted(self, event: Event) -> bool:
        config = self._config
        if config.zones or config.lines:
            is_chosen = event.zone in (config.zones or ()) or event.line in (config.lines or ())
        else:
            is_chosen = event.zone is None and event.line is None
        return (
            is_chosen
            and event.event_type != "departure"
            and event.object_id not in self._alerted
            and (config.cameras is None or event.camera in config.cameras)
            and (self._labels is None or event.label in self._labels)
        )

    def _compose(self, event: Event) -> Alert:
        place = ", ".join(filter(None, (event.camera, event.zone, event.line)))
        title = f"{event.label[:1].upper()}{event.label[1:]} at {place}"
        body = f"{WORD} at {datetime.fromtimestamp(event.timestamp).astimezone():%H:%M:%S %Z}."
        if page_url := self._config.page_url:
            body += f"\n{page_url.rstrip('/')}/#visit={quote(event.object_id)}"
        return Alert(title, body, event.snapshot if self._config.picture else None)
