"""A visit's clip: which span of its camera's video it is, whether that is kept, and sending it."""

import asyncio
import math
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from aiohttp import web

from tiledet.daemon.events import OBJECT_ID, Event
from tiledet.daemon.hub import Hub
from tiledet.daemon.names import slug
from tiledet.daemon.outputs.clips import DRIFT_S
from tiledet.daemon.outputs.preroll import BREAK_S, LEAD_S, STAY_S, Span, is_last
from tiledet.daemon.problems import RefusalError
from tiledet.daemon.web.clip_cache import CLIP_CACHE, Clip
from tiledet.daemon.web.routing import Routes, allow
from tiledet.errors import SourceError
from tiledet.files import name_cause
from tiledet.writing.clips import COPIED

SETTLING_S = BREAK_S + 2  # the longest from a visit's end until its last frame is on the disk
POLL_S = 0.1
CHUNK_BYTES = 262_144  # so that a hop to a thread for each costs little
PAUSE_S = 120.0  # for which a player that has enough may stop reading. Cut off, it asks for the rest

routes = Routes()


def has_clip(hub: Hub, events: list[Event]) -> bool:
    """Whether the clip of the object with these events is finished, and kept."""
    if hub.recorder is None or not events or _is_growing(hub, events):
        return False
    archive, first = hub.recorder.archive, events[0]
    # What retention has left of a clip may begin after its visitor had gone.
    seen_s = min([STAY_S, *(event.duration_s for event in events if is_last(event))])
    appeared_s = first.timestamp - LEAD_S / 2  # and a kill may have cut it off just before the arrival
    pieces = archive.footage.find(slug(first.camera), appeared_s, first.timestamp + seen_s + DRIFT_S)
    return any(Path(each.path).exists() for each in pieces) or bool(archive.find_whole_clip(first.object_id))


@routes.add("GET", "/api/objects/{id}/clip.mp4")
async def get_clip(hub: Hub, request: web.Request) -> web.StreamResponse:
    copy = frozenset((request.query.get("copy") or "h264").split(",")) - {"none"}
    if not copy <= COPIED.keys():
        raise RefusalError(400, f"copy is none, or those of {','.join(COPIED)} that you can play.")
    allow(request, math.inf)  # joining ends by itself, or when its client leaves
    try:
        file = await _open(hub, request, copy)
    except SourceError as error:
        raise RefusalError(404, str(error)) from None
    except OSError as error:
        cause = name_cause(error)
        raise RefusalError(507, f"Cannot join the clip in {tempfile.gettempdir()}: {cause}.") from None
    with file:
        return await _send(request, file)


async def _open(hub: Hub, request: web.Request, copy: frozenset[str]) -> IO[bytes]:
    object_id = request.match_info["id"]
    if hub.recorder and OBJECT_ID.fullmatch(object_id):
        if path := await asyncio.to_thread(hub.recorder.archive.find_whole_clip, object_id):
            with suppress(OSError):
                return await asyncio.to_thread(lambda: path.open("rb"))
        events = await _wait_for_end(hub, object_id)
        if await asyncio.to_thread(has_clip, hub, events):
            clip = Clip(slug(events[0].camera), _find_span(hub, events), copy)
            return await request.app[CLIP_CACHE].open(
                hub.recorder.archive.footage, clip, lambda: request.transport is not None
            )
    if hub.clips:
        raise RefusalError(404, "No clip of that object is kept. One is ready when its visit is over.")
    raise RefusalError(404, "No clips are kept: set clips = true under [record].")


async def _wait_for_end(hub: Hub, object_id: str) -> list[Event]:
    """Its events. Whoever asks as soon as the visit is over should not be too early."""
    events = await asyncio.to_thread(hub.history.list_object_events, object_id)
    camera = hub.cameras.get(events[0].camera) if events else None
    if camera and (camera.view is None or any(map(is_last, events))):
        deadline = time.monotonic() + SETTLING_S
        while _is_growing(hub, events) and time.monotonic() < deadline:
            await asyncio.sleep(POLL_S)
    return events


async def _send(request: web.Request, file: IO[bytes]) -> web.StreamResponse:
    """The range that is asked for. aiohttp's own `FileResponse` needs a file with a name."""
    size = os.fstat(file.fileno()).st_size
    try:
        start, stop, _ = request.http_range.indices(size)
    except ValueError:
        start = stop = size
    if start >= stop:
        return web.Response(status=416, headers={"Content-Range": f"bytes */{size}"})
    response = web.StreamResponse(headers={"Content-Type": "video/mp4", "Accept-Ranges": "bytes"})
    response.content_length = stop - start
    if "Range" in request.headers:
        response.set_status(206)
        response.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
    with suppress(ConnectionError):
        await response.prepare(request)
        for at in range(start, stop, CHUNK_BYTES) if request.method == "GET" else ():
            allow(request, PAUSE_S)
            count = min(CHUNK_BYTES, stop - at)
            await response.write(await asyncio.to_thread(os.pread, file.fileno(), count, at))
    return response


def _find_span(hub: Hub, events: list[Event]) -> Span:
    camera = hub.cameras.get(events[0].camera)
    span = Span.round_arrival(events[0].timestamp, camera.config.arrive_after_s if camera else 0.0)
    for event in events[1:]:
        span = span.follow(event, event.timestamp)
    return span


def _is_growing(hub: Hub, events: list[Event]) -> bool:
    return hub.clips is not None and hub.clips.is_growing(events[0].camera, events[0].object_id)
