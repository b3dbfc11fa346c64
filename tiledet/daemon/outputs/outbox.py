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
        self._is_resending = False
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
            self._is_resending = True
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
        """Counts before `online`, so that stale ones never pass for true, and events before `offline`.

        Home Assistant acts on no event of an entity that is unavailable. Only when the whole state is resent
        does `offline` come first: a blind camera's old counts are in it.
        """
        self.news.clear()
        self.drop_old_events()
        with self._lock:
            state = [Message(topic, payload) for topic, payload in self._unsent.items()]
            events = list(self._events)
            self._unsent.clear()
            self._events.clear()
            is_resending, self._is_resending = self._is_resending, False
        offline = [message for message in state if message.payload == OFFLINE]
        rest = sorted((message for message in state if message.payload != OFFLINE), key=_rank) + events
        return offline + rest if is_resending else rest + offline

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
    """`online` last: the cameras', and then the daemon's."""
    return (1, -len(message.topic)) if message.payload == ONLINE else (0, 0)
