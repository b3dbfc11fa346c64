"""What waits for the broker. State is kept by topic, newest only, so a long outage costs no memory."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

MAX_EVENTS = 1000  # 300 kB, and more than a busy camera makes in the five minutes below
MAX_EVENT_AGE_S = 300.0  # an older arrival would set off an alarm for somebody who has long gone
ONLINE, OFFLINE = "online", "offline"

State = Mapping[str, str | bytes]  # retained payloads, by topic


class Message(NamedTuple):
    topic: str
    payload: str | bytes
    retain: bool = True
    made_at: float = 0.0


class Outbox:
    def __init__(self) -> None:
        self.lost_events = 0
        self.last_loss_at = -math.inf
        self.news = threading.Event()  # set whenever there may be something to take
        self._state: dict[str, str | bytes] = {}
        self._unsent: dict[str, str | bytes] = {}
        self._events: deque[Message] = deque()
        self._lock = threading.Lock()

    def set_state(self, values: State) -> None:
        with self._lock:
            changed = {topic: value for topic, value in values.items() if self._state.get(topic) != value}
            self._state |= changed
            self._unsent |= changed
        self.news.set()

    def resend_state(self) -> None:
        with self._lock:
            self._unsent |= self._state
        self.news.set()

    def erase(self, topics: Iterable[str]) -> None:
        """Take retained messages off the broker."""
        with self._lock:
            for topic in topics:
                self._state.pop(topic, None)
                self._unsent[topic] = b""
        self.news.set()

    def add_event(self, topic: str, payload: str) -> None:
        with self._lock:
            self._events.append(Message(topic, payload, retain=False, made_at=time.monotonic()))
        self.drop_old_events()
        self.news.set()

    def take(self) -> list[Message]:
        """`offline` before the state and `online` after it, so that stale counts never pass for true ones."""
        self.news.clear()
        self.drop_old_events()
        with self._lock:
            state = [Message(topic, payload) for topic, payload in self._unsent.items()]
            events = list(self._events)
            self._unsent.clear()
            self._events.clear()
        return sorted(state, key=_rank) + events

    def put_back(self, unconfirmed: Iterable[Message]) -> None:
        """Only the events: each connection begins with the whole state anyway."""
        with self._lock:
            self._events.extendleft(reversed([message for message in unconfirmed if not message.retain]))

    def drop_old_events(self, everything: bool = False) -> None:
        now = time.monotonic()
        expiry = math.inf if everything else now - MAX_EVENT_AGE_S
        with self._lock:
            while self._events and (len(self._events) > MAX_EVENTS or self._events[0].made_at < expiry):
                self._events.popleft()
                self.lost_events += 1
                self.last_loss_at = now


def _rank(message: Message) -> tuple[int, int]:
    if message.payload == ONLINE:
        return 2, -len(message.topic)  # the cameras, then the daemon
    return (0, 0) if message.payload == OFFLINE else (1, 0)
