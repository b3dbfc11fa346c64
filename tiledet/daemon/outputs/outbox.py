"""What waits for the broker. State is kept by topic, newest only, so a long outage costs no memory."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

MAX_EVENTS = 1000
MAX_EVENT_AGE_S = 300.0  # an older arrival would set off an alarm for somebody who has long gone
ONLINE, OFFLINE = "online", "offline"


class Message(NamedTuple):
    topic: str
    payload: str | bytes
    retain: bool = True
    made_at: float = 0.0


class Outbox:
    def __init__(self) -> None:
        self.lost_events = 0
        self._state: dict[str, str | bytes] = {}
        self._unsent: dict[str, str | bytes] = {}
        self._events: deque[Message] = deque()
        self._lock = threading.Lock()

    def set_state(self, values: Mapping[str, str | bytes]) -> None:
        with self._lock:
            changed = {topic: value for topic, value in values.items() if self._state.get(topic) != value}
            self._state |= changed
            self._unsent |= changed

    def resend_state(self) -> None:
        with self._lock:
            self._unsent |= self._state

    def erase(self, topic: str) -> None:
        """Take a retained message off the broker."""
        with self._lock:
            self._unsent[topic] = b""

    def add_event(self, topic: str, payload: str) -> None:
        with self._lock:
            self._events.append(Message(topic, payload, retain=False, made_at=time.monotonic()))
            self._trim()

    def put_back(self, unconfirmed: Iterable[Message]) -> None:
        with self._lock:
            self._events.extendleft(reversed([message for message in unconfirmed if not message.retain]))

    def take(self) -> list[Message]:
        """`offline` before the state and `online` after it, so that stale counts never pass for true ones."""
        with self._lock:
            self._trim()
            state = [Message(topic, payload) for topic, payload in self._unsent.items()]
            events = list(self._events)
            self._unsent.clear()
            self._events.clear()
        return sorted(state, key=_turn) + events

    def _trim(self) -> None:
        expiry = time.monotonic() - MAX_EVENT_AGE_S
        while self._events and (len(self._events) > MAX_EVENTS or self._events[0].made_at < expiry):
            self._events.popleft()
            self.lost_events += 1


def _turn(message: Message) -> tuple[int, int]:
    if message.payload == ONLINE:
        return 2, -len(message.topic)  # the cameras, then the daemon
    return (0, 0) if message.payload == OFFLINE else (1, 0)
