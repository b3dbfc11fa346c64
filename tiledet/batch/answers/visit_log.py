"""One recording's events, turned into answers as they come. It holds only the objects that are present."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from tiledet.batch.answers.clips import Stretches
from tiledet.frames import Source
from tiledet.result import Event, Result
from tiledet.sources.rate_limit import NOMINAL_FPS

_SIGNS = {"left": -1, "right": 1}


# The record stores these by the names of their classes and fields. Times are seconds from the first frame.
class Visit(NamedTuple):
    track_id: int | None
    label: str
    first_s: float
    last_s: float
    score: float
    crop: str | None
    lines: dict[str, str]  # the net direction, of those that have one
    zones: dict[str, float]  # seconds inside


class Count(NamedTuple):
    """One object that crossed a line, or came into or left a zone. With neither, that is the picture."""

    at_s: float
    line: str | None
    zone: str | None
    direction: str
    label: str


class Recording(NamedTuple):
    length_s: float
    fps: float
    tags: Mapping[str, str]  # of its file
    unix_s: float | None  # of a camera's first frame


class Exported(NamedTuple):
    """What was made of a file as a whole."""

    clips_s: list[float]  # their lengths
    classes: list[str]  # the folders that it was sorted into


Answer = Visit | Count | Recording | Exported


@dataclass
class _OpenVisit:
    first_s: float
    last_s: float
    event: Event  # its latest
    crop: str | None = None
    net: Counter[str] = field(default_factory=Counter)  # crossings to the right, less those to the left
    entered_s: dict[str, float] = field(default_factory=dict)  # of the zones that it is in
    inside_s: dict[str, float] = field(default_factory=dict)


class VisitLog:
    def __init__(self, source: Source) -> None:
        self.stretches = Stretches()
        self._source = source
        self._open: dict[str, _OpenVisit] = {}  # by object id
        self._zero_s: float | None = None if source.kind == "live" else 0.0
        self._now_s: float | None = None

    def follow(self, result: Result, crops: Sequence[str]) -> list[Answer]:
        """The answers that this frame completes. `crops` are its objects' files, if they have any."""
        self._zero_s = zero_s = result.timestamp if self._zero_s is None else self._zero_s
        self._now_s = result.timestamp - zero_s
        for event in result.events:
            at_s = event.timestamp - zero_s
            self._open.setdefault(event.object_id, _OpenVisit(at_s, at_s, event))
        reported = dict(zip_longest(() if result.track_ids is None else result.track_ids.tolist(), crops))
        # One that proves to be of another kind departs, and its track goes on as a new visit.
        present = {each.object_id for each in result.present}
        for object_id, visit in self._open.items():
            if visit.event.track_id in reported:
                visit.last_s = self._now_s
                if object_id in present or not visit.crop:
                    visit.crop = reported[visit.event.track_id]
        self.stretches.follow(result)
        return [
            answer for event in result.events for answer in self._apply_event(event, event.timestamp - zero_s)
        ]

    def finish(self) -> Iterator[Answer]:
        """Visits are still open only if the search was cut short."""
        if self._now_s is None:
            return
        for visit in self._open.values():
            for zone, entered_s in visit.entered_s.items():
                visit.inside_s[zone] = visit.inside_s.get(zone, 0) + visit.last_s - entered_s
            yield _describe(visit)
        source, fps = self._source, self._source.fps or NOMINAL_FPS
        unix_s = self._zero_s if source.kind == "live" else None
        yield Recording(self._now_s + 1 / fps, fps, dict(source.tags), unix_s)

    def _apply_event(self, event: Event, at_s: float) -> Iterator[Answer]:
        visit = self._open[event.object_id]
        visit.event, at_s = event, min(at_s, visit.last_s)  # what is told once it has gone happened before
        direction = event.direction or ("in" if event.event_type == "arrival" else "out")
        if event.line:
            visit.net[event.line] += _SIGNS[direction]
        elif event.zone and direction == "in":
            visit.entered_s[event.zone] = at_s
        elif event.zone:
            at_s = min(at_s, visit.entered_s.pop(event.zone) + event.duration_s)
            visit.inside_s[event.zone] = visit.inside_s.get(event.zone, 0) + event.duration_s
        elif direction == "out":
            visit.first_s = min(visit.first_s, max(0, visit.last_s - event.duration_s))  # it waited to arrive
            yield _describe(self._open.pop(event.object_id))
        yield Count(at_s, event.line, event.zone, direction, event.label)


def _describe(visit: _OpenVisit) -> Visit:
    event = visit.event
    lines = {name: "right" if net > 0 else "left" for name, net in visit.net.items() if net}
    return Visit(
        event.track_id,
        event.label,
        visit.first_s,
        visit.last_s,
        event.score,
        visit.crop,
        lines,
        visit.inside_s,
    )
