"""The answers that never end: server-sent events and MJPEG. A slow client holds up nobody."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from aiohttp import web

from tiledet.daemon.cameras.camera import Camera, View
from tiledet.daemon.cameras.reports import describe_camera
from tiledet.daemon.hub import Hub
from tiledet.life.snapshots import encode_jpeg

KINDS = ("result", "event", "cameras", "health")
STATUS_EVERY_S = 1.0
BOUNDARY = "frame"
MAX_VARIANTS = 4  # of one frame, kept for other viewers

Crop = tuple[int, int, int, int]  # x1, y1, x2, y2 in the frame's pixels
Variant = tuple[bool, int | None, Crop | None]  # with boxes or not, its width, and its part


def describe_view(view: View) -> dict[str, Any]:
    return view.result.to_dict() | {"regions": view.result.regions.round().astype(int).tolist()}


class Live:
    """All but `announce` runs in the server's loop. Nothing is encoded until a client asks for it."""

    def __init__(self, hub: Hub, loop: asyncio.AbstractEventLoop) -> None:
        self._hub, self._loop = hub, loop
        self._news = asyncio.Event()
        self._encoder = ThreadPoolExecutor(1, "tiledet-encoder")
        self._jpegs: WeakKeyDictionary[View, dict[Variant, asyncio.Future[bytes]]] = WeakKeyDictionary()

    def announce(self) -> None:
        """A camera has a new view, and perhaps events."""
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._wake)

    async def jpeg(self, camera: Camera, view: View, variant: Variant) -> bytes:
        variants = self._jpegs.setdefault(view, {})
        job = variants.get(variant)
        if job is None:
            camera.encoded_frames += 1
            job = self._loop.run_in_executor(self._encoder, _encode, view, *variant)
            if len(variants) < MAX_VARIANTS:
                variants[variant] = job
        return await job

    async def mjpeg(self, camera: Camera, variant: Variant) -> AsyncIterator[bytes]:
        """Ends when the camera goes blind, so that its last picture does not pass for a live one."""
        yield f"--{BOUNDARY}\r\n".encode()
        sent, news = None, self._news
        while view := camera.view:
            if view is sent:
                yield b""
            else:
                sent, jpeg = view, await self.jpeg(camera, view, variant)
                head = f"Content-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                yield head.encode() + jpeg + f"\r\n--{BOUNDARY}\r\n".encode()
            news = await self._after(news)

    async def events(self, kinds: Collection[str], cameras: Collection[str]) -> AsyncIterator[bytes]:
        """With no `cameras`, of all, and of those that are added later."""
        hub, place, status_at = self._hub, self._hub.journal.end, 0.0
        sent: dict[str, View] = {}
        news = self._news

        def is_wanted(camera: str) -> bool:
            return not cameras or camera in cameras

        while True:
            messages = []
            if "event" in kinds:
                events, end = hub.journal.since(place)
                if missed := end - place - len(events):
                    messages.append(_message("missed", {"events": missed}))
                messages += [_message("event", event) for event in events if is_wanted(event["camera"])]
                place = end
            if time.monotonic() >= status_at:
                status_at = time.monotonic() + STATUS_EVERY_S
                if "cameras" in kinds:
                    chosen = [describe_camera(each) for each in hub.cameras.values() if is_wanted(each.name)]
                    messages.append(_message("cameras", chosen))
                if "health" in kinds:
                    messages.append(_message("health", hub.health()))
                if not messages:
                    messages.append(b":\n\n")  # a comment, so that each end notices if the other has gone
            for name, camera in hub.cameras.items() if "result" in kinds else ():
                if is_wanted(name) and (view := camera.view) and view is not sent.get(name):
                    sent[name] = view
                    messages.append(_message("result", describe_view(view)))
            yield b"".join(messages)
            news = await self._after(news)

    def _wake(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    async def _after(self, news: asyncio.Event) -> asyncio.Event:
        """Wait for news, unless some came while the client was being served."""
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(news.wait(), STATUS_EVERY_S)
        return self._news


LIVE = web.AppKey("live", Live)


def _message(kind: str, content: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps(content, separators=(',', ':'))}\n\n".encode()


def _encode(view: View, annotated: bool, width: int | None, crop: Crop | None) -> bytes:
    assert view.result.picture
    image = view.result.draw(view.result.picture.stored) if annotated else view.result.picture.stored
    return encode_jpeg(image[crop[1] : crop[3], crop[0] : crop[2]] if crop else image, width)
