"""The filters that the routes of the history share."""

import math
from contextlib import suppress
from functools import partial

from aiohttp import web

from tiledet.daemon.cameras.renames import follow_renames
from tiledet.daemon.cameras.state import Kind
from tiledet.daemon.hub import Hub
from tiledet.daemon.outputs.history import Cursor, Query
from tiledet.daemon.refusal import RefusalError
from tiledet.labels import group_of

LATEST_TIME = 1e11  # a larger number is in milliseconds


def parse_query(hub: Hub, request: web.Request, default_limit: int = 1, max_limit: int = 1) -> Query:
    """An empty value, as a form sends it, chooses nothing."""
    camera, zone, line, label, limit = (
        request.query.get(key) or None for key in ("camera", "zone", "line", "label", "limit")
    )
    if limit and not (limit.isdecimal() and len(limit) < 20 and int(limit)):
        raise RefusalError(400, f"limit is a whole number from 1 to {max_limit}.")
    cameras = [each for each in hub.cameras.values() if camera in (None, each.name)]
    asked: dict[Kind, str | None] = {"zones": zone, "lines": line}
    return Query(
        camera=camera,
        zone=zone,
        line=line,
        labels=[label, *(name for name in hub.detector.names if group_of(name) == label)] if label else [],
        after=parse_time(request, "after"),
        before=parse_time(request, "before"),
        cursor=_parse_cursor(request.query.get("cursor")),
        limit=min(int(limit or default_limit), max_limit),  # the cursor leads to the rest
        name_today=partial(name_today, hub),
        has_renames=any(each.state.renames for each in cameras),
        by_former_name=not any(asked[kind] in each.shapes[kind] for each in cameras for kind in asked),
    )


def name_today(hub: Hub, camera: str, kind: str, name: str, timestamp: float) -> str:
    found = hub.cameras.get(camera)
    return follow_renames(found.state.renames, kind, name, timestamp) if found else name


def parse_time(request: web.Request, key: str) -> float | None:
    if not (text := request.query.get(key)):
        return None
    with suppress(ValueError):
        if abs(float(text)) < LATEST_TIME:
            return float(text)
    raise RefusalError(400, f"{key} is a Unix time in seconds, such as 1936764921.4.")


def write_cursor(cursor: Cursor) -> str:
    return f"{cursor[0]}_{cursor[1]}"


def _parse_cursor(text: str | None) -> Cursor | None:
    if not text:
        return None
    timestamp, _, number = text.partition("_")
    with suppress(ValueError):
        if math.isfinite(float(timestamp)) and 0 <= int(number) < 2**63:
            return float(timestamp), int(number)
    raise RefusalError(400, "cursor is the value that the page before gave.")
