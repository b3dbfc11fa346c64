"""Annotated video, with the times and the true shape of its source."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import av

from tiledet.errors import SettingError, TiledetError
from tiledet.frames import Image, Source
from tiledet.writing.encoder import Encoder

_KINDS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}
_USUAL_FPS = 15.0  # of a camera that does not say
_LONGEST_OUTAGE_S = 2.0  # a camera's last picture is shown no longer while it is away
_LONGEST_MP4_GAP_S = 6 * 3600  # a frame's duration has 31 bits of MPEG's clock
_MOST_AVI_SLOTS = 50_000  # FFmpeg refuses to skip over 60,000 frames

log = logging.getLogger(__name__)


class VideoWriter(AbstractContextManager["VideoWriter"]):
    """Writes H.264. The first frame makes the file and sets its size."""

    def __init__(self, path: str | os.PathLike[str], fps: float | None, source: Source | None = None) -> None:
        self._path, self._fps, self._source = Path(path), fps or _USUAL_FPS, source
        if self._path.suffix.lower() not in _KINDS:
            raise SettingError(f"Cannot write a video named {path}. End its name with .mp4, .mkv or .mov.")
        self._closing = ExitStack()
        self._encoder: Encoder | None = None
        self._time_s = -1 / self._fps
        self._timestamp: float | None = None

    def write(self, image: Image, timestamp: float | None = None) -> None:
        """`timestamp` is the result's. Without it, frames follow one another at the writer's rate."""
        step_s = (
            1 / self._fps if timestamp is None or self._timestamp is None else timestamp - self._timestamp
        )
        if self._source and self._source.kind == "live":
            step_s = min(max(step_s, 0), max(_LONGEST_OUTAGE_S, 1 / self._fps))
        kind = _KINDS[self._path.suffix.lower()]
        longest_s = _MOST_AVI_SLOTS / self._fps if kind == "avi" else _LONGEST_MP4_GAP_S
        if step_s > longest_s and kind != "matroska":
            log.warning(
                "%s holds only %.0f s of a gap of %.0f s. An .mkv holds any.", self._path, longest_s, step_s
            )
            step_s = longest_s
        self._time_s, self._timestamp = self._time_s + step_s, timestamp
        with self._explaining_errors():
            self._encoder = self._encoder or self._start()
            self._encoder.write(image, self._time_s, getattr(self._source, "pixel_aspect", 1.0))
            self._file.flush()

    def close(self) -> None:
        with self._explaining_errors():
            self._closing.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(self) -> Encoder:
        # Python's file, because FFmpeg's can lose the last fragment to a full disk without a word.
        self._file = self._closing.enter_context(self._path.open("wb"))
        kind, options = _KINDS[self._path.suffix.lower()], {"flush_packets": "1"}
        if kind in ("mp4", "mov"):  # in fragments, it plays even if the process is killed
            options["movflags"] = "frag_keyframe+delay_moov+default_base_moof"
        encoder = Encoder(self._file, kind, self._fps, options)
        self._closing.callback(encoder.close)
        return encoder

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, av.FFmpegError) as error:
            with suppress(OSError, av.FFmpegError):
                self._closing.close()
            raise TiledetError(f"Cannot write {self._path}: {error.strerror}.") from None
