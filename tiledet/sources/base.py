"""What tiledet's own sources share: their options, the user's turn, and the watch for a freeze."""

import threading
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass

from tiledet.errors import SettingError, SourceError
from tiledet.frames import Frame, Source
from tiledet.settings import check_rotation
from tiledet.sources.frozen import FreezeWatch
from tiledet.sources.packets import Packet

RECORDING_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"})

Frames = Generator[Frame | SourceError, None, None]


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """The keyword arguments of `open_source`."""

    color: str = "bgr"
    transport: str = "tcp"
    loop: bool = False
    max_fps: float | None = None
    wait: bool = False
    rotate: int = 0
    idle_decode: str = "all"
    hardware_decode: str | None = None
    video_track: int | None = None
    verify_tls: bool = True
    on_packet: Callable[[Packet], object] | None = None

    def __post_init__(self) -> None:
        check_rotation(self.rotate)
        if self.transport not in ("tcp", "udp"):
            raise SettingError(f"transport is {self.transport!r}; it must be 'tcp' or 'udp'.")
        if self.max_fps is not None and not self.max_fps > 0:
            raise SettingError(f"max_fps is {self.max_fps}; it must be more than 0.")
        if self.idle_decode not in ("auto", "all", "keyframes"):
            raise SettingError(
                f"idle_decode is {self.idle_decode!r}; it must be 'auto', 'all' or 'keyframes'."
            )
        if self.hardware_decode:
            from tiledet.sources.hardware import check_hardware  # stills do without PyAV's start-up time

            check_hardware(self.hardware_decode)


class BaseSource(Source):
    def __init__(self, name: str, options: SourceOptions | None = None) -> None:
        self.name, self._options = name, options or SourceOptions()

    def frames(self, stop: threading.Event) -> Frames:
        freeze = FreezeWatch()
        with closing(self._read(stop)) as items:
            for item in items:
                if isinstance(item, Frame):
                    if self.kind == "live":
                        self.frozen_s = freeze.measure_freeze(item.picture, item.clock_s)
                    item = item.rotate(self._options.rotate)
                    (width, height), (stored_width, stored_height) = item.size_wh, item.stored_wh
                    self.pixel_aspect = width / stored_width * stored_height / height
                yield item

    def _read(self, stop: threading.Event) -> Frames:
        raise NotImplementedError
