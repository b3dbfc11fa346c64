"""Which arrivals have had no departure yet.

The broker keeps a copy, so that events still pair up after a kill, or a restart with a full disk or none.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from tiledet.daemon.events import Event

MAX_OPEN = 1000  # far more than cameras can tell apart at once


class _Stored(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    version: Literal[1]
    arrivals: list[Event]
    until: dict[str, float]


class Pairing:
    def __init__(self, events: Iterable[Event] = (), until: dict[str, float] | None = None) -> None:
        self.open: dict[tuple[str, str | None], Event] = {}  # arrivals, by object and zone
        self.until = dict(until or {})  # the latest timestamp of each camera's events
        for event in events:
            self.note(event)

    @classmethod
    def parse(cls, payload: bytes) -> "Pairing | None":
        try:
            stored = _Stored.model_validate_json(payload)
        except ValidationError:
            return None
        return cls(stored.arrivals, stored.until)

    def dump(self) -> str:
        stored = _Stored.model_construct(version=1, arrivals=list(self.open.values()), until=self.until)
        return stored.model_dump_json(exclude_defaults=True)

    def copy(self) -> "Pairing":
        return Pairing(self.open.values(), self.until)

    def note(self, event: Event) -> None:
        if event.event_type == "naming":  # it is never on the disk, and may be later than events to come
            return
        self.until[event.camera] = max(round(event.timestamp, 3), self.until.get(event.camera, 0))
        if event.event_type == "arrival" and len(self.open) < MAX_OPEN:
            self.open[event.object_id, event.zone] = replace(event, snapshot=None)
        elif event.event_type == "departure":
            self.open.pop((event.object_id, event.zone), None)

    def is_awaited(self, event: Event) -> bool:
        """Whether this is the departure of an open arrival."""
        return event.event_type == "departure" and (event.object_id, event.zone) in self.open

    def is_news(self, event: Event) -> bool:
        """Whether it follows from what went before: nobody arrives or departs twice, or acts once gone."""
        if event.event_type == "departure":
            return self.is_awaited(event)
        is_there = (event.object_id, None) in self.open
        return not is_there if (event.event_type, event.zone) == ("arrival", None) else is_there

    def list_later(self, events: Iterable[Event]) -> list[Event]:
        latest = max(self.until.values(), default=0)
        return [event for event in events if round(event.timestamp, 3) > self.until.get(event.camera, latest)]

    def list_departures(self, staying: "Pairing") -> list[Event]:
        """Of all that are open here and not in `staying`, zones first, at the last time that is known."""
        gone = [arrival for key, arrival in reversed(self.open.items()) if key not in staying.open]
        return [
            replace(
                arrival,
                event_type="departure",
                timestamp=self.until[arrival.camera],
                duration_s=arrival.duration_s + max(self.until[arrival.camera] - arrival.timestamp, 0),
            )
            for arrival in gone
        ]
