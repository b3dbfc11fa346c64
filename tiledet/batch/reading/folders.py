"""A folder's pictures and videos, and an account of everything else in it."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tiledet.batch.omissions import Omissions
from tiledet.batch.outputs import Outputs, PathName, list_paths
from tiledet.errors import SettingError, SourceError
from tiledet.sources.opening import VIDEO_SUFFIXES, pictures_in, without_file_scheme

# Not GoPro's .lrv, which is a small copy of the video beside it.
_VIDEO_SUFFIXES = VIDEO_SUFFIXES | {
    *(".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".mod", ".tod", ".vob", ".asf", ".wmv", ".3gp", ".flv"),
    *(".dav", ".h264", ".264", ".h265", ".265", ".hevc", ".mxf", ".ogv", ".insv"),
}
# What a file manager or a run leaves behind, which is nobody's work.
_LITTER = re.compile(
    r"\._.*|\.ds_store|\.fseventsd|\.spotlight-v100|thumbs\.db|desktop\.ini|\..*tiledet-.*", re.I
)
# What is read with the map of the same name: world files, coordinate systems, masks and overviews.
_SIDECAR = re.compile(
    r"(.*)\.(tfw|tifw|tiffw|jgw|jpgw|jpegw|pgw|pngw|j2w|wld|prj|aux\.xml|msk|ovr|rpb)", re.I
)


def expand_folders(
    sources: Iterable[PathName],
    outputs: Outputs,
    omissions: Omissions,
    on_error: Callable[[SourceError], None],
    *,
    recursive: bool,
    with_videos: bool,
) -> Iterator[tuple[str, Path]]:
    """Each input's name, and the subfolder for its outputs: its own, below the folder that holds them all."""
    names = [without_file_scheme(os.fspath(source)) for source in sources]
    named = set(map(os.path.abspath, names))  # which are not left out, wherever they lie
    folders = {name: Path(os.path.abspath(name)) for name in names if os.path.isdir(name)}  # noqa: PTH100, PTH112
    top = os.path.commonpath(list(folders.values())) if recursive and folders else ""
    for name in names:
        if name not in folders:
            yield name, Path()
            continue
        others: list[Path] = []
        files = pictures_in(name, recursive, on_error, others.append, _VIDEO_SUFFIXES if with_videos else ())
        ours = _find_outputs_in(name, outputs, recursive or with_videos)
        if recursive or with_videos:
            files = [path for path in files if not any(map(path.is_relative_to, ours))]
        for path in _list_left_out(others, files, ours):
            if os.path.abspath(path) not in named:  # noqa: PTH100
                omissions.add("Left out", path, _explain(path))
        if not files and os.access(name, os.R_OK):
            on_error(SourceError(_explain_nothing(name, others, recursive, with_videos)))
        for path in files:
            below = folders[name].relative_to(top) / path.parent.relative_to(name) if recursive else Path()
            yield str(path), below


def _list_left_out(others: list[Path], searched: list[Path], outputs: list[Path]) -> Iterator[Path]:
    with_sidecars = {name for path in searched for name in (str(path), str(path.with_suffix("")))}
    for path in others:
        is_ours = any(_without_backup(path).is_relative_to(place) for place in outputs)
        is_sidecar = (match := _SIDECAR.fullmatch(str(path))) and match[1] in with_sidecars
        if not (is_ours or is_sidecar or _LITTER.fullmatch(path.name)):
            yield path


def _explain_nothing(folder: str, others: list[Path], recursive: bool, with_videos: bool) -> str:
    where = f"The folder {folder} and its subfolders hold" if recursive else f"The folder {folder} holds"
    has_folders = not recursive and any(map(os.path.isdir, others))
    remedies = (
        " Add --recursive to search its subfolders." * has_folders
        + " Add --videos to search videos." * (not with_videos)
    )
    return f"{where} no pictures{' or videos' * with_videos}.{remedies}"


def _explain(path: Path) -> str:
    if path.name.startswith("."):
        return "what is hidden is searched only if you name it"
    if os.path.isdir(path):  # noqa: PTH112, as Path's raises on a card that has been pulled
        return "subfolders are searched only with --recursive"
    if path.suffix.lower() in _VIDEO_SUFFIXES:
        return "a folder's videos are searched only with --videos"
    return "the name is not that of a picture or video in a format that tiledet reads"


def _without_backup(path: Path) -> Path:
    return path.with_suffix("") if re.fullmatch(r"\.bak\d*", path.suffix) else path


def _find_outputs_in(folder: str, outputs: Outputs, would_mix: bool) -> list[Path]:
    """The outputs that lie inside a source. A second run must not search what the first one wrote."""
    top, paths = Path(folder).resolve(), [path.resolve() for path in list_paths(outputs).values()]
    if would_mix and top in paths:
        raise SettingError(
            f"Outputs written straight into {folder} would mix with its pictures: name a new folder."
        )
    return [folder / path.relative_to(top) for path in paths if top in path.parents]
