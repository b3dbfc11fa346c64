"""The visits, the counts and MegaDetector's file, from the record."""

import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path

from tiledet.batch.answers import megadetector, sheets
from tiledet.batch.answers.account import Count, Recording, Visit
from tiledet.batch.answers.times import find_start_time, parse_start_time
from tiledet.batch.omissions import Omissions
from tiledet.batch.outputs import INTERVAL_S, Outputs
from tiledet.batch.reading.inputs import Input
from tiledet.batch.record import Record
from tiledet.batch.searching.local import Engine
from tiledet.batch.settings import Settings
from tiledet.result import Result

# Classes that get their rows of zeros though none was counted. COCO's 80 would drown the rest.
_MOST_LISTED = 10


class AnswerTables:
    def __init__(
        self,
        outputs: Outputs,
        inputs: Sequence[Input],
        record: Record,
        settings: Settings,
        engine: Engine,
        omissions: Omissions,
    ) -> None:
        self._outputs, self._inputs, self._record = outputs, inputs, record
        self._settings, self._engine, self._omissions = settings, engine, omissions

    def write_visits(self, path: Path) -> None:
        visits = ((timed, self._record.read_answers(key, Visit)) for key, timed in self._timed.items())
        sheets.write_visits(path, visits, list(self._settings.lines), list(self._settings.zones))

    def write_counts(self, path: Path) -> None:
        read = partial(self._record.read_answers, kind=Count)
        wanted = self._settings.list_labels(self._engine.names)
        labels = {each.label for key in self._timed for each in read(key)}
        labels.update(wanted if len(wanted) <= _MOST_LISTED else ())
        places = sheets.list_places(self._settings.lines, self._settings.zones)
        counts = ((timed, read(key)) for key, timed in self._timed.items())
        sheets.write_counts(
            path, counts, places, sorted(labels) or [""], self._outputs.interval or INTERVAL_S
        )

    def write_megadetector(self, path: Path, top: str, failures: Mapping[str, str]) -> None:
        """Files are named from the folder `top`."""

        def list_files() -> Iterator[megadetector.Searched]:
            for item in self._inputs:
                if item.state and (item.key in failures or self._record.has(item.key)):
                    recording = next(self._record.read_answers(item.key, Recording), None)
                    first = next(self._record.read(item.key), None)
                    yield megadetector.Searched(
                        Path(os.path.relpath(item.name, top)).as_posix(),
                        partial(self._read_results, item.key),
                        not item.is_picture_file,
                        recording and recording.fps,
                        failures.get(item.key),
                        first.notes.get("still", []) if first else [],
                    )

        megadetector.write_megadetector(path, list_files(), self._engine.names, self._engine.model_path.name)

    def _read_results(self, key: str) -> Iterator[Result]:
        return (entry.result for entry in self._record.read(key))

    @cached_property
    def _timed(self) -> dict[str, sheets.Timed]:
        timed = {}
        for item in self._inputs:
            for recording in self._record.read_answers(item.key, Recording):
                name = item.name if item.state else item.key  # which holds no password
                timed[item.key] = sheets.Timed(name, self._find_start(name, recording), recording.length_s)
        return timed

    def _find_start(self, name: str, recording: Recording) -> datetime | None:
        if recording.unix_s is not None:
            return datetime.fromtimestamp(recording.unix_s).astimezone()
        if self._outputs.start_time:
            return parse_start_time(self._outputs.start_time)
        start, problem = find_start_time(name, recording.tags, recording.length_s)
        if problem:
            self._omissions.add(
                "Check the time of" if start else "There is no time of day for", name, problem
            )
        return start
