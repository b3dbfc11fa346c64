"""The two tables of recordings: a row for each visit, and counts for each interval."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from tiledet.batch.answers.times import find_start_time, format_time, parse_start_time
from tiledet.batch.answers.visit_log import Count, Recording, Visit
from tiledet.batch.omissions import Omissions
from tiledet.batch.reading.inputs import Input
from tiledet.batch.record import Record
from tiledet.batch.settings import Settings
from tiledet.batch.text import open_csv
from tiledet.wording import keep_as_text

VISIT_COLUMNS = ("source", "track_id", "label", "first_s", "last_s", "time", "score", "crop")
COUNT_COLUMNS = ("source", "start_s", "end_s", "time", "line", "zone", "direction", "label", "count")
# Classes that get their rows of zeros though none was counted. COCO's 80 would drown the rest.
_MOST_LISTED = 10
_DAY_S = 86400
_SAME_S = 0.001  # times are written to the millisecond

Place = tuple[str | None, str | None, str]  # a line, a zone and a direction


class Timed(NamedTuple):
    """A recording, as the tables name it."""

    key: str
    name: str
    start: datetime | None
    length_s: float


def time_recordings(
    inputs: Iterable[Input], record: Record, start_time: datetime | str | None, omissions: Omissions
) -> Iterator[Timed]:
    for item in inputs:
        name = item.name if item.state else item.key  # which holds no password
        for recording in record.read_answers(item.key, Recording):
            start, problem = find_start_time(name, recording.tags, recording.length_s)
            if recording.unix_s is not None:
                start = datetime.fromtimestamp(recording.unix_s).astimezone()
            elif start_time:
                start = parse_start_time(start_time)
            elif problem:
                omissions.add("Check the time of" if start else "There is no time of day for", name, problem)
            yield Timed(item.key, keep_as_text(name, "./"), start, recording.length_s)


def write_visits(path: Path, recordings: Iterable[Timed], record: Record, settings: Settings) -> None:
    with open_csv(path) as write_row:
        write_row([*VISIT_COLUMNS, *map(keep_as_text, (*settings.lines, *settings.zones))])
        for key, name, start, _ in recordings:
            visits = record.read_answers(key, Visit)
            for visit in sorted(visits, key=lambda visit: (round(visit.first_s, 3), visit.track_id or 0)):
                row = [name, visit.track_id, keep_as_text(visit.label)]
                times = round(visit.first_s, 3), round(visit.last_s, 3), format_time(start, visit.first_s)
                view = round(visit.score, 4), keep_as_text(visit.crop or "", "./")
                inside_s = (round(visit.zones.get(zone, 0.0), 3) for zone in settings.zones)
                write_row([*row, *times, *view, *map(visit.lines.get, settings.lines), *inside_s])


def list_places(settings: Settings) -> list[Place]:
    """What is counted. With no line or zone, that is the whole picture."""
    places: list[Place] = [(name, None, side) for name in settings.lines for side in ("left", "right")]
    places += [(None, name, direction) for name in settings.zones for direction in ("in", "out")]
    return places or [(None, None, "in"), (None, None, "out")]


def write_counts(
    path: Path, recordings: Sequence[Timed], record: Record, settings: Settings, interval_s: float
) -> None:
    """Every interval has the same rows, so that a chart shows the empty ones."""
    labels = {count.label for each in recordings for count in record.read_answers(each.key, Count)}
    labels.update(wanted if len(wanted := settings.list_labels(record.names)) <= _MOST_LISTED else ())
    rows = list(itertools.product(list_places(settings), sorted(labels) or [""]))
    with open_csv(path) as write_row:
        write_row(COUNT_COLUMNS)
        for recording in recordings:
            lead_s = _measure_lead_s(recording.start, interval_s)
            totals = Counter(
                (math.floor((lead_s + each.at_s + _SAME_S / 2) / interval_s), *each[1:])
                for each in record.read_answers(recording.key, Count)
            )
            for number, when in enumerate(_list_intervals(recording, interval_s, lead_s)):
                for place, label in rows:
                    texts = (keep_as_text(text or "") for text in (*place, label))
                    write_row([recording.name, *when, *texts, totals[(number, *place, label)]])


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
