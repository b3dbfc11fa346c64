"""One run over many sources: each is searched or taken from the record, and then the tables are written."""

import inspect
import logging
import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from tiledet.batch.cluster import Cluster
from tiledet.batch.inputs import Input, list_inputs
from tiledet.batch.local import (
    Engine,
    Outcome,
    Piece,
    blame_source,
    describe_engine,
    open_detector,
    search_pieces,
)
from tiledet.batch.maps import INSTALL, has_rasterio
from tiledet.batch.outputs import Outputs, PathName
from tiledet.batch.record import SUFFIX, Entry, Record
from tiledet.batch.windows import join_windows, plan_windows
from tiledet.batch.writer import Writer
from tiledet.detector import Detector
from tiledet.errors import SettingError, SourceError, TiledetError
from tiledet.frames import Source
from tiledet.result import Result
from tiledet.settings import StreamOptions
from tiledet.sources.opening import open_source
from tiledet.stream import Stream

log = logging.getLogger(__name__)

_DETECTOR_DEFAULTS = {name: each.default for name, each in inspect.signature(Detector).parameters.items()}
_SOURCE_OPTIONS = (
    "rotate",
    "max_fps",
    "transport",
    "verify_tls",
    "idle_decode",
    "hardware_decode",
    "video_track",
)
_VIDEO_OPTIONS = ("budget", "every_tile", "sweep_s")
# These change no result, or only through the model and its class names, which are compared instead.
_FREE_TO_CHANGE = ("model", "labels", "threads", "transport", "verify_tls", "idle_decode")


@dataclass(kw_only=True)
class Summary:
    """What a run found, with what it took over from an earlier one."""

    pictures: int = 0
    frames: int = 0  # of videos and cameras
    counts: Counter[str] = field(default_factory=Counter)  # objects by class; in a video each counts once
    errors: list[TiledetError] = field(default_factory=list)  # of sources that failed, wholly or in part
    written: list[Path] = field(default_factory=list)  # those of the outputs that got anything


class Listener:
    """Hears how a run goes, on the run's own thread."""

    def on_start(self, engine: Engine, pictures: int, pieces: int, pieces_done: int) -> None:
        """A piece is a picture, or a window of a map."""

    def on_piece(self) -> None:
        pass

    def on_stream(self, detector: Detector, source: Source, stream: Stream) -> AbstractContextManager[object]:
        """Entered while a video, a camera or a link is searched."""
        return nullcontext()

    def on_result(self, result: Result, is_recalled: bool) -> None:
        pass

    def on_error(self, error: TiledetError) -> None:
        log.warning("%s", error)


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
        self._listener, self._resume, self._address = listener, resume, dask
        self._detector_settings = {name: settings[name] for name in settings if name in _DETECTOR_DEFAULTS}
        self._options = _parse_options(
            {name: settings[name] for name in settings.keys() - _DETECTOR_DEFAULTS}
        )
        rotate = self._options["rotate"]
        if outputs.geojson and not has_rasterio():
            raise SettingError(f"--geojson needs a library that reads a map's coordinates: {INSTALL}.")
        if outputs.geojson and rotate:
            raise SettingError("A map is searched as it lies: give --geojson or --rotate, not both.")
        self.summary = Summary()
        self._inputs = list_inputs(sources, outputs, self._fail, recursive=recursive, with_maps=not rotate)
        self._writer = Writer(outputs, self._inputs, any(map(os.path.isdir, sources)), rotate)
        also_read = (outputs.coco_ids, settings.get("model"), settings.get("labels"))
        self._writer.check_places([path for path in also_read if isinstance(path, str | os.PathLike)])
        self._stack = ExitStack()
        self._cluster: Cluster | None = None
        self._has_watched_camera = self._is_whole = False

    def search(self) -> Summary:
        with self._stack:
            if self._address:
                cluster = Cluster(self._address, self._detector_settings)
                self._cluster = self._stack.enter_context(closing(cluster))
            engine = self._cluster.load_model() if self._cluster else describe_engine(self._detector)
            self._writer.set_class_names(engine.names)
            self._record = self._open_record(engine)
            try:
                self._search_all(engine)
            except BaseException:
                with suppress(TiledetError):  # the first error is the one to tell
                    self._save_what_is_done()
                raise
            self._write_tables(replace=True, keep_old=bool(self.summary.errors))
            self._is_whole = not self.summary.errors
        return self.summary

    @cached_property
    def _detector(self) -> Detector:
        """With a cluster, only a video or a camera needs one here."""
        return self._stack.enter_context(open_detector(self._detector_settings))

    def _open_record(self, engine: Engine) -> Record:
        settings = _DETECTOR_DEFAULTS | self._detector_settings | self._options
        settings = {name: value for name, value in settings.items() if name not in _FREE_TO_CHANGE}
        settings |= {"model": engine.digest, "class names": engine.names} | self._writer.describe_settings()
        is_long = len(self._inputs) > 1 or any(len(_list_pieces(item)) > 1 for item in self._inputs)
        path = self._writer.choose_record_path() if is_long or self._resume else None
        if self._resume and not path:  # no output but the lines on the screen
            path = Path(SUFFIX)
        record = Record(path, settings, engine.names, self._resume)
        self._stack.callback(lambda: record.close(keep=self._resume or not self._is_whole))
        if len(record) and not self._resume:
            log.warning("Starting afresh. Add --resume to skip what an earlier run has done.")
        if not self._resume:
            self._writer.tell_of_old_crops()
        return record

    def _search_all(self, engine: Engine) -> None:
        done = {item.name for item in self._inputs if self._recall(item.key, item)}
        pieces = [
            (item, piece) for item in self._inputs if item.is_picture_file for piece in _list_pieces(item)
        ]
        # A map that was cut short has some of its windows done.
        self._windows_done = {
            piece for item, piece in pieces if piece.window and self._recall(_name_window(item, piece), item)
        }
        pieces_done = sum(item.name in done or piece in self._windows_done for item, piece in pieces)
        pictures = sum(item.is_picture_file for item in self._inputs)
        self._listener.on_start(engine, pictures, len(pieces), pieces_done)
        del pieces
        groups = groupby(self._inputs, lambda item: (item.name in done, item.is_picture_file))
        for (is_done, are_files), group in groups:
            if is_done:
                for item in group:
                    self._report(self._record.read(item.key), is_recalled=True)
            elif are_files:
                self._search_pictures(list(group))
            else:
                for item in group:
                    self._search_stream(item)

    def _recall(self, key: str, item: Input) -> bool:
        return self._resume and self._record.recall(key, item.read_stamp())

    def _search_pictures(self, items: Sequence[Input]) -> None:
        # Before they are read, so that a file that is still being copied is seen to change.
        stamps = [item.read_stamp() for item in items]
        pieces = (piece for item in items for piece in _list_pieces(item) if piece not in self._windows_done)
        rotate = self._options["rotate"]
        outcomes: Generator[Outcome, None, None] = (
            self._cluster.search(pieces, rotate)
            if self._cluster
            else search_pieces(self._detector, pieces, rotate, self._writer.needs_images)
        )
        with closing(outcomes):
            for item, stamp in zip(items, stamps, strict=True):
                outcome = self._gather(item, stamp, outcomes)
                with self._survive_failure():
                    if not isinstance(outcome, Result):
                        raise outcome
                    self._save(item, stamp, [outcome])

    def _gather(self, item: Input, stamp: Sequence[Any] | None, outcomes: Iterator[Outcome]) -> Outcome:
        """A picture's outcome, or one for all the windows of a map."""
        pieces, gathered = _list_pieces(item), list[Outcome]()
        for piece in pieces:
            if piece in self._windows_done:
                gathered += [entry.result for entry in self._record.read(_name_window(item, piece))]
                continue
            gathered.append(outcome := next(outcomes))
            if len(pieces) > 1 and isinstance(outcome, Result):
                self._record.begin()
                self._record.add(_name_window(item, piece), Entry(outcome, {}))
                self._record.mark_done(_name_window(item, piece), stamp)
            self._listener.on_piece()
        results = [outcome for outcome in gathered if isinstance(outcome, Result)]
        if len(results) < len(gathered) or not item.map_wh:
            return next((outcome for outcome in gathered if not isinstance(outcome, Result)), gathered[0])
        return join_windows(results, plan_windows(item.map_wh), item.map_wh, item.name)

    def _search_stream(self, item: Input) -> None:
        stamp, options, detector = item.read_stamp(), self._options, self._detector
        video = {name: options[name] for name in _VIDEO_OPTIONS}
        with self._survive_failure():
            with blame_source(item.name):
                source = open_source(item.name, **{name: options[name] for name in _SOURCE_OPTIONS})
            with (
                detector.stream(source, with_images=self._writer.needs_images, **video) as stream,
                self._listener.on_stream(detector, source, stream),
            ):
                self._save(item, stamp, _read_stream(item, stream), source)

    @contextmanager
    def _survive_failure(self) -> Iterator[None]:
        """A source may be unreadable, or not suit the settings. A failed device or disk ends the run."""
        try:
            yield
        except (SourceError, SettingError) as error:
            self._fail(error)

    def _save(
        self,
        item: Input,
        stamp: Sequence[Any] | None,
        results: Iterable[Result],
        source: Source | None = None,
    ) -> None:
        """Write a source's files, and only then record it as done."""
        files: set[Path] = set()
        key, is_live = item.key, source is not None and source.kind == "live"
        is_recorded = self._writer.has_tables or (self._record.path is not None and not is_live)

        def write_all() -> Iterator[Entry]:
            for result in results:
                with blame_source(item.name):  # such as a picture too large to draw on
                    entry = write(result)
                if is_recorded:
                    self._record.add(key, entry)
                self._has_watched_camera |= is_live
                yield entry

        self._record.begin()
        with self._writer.open_source(item, files, source) as write:
            self._report(write_all(), is_recalled=False)
        if self._record.path:
            self._record.mark_done(key, stamp, files)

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
            for problem in islice(self._writer.find_problems(entry), 0 if has_problem else None):
                self._fail(problem)
                has_problem = True  # once for a video, and not for each of its frames

    def _fail(self, error: TiledetError) -> None:
        self.summary.errors.append(type(error)(str(error)))  # without the traceback, which holds pixels
        self._listener.on_error(error)

    def _save_what_is_done(self) -> None:
        """A run that is cut short replaces no table. But that is how a camera's ends, and it has no other."""
        self._write_tables(replace=self._has_watched_camera, keep_old=True)
        if self._record.path and len(self._record):
            log.warning("The run was cut short. Repeat the command with --resume to finish it.")

    def _write_tables(self, *, replace: bool, keep_old: bool) -> None:
        keys = dict.fromkeys(item.key for item in self._inputs) if self._writer.has_tables else {}
        self.summary.written = self._writer.write_tables(
            lambda: (entry for key in keys for entry in self._record.read(key)),
            replace=replace,
            keep_old=keep_old,
        )


def _parse_options(given: dict[str, Any]) -> dict[str, Any]:
    """The options for sources and streams, checked, with their defaults."""
    names, options = (*_SOURCE_OPTIONS, *_VIDEO_OPTIONS), StreamOptions.parse(given)
    if others := given.keys() - names:
        raise SettingError(f"A run has no option {min(others)!r}: use Detector.stream for that.")
    return {name: getattr(options, name) for name in names}


def _list_pieces(item: Input) -> list[Piece]:
    if item.map_wh:
        return [Piece(item.name, window) for window in plan_windows(item.map_wh)]
    return [Piece(item.name)]


def _name_window(item: Input, piece: Piece) -> str:
    return f"{item.key} {piece.window}"


def _read_stream(item: Input, stream: Stream) -> Iterator[Result]:
    while True:
        with blame_source(item.name):
            result = next(stream, None)
        if result is None:
            return
        yield result
