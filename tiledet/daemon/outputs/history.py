"""The index of events. It lives in memory and is read from the recordings at each start.

So it is never stale or damaged, wears no SD card, and goes on working when the disk is full.
"""

import sqlite3
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tiledet.daemon.events import Event

MAX_EVENTS = 500_000  # about 100 MB, and more than the default limits of a recording can hold

_SCHEMA = """
    CREATE TABLE events (
        event_type, object_id, camera, zone, label, score,
        x1, y1, x2, y2, width, height, timestamp, duration_s
    );
    CREATE INDEX by_time ON events (timestamp);
    CREATE INDEX by_object ON events (object_id, zone);
"""

Cursor = tuple[float, int]  # an event's timestamp and number, which tells it from others of the same frame


@dataclass(frozen=True)
class Query:
    camera: str | None = None
    zone: str | None = None
    labels: Sequence[str] = ()
    after: float | None = None  # Unix times, which are themselves left out
    before: float | None = None
    cursor: Cursor | None = None  # where the page before ended
    limit: int = 500


class History:
    """Any thread may use it. `add` never waits."""

    def __init__(self, max_events: int = MAX_EVENTS) -> None:
        self._max_events, self._count = max_events, 0
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.executescript(_SCHEMA + "PRAGMA temp_store = MEMORY;")
        self._waiting: deque[Event] = deque(maxlen=max_events)  # for the query that is running
        self._lock = threading.Lock()

    def add(self, event: Event) -> None:
        self._waiting.append(event)
        if self._lock.acquire(blocking=False):
            try:
                self._insert_waiting()
            finally:
                self._lock.release()

    def load(self, events: Iterable[Event]) -> None:
        with self._lock:
            self._insert(events)

    def remove(self, events: Iterable[Event]) -> None:
        keys = [(each.object_id, each.zone, round(each.timestamp, 3)) for each in events]
        with self._lock, self._database:
            statement = "DELETE FROM events WHERE object_id = ? AND zone IS ? AND timestamp = ?"
            self._count -= self._database.executemany(statement, keys).rowcount

    def find_events(self, query: Query) -> tuple[list[Event], Cursor | None]:
        """The newest that match, newest first, and where to go on from if there are more."""
        return self._find(query, ["zone = :zone"] if query.zone is not None else [])

    def find_arrivals(self, query: Query) -> tuple[list[Event], Cursor | None]:
        """As `find_events`, but one for each object. `zone` chooses the objects that entered it."""
        conditions = ["zone IS NULL AND event_type = 'arrival'"]
        if query.zone is not None:
            conditions.append("EXISTS (SELECT 1 FROM events WHERE object_id = e.object_id AND zone = :zone)")
        return self._find(query, conditions)

    def list_object_events(self, object_id: str) -> list[Event]:
        """Oldest first."""
        rows = self._select("SELECT * FROM events WHERE object_id = ? ORDER BY rowid", [object_id])
        return [*map(_to_event, rows)]

    def find_oldest_time(self) -> float | None:
        return self._select("SELECT min(timestamp) FROM events", [])[0][0]

    def list_unfinished(self, limit: int) -> list[Event]:
        """The last event of each object that has no departure, newest first."""
        statement = """
            SELECT * FROM events WHERE rowid IN (
                SELECT max(rowid) FROM events GROUP BY object_id
                HAVING NOT max(zone IS NULL AND event_type = 'departure')
            ) ORDER BY rowid DESC LIMIT ?"""
        return [*map(_to_event, self._select(statement, [limit]))]

    def _find(self, query: Query, conditions: list[str]) -> tuple[list[Event], Cursor | None]:
        labels = {f"label{index}": label for index, label in enumerate(query.labels)}
        filters = [
            (query.camera, "camera = :camera"),
            (labels or None, f"label IN ({', '.join(f':{key}' for key in labels)})"),
            (query.after, "timestamp > :after"),
            (query.before, "timestamp < :before"),
            (query.cursor, "timestamp <= :at AND (timestamp < :at OR rowid < :number)"),
        ]
        where = " AND ".join(["1", *(text for value, text in filters if value is not None), *conditions])
        statement = f"""
            SELECT *, rowid FROM events AS e INDEXED BY by_time WHERE {where}
            ORDER BY timestamp DESC, rowid DESC LIMIT :limit + 1"""
        at, number = query.cursor or (0, 0)
        rows = self._select(statement, vars(query) | labels | {"at": at, "number": number})
        events = [*map(_to_event, rows[: query.limit])]
        return events, (events[-1].timestamp, rows[-2][-1]) if len(rows) > query.limit else None

    def _select(self, statement: str, values: Any) -> list[Any]:
        with self._lock:
            self._insert_waiting()
            return self._database.execute(statement, values).fetchall()

    def _insert_waiting(self) -> None:
        if self._waiting:
            self._insert([self._waiting.popleft() for _ in range(len(self._waiting))])

    def _insert(self, events: Iterable[Event]) -> None:
        with self._database:
            statement = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
            self._count += self._database.executemany(statement, map(_to_row, events)).rowcount
            if (excess := self._count - self._max_events) > 0:
                oldest = "SELECT rowid FROM events ORDER BY rowid LIMIT ?"
                self._database.execute(f"DELETE FROM events WHERE rowid IN ({oldest})", [excess])
                self._count -= excess


def _to_row(e: Event) -> tuple[Any, ...]:
    """The timestamp is rounded as in JSON, so that a client's `before` means the event that it has seen."""
    what = (e.event_type, e.object_id, e.camera, e.zone, e.label, e.score)
    return (*what, *e.box, e.width, e.height, round(e.timestamp, 3), e.duration_s)


def _to_event(row: tuple[Any, ...]) -> Event:
    fields: Any = (*row[:6], row[6:10], *row[10:14])  # the box has four columns
    return Event(*fields)
