"""The recent events and their snapshots, in memory. Readers keep their own place, so none has a queue."""

import threading
from collections import OrderedDict, deque
from itertools import islice
from typing import Any

from tiledet.daemon.events import Event

RECENT_EVENTS = 500  # what /api/events has always given
MAX_SNAPSHOTS = 400  # an object's latest and that of each of its arrivals: some 20 MB at most


class Journal:
    def __init__(self) -> None:
        self.end = 0  # how many events there have ever been
        self._events: deque[dict[str, Any]] = deque(maxlen=RECENT_EVENTS)
        self._snapshots: OrderedDict[tuple[str, float | None], bytes] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, event: Event) -> None:
        with self._lock:
            self._events.append(event.to_dict())
            self.end += 1
            if event.snapshot:
                self._keep((event.object_id, None), event.snapshot)
                if event.event_type == "arrival":
                    self._keep((event.object_id, round(event.timestamp, 3)), event.snapshot)

    def since(self, place: int) -> tuple[list[dict[str, Any]], int]:
        """The events after `place` that are still held, and the place to ask from next."""
        with self._lock:
            return list(islice(reversed(self._events), self.end - place))[::-1], self.end

    def get_snapshot(self, object_id: str, at: float | None = None) -> bytes | None:
        return self._snapshots.get((object_id, at and round(at, 3)))

    def _keep(self, key: tuple[str, float | None], jpeg: bytes) -> None:
        self._snapshots[key] = jpeg
        self._snapshots.move_to_end(key)
        if len(self._snapshots) > MAX_SNAPSHOTS:
            self._snapshots.popitem(last=False)
