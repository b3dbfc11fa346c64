"""From whatever the user names to a source of frames."""

import io
import itertools
import math
import os
import re
import string
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import PIL.Image

from tiledet.errors import SettingError, SourceError
from tiledet.frames import Frame, Source
from tiledet.sources import cameras, images, urls
from tiledet.sources.arrays import check_color
from tiledet.sources.capture_process import READ_TIMEOUT_S
from tiledet.sources.packets import Packet
from tiledet.sources.rate_limit import NOMINAL_FPS, RateLimit

MAX_WEB_BYTES = 200_000_000
_RECORDING_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"})
VIDEO_SUFFIXES = _RECORDING_SUFFIXES | {".mjpeg", ".mjpg"}  # the last two start like a JPEG


def open_source(
    source: Any,
    *,
    color: str = "bgr",
    transport: str = "tcp",
    loop: bool = False,
    max_fps: float | None = None,
    wait: bool = False,
    rotate: int = 0,
    idle_decode: str = "all",
    hardware_decode: str | None = None,
    verify_tls: bool = True,
    on_packet: Callable[[Packet], object] | None = None,
) -> Source:
    """A picture, folder, video, camera or URL, or an iterable of picture paths or of arrays.

    A camera connects only when its frames are asked for. If that first attempt fails it raises, unless `wait`
    is set; later it reconnects for ever. `loop` plays a video file at its own rate for ever, like a camera.
    """
    color = check_color(color)
    if transport not in ("tcp", "udp"):
        raise SettingError(f"transport is {transport!r}; it must be 'tcp' or 'udp'.")
    if max_fps is not None and not max_fps > 0:
        raise SettingError(f"max_fps is {max_fps}; it must be more than 0.")
    if isinstance(source, Source):
        return source
    if isinstance(source, str):
        source = without_file_scheme(source)
    if not loop and (suffix := _suffix_of_web_file(source)):
        return _open_web_file(source, suffix, max_fps)
    if cameras.is_camera(source):
        return cameras.open_camera(source, transport=transport, max_fps=max_fps, wait=wait, loop=loop)
    if isinstance(source, str | os.PathLike):
        return _open_path(os.fspath(source), loop, max_fps)
    if isinstance(source, bytes | bytearray | PIL.Image.Image) or getattr(source, "ndim", 4) < 4:
        return Stills("image", [source], 1, color)
    if not isinstance(source, Iterable):
        raise SettingError(
            f"{type(source).__name__} is not a source. "
            "Give a path, a URL, a camera number, or an iterable of paths or arrays."
        )
    return _open_iterable(source, color, max_fps)


def without_file_scheme(source: str) -> str:
    return unquote(source.removeprefix("file://")) if source.startswith("file://") else source


def pictures_in(
    folder: str | os.PathLike[str],
    recursive: bool = False,
    on_error: Callable[[SourceError], object] | None = None,
) -> list[Path]:
    """A folder's pictures, with 2.jpg before 10.jpg, and then those of its subfolders if `recursive`.

    Hidden names (macOS's ._a.jpg) are left out. `on_error` takes the error of each folder that cannot be read.
    """

    def report(error: OSError) -> None:
        unreadable = SourceError(f"Cannot read {error.filename}: {error.strerror}.")
        if on_error is None:
            raise unreadable from None
        on_error(unreadable)

    pictures: list[Path] = []
    visited = set()  # a link may lead back to a folder above it
    for parent, folders, files in os.walk(folder, onerror=report, followlinks=True):
        is_new = os.path.realpath(parent) not in visited
        visited.add(os.path.realpath(parent))
        folders[:] = _sort_visible(folders) if recursive and is_new else []
        paths = (Path(parent, name) for name in _sort_visible(files) if is_new)
        pictures += (path for path in paths if path.suffix.lower() in images.SUFFIXES)
    return pictures


def is_picture(source: str | os.PathLike[str]) -> bool:
    """Whether this is the file of a still, rather than a video, folder or camera."""
    path = Path(source)
    if cameras.is_camera(source) or not os.path.isfile(path):  # noqa: PTH113, as Path's raises on long names
        return False
    suffix = path.suffix.lower()
    return suffix in images.SUFFIXES or (suffix not in VIDEO_SUFFIXES and images.holds_picture(path))


def is_web_picture(source: str) -> bool:
    return _suffix_of_web_file(source) in images.SUFFIXES


class Stills(Source):
    """Unrelated pictures."""

    kind = "stills"

    def __init__(self, name: str, pictures: Iterable[Any], length: int | None, color: str = "bgr") -> None:
        self.name, self.length = name, length
        self._pictures, self._color = pictures, color

    def frames(self, stop: threading.Event) -> Iterator[Frame | SourceError]:
        for picture in self._pictures:
            if stop.is_set():
                return
            name = os.fspath(picture) if isinstance(picture, str | os.PathLike) else self.name
            try:
                yield Frame(images.read_image(picture, self._color), name)
            except SourceError as error:
                yield error


class WebPicture(Source):
    """One picture behind a link."""

    kind = "stills"
    length = 1

    def __init__(self, url: str) -> None:
        self.name = url

    def frames(self, stop: threading.Event) -> Iterator[Frame | SourceError]:
        try:
            encoded = self._fetch(stop)
            if not stop.is_set():
                yield Frame(images.read_encoded(encoded, self.name), self.name)
        except SourceError as error:
            yield error

    def _fetch(self, stop: threading.Event) -> io.BytesIO:
        from http.client import HTTPException
        from urllib.request import urlopen

        encoded = io.BytesIO()
        try:
            with urlopen(quote(self.name, safe=string.punctuation), timeout=READ_TIMEOUT_S) as reply:
                while not stop.is_set() and (chunk := reply.read1(2**20)):
                    encoded.write(chunk)
                    if encoded.tell() + (reply.length or 0) > MAX_WEB_BYTES:
                        raise ValueError(f"it is over {MAX_WEB_BYTES // 10**6} MB. Download it first")
        except (OSError, HTTPException, ValueError) as error:
            reason = getattr(error, "reason", error)
            raise SourceError(
                f"Cannot read {self.name}: {getattr(reason, 'strerror', 0) or reason}."
            ) from None
        return encoded


class Arrays(Source):
    """The caller's frames, taken as a video."""

    kind = "video"
    name = "frames"

    def __init__(self, arrays: Iterable[Any], length: int | None, color: str, max_fps: float | None) -> None:
        self.fps = min(NOMINAL_FPS, max_fps or math.inf)
        self.length = length and math.ceil(length * self.fps / NOMINAL_FPS)
        self._arrays, self._color, self._max_fps = arrays, color, max_fps

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        limit = RateLimit(self._max_fps)
        for index, array in enumerate(self._arrays):
            if stop.is_set():
                return
            time_s = index / NOMINAL_FPS
            if limit.admits(time_s):
                image = images.read_image(array, self._color)
                if image is array or not image.flags.owndata:  # a generator may reuse its buffer
                    image = np.array(image)
                yield Frame(image, self.name, index, time_s, time_s)


def _open_path(name: str, loop: bool, max_fps: float | None) -> Source:
    path = Path(name)
    try:
        size = os.stat(name).st_size  # noqa: PTH116, as Path("") is the current folder
    except OSError as error:
        raise SourceError(f"Cannot read {cameras.redact(name) or repr(name)}: {error.strerror}.") from None
    if path.is_dir():
        if not (pictures := pictures_in(path)):
            has_folders = any(inner.is_dir() for inner in path.iterdir())
            remedy = "Add --recursive to search its subfolders." if has_folders else "Name each video."
            raise SourceError(f"The folder {name} holds no pictures. {remedy}")
        return Stills(name, pictures, len(pictures))
    if is_picture(name):
        return Stills(name, [name], 1)
    if not path.is_file():
        raise SourceError(f"Cannot read {name}: it is not a file, folder or camera.")
    if not size:
        raise SourceError(f"Cannot read {name}: it is empty.")
    from tiledet.sources.video_file import VideoFile  # stills do without PyAV's start-up time

    return VideoFile(name, loop=loop, max_fps=max_fps)


def _suffix_of_web_file(source: Any) -> str | None:
    """A plain link to a picture or video is a file. With a login or a query it is more likely a camera."""
    if not isinstance(source, str) or not urls.is_url(source):
        return None
    url = urls.split(source)
    is_plain = url.scheme in ("http", "https") and url.login is None and not re.search("[?#=]", url.rest)
    suffix = Path(url.rest).suffix.lower()
    return suffix if is_plain and suffix in images.SUFFIXES | _RECORDING_SUFFIXES else None


def _open_web_file(url: str, suffix: str, max_fps: float | None) -> Source:
    if suffix in images.SUFFIXES:
        return WebPicture(url)
    from tiledet.sources.video_file import VideoFile

    return VideoFile(url, max_fps=max_fps)


def _open_iterable(source: Iterable[Any], color: str, max_fps: float | None) -> Source:
    length = len(source) if isinstance(source, Sized) else None
    rest = iter(source)
    first = list(itertools.islice(rest, 1))
    items = itertools.chain(first, rest)
    if not first or isinstance(first[0], str | os.PathLike):
        return Stills("pictures", items, length, color)
    return Arrays(items, length, color, max_fps)


def _sort_visible(names: Iterable[str]) -> list[str]:
    def natural_order(name: str) -> tuple[list[str | int], str]:
        parts = re.split(r"(\d+)", name.casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], name

    return sorted((name for name in names if not name.startswith(".")), key=natural_order)
