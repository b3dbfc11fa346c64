"""What the user reads: JSON lines or a short summary, and progress on a terminal."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from tqdm import tqdm

from tiledet.cli.catalogue import show_downloads
from tiledet.cli.options import drop_unset
from tiledet.cli.outputs import Take
from tiledet.detector import Detector
from tiledet.errors import DeviceError, SettingError
from tiledet.frames import Source
from tiledet.result import Result
from tiledet.stream import Status, Stream

_LISTED = 12


def open_detector(options: dict[str, Any]) -> Detector:
    show_downloads()
    try:
        return Detector(**drop_unset(options))
    except DeviceError as error:  # at the start it is the choice of device or model that is wrong
        raise SettingError(str(error)) from error


def engine_line(detector: Detector) -> str:
    names = [
        f"cpu ({counted(d.lanes, 'thread')})" if d.name == "cpu" else d.name for d in detector._pool.devices
    ]
    width, height = detector._model.size_wh
    return f"Model {detector.model_path.name} ({width} x {height}) on {', '.join(names)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class Report:
    def __init__(self, detector: Detector, as_json: bool, output: str | None) -> None:
        self._detector, self._as_json, self._output = detector, as_json, output
        self._introduced = False

    @contextmanager
    def session(self, named: str | list[str], source: Source, stream: Stream) -> Iterator[Take]:
        summary = _Summary(source)

        def take(result: Result) -> None:
            if not summary.frames:
                self._introduce(result, source)
            lines = summary.add(result)
            bar.update()
            for line in [result.to_json()] if self._as_json else lines:
                _say(line)

        try:
            with tqdm(total=source.length, unit="frame", delay=1, leave=False, disable=None) as bar:
                yield take
        finally:
            if summary.frames and not self._as_json:
                for line in summary.closing(stream.status) + [f"Wrote {self._output}"] * bool(self._output):
                    _say(line)

    def _introduce(self, result: Result, source: Source) -> None:
        if not self._introduced:
            click.echo(engine_line(self._detector), err=True)
        self._introduced = True
        if source.kind != "stills":
            tiles = len(self._detector._search.plan((result.width, result.height)).sheets)
            click.echo(
                f"{source.name}: {result.width} x {result.height}, {counted(tiles, 'tile')} to a full scan, "
                f"about {self._detector._pool.sheets_per_s:.0f} inferences a second",
                err=True,
            )


class _Summary:
    """A line for each picture, for each change before a camera, and at the end."""

    def __init__(self, source: Source) -> None:
        self.frames = self._inferences = self._last_id = 0
        self._source, self._last_tally = source, ""
        self._started_s = self._last_s = time.monotonic()
        self._tracked: Counter[str] = Counter()

    def add(self, result: Result) -> list[str]:
        self.frames += 1
        self._inferences += result.inferences
        took_s, self._last_s = time.monotonic() - self._last_s, time.monotonic()
        tally = _tally(Counter(found.label for found in result))
        if self._source.kind == "stills":
            line = f"{result.source}: {tally} ({counted(result.inferences, 'tile')}, {took_s:.2f} s)"
            return [line, *_listed(result)] if self._source.length == 1 else [line]
        new = [found for found in result if (found.track_id or 0) > self._last_id]
        self._tracked.update(found.label for found in new)
        self._last_id = max((found.track_id or 0 for found in new), default=self._last_id)
        changed, self._last_tally = tally != self._last_tally, tally
        return [f"{time.strftime('%H:%M:%S')} {result.source}: {tally}"] * (
            changed and self._source.kind == "live"
        )

    def closing(self, status: Status) -> list[str]:
        took_s = time.monotonic() - self._started_s
        if self._source.kind == "stills":
            return [f"{counted(self.frames, 'picture')} in {took_s:.1f} s"] * (self.frames > 1)
        facts = [counted(self.frames, "frame"), f"{self._inferences / self.frames:.2f} inferences a frame"]
        facts.append(f"{self.frames / took_s:.1f} fps")
        if self._source.kind == "live":
            facts.append(f"{status.dropped_frames + status.dropped_results:,} dropped")
        return [f"{self._source.name}: tracked {_tally(self._tracked)} ({', '.join(facts)})"]


def _say(line: str) -> None:
    with tqdm.external_write_mode(sys.stdout):
        click.echo(line)


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {label}" for label, count in counts.most_common()) or "nothing"


def _listed(result: Result) -> Iterator[str]:
    best = list(result[:_LISTED])
    width = max((len(found.label) for found in best), default=0)
    for label, _, score, (x1, y1, x2, y2), *_ in best:
        yield f"  {label:{width}}  {score:.2f}  {x2 - x1:4.0f} x {y2 - y1:<4.0f} at {x1:.0f}, {y1:.0f}"
    if len(result) > _LISTED:
        yield f"  and {len(result) - _LISTED} more; --json lists them all"
