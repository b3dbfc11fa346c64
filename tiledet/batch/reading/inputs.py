"""From the sources that the user names to a list of inputs, each with names of its own for its outputs."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tiledet.batch.files import compute_checksum
from tiledet.batch.outputs import Outputs, PathName
from tiledet.batch.reading.maps import Map, read_map
from tiledet.errors import SourceError
from tiledet.files import read_status
from tiledet.sources.cameras import is_camera
from tiledet.sources.opening import is_picture, is_web_picture, without_file_scheme
from tiledet.sources.urls import name_file, redact

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")  # that `-o` can write


@dataclass(frozen=True, slots=True)
class Input:
    """One picture, map, video or camera, as it was when the run began. Nothing here asks the disk again."""

    name: str  # as the user gave it
    key: str  # its name in the record, which holds no password and does not depend on the working folder
    state: tuple[int, int] | None  # a file's size and time
    is_picture_file: bool  # then it shares a stream with its neighbours, and may go to a cluster
    map: Map | None
    annotated_name: str  # a relative path that no other input has
    stem: str  # likewise, without a suffix, for its crops and labels
    is_video_file: bool = False
    subfolder: Path = Path()  # of its outputs

    @property
    def stamp(self) -> list[str | int] | None:
        """What must stay the same for earlier results to hold. None if that cannot be told."""
        return [*self.state, self.annotated_name, self.stem] if self.state else None


def read_state(path: str) -> tuple[int, int] | None:
    status = read_status(path)
    return (status.st_size, status.st_mtime_ns) if status else None


def check_unchanged(item: Input) -> None:
    """Before it is read a second time."""
    if read_state(item.name) != item.state:
        raise SourceError(
            f"{item.name} was moved or changed during the run, so its files cannot be written. "
            "Put it back, and repeat the command with --resume."
        )


def find_top(sources: Sequence[PathName]) -> str:
    """The folder that holds all the sources that are on the disk, or is the only one."""
    paths = [Path(os.path.abspath(without_file_scheme(os.fspath(source)))) for source in sources]  # noqa: PTH100
    folders = [path if os.path.isdir(path) else path.parent for path in paths if read_status(path)]  # noqa: PTH112
    return os.path.commonpath(folders or paths or [Path()])


def read_checksum(item: Input) -> int | None:
    """None for what is no plain file, or no longer as it was when the run began."""
    with suppress(OSError):
        if item.state and Path(item.name).is_file():
            checksum = compute_checksum(Path(item.name))
            return checksum if read_state(item.name) == item.state else None
    return None


def read_input(name: str, subfolder: Path, outputs: Outputs, *, with_maps: bool) -> Input:
    """The names of its outputs may still collide with another's."""
    is_file, is_link = is_picture(name), is_web_picture(name)
    key, state = (redact(name), None) if is_camera(name) else (os.path.abspath(name), read_state(name))  # noqa: PTH100
    own_name = Path(name_file(name) if is_link else "camera" if is_camera(name) else name)
    stem = str(subfolder / own_name.stem)
    wants_places = bool(outputs.geojson or outputs.csv)
    map_ = read_map(name, with_sidecars=wants_places) if is_file and with_maps else None
    suffix = own_name.suffix
    if suffix.lower() not in PICTURE_SUFFIXES:
        suffix = ".tif" if map_ else ".jpg"
    annotated_name = stem + (suffix if is_file or is_link else ".mp4")
    is_video = bool(state) and not is_file and os.path.isfile(name)  # noqa: PTH113
    return Input(name, key, state, is_file, map_, annotated_name, stem, is_video, subfolder)


def make_names_unique(inputs: Sequence[Input], given: Mapping[str, tuple[str, str]]) -> list[Input]:
    """Number the names that collide. `given` has the annotated name and stem of each key that has had them.

    Those are kept, or a newcomer could take the name under which another picture's labels were corrected.
    """
    annotated_names, stems = (_Numberer(names[which] for names in given.values()) for which in (0, 1))
    named: dict[tuple[str, str], Input] = {}
    for item in inputs:
        if (item.name, item.key) not in named:
            suffix = item.annotated_name.removeprefix(item.stem)
            names = given.get(item.key) or (annotated_names.claim(item.stem, suffix), stems.claim(item.stem))
            named[item.name, item.key] = replace(item, annotated_name=names[0], stem=names[1])
    return [named[item.name, item.key] for item in inputs]


class _Numberer:
    """Gives out a.jpg, a-2.jpg, a-3.jpg. Case does not count, as it does not on a memory card."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._uses = Counter({name.casefold() for name in taken})

    def claim(self, stem: str, suffix: str = "") -> str:
        name, wanted = stem + suffix, (stem + suffix).casefold()
        while name.casefold() in self._uses:
            self._uses[wanted] += 1
            name = f"{stem}-{self._uses[wanted]}{suffix}"
        self._uses[name.casefold()] = 1
        return name
