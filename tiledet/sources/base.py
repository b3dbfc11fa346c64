"""What tiledet's own sources share: the user's turn, and the watch for a freeze."""

import threading
from collections.abc import Generator
from contextlib import closing

from tiledet.errors import SourceError
from tiledet.frames import Frame, Source
from tiledet.settings import SourceOptions
from tiledet.sources.frozen import FreezeWatch

RECORDING_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"})

Frames = Generator[Frame | SourceError, None, None]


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
