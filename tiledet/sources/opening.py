"""From whatever the user names to a source of frames."""

import itertools
import math
import os
import re
import threading
from collections.abc import Callable, Collection, Iterable, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import PIL.Image

from tiledet.errors import SettingError, SourceError
from tiledet.frames import Frame, Source
from tiledet.settings import SourceOptions
from tiledet.sources import cameras, urls
from tiledet.sources.base import RECORDING_SUFFIXES, BaseSource, Frames
from tiledet.sources.pictures import decoders, images
from tiledet.sources.pictures.arrays import check_color
from tiledet.sources.pictures.depth import Scale
from tiledet.sources.rate_limit import NOMINAL_FPS, RateLimit

VIDEO_SUFFIXES = RECORDING_SUFFIXES | {".mjpeg", ".mjpg"}  # the last two start like a JPEG


def open_source(source: Any, options: SourceOptions | None = None, **changes: Any) -> Source:
    """A picture, folder, video, camera or URL, or an iterable of picture paths or of arrays.

    An HTTP address is asked at once what it is, unless `loop` makes it a camera. Other cameras connect only
    when their frames are asked for. If that first attempt fails it raises, unless `wait` is set; later it
    reconnects for ever. `on_packet` is called on the thread that reads it. A `Source` is returned as it is.
    """
    if isinstance(source, Source):
        return source
    options = replace(options or SourceOptions(), **changes)
    options = replace(options, color=check_color(options.color))
    if options.hardware_decode:
        from tiledet.sources.hardware import check_hardware  # stills do without PyAV's start-up time

        check_hardware(options.hardware_decode)
    if isinstance(source, str):
        source = without_file_scheme(source)
    if _is_link(source) and not options.loop:
        from tiledet.sources.links import open_link  # files do without the start-up time of HTTP and TLS

        return open_link(source, options)
    if cameras.is_camera(source):
        return cameras.open_camera(source, options)
    if isinstance(source, str | os.PathLike):
        return _open_path(os.fspath(source), options)
    if isinstance(source, bytes | bytearray | PIL.Image.Image) or getattr(source, "ndim", 4) < 4:
        return Stills("image", [source], 1, options)
    if not isinstance(source, Iterable):
        raise SettingError(
            f"{type(source).__name__} is not a source. "
            "Give a path, a URL, a camera number, or an iterable of paths or arrays."
        )
    return _open_iterable(source, options)


def without_file_scheme(source: str) -> str:
    return unquote(source.removeprefix("file://")) if source.startswith("file://") else source


def pictures_in(
    folder: str | os.PathLike[str],
    recursive: bool = False,
    on_error: Callable[[SourceError], object] | None = None,
    on_other: Callable[[Path], object] = lambda path: None,
    also: Collection[str] = (),
) -> list[Path]:
    """A folder's pictures, with 2.jpg before 10.jpg, and then those of its subfolders if `recursive`.

    Hidden names (macOS's ._a.jpg) are left out. `on_error` takes the error of each unreadable folder, and
    `on_other` each file or folder that is left out. Files with a suffix in `also` are listed too.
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
        names = {*folders, *files} if is_new else set()
        folders[:] = _sort_visible(folders) if recursive and is_new else []
        found = [
            name
            for name in _sort_visible(files)
            if is_new and _is_named_like_picture(Path(parent, name), also)
        ]
        pictures += (Path(parent, name) for name in found)
        for name in sorted(names - {*folders, *found}):
            on_other(Path(parent, name))
    return pictures


def _is_named_like_picture(path: Path, also: Collection[str]) -> bool:
    """A .hdr file is a Radiance picture, or the text that describes a scientific camera's raw file."""
    suffix = path.suffix.lower()
    return suffix in decoders.SUFFIXES or suffix in also or (suffix == ".hdr" and images.holds_picture(path))


def is_picture(source: str | os.PathLike[str]) -> bool:
    """Whether this is the file of a still, rather than a video, folder or camera."""
    path = Path(source)
    if cameras.is_camera(source) or not os.path.isfile(path):  # noqa: PTH113, as Path's raises on long names
        return False
    suffix = path.suffix.lower()
    return suffix in decoders.SUFFIXES or (suffix not in VIDEO_SUFFIXES and images.holds_picture(path))


def is_web_picture(source: str) -> bool:
    """A guess from the address alone. Only an opened source's `kind` is sure."""
    return _is_link(source) and urls.read_suffix(source) in decoders.SUFFIXES


class Stills(BaseSource):
    """Unrelated pictures."""

    kind = "stills"

    def __init__(
        self, name: str, pictures: Iterable[Any], length: int | None, options: SourceOptions | None = None
    ) -> None:
        super().__init__(name, options)
        self.length, self._pictures = length, pictures

    def _read(self, stop: threading.Event) -> Frames:
        for picture in self._pictures:
            if stop.is_set():
                return
            name = os.fspath(picture) if isinstance(picture, str | os.PathLike) else self.name
            try:
                yield images.read_frame(picture, name, self._options.color)
            except SourceError as error:
                yield error


class Arrays(BaseSource):
    """The caller's frames, taken as a video."""

    kind = "video"

    def __init__(self, arrays: Iterable[Any], length: int | None, options: SourceOptions) -> None:
        super().__init__("frames", options)
        self.fps = min(NOMINAL_FPS, options.max_fps or math.inf)
        self.length = length and math.ceil(length * self.fps / NOMINAL_FPS)
        self._arrays = arrays

    def _read(self, stop: threading.Event) -> Frames:
        limit, scale = RateLimit(self._options.max_fps), Scale()
        for index, array in enumerate(self._arrays):
            if stop.is_set():
                return
            time_s = index / NOMINAL_FPS
            if limit.admits(time_s):
                image = images.read_image(array, self._options.color, scale=scale)
                if image is array or not image.flags.owndata:  # a generator may reuse its buffer
                    image = np.array(image)
                yield Frame(image, self.name, index, time_s, time_s)


def _is_link(source: Any) -> bool:
    return isinstance(source, str) and urls.is_url(source) and urls.split(source).scheme in ("http", "https")


def _open_path(name: str, options: SourceOptions) -> Source:
    path = Path(name)
    try:
        size = os.stat(name).st_size  # noqa: PTH116, as Path("") is the current folder
    except OSError as error:
        raise SourceError(f"Cannot read {urls.redact(name) or repr(name)}: {error.strerror}.") from None
    if path.is_dir():
        if not (pictures := pictures_in(path)):
            has_folders = any(inner.is_dir() for inner in path.iterdir())
            remedy = "Add --recursive to search its subfolders." if has_folders else "Name each video."
            raise SourceError(f"The folder {name} holds no pictures. {remedy}")
        return Stills(name, pictures, len(pictures), options)
    if is_picture(name):
        return Stills(name, [name], 1, options)
    if not path.is_file():
        raise SourceError(f"Cannot read {name}: it is not a file, folder or camera.")
    if not size:
        raise SourceError(f"Cannot read {name}: it is empty.")
    from tiledet.sources.decoding.video_file import VideoFile  # stills do without PyAV's start-up time

    return VideoFile(name, options)


def _open_iterable(source: Iterable[Any], options: SourceOptions) -> Source:
    length = len(source) if isinstance(source, Sized) else None
    rest = iter(source)
    first = list(itertools.islice(rest, 1))
    items = itertools.chain(first, rest)
    if not first or isinstance(first[0], str | os.PathLike):
        return Stills("pictures", items, length, options)
    return Arrays(items, length, options)


def _sort_visible(names: Iterable[str]) -> list[str]:
    def natural_order(name: str) -> tuple[list[str | int], str]:
        parts = re.split(r"(\d+)", name.casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], name

    return sorted((name for name in names if not name.startswith(".")), key=natural_order)
