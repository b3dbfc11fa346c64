"""All of a run's outputs: a source's own files as its results come, and the tables at the end."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tiledet.batch import annotated, coco, geojson, table
from tiledet.batch.crops import Crops
from tiledet.batch.dataset import Dataset
from tiledet.batch.files import check_writable, is_stream, refuse_inputs, replace_when_done
from tiledet.batch.inputs import Input
from tiledet.batch.outputs import Outputs, PathName, list_paths
from tiledet.batch.pixels import Pixels
from tiledet.batch.record import SUFFIX, Entry
from tiledet.errors import SettingError, SourceError
from tiledet.frames import Source
from tiledet.result import Result

log = logging.getLogger(__name__)

ReadEntries = Callable[[], Iterator[Entry]]


class Writer:
    def __init__(self, outputs: Outputs, inputs: Sequence[Input], from_folder: bool, rotate: int) -> None:
        self._outputs, self._inputs, self._rotate = outputs, inputs, rotate
        self._targets = (
            annotated.Targets(outputs.annotated, inputs, from_folder) if outputs.annotated else None
        )
        self._dataset = (
            Dataset(Path(outputs.save_labels), outputs.label_format) if outputs.save_labels else None
        )
        self._ids: coco.GivenIds | None = None
        self._names: Sequence[str] = ()
        self._written: set[Path] = set()
        self.needs_images = bool(outputs.annotated or outputs.crops or outputs.save_labels)
        self.has_tables = bool(outputs.csv or outputs.geojson or outputs.coco or outputs.save_labels)
        folders = ["--crops", "--save-labels", *["-o"] * bool(self._targets and self._targets.is_folder)]
        self._places = {path: option in folders for option, path in list_paths(outputs).items()}

    def check_places(self, also_read: Sequence[PathName]) -> None:
        """Refuse outputs that cannot be written, or would land on something that the run reads."""
        for path, is_folder in self._places.items():
            check_writable(path, is_folder=is_folder)
        tables = [self._outputs.csv, self._outputs.geojson, self._outputs.coco]
        shared = [Path(path) for path in (*tables, self._dataset and self._dataset.index) if path]
        refuse_inputs([*shared, *self._list_pictures()], [*(item.name for item in self._inputs), *also_read])
        taken: set[Path] = set()
        names = {path.name for path in shared}
        for path in (*shared, *(path for path in self._list_pictures() if path.name in names)):
            if path.resolve() in taken:
                raise SettingError(f"Two outputs would both write {path}: give each its own name.")
            taken.add(path.resolve())

    def tell_of_old_crops(self) -> None:
        """They are not ours to delete, since the user may have sorted them."""
        if (folder := self._outputs.crops) and next(Path(folder).glob("*/**/*.jpg"), None):
            log.warning("%s holds earlier crops, which will mix with the new ones.", folder)

    def choose_record_path(self) -> Path | None:
        """Beside the first output, or inside it if that is a folder."""
        for path, is_folder in self._places.items():
            if is_folder or not is_stream(path):
                return path / SUFFIX if is_folder else path.with_name(f".{path.name[:200]}{SUFFIX}")
        return None

    def describe_settings(self) -> dict[str, Any]:
        """What the files and the notes of a source depend on."""
        outputs = self._outputs
        paths = list_paths(outputs)
        settings: dict[str, Any] = {
            option: True if option in ("--csv", "--geojson") else str(path.absolute())
            for option, path in paths.items()
            if option != "--coco"
        }
        return settings | {"--draw-regions": outputs.draw_regions, "--label-format": outputs.label_format}

    def set_class_names(self, names: Sequence[str]) -> None:
        self._names = names
        if self._outputs.coco_ids:
            self._ids = coco.GivenIds(self._outputs.coco_ids, (item.name for item in self._inputs), names)

    @contextmanager
    def open_source(
        self, item: Input, files: set[Path], source: Source | None = None
    ) -> Iterator[Callable[[Result], Entry]]:
        """A function that writes a result's files, adds them to `files`, and gives the record's entry."""
        outputs, is_still = self._outputs, source is None or source.kind == "stills"
        target = self._targets.choose(item, is_still) if self._targets else None
        crops = Crops(Path(outputs.crops), item.stem) if outputs.crops else None

        def write(result: Result) -> Entry:
            pixels, notes = Pixels(item, result, self._rotate), self._take_notes(item, result)
            written = [target] if target else []
            if write_frame:
                write_frame(result)
            elif target:
                annotated.write_picture(target, item, result, pixels, outputs.draw_regions)
            if crops:
                paths = crops.write(result, pixels)
                notes["crops"] = [path.as_posix() for path in paths]
                written += paths
            if self._dataset:
                notes["saved"], paths = self._dataset.write(item, result, pixels)
                written += paths
            places = outputs.annotated, outputs.save_labels, notes.get("crops") and outputs.crops
            self._written.update(Path(place) for place in places if place)
            if source is None or source.kind != "live":  # a camera is never resumed, and has no end
                files.update(written)
            return Entry(result, notes)

        with ExitStack() as stack:
            write_frame = None
            if source and target and not is_still:
                write_frame = stack.enter_context(annotated.write_video(target, source, outputs.draw_regions))
            yield write

    def find_problems(self, entry: Entry) -> Iterator[SourceError]:
        """Why a result will be missing from a table, though it is in the other outputs."""
        if self._outputs.geojson and "corners" not in entry.notes:
            reason = entry.notes.get("no_place", geojson.NOT_GEOREFERENCED)
            yield SourceError(f"Cannot put {entry.result.source} on the map: {reason}.")
        try:
            if self._ids:
                self._ids.find(entry.result)
        except SourceError as error:
            yield error

    def write_tables(self, read: ReadEntries, *, replace: bool, keep_old: bool) -> list[Path]:
        """Write each table that has a source, and give all outputs that got anything.

        Without `replace`, a table that exists is left as it is.
        """
        outputs, dataset = self._outputs, self._dataset

        def read_placed() -> Iterator[Entry]:
            return (entry for entry in read() if "corners" in entry.notes)

        def read_numbered() -> Iterator[tuple[Any, Result]]:
            if not self._ids:
                yield from coco.number_results(lambda: (entry.result for entry in read()))
                return
            for result, _ in read():
                with suppress(SourceError):  # which `find_problems` has told
                    yield self._ids.find(result), result

        categories = self._ids.category_ids if self._ids else None
        tables: list[tuple[PathName | None, Callable[[], Iterator[Any]], Callable[[Path], None]]] = [
            (outputs.csv, read, lambda path: table.write_csv(path, read())),
            (outputs.geojson, read_placed, lambda path: geojson.write_geojson(path, read_placed())),
            (
                outputs.coco,
                read_numbered if self._ids else read,
                lambda path: coco.write_results(path, read_numbered(), categories),
            ),
        ]
        if dataset:
            tables.append((dataset.index, read, lambda path: dataset.write_index(path, read, self._names)))
        for name, read_content, write in tables:
            if name and next(read_content(), None) and (replace or not Path(name).is_file()):
                may_be_edited = dataset is not None and name == dataset.index
                with replace_when_done(Path(name), keep_old=keep_old or may_be_edited) as draft:
                    write(draft)
                self._written.add(Path(name))
        return [path for path in self._places if path in self._written]

    def _take_notes(self, item: Input, result: Result) -> dict[str, Any]:
        notes: dict[str, Any] = {}
        if item.map_wh and (self._outputs.csv or self._outputs.geojson):
            notes |= geojson.locate_objects(item.name, result)
        if item.is_picture_file and self._outputs.csv and len(result):
            notes["exif"] = table.read_time_and_place(item.name)
        return notes

    def _list_pictures(self) -> Iterator[Path]:
        for item in {item.name: item for item in self._inputs}.values():
            if self._targets:
                yield self._targets.choose(item)
            if self._dataset:
                yield from (
                    self._dataset.images / (item.stem + end) for end in {".jpg", Path(item.name).suffix}
                )
