"""The recent events and their snapshots, in memory. Readers keep their own place, so none has a queue."""

import threading
from collections import OrderedDict, deque
from collections.abc import Iterable
from itertools import islice
from typing import Any

from tiledet.daemon.events import Event

MAX_EVENTS = 500
MAX_SNAPSHOTS = 200


class Journal:
    def __init__(self, earlier: Iterable[dict[str, Any]] = ()) -> None:
        self._events = deque(earlier, maxlen=MAX_EVENTS)
        self.end = len(self._events)  # how many there have ever been
        self._snapshots: OrderedDict[str, bytes] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, event: Event) -> None:
        with self._lock:
            self._events.append(event.to_dict())
            self.end += 1
            if event.snapshot:
                self._snapshots[event.object_id] = event.snapshot
                self._snapshots.move_to_end(event.object_id)
            if len(self._snapshots) > MAX_SNAPSHOTS:
                self._snapshots.popitem(last=False)

    def since(self, place: int) -> tuple[list[dict[str, Any]], int]:
        """The events after `place` that are still held, and the place to ask from next."""
        with self._lock:
            return list(islice(reversed(self._events), self.end - place))[::-1], self.end

    def snapshot(self, object_id: str) -> bytes | None:
        return self._snapshots.get(object_id)
