"""An HTTP source is what its answer says: a picture, a recording or a camera, whatever its address."""

import io
import itertools
import threading
from collections.abc import Iterator
from contextlib import closing
from typing import Literal

from tiledet.errors import SourceError
from tiledet.frames import Source
from tiledet.settings import SourceOptions
from tiledet.sources import deadlines, reasons, urls
from tiledet.sources.base import RECORDING_SUFFIXES, BaseSource, Frames
from tiledet.sources.cameras import open_camera
from tiledet.sources.http import client, pictures
from tiledet.sources.pictures import decoders, images


def open_link(url: str, options: SourceOptions) -> Source:
    name = urls.redact(url)
    try:
        address, answer = _log_in(url, options)
    except SourceError as error:
        # With no answer, the address is all there is to go by.
        if options.wait:
            return open_camera(url, options)
        suffix = urls.read_suffix(url)
        failure = SourceError(f"Cannot read {name}: {error}.")
        if suffix in RECORDING_SUFFIXES:
            raise failure from None
        return DeadLink(name, failure, "stills" if suffix in decoders.SUFFIXES else "live")
    if answer.kind == "picture":
        return WebPicture(name, answer, options)
    answer.close()  # a small camera serves one client at a time
    if answer.kind == "recording":
        from tiledet.sources.decoding.video_file import VideoFile  # pictures do without PyAV's start-up time

        video = VideoFile(address, options)
        if answer.length or video.has_duration:  # or it is an endless MP4, as restreamers send
            return video
    return open_camera(url, options)


def _log_in(url: str, options: SourceOptions) -> tuple[str, client.Answer]:
    first, *others = urls.spellings(url)
    try:
        return first, client.Client(first, options.verify_tls, deadlines.OPEN_TIMEOUT_S).ask()
    except SourceError as error:
        if str(error) != reasons.REFUSED_LOGIN or not others:
            raise
    return others[0], client.Client(others[0], options.verify_tls, deadlines.OPEN_TIMEOUT_S).ask()


class DeadLink(BaseSource):
    """Its error comes with its frames, as a missing picture's or camera's does."""

    def __init__(self, name: str, error: SourceError, kind: Literal["stills", "live"]) -> None:
        super().__init__(name)
        self.kind, self._error = kind, error

    def _read(self, stop: threading.Event) -> Frames:
        if self.kind == "live":
            raise self._error
        yield self._error


class WebPicture(BaseSource):
    """One picture, from an answer that has begun."""

    kind = "stills"
    length = 1

    def __init__(self, name: str, answer: client.Answer, options: SourceOptions) -> None:
        super().__init__(name, options)
        self._answer = answer

    def _read(self, stop: threading.Event) -> Frames:
        try:
            encoded = self._download(stop)
            if not stop.is_set():
                yield images.read_frame(encoded, self.name)
        except SourceError as error:
            yield error

    def _download(self, stop: threading.Event) -> io.BytesIO:
        encoded, answer = io.BytesIO(), self._answer
        chunks: Iterator[bytes] = itertools.takewhile(lambda _: not stop.is_set(), answer.read_chunks())
        try:
            with closing(answer):
                if answer.is_jpeg_or_png and answer.length is None:  # such a camera may never hang up
                    chunks, searched = itertools.tee(chunks)  # or may hang up in place of an end marker
                    if picture := next(pictures.split_pictures(searched), None):
                        return io.BytesIO(picture)
                for chunk in chunks:
                    encoded.write(chunk)
                    if max(encoded.tell(), answer.length or 0) > pictures.MAX_BYTES:
                        raise SourceError(f"it is over {pictures.MAX_BYTES // 10**6} MB. Download it first")
        except SourceError as error:
            raise SourceError(f"Cannot read {self.name}: {error}.") from None
        return encoded
