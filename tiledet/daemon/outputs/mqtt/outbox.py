"""What waits for the broker. State is kept by topic, newest only, so a long outage costs no memory."""

import json
import logging
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tiledet.daemon.events import Event
from tiledet.daemon.outputs.delivery import Delivery, Ledger
from tiledet.daemon.outputs.mqtt.pairing import Pairing
from tiledet.daemon.outputs.mqtt.topics import Topics

log = logging.getLogger(__name__)

MAX_EVENTS = 1000  # more than a busy camera makes before they are too old, and what Mosquitto queues
ONLINE, OFFLINE = "online", "offline"

State = Mapping[str, str | bytes]  # retained payloads, by topic


class Message(NamedTuple):
    topic: str
    payload: str | bytes
    delivery: Delivery[Event] | None = None  # of an event. All else is retained


class Outbox:
    def __init__(self, topics: Topics, broker_name: str) -> None:
        self.news = threading.Event()  # set whenever there may be something to take
        self.absentee: str | None = None  # a listener that is known to miss whatever is sent now
        self._topics, self._told = topics, Pairing()
        # A departure is never too late for one who has heard the arrival.
        self.ledger = Ledger[Event]("Events", broker_name, MAX_EVENTS, lambda e: not self._told.is_awaited(e))
        self._state: dict[str, str | bytes] = {}
        self._unsent: dict[str, str | bytes] = {}
        self._is_resending = False
        self._holds_s: dict[str, float] = {}  # when each reason to hold events back ends
        self._inherited: set[str] = set()  # the ids of objects from before this start
        self._lock = threading.RLock()

    def set_state(self, values: State) -> None:
        with self._lock:
            changed = {topic: value for topic, value in values.items() if self._state.get(topic) != value}
            self._state |= changed
            self._unsent |= changed
        self.news.set()

    def resend_state(self) -> None:
        with self._lock:
            self._unsent |= self._state
            self._is_resending = True
        self.news.set()

    def erase(self, topics: Iterable[str]) -> None:
        """Take retained messages off the broker."""
        with self._lock:
            for topic in topics:
                self._state.pop(topic, None)
                self._unsent[topic] = b""
        self.news.set()

    def add_event(self, event: Event) -> None:
        self.ledger.add(replace(event, snapshot=None))
        self.news.set()

    def hold_events(self, reason: str, seconds: float) -> None:
        """The broker keeps no event for a listener that is about to come."""
        with self._lock:
            self._holds_s[reason] = time.monotonic() + seconds

    def take_up(self, told: Pairing, recent: Sequence[Event], present: Pairing) -> None:
        """Go on from what the last run had `told`, given its `recent` events and who is still `present`."""
        with self._lock:
            missed, now_s = told.list_later(recent), time.monotonic()
            self._told = told
            self._inherited = {
                event.object_id for event in (*told.open.values(), *present.open.values(), *missed)
            }
            self.ledger.add_earlier(
                [
                    *(Delivery(event, now_s - (time.time() - event.timestamp)) for event in missed),
                    *(Delivery(event, now_s) for event in told.list_departures(present)),
                ]
            )

    def take(self, is_last: bool = False) -> list[Message]:
        """Counts before `online`, so that stale ones never pass for true, and events before `offline`.

        Home Assistant acts on no event of an entity that is unavailable. Only when the whole state is resent
        does `offline` come first: a blind camera's old counts are in it.
        """
        self.news.clear()
        with self._lock:
            state = [Message(topic, payload) for topic, payload in self._unsent.items()]
            due, is_held = self.ledger.list_due(), time.monotonic() < max(self._holds_s.values(), default=0)
            if is_held and is_last and due:
                log.warning("Events sent at the stop, when a listener may not have been ready: %d.", len(due))
            events = self._take_events([] if is_held and not is_last else due)
            self._unsent.clear()
            is_resending, self._is_resending = self._is_resending, False
        offline = [message for message in state if message.payload == OFFLINE]
        rest = sorted((message for message in state if message.payload != OFFLINE), key=_rank)
        return offline + rest + events if is_resending and not is_last else rest + events + offline

    def confirm(self, delivery: Delivery[Event]) -> None:
        with self._lock:
            fate = self.absentee and f"{self.absentee} missed, as it was offline"
            if self.ledger.end(delivery, fate):
                self._told.note(delivery.content)

    def hear_echo(self, payload: bytes) -> None:
        """An event of ours has come back, so the broker has it, whatever became of the receipt."""
        oldest = next(iter(self.ledger.list_due()), None)  # echoes keep the order of sending
        if oldest and _encode(oldest.content) == payload:
            self.confirm(oldest)

    def _take_events(self, due: list[Delivery[Event]]) -> list[Message]:
        """And after them, how the pairs will then stand."""
        if not (due or (self._is_resending and self._told.until)):
            return []
        ahead, messages = self._told.copy(), []
        for delivery in due:
            event = delivery.content
            if event.object_id in self._inherited and not ahead.is_news(event):
                self.ledger.end(delivery)  # the last run has sent it, though its disk did not take that down
            elif self.ledger.take(delivery):
                ahead.note(event)
                messages.append(Message(self._topics.events(event.camera), _encode(event), delivery))
        return [*messages, Message(self._topics.pairing, ahead.dump())]


def _encode(event: Event) -> bytes:
    return json.dumps(event.to_dict()).encode()


def _rank(message: Message) -> tuple[int, int]:
    """`online` last: the cameras', and then the daemon's."""
    return (1, -len(message.topic)) if message.payload == ONLINE else (0, 0)
