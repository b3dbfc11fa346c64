"""One run over many sources: each is searched or taken from the record, and then the tables are written."""

import logging
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from tiledet.batch.files import claim
from tiledet.batch.omissions import Omissions
from tiledet.batch.outputs import Outputs, PathName, list_paths
from tiledet.batch.reading.inputs import Input, list_inputs, read_checksum, tell_apart
from tiledet.batch.reading.maps import INSTALL, has_rasterio
from tiledet.batch.record import SUFFIX, Entry, Record, name_window
from tiledet.batch.resuming import carry_on, recall
from tiledet.batch.saving.tables import Tables
from tiledet.batch.saving.writer import Writer
from tiledet.batch.searching.cluster import Cluster
from tiledet.batch.searching.local import (
    Engine,
    Found,
    Outcome,
    Piece,
    blame_source,
    describe_engine,
    open_detector,
    search_pieces,
)
from tiledet.batch.searching.windows import join_windows, plan_windows
from tiledet.batch.settings import Settings
from tiledet.batch.summary import Listener, Summary
from tiledet.detector import Detector
from tiledet.errors import SettingError, SourceError, TiledetError
from tiledet.frames import Source
from tiledet.settings import NO_MOVERS_IN_STILLS
from tiledet.sources.opening import open_source
from tiledet.stream import Stream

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
    ) -> None:
        """Check what can be checked without a model, and list the inputs."""
        self._outputs, self._listener, self._resume, self._address = outputs, listener, resume, dask
        self._settings = Settings(settings)
        rotate = self._settings.rotate
        if outputs.geojson and not has_rasterio():
            raise SettingError(f"--geojson needs a library that reads a map's coordinates: {INSTALL}.")
        if outputs.geojson and rotate:
            raise SettingError("A map is searched as it lies: give --geojson or --rotate, not both.")
        self.summary, self._omissions = Summary(), Omissions()
        self._listed = list_inputs(
            sources, outputs, self._omissions, self._fail, recursive=recursive, with_maps=not rotate
        )
        if settings.get("movers") and (stills := sum(item.is_picture_file for item in self._listed)):
            if stills == len(self._listed):
                raise SettingError(NO_MOVERS_IN_STILLS)
            log.warning("Nothing moves in a still picture, so only the videos are searched for movers.")
        self._inputs = tell_apart(self._listed, {})
        self._writer = Writer(
            outputs, self._inputs, self._omissions, any(map(os.path.isdir, sources)), rotate
        )
        also_read = (outputs.coco_ids, settings.get("model"), settings.get("labels"))
        self._writer.check_places(
            self._inputs, [path for path in also_read if isinstance(path, str | os.PathLike)]
        )
        self._stack = ExitStack()
        self._cluster: Cluster | None = None
        self._settled: dict[str, set[Path]] = {}  # by key, the files that a second search must leave alone
        self._has_watched_camera = self._is_whole = False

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
                with self._survive_failure():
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
        if self._writer.dataset:
            self._writer.dataset.set_class_names(engine.names)
        settings = self._settings.describe() | {"model": engine.digest, "class names": engine.names}
        settings |= self._writer.describe_settings()
        self._record = record = Record(path, settings, self._settings.compare, self._resume)
        self._stack.callback(lambda: record.close(keep=self._resume or not self._is_whole))
        if self._resume:
            self._inputs = carry_on(self._listed, record, self._omissions)
            self._writer.check_places(self._inputs, ())  # since the record may have changed their names
        else:
            self._writer.tell_of_old_crops()
        self._tables = Tables(
            self._outputs, self._inputs, record, engine.names, self._writer.dataset, self._omissions
        )
        return engine

    @cached_property
    def _detector(self) -> Detector:
        """With a cluster, only a video or a camera needs one here."""
        return self._stack.enter_context(open_detector(self._settings.detector))

    def _search_all(self, engine: Engine) -> None:
        done: set[str] = set()
        if self._resume:
            done, self._settled = recall(self._inputs, self._record, self._writer)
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
        groups = groupby(self._inputs, lambda item: (item.key in done, item.is_picture_file))
        for (is_done, are_files), group in groups:
            if is_done:
                for item in group:
                    self._report(self._record.read(item.key, item.name), is_recalled=True)
            elif are_files:
                self._search_pictures(list(group))
            else:
                for item in group:
                    self._search_stream(item)

    def _search_pictures(self, items: Sequence[Input]) -> None:
        pieces = (piece for item in items for piece in _list_pieces(item) if piece not in self._windows_done)
        rotate, writer = self._settings.rotate, self._writer
        outcomes: Generator[Outcome, None, None] = (
            self._cluster.search(pieces, rotate)
            if self._cluster
            else search_pieces(self._detector, pieces, rotate, writer.needs_images, bool(writer.dataset))
        )
        with closing(outcomes):
            for item in items:
                with self._survive_failure():
                    self._save(item, [self._gather(item, outcomes)])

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
        self._report([entry], is_recalled=False)
        raise SourceError(f"{errors[0]} Its results lack {len(errors)} of {len(windows)} windows.")

    def _search_stream(self, item: Input) -> None:
        detector, settings = self._detector, self._settings
        with self._survive_failure():
            with blame_source(item.name):
                source = open_source(item.name, **settings.source)
            with (
                detector.stream(source, with_images=self._writer.needs_images, **settings.video) as stream,
                self._listener.on_stream(detector, source, stream),
            ):
                self._save(item, _read_stream(item, stream), source)

    @contextmanager
    def _survive_failure(self) -> Iterator[None]:
        """A source may be unreadable, or not suit the settings. A failed device or disk ends the run."""
        try:
            yield
        except (SourceError, SettingError) as error:
            self._fail(error)

    def _save(self, item: Input, results: Iterable[Found], source: Source | None = None) -> None:
        """Write a source's files, and only then record it as done. Its rows do not depend on its files."""
        settled, files = self._settled.get(item.key, set()), set[Path]()
        is_live = source is not None and source.kind == "live"
        is_recorded = self._tables.are_wanted or (self._record.path is not None and not is_live)

        def write_all() -> Iterator[Entry]:
            for found in results:
                entry, failure = Entry(found.result, self._writer.take_notes(item, found)), None
                try:
                    with blame_source(item.name):  # such as a picture too large to draw on
                        write(found, entry.notes)
                except SourceError as error:
                    failure = error
                if is_recorded:
                    self._record.add(item.key, entry)
                self._has_watched_camera |= is_live
                yield entry
                if failure:
                    raise failure

        self._record.begin()
        with self._writer.open_source(item, files, settled, source) as write:
            self._report(write_all(), is_recalled=False)
        if self._record.path:
            # A cluster must not wait for all its pictures to pass through this machine.
            checksum = None if self._cluster and item.is_picture_file else read_checksum(item)
            self._record.mark_done(item.key, item.stamp, files | settled, checksum)

    def _report(self, entries: Iterable[Entry], *, is_recalled: bool) -> None:
        """Count one source's results and pass them on."""
        track_ids: set[int | None] = set()
        has_problem = False
        for entry in entries:
            result = entry.result
            self.summary.pictures += result.track_ids is None
            self.summary.frames += result.track_ids is not None
            self.summary.counts.update(found.label for found in result if found.track_id not in track_ids)
            track_ids.update(() if result.track_ids is None else result.track_ids.tolist())
            self._listener.on_result(result, is_recalled)
            for problem in islice(self._tables.find_problems(entry), 0 if has_problem else None):
                self._fail(problem)
                has_problem = True  # once for a video, and not for each of its frames

    def _fail(self, error: TiledetError) -> None:
        self.summary.errors.append(type(error)(str(error)))  # without the traceback, which holds pixels
        self._listener.on_error(error)

    def _save_what_is_done(self) -> None:
        """A run that is cut short replaces no table. But that is how a camera's ends, and it has no other."""
        self._tables.write(replace=self._has_watched_camera, keep_old=True)
        if self._record.path and len(self._record):
            log.warning("The run was cut short. Repeat the command with --resume to finish it.")


def _list_pieces(item: Input) -> list[Piece]:
    if item.map:
        return [Piece(item.name, window) for window in plan_windows(item.map.size_wh)]
    return [Piece(item.name)]


def _read_stream(item: Input, stream: Stream) -> Iterator[Found]:
    while True:
        with blame_source(item.name):
            result = next(stream, None)
        if result is None:
            return
        yield Found(result)
