"""Where each source's results go as they come: into its files, the record, the summary and the listener."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from tiledet.batch.answers.visit_log import Answer, Count, Exported, Visit, VisitLog
from tiledet.batch.reading.inputs import Input, read_checksum
from tiledet.batch.record import Entry, Record
from tiledet.batch.saving.leftovers import Leftovers
from tiledet.batch.saving.tables import Tables
from tiledet.batch.saving.writer import Writer
from tiledet.batch.searching.local import Found, blame_source
from tiledet.batch.summary import Listener, Summary
from tiledet.errors import SettingError, SourceError, TiledetError
from tiledet.frames import Source


class Intake:
    def __init__(
        self,
        writer: Writer,
        tables: Tables,
        record: Record,
        leftovers: Leftovers,
        summary: Summary,
        listener: Listener,
    ) -> None:
        self.preserved: dict[str, set[Path]] = {}  # by key, the files that a second search must leave alone
        self.has_watched_camera = False
        self._writer, self._tables, self._record = writer, tables, record
        self._leftovers, self._summary, self._listener = leftovers, summary, listener

    @contextmanager
    def survive_failure(self, item: Input | None = None) -> Iterator[None]:
        """A source may be unreadable, or not suit the settings. A failed device or disk ends the run."""
        try:
            yield
        except (SourceError, SettingError) as error:
            if item:
                self._tables.failures[item.key] = str(error)
            tell_failure(error, self._summary, self._listener)

    def recall(self, item: Input) -> None:
        """Pass on what an earlier run found."""
        self.report(self._record.read(item.key, item.name), is_recalled=True)
        kinds: tuple[Any, ...] = (Visit, Count, Exported) if self._tables.has_answers else ()
        for kind in kinds:
            for answer in self._record.read_answers(item.key, kind):
                self._sum_up(answer)

    def save(
        self,
        item: Input,
        results: Iterable[Found],
        source: Source | None = None,
        *,
        with_checksum: bool = True,
    ) -> None:
        """Write a source's files, and only then record it as done. Its rows do not depend on its files."""
        preserved, files, labels = self.preserved.get(item.key, set()), set[Path](), set[str]()
        still_labels: set[str] = set()  # which count only for a video that has no visit
        is_live = source is not None and source.kind == "live"
        is_resumable = self._record.path is not None and not is_live
        is_video = source is not None and source.kind != "stills"
        visit_log = VisitLog(source) if source and is_video and self._tables.has_answers else None

        def keep(answers: Iterable[Answer]) -> None:
            for answer in answers:
                self._sum_up(answer)
                if self._tables.are_wanted or is_resumable:
                    self._record.add_answer(item.key, answer)

        def write_all() -> Iterator[Entry]:
            for found in results:
                entry, failure = Entry(found.result, self._writer.take_notes(item, found)), None
                try:
                    with blame_source(item.name):  # such as a picture too large to draw on
                        write(found, entry.notes)
                except SourceError as error:
                    failure = error
                if self._tables.need_results or is_resumable:
                    self._record.add(item.key, entry)
                if visit_log:
                    keep(visit_log.follow(found.result, entry.notes.get("crops", ())))
                labels.update(each.label for each in (found.result.events if is_video else found.result))
                still_labels.update(each.label for each in found.still or ())
                self.has_watched_camera |= is_live
                yield entry
                if failure:
                    raise failure

        def export() -> None:
            spans = visit_log.stretches.spans if visit_log else []
            if exported := self._writer.export(item, source, labels or still_labels, spans, files, preserved):
                keep([exported])

        self._record.begin()
        try:
            try:
                with self._writer.open_source(item, files, preserved, source) as write:
                    self.report(write_all(), is_recalled=False)
            finally:
                keep(visit_log.finish() if visit_log else ())
        except SourceError:
            if labels or still_labels:  # a damaged video is filed by what it showed, and never as empty
                with self.survive_failure():
                    export()
            raise
        export()
        if not is_live:  # a camera's files are not listed, and its next run has other visits
            self._leftovers.tell(item, files)
        if self._record.path:
            checksum = read_checksum(item) if with_checksum else None
            self._record.mark_done(item.key, item.stamp, files | preserved, checksum)

    def report(self, entries: Iterable[Entry], *, is_recalled: bool) -> None:
        """Count one source's results and pass them on."""
        summary, track_ids, has_problem = self._summary, set[int | None](), False
        for entry in entries:
            result = entry.result
            summary.pictures += result.track_ids is None
            summary.frames += result.track_ids is not None
            shown = [] if result.track_ids is None else result.track_ids.tolist()
            if not (shown and track_ids.issuperset(shown)):  # most frames show nothing new
                summary.counts.update(found.label for found in result if found.track_id not in track_ids)
                track_ids.update(shown)
            self._listener.on_result(result, is_recalled)
            for problem in islice(self._tables.find_problems(entry), 0 if has_problem else None):
                tell_failure(problem, summary, self._listener)
                has_problem = True  # once for a video, and not for each of its frames

    def _sum_up(self, answer: Answer) -> None:
        summary = self._summary
        if isinstance(answer, Visit):
            summary.visits[answer.label] += 1
        elif isinstance(answer, Count) and (name := answer.line or answer.zone):
            summary.totals[name][answer.direction][answer.label] += 1
        elif isinstance(answer, Exported):
            summary.clips_s += answer.clips_s
            summary.sorted.update(answer.classes)


def tell_failure(error: TiledetError, summary: Summary, listener: Listener) -> None:
    summary.errors.append(type(error)(str(error)))  # without the traceback, which holds pixels
    listener.on_error(error)
