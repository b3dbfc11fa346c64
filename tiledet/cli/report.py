"""What the user reads: JSON lines or a short summary, and progress on a terminal."""

import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
from tqdm import tqdm

from tiledet.batch.searching import local
from tiledet.batch.summary import Listener, Summary
from tiledet.cli import complain
from tiledet.detector import Detector
from tiledet.errors import TiledetError
from tiledet.frames import Source
from tiledet.result import Result
from tiledet.stream import Stream
from tiledet.wording import format_count

_LISTED = 12  # objects of a lone picture: with its other lines they fit any terminal
_LOG_EVERY_S = 60.0  # progress as a line, where there is no terminal for a bar
_PROGRESS = "{percentage:3.0f}% of the video searched |{bar}| {elapsed} so far, {remaining} left"


class Report(Listener):
    """A line for each picture, for each video and for each change before a camera, or else JSON."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._heading = ""  # said with the first result, so that a run that fails at once says only why
        self._bar: tqdm[Any] | None = None
        self._progress: _Progress | None = None
        self._video: _VideoReport | None = None
        self._is_alone = False
        self._started_s = self._last_s = time.monotonic()

    def on_start(self, engine: local.Engine, pictures: int, pieces: int, pieces_done: int) -> None:
        self._heading, self._is_alone = format_engine(engine), pictures <= 1
        unit = "picture" if pieces == pictures else "part"
        if pieces_done:
            _say(f"Resuming: {pieces_done:,} of {format_count(pieces, unit)} done.", err=True)
        if pieces > 1:
            self._bar = _open_bar(pieces, unit=unit, initial=pieces_done)
        self._started_s = self._last_s = time.monotonic()

    def on_piece(self) -> None:
        if self._bar is not None:
            self._bar.update()

    def on_progress(self, share: float) -> None:
        self._progress = self._progress or _Progress()
        self._progress.show(share)

    @contextmanager
    def on_stream(self, source: Source, detector: Detector | None, stream: Stream | None) -> Iterator[None]:
        has_progress = bool(source.length) and os.path.isfile(source.name)  # noqa: PTH113
        with _open_bar(source.length, not has_progress, unit="frame") as bar:
            self._video = video = _VideoReport(detector, source, bar)
            try:
                yield
            finally:
                self._video, self._last_s = None, time.monotonic()
                if video.frames and not self._as_json:
                    _say(video.summarise(stream))

    def on_result(self, result: Result, is_recalled: bool) -> None:
        if self._heading:
            _say(self._heading, err=True)
            self._heading = ""
        lines = []
        if self._video and result.track_ids is not None:
            lines = self._video.add(result)
        elif not is_recalled:
            took_s, self._last_s = time.monotonic() - self._last_s, time.monotonic()
            cost = f"{format_count(result.inferences, 'tile')}, {took_s:.2f} s"
            lines = [f"{result.source}: {_format_found(result)} ({cost})"]
            lines += _list_objects(result) if self._is_alone else []
        for line in [result.to_json()] if self._as_json else lines:
            _say(line)

    def on_error(self, error: TiledetError) -> None:
        with tqdm.external_write_mode(sys.stderr):
            complain(error)

    def close(self) -> None:
        if self._bar is not None:
            _close_bar(self._bar)
        if self._progress:
            self._progress.close()

    def summarise(self, summary: Summary) -> None:
        if summary.pictures > 1:
            frames = f" and {format_count(summary.frames, 'frame')}" * bool(summary.frames)
            errors = f"; {format_count(len(summary.errors), 'error')}, named above" * bool(summary.errors)
            searched = f"{format_count(summary.pictures, 'picture')}{frames}"
            took_s = time.monotonic() - self._started_s
            _say(f"{searched} in {took_s:.1f} s: {_format_counts(summary.counts)}{errors}", err=self._as_json)
        self.tell_answers(summary)
        for path in () if self._as_json else summary.written:
            _say(f"Wrote {path}")

    def tell_answers(self, summary: Summary) -> None:
        for line in _list_answers(summary) if summary.pictures or summary.frames else ():
            _say(line, err=self._as_json)


class _Progress:
    """Through all the video files of a run: a bar on a terminal, and otherwise a line now and then."""

    def __init__(self) -> None:
        self._bar = _open_bar(1, bar_format=_PROGRESS, miniters=0, smoothing=0)
        self._started_s = self._told_s = time.monotonic()

    def show(self, share: float) -> None:
        self._bar.update(share - self._bar.n)
        if self._bar.disable and share and (now_s := time.monotonic()) - self._told_s >= _LOG_EVERY_S:
            self._told_s, left_s = now_s, (now_s - self._started_s) * (1 - share) / share
            _say(f"{share:.0%} of the video searched, {tqdm.format_interval(left_s)} left", err=True)

    def close(self) -> None:
        _close_bar(self._bar)


class _VideoReport:
    def __init__(self, detector: Detector | None, source: Source, bar: "tqdm[Any]") -> None:
        self._detector, self._source, self._bar = detector, source, bar
        self.frames = self._inferences = 0
        self._class_ids: dict[int, int] = {}  # by track
        self._names: Sequence[str] = ()
        self._in_view = ""
        self._started_s = time.monotonic()

    def add(self, result: Result) -> list[str]:
        """The lines for this frame."""
        if self._detector and not self.frames:
            tiles = format_count(len(self._detector.plan(result.width, result.height).sheets), "tile")
            rate = sum(device.inferences_per_s for device in self._detector.health)
            size = f"{self._source.name}: {result.width} x {result.height}"
            _say(f"{size}, {tiles} to a full scan, about {rate:.0f} inferences a second", err=True)
        self._bar.update()
        self.frames += 1
        self._inferences += result.inferences
        if result.track_ids is not None:  # from the arrays, as a quiet frame has little time to spare
            self._class_ids.update(zip(result.track_ids.tolist(), result.class_ids.tolist(), strict=True))
        self._names = result.names
        if self._source.kind != "live" or (in_view := _format_found(result)) == self._in_view:
            return []
        self._in_view = in_view
        return [f"{time.strftime('%H:%M:%S')} {result.source}: {in_view}"]

    def summarise(self, stream: Stream | None) -> str:
        facts = [
            format_count(self.frames, "frame"),
            f"{self._inferences / self.frames:.2f} inferences a frame",
        ]
        if stream:  # one that was searched elsewhere has waited for its turn
            facts.append(f"{self.frames / (time.monotonic() - self._started_s):.1f} fps")
        if stream and self._source.kind == "live":
            facts.append(f"{stream.status.dropped_frames + stream.status.dropped_results:,} dropped")
        tracked = _format_counts(Counter(self._names[class_id] for class_id in self._class_ids.values()))
        return f"{self._source.name}: tracked {tracked} ({', '.join(facts)})"


def _open_bar(total: int | None, is_wanted: bool = True, **options: Any) -> "tqdm[Any]":
    """Shown only on a terminal, and only once the work has taken a second."""
    columns, rows = shutil.get_terminal_size()  # tqdm shows nothing on a serial console, which has no size
    usual: dict[str, Any] = {"smoothing": 0.05, "ncols": (columns or 80) - 1, "nrows": rows or 24}
    return tqdm(total=total, delay=1, leave=False, disable=None if is_wanted else True, **usual | options)


def _close_bar(bar: "tqdm[Any]") -> None:
    bar.clear()  # a line that is printed draws it, even before its delay is over
    bar.close()


def _say(line: str, *, err: bool = False) -> None:
    with tqdm.external_write_mode(sys.stdout):
        click.echo(line, err=err)


def format_engine(engine: local.Engine) -> str:
    width, height = engine.input_size
    return f"Model {engine.model_path.name} ({width} x {height}) on {engine.devices}"


def _format_found(result: Result) -> str:
    return _format_counts(Counter(found.label for found in result))


def _format_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {label}" for label, count in counts.most_common()) or "nothing"


def _list_answers(summary: Summary) -> Iterator[str]:
    if summary.visits:
        yield f"{format_count(summary.visits.total(), 'visit')}: {_format_counts(summary.visits)}"
    for name, directions in summary.totals.items():
        ways = (
            f"{counts.total():,} {direction}" + f" ({_format_counts(counts)})" * bool(counts)
            for direction, counts in directions.items()
        )
        yield f"{name}: {', '.join(ways)}"
    if summary.clips_s:
        length = tqdm.format_interval(sum(summary.clips_s))
        yield f"{format_count(len(summary.clips_s), 'clip')}, {length} in all"
    if summary.sorted:
        yield f"Sorted: {_format_counts(summary.sorted)}"


def _list_objects(result: Result) -> Iterator[str]:
    best = list(result[:_LISTED])
    width = max((len(found.label) for found in best), default=0)
    for label, _, score, (x1, y1, x2, y2), *_ in best:
        yield f"  {label:{width}}  {score:.2f}  {x2 - x1:4.0f} x {y2 - y1:<4.0f} at {x1:.0f}, {y1:.0f}"
    if len(result) > _LISTED:
        yield f"  and {len(result) - _LISTED} more; --json or --csv lists them all"
