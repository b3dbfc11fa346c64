"""The index of events. It lives in memory and is read from the recordings at each start.

So it is never stale or damaged, wears no SD card, and goes on working when the disk is full.
"""

import math
import sqlite3
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tiledet.daemon.events import Event
from tiledet.daemon.outputs.coverage import Coverage
from tiledet.labels import MOVER

MAX_EVENTS = 500_000  # about 100 MB, and more than the default limits of a recording can hold
UNRECORDED_EVENTS = 50_000  # without a recording: a day of a busy road, for its counts

_SCHEMA = """
    CREATE TABLE events (
        event_type, object_id, camera, zone, label, score,
        x1, y1, x2, y2, width, height, timestamp, duration_s, line, direction
    );
    CREATE INDEX by_time ON events (timestamp);
    CREATE INDEX by_object ON events (object_id, zone);
"""
# A departure goes by the time of its arrival, as a rename itself ends the stays under the old name.
_TODAY = """CASE WHEN :has_renames AND {0} IS NOT NULL
    THEN name_today(camera, '{0}s', {0}, timestamp - duration_s) ELSE {0} END"""
# A mover that was named later goes by that class.
_CLASS = f"""CASE label WHEN '{MOVER}' THEN coalesce(
    (SELECT label FROM events WHERE object_id = e.object_id AND label != '{MOVER}'), label) ELSE label END"""
_SERIES = f"camera, {_TODAY.format('line')}, {_TODAY.format('zone')}, direction, {_CLASS}"

Cursor = tuple[float, int]  # an event's timestamp and number, which tells it from others of the same frame


class Series(NamedTuple):
    """What is counted: a line's crossings one way, a zone's arrivals or, with neither, visits."""

    camera: str
    line: str | None
    zone: str | None
    direction: str | None
    label: str


@dataclass(frozen=True)
class Query:
    camera: str | None = None
    zone: str | None = None
    line: str | None = None
    labels: Sequence[str] = ()
    after: float | None = None  # Unix times, which are themselves left out
    before: float | None = None
    cursor: Cursor | None = None  # where the page before ended
    limit: int = 500
    # Of a camera's "zones" or "lines", the one that had a name at a time.
    name_today: Callable[[str, str, str, float], str] = lambda camera, kind, name, timestamp: name
    has_renames: bool = False  # if not, `name_today` is spared a call for each event
    by_former_name: bool = False  # `zone` and `line` also choose by the names that the events themselves have


class History:
    """Any thread may use it. `add` never waits."""

    def __init__(self, max_events: int = MAX_EVENTS) -> None:
        self.coverage = Coverage()
        self._max_events = max_events
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.executescript(_SCHEMA + "PRAGMA temp_store = MEMORY;")
        self._waiting: deque[Event] = deque(maxlen=max_events)  # for the query that is running
        self._spans: dict[Series, tuple[float, float]] = {}  # the times of its first and last event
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
            self._database.executemany(statement, keys)

    def find_events(self, query: Query) -> tuple[list[Event], Cursor | None]:
        """The newest that match, newest first, and where to go on from if there are more."""
        return self._find(query, _match_shapes(query))

    def find_arrivals(self, query: Query) -> tuple[list[Event], Cursor | None]:
        """As `find_events`, but one for each object. `zone` and `line` choose those that have been there."""
        has_been = "EXISTS (SELECT 1 FROM events WHERE object_id = e.object_id AND {})"
        conditions = ["zone IS NULL AND event_type = 'arrival'", *map(has_been.format, _match_shapes(query))]
        return self._find(query, conditions, _CLASS)

    def count(self, query: Query, edges: Sequence[float]) -> dict[tuple[int, Series], int]:
        """Arrivals and crossings, by the index of their interval. Those outside the `edges` are left out."""
        within = ["event_type != 'departure' AND timestamp >= :first AND timestamp < :last"]
        where, values = _choose(query, within + _match_shapes(query), _CLASS)
        statement = f"""
            SELECT count(*), find_interval(timestamp), {_SERIES} FROM events AS e INDEXED BY by_time
            WHERE {where} GROUP BY 2, 3, 4, 5, 6, 7"""
        rows = self._select(
            statement,
            values | {"first": edges[0], "last": edges[-1]},
            name_today=query.name_today,
            find_interval=lambda timestamp: bisect_right(edges, timestamp) - 1,
        )
        return {(index, Series(*series)): count for count, index, *series in rows}

    def list_series(self, query: Query) -> list[Series]:
        """All that the query's camera has had, at any time."""
        oldest = self.find_oldest_time() or 0
        with self._lock:
            spans = [each for each in self._spans.items() if query.camera in (None, each[0].camera)]
        today = (
            series._replace(
                line=series.line and query.name_today(series.camera, "lines", series.line, timestamp),
                zone=series.zone and query.name_today(series.camera, "zones", series.zone, timestamp),
            )
            for series, span in spans
            for timestamp in span
            if span[1] >= oldest
        )
        return list(dict.fromkeys(today))

    def list_object_events(self, object_id: str) -> list[Event]:
        """Oldest first."""
        rows = self._select("SELECT * FROM events WHERE object_id = ? ORDER BY rowid", [object_id])
        return [*map(_to_event, rows)]

    def find_oldest_time(self) -> float | None:
        return self._select("SELECT min(timestamp) FROM events", [])[0][0]

    def find_newest_time(self) -> float | None:
        return self._select("SELECT max(timestamp) FROM events", [])[0][0]

    def list_unfinished(self, limit: int) -> list[Event]:
        """The last event of each object that has no departure, newest first."""
        statement = """
            SELECT * FROM events WHERE rowid IN (
                SELECT max(rowid) FROM events GROUP BY object_id
                HAVING NOT max(zone IS NULL AND event_type = 'departure')
            ) ORDER BY rowid DESC LIMIT ?"""
        return [*map(_to_event, self._select(statement, [limit]))]

    def _find(
        self, query: Query, conditions: list[str], label: str = "label"
    ) -> tuple[list[Event], Cursor | None]:
        if query.cursor:
            conditions = [*conditions, "timestamp <= :at AND (timestamp < :at OR rowid < :number)"]
        where, values = _choose(query, conditions, label)
        statement = f"""
            SELECT *, rowid FROM events AS e INDEXED BY by_time WHERE {where}
            ORDER BY timestamp DESC, rowid DESC LIMIT :limit + 1"""
        at, number = query.cursor or (0, 0)
        rows = self._select(statement, values | {"at": at, "number": number}, name_today=query.name_today)
        events = [*map(_to_event, rows[: query.limit])]
        return events, (events[-1].timestamp, rows[-2][-1]) if len(rows) > query.limit else None

    def _select(self, statement: str, values: Any, **functions: Callable[..., Any]) -> list[Any]:
        with self._lock:
            for name, function in functions.items():
                self._database.create_function(name, -1, function)
            self._insert_waiting()
            return self._database.execute(statement, values).fetchall()

    def _insert_waiting(self) -> None:
        if self._waiting:
            self._insert([self._waiting.popleft() for _ in range(len(self._waiting))])

    def _insert(self, events: Iterable[Event]) -> None:
        with self._database:
            statement = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
            self._database.executemany(statement, map(self._note, events))
            statement = "DELETE FROM events WHERE rowid <= (SELECT max(rowid) FROM events) - ?"
            self._database.execute(statement, [self._max_events])

    def _note(self, event: Event) -> tuple[Any, ...]:
        """Gives its row. Finding the series in the table would take a second, each time a filter is shown."""
        if event.event_type != "departure":
            series = Series(event.camera, event.line, event.zone, event.direction, event.label)
            first, last = self._spans.get(series, (math.inf, -math.inf))
            self._spans[series] = min(first, event.timestamp), max(last, round(event.timestamp, 3))
        return _to_row(event)


def _choose(query: Query, conditions: Sequence[str], label: str = "label") -> tuple[str, dict[str, Any]]:
    """The text after WHERE, and the values that it names. `label` is the SQL for an event's class."""
    labels = {f"label{index}": each for index, each in enumerate(query.labels)}
    filters = [
        (query.camera, "camera = :camera"),
        (labels or None, f"{label} IN ({', '.join(f':{key}' for key in labels)})"),
        (query.after, "timestamp > :after"),
        (query.before, "timestamp < :before"),
    ]
    chosen = (text for value, text in filters if value is not None)
    return " AND ".join(["1", *chosen, *conditions]), vars(query) | labels


def _match_shapes(query: Query) -> list[str]:
    return [
        f"((:by_former_name AND {column} = :{column}) OR {_TODAY.format(column)} = :{column})"
        for column in ("zone", "line")
        if getattr(query, column) is not None
    ]


def _to_row(e: Event) -> tuple[Any, ...]:
    """The timestamp is rounded as in JSON, so that a client's `before` means the event that it has seen."""
    what = (e.event_type, e.object_id, e.camera, e.zone, e.label, e.score)
    return (*what, *e.box, e.width, e.height, round(e.timestamp, 3), e.duration_s, e.line, e.direction)


def _to_event(row: tuple[Any, ...]) -> Event:
    fields: Any = (*row[:6], row[6:10], *row[10:14], None, *row[14:16])  # the box has four columns
    return Event(*fields)
