"""From the sources that the user names to a list of inputs, each with names of its own for its outputs."""

import itertools
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tiledet.batch.files import read_status
from tiledet.batch.maps import measure_map
from tiledet.batch.outputs import Outputs, PathName
from tiledet.boxes import Size
from tiledet.errors import SettingError, SourceError
from tiledet.sources.cameras import is_camera
from tiledet.sources.opening import (
    VIDEO_SUFFIXES,
    is_picture,
    is_web_picture,
    pictures_in,
    without_file_scheme,
)
from tiledet.sources.urls import redact

log = logging.getLogger(__name__)

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")  # that `-o` can write


@dataclass(frozen=True, slots=True)
class Input:
    """One picture, map, video or camera."""

    name: str  # as the user gave it
    is_picture_file: bool  # then it shares a stream with its neighbours, and may go to a cluster
    map_wh: Size | None
    annotated_name: str  # a relative path that no other input has
    stem: str  # likewise, without a suffix, for its crops and labels

    @property
    def key(self) -> str:
        """Its name in the record, which holds no password and does not depend on the working folder."""
        return os.path.abspath(self.name) if read_status(self.name) else redact(self.name)  # noqa: PTH100

    def read_stamp(self) -> list[str | int] | None:
        """What must stay the same for earlier results to hold. None if that cannot be told."""
        status = None if is_camera(self.name) else read_status(self.name)
        return [status.st_size, status.st_mtime_ns, self.annotated_name, self.stem] if status else None


def list_inputs(
    sources: Sequence[PathName],
    outputs: Outputs,
    on_error: Callable[[SourceError], None],
    *,
    recursive: bool,
    with_maps: bool,
) -> list[Input]:
    """The sources in order, with each folder's pictures in its place."""
    annotated_names, stems = _Numberer(), _Numberer()
    inputs: dict[str, Input] = {}
    order = []
    for name, subfolder in _expand_folders(sources, outputs, recursive, on_error):
        if name not in inputs:
            is_file, is_link = is_picture(name), is_web_picture(name)
            stem = str(subfolder / ("camera" if is_camera(name) and not is_link else Path(name).stem))
            map_wh = measure_map(name, with_sidecars=bool(outputs.geojson)) if is_file and with_maps else None
            suffix = Path(name).suffix
            if suffix.lower() not in PICTURE_SUFFIXES:
                suffix = ".tif" if map_wh else ".jpg"
            inputs[name] = Input(
                name,
                is_file,
                map_wh,
                annotated_names.claim(stem, suffix if is_file or is_link else ".mp4"),
                stems.claim(stem),
            )
        order.append(inputs[name])
    return order


def _expand_folders(
    sources: Sequence[PathName], outputs: Outputs, recursive: bool, on_error: Callable[[SourceError], None]
) -> Iterator[tuple[str, Path]]:
    """Each input's name, and the subfolder for its outputs: its own, below the folder that holds them all."""
    names = [without_file_scheme(os.fspath(source)) for source in sources]
    folders = {name: Path(os.path.abspath(name)) for name in names if os.path.isdir(name)}  # noqa: PTH100, PTH112
    top = os.path.commonpath(list(folders.values())) if recursive and folders else ""
    for name in names:
        if name not in folders:
            yield name, Path()
            continue
        pictures = pictures_in(name, recursive, on_error=on_error)
        if recursive:
            ours = _find_outputs_in(name, outputs)
            pictures = [path for path in pictures if not any(map(path.is_relative_to, ours))]
        if pictures:
            _tell_of_videos(name, recursive, names)
        elif recursive:
            on_error(SourceError(f"The folder {name} and its subfolders hold no pictures. Name each video."))
        elif os.access(name, os.R_OK):
            yield name, Path()  # opening it says what to do
        for path in pictures:
            below = folders[name].relative_to(top) / path.parent.relative_to(name) if recursive else Path()
            yield str(path), below


def _tell_of_videos(folder: str, recursive: bool, sources: Sequence[str]) -> None:
    """A card often holds clips between its pictures, and a count must not pass for that of all of it."""
    named = set(map(os.path.abspath, sources))
    videos = [
        path
        for parent, _, files in itertools.islice(os.walk(folder), None if recursive else 1)
        for path in (Path(parent, name) for name in sorted(files) if not name.startswith("."))
        if path.suffix.lower() in VIDEO_SUFFIXES and os.path.abspath(path) not in named  # noqa: PTH100
    ]
    if videos:
        others = f" and {len(videos) - 1:,} more" * (len(videos) > 1)
        log.warning("Left out %s%s: a folder's videos are searched only if you name them.", videos[0], others)


def _find_outputs_in(folder: str, outputs: Outputs) -> list[Path]:
    """The outputs that lie inside a source. A second run must not search what the first one wrote."""
    top = Path(folder).resolve()
    paths = [Path(path).resolve() for path in (outputs.annotated, outputs.crops, outputs.save_labels) if path]
    if top in paths:
        raise SettingError(
            f"Outputs written straight into {folder} would mix with its pictures: name a new folder."
        )
    return [folder / path.relative_to(top) for path in paths if path.is_relative_to(top)]


class _Numberer:
    """Gives out a.jpg, a-2.jpg, a-3.jpg. Case does not count, as it does not on a memory card."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def claim(self, stem: str, suffix: str = "") -> str:
        name, wanted = stem + suffix, (stem + suffix).casefold()
        while name.casefold() in self._uses:
            self._uses[wanted] += 1
            name = f"{stem}-{self._uses[wanted]}{suffix}"
        self._uses[name.casefold()] = 1
        return name
