"""A source's own files, written as its results come, and the notes that the tables will need of it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from tiledet.batch.answers.clips import Span, write_clips
from tiledet.batch.answers.sorting import choose_folders, place_copy
from tiledet.batch.answers.visit_log import Exported
from tiledet.batch.files import claim, name_companion, was_sorted
from tiledet.batch.omissions import Omissions
from tiledet.batch.outputs import TABLE_OPTIONS, Outputs, PathName, list_paths
from tiledet.batch.reading.inputs import Input, check_unchanged
from tiledet.batch.record import SUFFIX
from tiledet.batch.saving import annotated, geojson, table
from tiledet.batch.saving.crops import Crops
from tiledet.batch.saving.dataset import Dataset
from tiledet.batch.saving.megadetector import list_boxes
from tiledet.batch.saving.overlay import Overlay
from tiledet.batch.saving.pixels import Pixels
from tiledet.batch.searching.local import Found, blame_source
from tiledet.batch.settings import Settings
from tiledet.errors import SettingError
from tiledet.files import check_writable, is_stream, read_status, refuse_inputs
from tiledet.frames import Source

if TYPE_CHECKING:
    from tiledet.sources.decoding.video_file import VideoFile

Notes = dict[str, Any]


class Writer:
    def __init__(
        self,
        outputs: Outputs,
        inputs: Sequence[Input],
        omissions: Omissions,
        from_folder: bool,
        settings: Settings,
    ) -> None:
        self._outputs, self._settings = outputs, settings
        self._names: Sequence[str] = ()
        self._targets = (
            annotated.Targets(outputs.annotated, inputs, from_folder) if outputs.annotated else None
        )
        self.dataset = (
            Dataset(Path(outputs.save_labels), outputs.label_format, omissions)
            if outputs.save_labels
            else None
        )
        self.written: set[Path] = set()
        self.needs_frames = bool(outputs.annotated or outputs.save_labels)
        self.needs_crops = bool(outputs.crops)
        self.needs_stills = bool(outputs.sort or outputs.megadetector)  # which call a video empty
        self.needs_images = self.needs_frames or self.needs_crops
        files = TABLE_OPTIONS if self._targets and self._targets.is_folder else (*TABLE_OPTIONS, "-o")
        self._places = {path: option not in files for option, path in list_paths(outputs).items()}

    def set_class_names(self, names: Sequence[str]) -> None:
        self._names = names
        if self.dataset:
            self.dataset.set_class_names(names)

    def check_places(self, inputs: Sequence[Input], also_read: Sequence[PathName]) -> None:
        """Refuse outputs that cannot be written, or would land on something that the run reads."""
        for path, is_folder in self._places.items():
            check_writable(path, is_folder=is_folder)
        tables = (path for option, path in list_paths(self._outputs).items() if option in TABLE_OPTIONS)
        shared = [path for path in (*tables, self.dataset and self.dataset.index) if path]
        refuse_inputs([*shared, *self._list_pictures(inputs)], [*(item.name for item in inputs), *also_read])
        taken: set[Path] = set()
        names = {path.name for path in shared}
        for path in (*shared, *(path for path in self._list_pictures(inputs) if path.name in names)):
            if path.resolve() in taken:
                raise SettingError(f"Two outputs would both write {path}: give each its own name.")
            taken.add(path.resolve())

    def claim_places(self, stack: ExitStack, *, with_folders: bool) -> None:
        """Runs of one source each may share a folder, as under `xargs -P`. No two runs may share a file."""
        for path, is_folder in self._places.items():
            if with_folders if is_folder else not is_stream(path):
                stack.enter_context(claim(path, is_folder=is_folder))

    def choose_record_path(self) -> Path | None:
        """At the first output."""
        for path, is_folder in self._places.items():
            if is_folder or not is_stream(path):
                return name_companion(path, SUFFIX, is_folder=is_folder)
        return None

    def describe_settings(self) -> dict[str, Any]:
        """What the files and the notes of a source depend on."""
        outputs = self._outputs
        paths = list_paths(outputs)
        settings: dict[str, Any] = {
            option: True if option in TABLE_OPTIONS else str(path.absolute())
            for option, path in paths.items()
            if option != "--coco"
        }
        return settings | {"--draw-regions": outputs.draw_regions, "--label-format": outputs.label_format}

    def find_lost(self, files: Iterable[Path]) -> set[Path]:
        """Those of an earlier run's files that must be made again. One that has changed is not among them."""
        by_class = [Path(folder) for folder in (self._outputs.crops, self._outputs.sort) if folder]
        dataset = self.dataset
        return {
            path
            for path in files
            if not (
                read_status(path)
                or any(was_sorted(path, folder) for folder in by_class)
                or (dataset and dataset.was_deleted(path))
            )
        }

    def take_notes(self, item: Input, found: Found) -> Notes:
        """Times and places. None of this reads the source."""
        notes: Notes = {}
        if item.map and item.map.placement and (self._outputs.csv or self._outputs.geojson):
            notes |= geojson.locate_objects(item.map.placement, found.result)
        if self._outputs.csv and found.result.track_ids is None and len(found.result):
            notes |= table.note_time_and_place(found.metadata, notes)
        if found.still:
            notes["still"] = list_boxes(found.still)
        return notes

    @contextmanager
    def open_source(
        self, item: Input, files: set[Path], preserved: Collection[Path], source: Source | None = None
    ) -> Iterator[Callable[[Found, Notes], None]]:
        """A function that writes a result's files, and adds them to `files` and to its notes.

        What is `preserved`, by absolute path, was written by an earlier run, and is left as it now is.
        """
        outputs, is_still = self._outputs, source is None or source.kind == "stills"
        target = self._targets.choose(item, is_still) if self._targets else None
        target = None if target and target.absolute() in preserved else target
        crops = Crops(Path(outputs.crops), item.stem, preserved) if outputs.crops else None

        def write(found: Found, notes: Notes) -> None:
            result, pixels = found.result, Pixels(item, found, self._settings.rotate)
            written = [target] if target else []
            if write_frame:
                write_frame(result)
            elif target:
                annotated.write_picture(target, item, found, pixels, outputs.draw_regions)
            if crops:
                paths = crops.write(result, pixels)
                notes["crops"] = [path.as_posix() for path in paths]
                written += paths
            if self.dataset:
                notes["saved"], paths = self.dataset.write(item, result, pixels, preserved)
                written += paths
            places = outputs.annotated, outputs.save_labels, notes.get("crops") and outputs.crops
            self.written.update(Path(place) for place in places if place)
            if source is None or source.kind != "live":  # a camera is never resumed, and has no end
                files.update(written)

        with ExitStack() as stack:
            write_frame = None
            if source and target and not is_still:
                if target not in self._places:  # one of a folder's, which other runs may share
                    stack.enter_context(claim(target))
                overlay = Overlay(list(self._settings.lines.values()), list(self._settings.zones.values()))
                write_frame = stack.enter_context(
                    annotated.write_video(target, source, outputs.draw_regions, overlay)
                )
            yield write

    def export(
        self,
        item: Input,
        source: Source | None,
        labels: Collection[str],
        spans: Sequence[Span],
        files: set[Path],
        preserved: Collection[Path],
    ) -> Exported | None:
        """Write the clips and the sorted copies of a file that has been searched, and add them to `files`."""
        outputs, own, clips = self._outputs, Path(item.name), dict[Path, float]()
        if not (outputs.sort or (outputs.clips and spans)):
            return None
        check_unchanged(item)
        folders = choose_folders(labels, self._names) if outputs.sort else []
        for folder in folders:
            files.add(place_copy(own, Path(outputs.sort or "", folder, item.subfolder, own.name), preserved))
            self.written.add(Path(outputs.sort or ""))
        if outputs.clips and source and spans:
            read_packets = cast("VideoFile", source).read_packets
            with blame_source(item.name):
                clips = write_clips(own, read_packets, spans, Path(outputs.clips, item.stem), preserved)
            files.update(clips)
            self.written.add(Path(outputs.clips))
        return Exported(list(clips.values()), folders)

    def _list_pictures(self, inputs: Sequence[Input]) -> Iterator[Path]:
        for item in {item.name: item for item in inputs}.values():
            if self._targets:
                yield self._targets.choose(item)
            if self.dataset:
                yield from (
                    self.dataset.images / (item.stem + end) for end in {".jpg", Path(item.name).suffix}
                )
