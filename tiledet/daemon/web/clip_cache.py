"""Clips that are joined from their segments on request, and kept briefly, as a player asks in ranges."""

import asyncio
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import IO, NamedTuple

from aiohttp import web

from tiledet.daemon.outputs.footage import Footage
from tiledet.daemon.outputs.preroll import Span
from tiledet.errors import SourceError
from tiledet.sources.packets import Packet
from tiledet.writing.clips import write_clip

MAX_KEPT = 4  # one for each person who is looking
KEPT_S = 120.0  # since the last request. The temporary folder may be in memory
SWEEP_S = 15.0  # before a clip, for the key frame from which intra refresh has made the picture whole


class Clip(NamedTuple):
    camera: str  # as in file names
    span: Span
    copy: frozenset[str]  # the codecs that need no encoding


class ClipCache:
    """For the server's event loop. Its files have no name, so that not even a kill leaves one behind."""

    def __init__(self) -> None:
        self._kept: dict[Clip, tuple[IO[bytes], asyncio.TimerHandle]] = {}  # the last was asked for last
        self._joining = asyncio.Lock()  # one at a time, so that encoding takes no more from the cameras

    async def open(self, footage: Footage, clip: Clip, is_awaited: Callable[[], bool]) -> IO[bytes]:
        """The caller closes it. Raises `SourceError` and `OSError`."""
        if clip not in self._kept:
            async with self._joining:
                if clip not in self._kept:
                    return self._keep(clip, await asyncio.to_thread(_join, footage, clip, is_awaited))
        file, timer = self._kept.pop(clip)
        timer.cancel()
        return self._keep(clip, file)

    def close(self) -> None:
        for clip in list(self._kept):
            self._forget(clip)

    def _keep(self, clip: Clip, file: IO[bytes]) -> IO[bytes]:
        self._kept[clip] = file, asyncio.get_running_loop().call_later(KEPT_S, self._forget, clip)
        if len(self._kept) > MAX_KEPT:
            self._forget(next(iter(self._kept)))
        return os.fdopen(os.dup(file.fileno()), "rb")

    def _forget(self, clip: Clip) -> None:
        file, timer = self._kept.pop(clip)
        timer.cancel()
        file.close()


CLIP_CACHE = web.AppKey("clip_cache", ClipCache)


def _join(footage: Footage, clip: Clip, is_awaited: Callable[[], bool]) -> IO[bytes]:
    pieces = footage.find(clip.camera, clip.span.start_s - SWEEP_S, clip.span.end_s)

    def read_packets() -> Iterator[Packet]:
        for packet in footage.read(pieces):
            if not is_awaited():
                raise SourceError("Nobody waits for the clip.")
            yield packet

    with ExitStack() as unless_done:
        file = unless_done.enter_context(tempfile.TemporaryFile())
        write_clip(read_packets, file, clip.span.start_s, clip.span.end_s, clip.copy)
        file.flush()
        unless_done.pop_all()
    return file
