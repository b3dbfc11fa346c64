"""Counts for each interval: of visits, of entries into each zone, and of each line's crossings."""

import math
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count, islice, pairwise
from typing import Annotated, Any, get_args

from aiohttp import web
from pydantic import Field

from tiledet.daemon.hub import Hub
from tiledet.daemon.outputs.history import Series
from tiledet.daemon.problems import RefusalError
from tiledet.daemon.web.csv_answers import make_headers, wants_csv, write_heading, write_rows, write_time
from tiledet.daemon.web.queries import parse_query
from tiledet.daemon.web.routing import Routes, read_parameter
from tiledet.result import Direction

HOUR_S, DAY_S = 3600, 86400
INTERVAL = Annotated[int, Field(gt=0, le=366 * DAY_S)]
MAX_ROWS = 100_000  # in one answer, 15 MB: a month by the hour, of over a hundred classes and places
TICK_S = 0.001  # of events' timestamps
COLUMNS = ("start", "end", *Series._fields, "count", "watched_s")

routes = Routes()


@routes.add("GET", "/api/counts")
def get_counts(hub: Hub, request: web.Request) -> web.Response | dict[str, Any]:
    """Empty intervals too, but none from before the history began, of which nothing is known."""
    query, is_csv = parse_query(hub, request), wants_csv(request)
    meaning = f"a whole number of seconds up to a year, such as {HOUR_S} for hours"
    interval_s = read_parameter(request, "interval", INTERVAL, meaning) or HOUR_S
    history = hub.history
    since = history.find_oldest_time()
    now = max(time.time(), history.find_newest_time() or 0)  # the clock may have been set back
    until = min(now, math.inf if query.before is None else query.before - TICK_S)
    edges = [] if since is None else list_edges(query.after, since, until, interval_s)
    counts = history.count(query, edges) if edges else {}
    found = {series for _, series in counts}
    found |= {each._replace(direction=way) for each in found if each.line for way in get_args(Direction)}
    cameras = {name for name in hub.cameras if query.camera in (None, name)}
    cameras |= {each.camera for each in found}
    if max(1, len(found), len(cameras)) * (len(edges) - 1) > MAX_ROWS:
        raise RefusalError(
            400, f"That makes over {MAX_ROWS:,} counts: choose a longer interval, or a shorter time."
        )
    watched_s = {name: history.coverage.measure(name, edges) for name in sorted(cameras)}
    in_order = sorted(found, key=lambda series: [part or "" for part in series])
    rows = [
        (start, end, *series, counts.get((index, series), 0), watched_s[series.camera][index])
        for index, (start, end) in enumerate(pairwise(edges))
        for series in in_order
    ]
    if is_csv:
        body = write_rows((write_time(start), write_time(end), *rest) for start, end, *rest in rows)
        return web.Response(body=write_heading(COLUMNS) + body, headers=make_headers("counts"))
    return {
        "interval_s": interval_s,
        "events_since": since,
        "counts": [dict(zip(COLUMNS, row, strict=True)) for row in rows],
        "watched_s": {name: dict(zip(edges, each, strict=False)) for name, each in watched_s.items()},
    }


def list_edges(after: float | None, since: float, until: float, interval_s: int) -> list[int]:
    """The bounds of the intervals from `since` to `until`, in step with `after` or else with midnight."""
    origin = None if after is None else math.floor(round(after + TICK_S, 3))
    first = since if origin is None else max(since, origin)
    if first > until:
        return []
    if origin is None:
        origin = int(datetime.fromtimestamp(first).replace(hour=0, minute=0, second=0).timestamp())
    edges: list[int] = []
    for edge in islice(_step(origin, first, interval_s), MAX_ROWS + 3):
        if edge <= first:
            edges.clear()
        edges.append(edge)
        if edge > until:
            break
    return edges


def _step(origin: int, first: float, interval_s: int) -> Iterator[int]:
    """From about an interval before `first`. Days go by the calendar, so they may have 23 or 25 hours."""
    skipped = int((first - origin) // interval_s) - 1
    if interval_s % DAY_S or origin < 0:
        return count(origin + skipped * interval_s, interval_s)
    start = datetime.fromtimestamp(origin)
    return (int((start + timedelta(seconds=steps * interval_s)).timestamp()) for steps in count(skipped))
