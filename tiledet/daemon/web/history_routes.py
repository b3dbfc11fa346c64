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
from tiledet.daemon.refusal import RefusalError
from tiledet.daemon.web.clip_routes import has_clip
from tiledet.daemon.web.downloads import make_headers, wants_csv, write_heading, write_rows
from tiledet.daemon.web.queries import parse_query, parse_time, write_cursor
from tiledet.daemon.web.visits import Visit, describe_visit, find_events, list_columns, make_row

MAX_EVENTS = 10_000  # in one answer: 3 MB
PAGE_OF_OBJECTS, MAX_OBJECTS = 50, 500  # each takes a query and a look at the disk
MAX_TABLE_ROWS = 1_000_000  # more than the history holds


class HistoryRoutes:
    def __init__(self, hub: Hub, allow: Callable[[web.Request, float], None]) -> None:
        """`allow` gives a request's connection more time before it is cut as stalled."""
        self._hub, self._history, self._allow = hub, hub.history, allow

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/api/events", self._events),
            web.get("/api/history", self._reach),
            web.get("/api/objects", self._objects),
            web.get("/api/objects/{id}", self._object),
            web.get("/api/objects/{id}/snapshot.jpg", self._snapshot),
        ]

    async def _events(self, request: web.Request) -> web.Response:
        query = parse_query(self._hub, request, RECENT_EVENTS, MAX_EVENTS)
        events, cursor = await asyncio.to_thread(self._history.find_events, query)
        response = web.json_response([event.to_dict() for event in reversed(events)])
        if cursor:
            older = request.rel_url.update_query(cursor=write_cursor(cursor))
            response.headers["Link"] = f'<{older}>; rel="next"'
        return response

    async def _reach(self, request: web.Request) -> web.Response:
        def describe() -> dict[str, Any]:
            recorder = self._hub.recorder
            cameras = {name: recorder.archive.find_reach(name) for name in self._hub.cameras if recorder}
            return {"events_since": self._history.find_oldest_time(), "cameras": cameras}

        return web.json_response(await asyncio.to_thread(describe))

    async def _objects(self, request: web.Request) -> web.StreamResponse:
        if wants_csv(request):
            return await self._send_table(request)
        query = parse_query(self._hub, request, PAGE_OF_OBJECTS, MAX_OBJECTS)

        def find_page() -> dict[str, Any]:
            stories, cursor = self._find_stories(query)
            return {"objects": [*map(self._describe, stories)], "next": cursor and write_cursor(cursor)}

        return web.json_response(await asyncio.to_thread(find_page))

    async def _send_table(self, request: web.Request) -> web.StreamResponse:
        """Every visit that matches, a page at a time, so that neither memory nor the index is held up."""
        query = parse_query(self._hub, request, MAX_TABLE_ROWS, MAX_TABLE_ROWS)
        named = await asyncio.to_thread(self._history.list_series, query)
        lines = sorted({each.line for each in named if each.line})
        zones = sorted({each.zone for each in named if each.zone})

        def write_page(page: Query) -> tuple[bytes, Cursor | None]:
            stories, cursor = self._find_stories(page)
            return write_rows(
                make_row(describe_visit(self._hub, each), lines, zones) for each in stories
            ), cursor

        response, cursor = web.StreamResponse(headers=make_headers("visits")), query.cursor
        with suppress(ConnectionError):
            await response.prepare(request)
            if request.method == "HEAD":
                return response
            await response.write(write_heading(list_columns(lines, zones)))
            for left in range(query.limit, 0, -MAX_OBJECTS):
                self._allow(request, 0)
                page = replace(query, cursor=cursor, limit=min(left, MAX_OBJECTS))
                rows, cursor = await asyncio.to_thread(write_page, page)
                await response.write(rows)
                if cursor is None:
                    break
        return response

    async def _object(self, request: web.Request) -> web.Response:
        object_id = request.match_info["id"]
        visit = await asyncio.to_thread(lambda: self._describe(find_events(self._hub, object_id)))
        return web.json_response(visit)

    async def _snapshot(self, request: web.Request) -> web.Response:
        at = parse_time(request, "at")
        if jpeg := await asyncio.to_thread(self._hub.read_snapshot, request.match_info["id"], at):
            return web.Response(body=jpeg, content_type="image/jpeg")
        raise RefusalError(404, "No snapshot of that object is kept.")

    def _find_stories(self, query: Query) -> tuple[list[list[Event]], Cursor | None]:
        arrivals, cursor = self._history.find_arrivals(query)
        return [self._history.list_object_events(each.object_id) or [each] for each in arrivals], cursor

    def _describe(self, events: list[Event]) -> Visit:
        return describe_visit(self._hub, events) | {"clip": has_clip(self._hub, events)}
