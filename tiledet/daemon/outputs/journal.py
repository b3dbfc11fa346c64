"""The recent events and their snapshots, in memory. Readers keep their own place, so none has a queue."""

import threading
from collections import OrderedDict, deque
from itertools import islice
from typing import Any, TypeVar

from tiledet.daemon.events import Event

RECENT_EVENTS = 500  # what /api/events has always given
MAX_SNAPSHOTS = 200  # of objects, and of arrivals: some 10 MB each at most

Key = TypeVar("Key")


class Journal:
    def __init__(self) -> None:
        self.end = 0  # how many events there have ever been
        self._events: deque[dict[str, Any]] = deque(maxlen=RECENT_EVENTS)
        self._latest: OrderedDict[str, bytes] = OrderedDict()
        self._arrivals: OrderedDict[tuple[str, float], bytes] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, event: Event) -> None:
        with self._lock:
            self._events.append(event.to_dict())
            self.end += 1
            if event.snapshot:
                _keep(self._latest, event.object_id, event.snapshot)
                if event.event_type == "arrival":
                    _keep(self._arrivals, (event.object_id, round(event.timestamp, 3)), event.snapshot)

    def since(self, place: int) -> tuple[list[dict[str, Any]], int]:
        """The events after `place` that are still held, and the place to ask from next."""
        with self._lock:
            return list(islice(reversed(self._events), self.end - place))[::-1], self.end

    def get_snapshot(self, object_id: str, at: float | None = None) -> bytes | None:
        return self._latest.get(object_id) if at is None else self._arrivals.get((object_id, round(at, 3)))


def _keep(snapshots: OrderedDict[Key, bytes], key: Key, jpeg: bytes) -> None:
    snapshots[key] = jpeg
    snapshots.move_to_end(key)
    if len(snapshots) > MAX_SNAPSHOTS:
        snapshots.popitem(last=False)
