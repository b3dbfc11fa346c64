"""YOLO's format: a text file for each picture, in a folder or as an Ultralytics `data.yaml` lays them out."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from tiledet.datasets.dataset import SHARES, Dataset, Label, LabelledPicture, parse_number
from tiledet.datasets.files import PictureFolder, list_files, parse_path, read_text
from tiledet.errors import ModelError, SettingError
from tiledet.labels import UNUSED, parse_labels
from tiledet.sources.pictures.images import SUFFIXES

# Where LabelImg, Label Studio, CVAT, Darknet and Ultralytics keep the class names.
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "labels.txt", "data.yaml", "dataset.yaml")
MAX_SHARE = 1.5  # a box may hang over the picture's edge, but past this the numbers are pixels

log = logging.getLogger(__name__)


def read_yaml(path: Path, images: Path | None) -> Dataset:
    try:
        document = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise SettingError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from None
    if not isinstance(document, dict) or not (document.get("train") or document.get("val")):
        raise SettingError(f"{path} names no pictures. Add `train:` or `val:` with their folder.")
    names = _read_names(path)
    roots = [
        *([images] if images else []),
        path.parent / parse_path(str(document.get("path", ""))),
        path.parent,
    ]
    train, val = (list(_list_pictures(path, roots, document.get(split))) for split in ("train", "val"))
    files = {picture: _find_label_file(picture) for picture in [*train, *val]}
    if not any(file.is_file() for file in files.values()):
        raise SettingError(
            f"No picture of {path} has a label file. Put the labels of images/NAME.jpg in labels/NAME.txt."
        )
    validation = set(val) - set(train)
    pictures = (
        replace(
            _read_picture(picture, file, names, "kpt_shape" in document), validation=picture in validation
        )
        for picture, file in files.items()
    )
    return Dataset(path, names, tuple(pictures))


def read_folder(path: Path, files: list[Path], images: Path) -> Dataset:
    """`files` are the text files of the folder `path`."""
    places = dict.fromkeys([path, *(file.parent for file in files), path.absolute().parent])
    name_file = next(
        (place / name for place in places for name in NAME_FILES if (place / name).is_file()), None
    )
    if name_file is None:
        raise SettingError(
            f"{path} has no classes.txt. Write the class names in it, one a line, from class 0."
        )
    names, folder = _read_names(name_file), PictureFolder(images)
    found = {
        file: folder.find(f"{path.absolute().name}/{file.relative_to(path).as_posix()}") for file in files
    }
    file_of = {picture: file for file, picture in found.items() if picture}
    if not file_of:
        raise SettingError(
            f"No picture in {images} has labels in {path}. Name the pictures' folder with --images."
        )
    label_folders = {file.parent for file in file_of.values()}
    strays = [f for f in files if not found[f] and f.parent in label_folders and f.name not in NAME_FILES]
    if strays:
        log.warning("Left out %d text files that have no picture, such as %s.", len(strays), strays[0])
    # YOLO gives a picture with no objects no file.
    picture_folders = {picture.parent for picture in file_of}
    pictures = [picture for picture in list_files(images, SUFFIXES) if picture.parent in picture_folders]
    return Dataset(path, names, tuple(_read_picture(each, file_of.get(each), names) for each in pictures))


def _read_names(path: Path) -> tuple[str, ...]:
    text = read_text(path)
    # Or its other lines would pass for a plain list of names.
    if path.suffix.lower() in (".yaml", ".yml") and not re.search(r"""\bnames["']? *:""", text):
        raise SettingError(f"{path} names no classes. Add them in order, as in `names: [cow, goat]`.")
    try:
        return parse_labels(text)
    except ModelError as error:
        raise SettingError(f"Cannot take class names from {path}. {error}") from None


def _list_pictures(path: Path, roots: list[Path], entries: Any) -> Iterator[Path]:
    """The pictures of a split: a folder, a file that lists them, or a list of either."""
    for entry in filter(None, entries if isinstance(entries, list) else [entries]):
        if entry in ("null", "~"):
            continue
        place = _locate(str(entry), roots, path)
        if place.is_dir():
            yield from list_files(place, SUFFIXES)
        else:
            lines = read_text(place).splitlines()
            yield from (_locate(line, [place.parent, *roots], place) for line in lines if line.strip())


def _locate(entry: str, roots: list[Path], named_in: Path) -> Path:
    """The longest end of `entry` under a root: Roboflow writes `../train`, and others `/content/...`."""
    parts = parse_path(entry).parts or (".",)
    for start in range(len(parts)):
        for root in roots:
            place = root.joinpath(*parts[start:])
            # A bare `images` folder holds every split, and not the one that is missing.
            if place.exists() and (start == 0 or parts[start:] != ("images",)):
                return place
    raise SettingError(
        f"{named_in} names {entry}, which is not in {roots[-1]}. Mend the path, or name the data set's "
        "folder with --images."
    )


def _find_label_file(picture: Path) -> Path:
    """In `labels` for the innermost folder called `images`, as Ultralytics has it, or else beside it."""
    before, images, after = picture.absolute().with_suffix(".txt").as_posix().rpartition("/images/")
    file = Path(f"{before}/labels/{after}")
    return file if images and file.is_file() else picture.with_suffix(".txt")


def _read_picture(
    picture: Path, file: Path | None, names: tuple[str, ...], has_keypoints: bool = False
) -> LabelledPicture:
    labels = []
    for number, line in enumerate(read_text(file).splitlines() if file and file.is_file() else [], 1):
        if fields := _split_fields(line.partition("#")[0]):
            try:
                labels.append(_parse_label(fields[:5] if has_keypoints else fields, names))
            except ValueError as error:
                raise SettingError(f"Mend line {number} of {file}: {error}.") from None
    return LabelledPicture.of(picture.name, picture, SHARES, dict.fromkeys(labels))


def _split_fields(line: str) -> list[str]:
    """Spaces part them, or else a spreadsheet's separators. Between spaces a comma is a decimal one."""
    fields = [field.rstrip(",;") for field in line.split()]
    return fields[0].split(";" if ";" in line else ",") if len(fields) == 1 else fields


def _parse_label(fields: list[str], names: tuple[str, ...]) -> Label:
    """A box, perhaps with a score after it, or the corners of an outline."""
    if len(fields) < 5:
        raise ValueError("it must be a class number, then x, y, width and height, with spaces between")
    class_id, *values = map(parse_number, fields)
    if not (class_id.is_integer() and 0 <= class_id < len(names)):
        raise ValueError(f"there is no class {fields[0]}, as the class names run from 0 to {len(names) - 1}")
    if names[int(class_id)] == UNUSED:
        raise ValueError(f"the list of class names leaves out class {fields[0]}")
    if len(values) < 6:
        x, y, width, height = values[:4]
        values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    xs, ys = values[:-1:2], values[1::2]
    if max(map(abs, xs + ys)) > MAX_SHARE:
        raise ValueError("positions and sizes must be shares of the picture, from 0 to 1, and not pixels")
    return Label((min(xs), min(ys), max(xs), max(ys)), int(class_id))
