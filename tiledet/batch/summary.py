"""What a run tells: as it goes, and at its end."""

import logging
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from tiledet.batch.searching.local import Engine
from tiledet.detector import Detector
from tiledet.errors import TiledetError
from tiledet.frames import Source
from tiledet.result import Result
from tiledet.stream import Stream

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Summary:
    """What a run found, with what it took over from an earlier one."""

    pictures: int = 0
    frames: int = 0  # of videos and cameras
    counts: Counter[str] = field(default_factory=Counter)  # objects by class; in a video each counts once
    errors: list[TiledetError] = field(default_factory=list)  # of sources that failed, wholly or in part
    written: list[Path] = field(default_factory=list)  # those of the outputs that got anything
    passed_over: dict[str, list[str]] = field(default_factory=dict)  # names, by what happened and why
    # The rest are filled for lines, zones, and the outputs from `visits` to `megadetector`.
    visits: Counter[str] = field(default_factory=Counter)  # by class
    totals: dict[str, dict[str, Counter[str]]] = field(default_factory=dict)  # by shape, direction and class
    clips_s: list[float] = field(default_factory=list)  # each clip's length
    sorted: Counter[str] = field(default_factory=Counter)  # files, by folder


class Listener:
    """Hears how a run goes, on the run's own thread."""

    def on_start(self, engine: Engine, pictures: int, pieces: int, pieces_done: int) -> None:
        """A piece is a picture, or a window of a map."""

    def on_piece(self) -> None:
        pass

    def on_progress(self, share: float) -> None:
        """Of all the video files that this run has to search."""

    def on_stream(
        self, source: Source, detector: Detector | None, stream: Stream | None
    ) -> AbstractContextManager[object]:
        """Entered for a video, a camera or a link. One that is searched elsewhere has only its source."""
        return nullcontext()

    def on_result(self, result: Result, is_recalled: bool) -> None:
        pass

    def on_error(self, error: TiledetError) -> None:
        log.warning("%s", error)
