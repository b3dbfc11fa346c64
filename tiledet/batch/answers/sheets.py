"""The two tables of recordings: a row for each visit, and counts for each interval."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from tiledet.batch.answers.account import Count, Visit
from tiledet.batch.answers.times import format_time
from tiledet.batch.text import open_csv
from tiledet.writing.cells import keep_as_text

VISIT_COLUMNS = ("source", "track_id", "label", "first_s", "last_s", "time", "score", "crop")
COUNT_COLUMNS = ("source", "start_s", "end_s", "time", "line", "zone", "direction", "label", "count")
_DAY_S = 86400
_SAME_S = 0.001  # times are written to the millisecond

Place = tuple[str | None, str | None, str]  # a line, a zone and a direction


class Timed(NamedTuple):
    """A recording, as the tables name it."""

    name: str
    start: datetime | None
    length_s: float


def write_visits(
    path: Path,
    recordings: Iterable[tuple[Timed, Iterable[Visit]]],
    lines: Sequence[str],
    zones: Sequence[str],
) -> None:
    with open_csv(path) as write_row:
        write_row([*VISIT_COLUMNS, *(keep_as_text(name, "'") for name in (*lines, *zones))])
        for recording, visits in recordings:
            for visit in sorted(visits, key=lambda visit: (round(visit.first_s, 3), visit.track_id or 0)):
                row = [keep_as_text(recording.name, "./"), visit.track_id, keep_as_text(visit.label, "'")]
                times = (
                    round(visit.first_s, 3),
                    round(visit.last_s, 3),
                    format_time(recording.start, visit.first_s),
                )
                view = round(visit.score, 4), keep_as_text(visit.crop or "", "./")
                inside_s = (round(visit.zones.get(name, 0.0), 3) for name in zones)
                write_row([*row, *times, *view, *map(visit.lines.get, lines), *inside_s])


def list_places(lines: Iterable[str], zones: Iterable[str]) -> list[Place]:
    """What is counted. With no line or zone, that is the whole picture."""
    places: list[Place] = [(name, None, direction) for name in lines for direction in ("left", "right")]
    places += [(None, name, direction) for name in zones for direction in ("in", "out")]
    return places or [(None, None, "in"), (None, None, "out")]


def write_counts(
    path: Path,
    recordings: Iterable[tuple[Timed, Iterable[Count]]],
    places: Sequence[Place],
    labels: Sequence[str],
    interval_s: float,
) -> None:
    """Every interval has the same rows, so that a chart shows the empty ones."""
    with open_csv(path) as write_row:
        write_row(COUNT_COLUMNS)
        for recording, counts in recordings:
            lead_s = _measure_lead_s(recording.start, interval_s)
            totals = Counter(
                (math.floor((lead_s + each.at_s + _SAME_S / 2) / interval_s), *each[1:]) for each in counts
            )
            for number, when in enumerate(_list_intervals(recording, interval_s, lead_s)):
                for (line, zone, direction), label in itertools.product(places, labels):
                    texts = (keep_as_text(text or "", "'") for text in (line, zone, direction, label))
                    count = totals[number, line, zone, direction, label]
                    write_row([keep_as_text(recording.name, "./"), *when, *texts, count])


def _measure_lead_s(start: datetime | None, interval_s: float) -> float:
    """Quarter hours and the like go by the clock, so that those of a recorder's many files add up."""
    if start is None or interval_s % 60 or _DAY_S % interval_s:
        return 0.0
    return (start - start.replace(hour=0, minute=0, second=0, microsecond=0)).total_seconds() % interval_s


def _list_intervals(recording: Timed, interval_s: float, lead_s: float) -> Iterator[tuple[float, float, str]]:
    """The part of each that was recorded, and the time at which all of it begins."""
    for number in range(math.ceil((lead_s + recording.length_s - _SAME_S) / interval_s)):
        start_s = number * interval_s - lead_s
        end_s = min(start_s + interval_s, recording.length_s)
        yield round(max(start_s, 0.0), 3), round(end_s, 3), format_time(recording.start, start_s)
