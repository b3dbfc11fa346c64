"""The routes that answer from the history: events, visits and their pictures."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from aiohttp import web

from tiledet.daemon.events import Event
from tiledet.daemon.hub import Hub
from tiledet.daemon.outputs.history import Cursor, Query
from tiledet.daemon.outputs.journal import RECENT_EVENTS
from tiledet.daemon.problems import RefusalError
from tiledet.daemon.web.csv_answers import make_headers, wants_csv, write_heading, write_rows
from tiledet.daemon.web.queries import parse_query, parse_time, write_cursor
from tiledet.daemon.web.routes.clips import has_clip
from tiledet.daemon.web.routing import Routes, allow
from tiledet.daemon.web.visits import Visit, describe_visit, find_events, list_columns, make_row

MAX_EVENTS = 10_000  # in one answer: 3 MB
PAGE_OF_OBJECTS, MAX_OBJECTS = 50, 500  # each takes a query and a look at the disk
MAX_TABLE_ROWS = 1_000_000  # more than the history holds

routes = Routes()


@routes.add("GET", "/api/events")
def list_events(hub: Hub, request: web.Request) -> web.Response:
    events, cursor = hub.history.find_events(parse_query(hub, request, RECENT_EVENTS, MAX_EVENTS))
    response = web.json_response([event.to_dict() for event in reversed(events)])
    if cursor:
        older = request.rel_url.update_query(cursor=write_cursor(cursor))
        response.headers["Link"] = f'<{older}>; rel="next"'
    return response


@routes.add("GET", "/api/history")
def get_reach(hub: Hub, request: web.Request) -> dict[str, Any]:
    cameras = {name: hub.recorder.archive.find_reach(name) for name in hub.cameras if hub.recorder}
    return {"events_since": hub.history.find_oldest_time(), "cameras": cameras}


@routes.add("GET", "/api/objects")
async def list_visits(hub: Hub, request: web.Request) -> web.StreamResponse | dict[str, Any]:
    if wants_csv(request):
        return await _send_table(hub, request)
    query = parse_query(hub, request, PAGE_OF_OBJECTS, MAX_OBJECTS)
    visits, cursor = await asyncio.to_thread(_find_visits, hub, query, _describe)
    return {"objects": visits, "next": cursor and write_cursor(cursor)}


@routes.add("GET", "/api/objects/{id}")
def get_visit(hub: Hub, request: web.Request) -> Visit:
    return _describe(hub, find_events(hub, request.match_info["id"]))


@routes.add("GET", "/api/objects/{id}/snapshot.jpg")
def get_snapshot(hub: Hub, request: web.Request) -> web.Response:
    if jpeg := hub.read_snapshot(request.match_info["id"], parse_time(request, "at")):
        return web.Response(body=jpeg, content_type="image/jpeg")
    raise RefusalError(404, "No snapshot of that object is kept.")


async def _send_table(hub: Hub, request: web.Request) -> web.StreamResponse:
    """Every visit that matches, a page at a time, so that neither memory nor the index is held up."""
    query = parse_query(hub, request, MAX_TABLE_ROWS, MAX_TABLE_ROWS)
    named = await asyncio.to_thread(hub.history.list_series, query)
    lines = sorted({each.line for each in named if each.line})
    zones = sorted({each.zone for each in named if each.zone})
    response, cursor = web.StreamResponse(headers=make_headers("visits")), query.cursor
    with suppress(ConnectionError):
        await response.prepare(request)
        if request.method == "HEAD":
            return response
        await response.write(write_heading(list_columns(lines, zones)))
        for left in range(query.limit, 0, -MAX_OBJECTS):
            allow(request)
            page = replace(query, cursor=cursor, limit=min(left, MAX_OBJECTS))
            visits, cursor = await asyncio.to_thread(_find_visits, hub, page, describe_visit)
            await response.write(write_rows(make_row(visit, lines, zones) for visit in visits))
            if cursor is None:
                break
    return response


def _find_visits(hub: Hub, query: Query, describe: Callable[..., Visit]) -> tuple[list[Visit], Cursor | None]:
    arrivals, cursor = hub.history.find_arrivals(query)
    stories = (hub.history.list_object_events(each.object_id) or [each] for each in arrivals)
    return [describe(hub, events) for events in stories], cursor


def _describe(hub: Hub, events: list[Event]) -> Visit:
    return describe_visit(hub, events) | {"clip": has_clip(hub, events)}
