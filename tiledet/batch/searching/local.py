"""Searching on this machine. A cluster's workers use it too."""

import hashlib
import math
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from tiledet.batch.reading.maps import INSTALL, TIFF_SUFFIXES, drop_blank_margins, has_rasterio, read_window
from tiledet.boxes import Rect, Size
from tiledet.detector import Detector
from tiledet.errors import DeviceError, SettingError, SourceError, TiledetError
from tiledet.frames import POLL_S, Frame, Source
from tiledet.result import Detection, Result
from tiledet.sources.pictures.images import open_picture, read_frame
from tiledet.sources.pictures.metadata import Metadata, read_metadata
from tiledet.sources.urls import redact
from tiledet.wording import format_count

_WINDOWS_HELD = 2  # one is read while the other is searched
COPIED_SUFFIXES = (".jpg", ".jpeg", ".png")  # that every labelling tool opens


class Found(NamedTuple):
    """A result, with all else that the outputs need from that one reading of its source."""

    result: Result
    metadata: Metadata | None = None  # of a picture's file
    original: bytes | None = None  # the file itself, for a data set
    crops: Mapping[int, bytes] | None = None  # by object, of a frame whose pixels stayed elsewhere
    still: Result | None = None  # of a video's first frame, searched as a picture


Outcome = Found | TiledetError


class Piece(NamedTuple):
    """What is searched in one go: a picture, or one window of a map."""

    path: str
    window: Rect | None = None


class Engine(NamedTuple):
    """The model that a run uses, and where."""

    model_path: Path
    digest: str
    names: tuple[str, ...]
    input_size: Size
    devices: str


def open_detector(settings: dict[str, Any]) -> Detector:
    try:
        return Detector(**settings)
    except DeviceError as error:  # at the start it is the choice of device or model that is wrong
        raise SettingError(str(error)) from error


def describe_engine(detector: Detector) -> Engine:
    devices = [
        f"{device.name} ({format_count(device.lanes, 'thread')})"
        if device.name in ("cpu", "openvino")
        else device.name
        for device in detector.health
    ]
    path = detector.model_path
    return Engine(path, hash_file(path), detector.names, detector.input_size, ", ".join(devices))


def hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@contextmanager
def blame_source(name: str) -> Iterator[None]:
    """Whatever a decoder raises is that source's failure: not the outputs', and not the end of the run."""
    try:
        yield
    except TiledetError:
        raise
    except Exception as error:
        raise SourceError(f"Cannot search {redact(name)}: {type(error).__name__}: {error}") from error


def read_original(file: IO[bytes], path: Path, metadata: Metadata | None) -> bytes | None:
    """Its bytes, if every tool will see them as we did. Some follow EXIF's orientation, and some do not."""
    if path.suffix.lower() not in COPIED_SUFFIXES or not (metadata and metadata.is_upright):
        return None
    file.seek(0)
    return file.read()


def frame_crop(found: Detection, result: Result) -> Rect:
    """Whole pixels, inside the picture, and at least one."""
    x1, y1, x2, y2 = found.box
    left, top = min(max(int(x1), 0), result.width - 1), min(max(int(y1), 0), result.height - 1)
    right, bottom = min(math.ceil(x2), result.width), min(math.ceil(y2), result.height)
    return left, top, max(right, left + 1), max(bottom, top + 1)


def search_pieces(
    detector: Detector,
    pieces: Iterable[Piece],
    rotate: int,
    with_images: bool = False,
    with_originals: bool = False,
) -> Generator[Outcome, None, None]:
    """One outcome for each piece, in order. The next is read while the last is on the devices."""
    source = _PieceSource(detector, pieces, rotate, with_originals)
    with detector.stream(source, with_images=with_images, movers=False) as stream:
        for result in stream:
            while isinstance(reading := source.handed_over.popleft(), TiledetError):
                yield reading
            piece, metadata, original = reading
            if piece.window:
                result = replace(result, image=None)
                source.room.release()
            yield Found(result, metadata, original)
    yield from (error for error in source.handed_over if isinstance(error, TiledetError))


class _PieceSource(Source):
    name = "pictures"
    kind = "stills"

    def __init__(
        self, detector: Detector, pieces: Iterable[Piece], rotate: int, with_originals: bool
    ) -> None:
        self._detector, self._pieces, self._rotate = detector, pieces, rotate
        self._with_originals = with_originals
        # Keeps errors in their places among results.
        self.handed_over: deque[tuple[Piece, Metadata | None, bytes | None] | TiledetError] = deque()
        self.room = threading.Semaphore(_WINDOWS_HELD)

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        for piece in self._pieces:
            while piece.window and not stop.is_set() and not self.room.acquire(timeout=POLL_S):
                pass
            if stop.is_set():
                return
            try:
                with blame_source(piece.path):
                    frame, metadata, original = self._read(piece)
            except TiledetError as error:
                self.handed_over.append(type(error)(str(error)))  # a traceback would keep the pixels alive
                if piece.window:
                    self.room.release()
            else:
                self.handed_over.append((piece, metadata, original))
                yield frame
                del frame

    def _read(self, piece: Piece) -> tuple[Frame, Metadata | None, bytes | None]:
        metadata = original = None
        if piece.window:
            frame = _read_map_window(piece.path, piece.window)
        else:
            with open_picture(piece.path) as file:
                frame, metadata = _read_picture(file, piece.path), read_metadata(file)
                original = read_original(file, Path(piece.path), metadata) if self._with_originals else None
        frame = frame.rotate(self._rotate)
        try:
            self._detector.plan(*frame.size_wh)  # inside the stream, its refusal would end all the others too
        except SettingError as error:
            raise SettingError(f"Cannot search {piece.path}. {error}") from None
        return frame, metadata, original


def _read_picture(file: IO[bytes], path: str) -> Frame:
    try:
        return read_frame(file, path)
    except SourceError as error:
        if Path(path).suffix.lower() in TIFF_SUFFIXES and not has_rasterio():
            raise SourceError(f"{error} To read a map of any size or kind, {INSTALL}.") from None
        raise


def _read_map_window(path: str, window: Rect) -> Frame:
    image, opaque = read_window(path, window)
    drop_blank_margins(image, opaque)
    if not opaque.any():  # spares the planner a look at each of its tiles
        return Frame(np.zeros((1, 1, 3), np.uint8), path, opaque=np.zeros((1, 1), bool))
    return Frame(image, path, opaque=None if opaque.all() else opaque)
