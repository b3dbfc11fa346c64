"""One run over many sources: each is searched or taken from the record, and then the tables are written."""

import logging
import os
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from tiledet.batch.files import claim
from tiledet.batch.intake import Intake, tell_failure
from tiledet.batch.omissions import Omissions
from tiledet.batch.outputs import Outputs, PathName, list_paths, wants_answers
from tiledet.batch.reading.folders import expand_folders
from tiledet.batch.reading.inputs import Input, find_top, make_names_unique, read_input
from tiledet.batch.record import SUFFIX, Entry, Record, name_window
from tiledet.batch.refusals import check_inputs, check_settings
from tiledet.batch.resuming import match_earlier_inputs, recall
from tiledet.batch.saving.answer_tables import list_places
from tiledet.batch.saving.leftovers import Leftovers
from tiledet.batch.saving.tables import Tables
from tiledet.batch.saving.writer import Writer
from tiledet.batch.searching.cluster import Cluster
from tiledet.batch.searching.local import (
    Engine,
    Found,
    Outcome,
    Piece,
    describe_engine,
    open_detector,
    search_pieces,
)
from tiledet.batch.searching.windows import join_windows, plan_windows
from tiledet.batch.settings import Settings
from tiledet.batch.streams import Streams
from tiledet.batch.summary import Listener, Summary
from tiledet.detector import Detector
from tiledet.errors import SourceError, TiledetError

log = logging.getLogger(__name__)


class Run:
    def __init__(
        self,
        sources: Sequence[PathName],
        outputs: Outputs,
        settings: dict[str, Any],
        listener: Listener,
        *,
        recursive: bool,
        resume: bool,
        dask: str | None,
        videos: bool,
    ) -> None:
        """Check what can be checked without a model, and list the inputs."""
        self._outputs, self._listener, self._resume, self._address = outputs, listener, resume, dask
        self._settings = Settings(settings)
        check_settings(outputs, self._settings)
        self.summary, self._omissions, self._top = Summary(), Omissions(), find_top(sources)
        for line, zone, direction in list_places(self._settings):
            if name := line or zone:
                self.summary.totals.setdefault(name, {})[direction] = Counter()
        files = expand_folders(
            sources,
            outputs,
            self._omissions,
            lambda error: tell_failure(error, self.summary, listener),
            recursive=recursive,
            with_videos=videos or wants_answers(outputs) or bool(self.summary.totals),
        )
        self._listed = [read_input(*file, outputs, with_maps=not self._settings.rotate) for file in files]
        check_inputs(self._listed, outputs, self._settings, self._omissions)
        self._inputs = make_names_unique(self._listed, {})
        self._writer = Writer(
            outputs, self._inputs, self._omissions, any(map(os.path.isdir, sources)), self._settings
        )
        also_read = (outputs.coco_ids, settings.get("model"), settings.get("labels"))
        self._writer.check_places(
            self._inputs, [path for path in also_read if isinstance(path, str | os.PathLike)]
        )
        self._stack = ExitStack()
        self._cluster: Cluster | None = None
        self._is_whole = False

    def search(self) -> Summary:
        with self._stack:
            engine = self._start()
            try:
                self._search_all(engine)
            except BaseException:
                with suppress(TiledetError):  # the first error is the one to tell
                    self._save_what_is_done()
                raise
            else:
                with self._intake.survive_failure():
                    self._tables.write(replace=True, keep_old=bool(self.summary.errors))
            finally:
                self.summary.passed_over = self._omissions.tell()
            written = self._writer.written | self._tables.written
            self.summary.written = [path for path in list_paths(self._outputs).values() if path in written]
            self._is_whole = not self.summary.errors
        return self.summary

    def _start(self) -> Engine:
        is_long = len(self._inputs) > 1 or any(len(_list_pieces(item)) > 1 for item in self._inputs)
        path = self._writer.choose_record_path() if is_long or self._resume else None
        self._writer.claim_places(self._stack, with_folders=is_long or self._resume)
        if self._resume and not path:  # no output but the lines on the screen
            self._stack.enter_context(claim(path := Path(SUFFIX)))
        if self._address:
            self._cluster = self._stack.enter_context(
                closing(Cluster(self._address, self._settings.detector))
            )
        engine = self._cluster.load_model() if self._cluster else describe_engine(self._detector)
        self._settings.make_shapes(engine.names)
        self._writer.set_class_names(engine.names)
        settings = self._settings.describe() | {"model": engine.digest, "class names": engine.names}
        settings |= self._writer.describe_settings()
        self._record = record = Record(path, settings, self._settings.compare, self._resume)
        self._stack.callback(lambda: record.close(keep=self._resume or not self._is_whole))
        if self._resume:
            self._inputs = match_earlier_inputs(self._listed, record, self._omissions)
            self._writer.check_places(self._inputs, ())  # since the record may have changed their names
        leftovers = Leftovers(Outputs() if self._resume else self._outputs, self._omissions)
        self._tables = Tables(
            self._outputs,
            self._inputs,
            record,
            self._settings,
            engine,
            self._writer.dataset,
            self._omissions,
            self._top,
        )
        self._intake = Intake(self._writer, self._tables, record, leftovers, self.summary, self._listener)
        return engine

    @cached_property
    def _detector(self) -> Detector:
        """With a cluster, only a camera or a link needs one here."""
        return self._stack.enter_context(open_detector(self._settings.detector))

    def _search_all(self, engine: Engine) -> None:
        done, intake = set[str](), self._intake
        if self._resume:
            done, intake.preserved = recall(self._inputs, self._record, self._writer)
        pieces = [
            (item, piece) for item in self._inputs if item.is_picture_file for piece in _list_pieces(item)
        ]
        # A map that was cut short has some of its windows done.
        self._windows_done = {
            piece
            for item, piece in pieces
            if self._resume
            and piece.window
            and self._record.recall(name_window(item.key, piece.window), item.stamp)
        }
        pieces_done = sum(item.key in done or piece in self._windows_done for item, piece in pieces)
        pictures = sum(item.is_picture_file for item in self._inputs)
        self._listener.on_start(engine, pictures, len(pieces), pieces_done)
        del pieces
        left = [item for item in self._inputs if item.key not in done]
        streamed = [item for item in left if not item.is_picture_file]
        streams = Streams(
            streamed, self._settings, self._writer, self._listener, lambda: self._detector, self._cluster
        )
        with closing(streams), closing(self._search_pictures(left)) as outcomes:
            for item in self._inputs:
                with intake.survive_failure(item):
                    if item.key in done:
                        intake.recall(item)
                    elif item.is_picture_file:
                        # A cluster must not wait for all its pictures to pass through this machine.
                        intake.save(item, [self._gather(item, outcomes)], with_checksum=not self._cluster)
                    else:
                        with streams.open(item) as (results, source):
                            intake.save(item, results, source)

    def _search_pictures(self, items: Sequence[Input]) -> Generator[Outcome, None, None]:
        pictures = (item for item in items if item.is_picture_file)
        pieces = (
            piece for item in pictures for piece in _list_pieces(item) if piece not in self._windows_done
        )
        rotate, writer = self._settings.rotate, self._writer
        if self._cluster:
            return self._cluster.search(pieces, rotate)
        return search_pieces(self._detector, pieces, rotate, writer.needs_images, bool(writer.dataset))

    def _gather(self, item: Input, outcomes: Iterator[Outcome]) -> Found:
        """What was found in a picture, or in all the windows of a map."""
        if not item.map:
            outcome = next(outcomes)
            self._listener.on_piece()
            if isinstance(outcome, TiledetError):
                raise outcome
            return outcome
        windows, results, errors = plan_windows(item.map.size_wh), {}, []
        for window in windows:
            key = name_window(item.key, window)
            if Piece(item.name, window) in self._windows_done:
                results[window] = next(self._record.read(key)).result
                continue
            if isinstance(outcome := next(outcomes), TiledetError):
                errors.append(outcome)
            else:
                results[window] = outcome.result
                if len(windows) > 1:
                    self._record.put(key, Entry(outcome.result, {}), item.stamp)
            self._listener.on_piece()
        if not results:
            raise errors[0]
        joined = join_windows(list(results.values()), list(results), item.map.size_wh, item.name)
        found = Found(joined, item.map.metadata)
        if not errors:
            return found
        # What the other windows showed goes into the tables, but a picture or labels would pass for whole.
        self._record.put(item.key, entry := Entry(joined, self._writer.take_notes(item, found)), None)
        self._intake.report([entry], is_recalled=False)
        raise SourceError(f"{errors[0]} Its results lack {len(errors)} of {len(windows)} windows.")

    def _save_what_is_done(self) -> None:
        """A run that is cut short replaces no table. But that is how a camera's ends, and it has no other."""
        self._tables.write(replace=self._intake.has_watched_camera, keep_old=True)
        if self._record.path and len(self._record):
            log.warning("The run was cut short. Repeat the command with --resume to finish it.")


def _list_pieces(item: Input) -> list[Piece]:
    if item.map:
        return [Piece(item.name, window) for window in plan_windows(item.map.size_wh)]
    return [Piece(item.name)]
