"""YOLO's format: a text file for each picture, with a line for each box."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from tiledet.datasets.dataset import SHARES, Dataset, Label, LabelledPicture, parse_number
from tiledet.datasets.files import MAX_TEXT_BYTES, PictureFolder, compare_paths, list_files, read_bytes
from tiledet.errors import ModelError, SettingError
from tiledet.files import read_text
from tiledet.labels import UNUSED, find_names, load_yaml, parse_labels
from tiledet.result import Result
from tiledet.sources.pictures.decoders import SUFFIXES

# Where LabelImg, Label Studio, CVAT, Darknet and Ultralytics keep the class names.
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "labels.txt", "data.yaml", "dataset.yaml")
MAX_SHARE = 1.5  # a box may hang over the picture's edge, but past this the numbers are pixels

_BOX_LINE = re.compile(rb"^\W*\d[\d.]*([ \t,;]+[-\d.,e]+){4}", re.MULTILINE)


def holds_labels(file: Path) -> bool:
    """Whether a text file has a line of five numbers, which a read-me or a list of names has not."""
    return bool(_BOX_LINE.search(read_bytes(file)))


def read_folder(path: Path, files: list[Path], images: Path) -> Dataset:
    """`files` are the text files of the folder `path`."""
    names, folder = _find_names(path, files), PictureFolder(images)
    claims: dict[Path, list[Path]] = {}
    for file in files:
        name = PurePosixPath(path.absolute().name, file.relative_to(path))
        has_suffix = Path(file.stem).suffix.lower() in SUFFIXES  # as in a.jpg.txt
        if picture := folder.find(str(name.with_suffix("" if has_suffix else ".any"))):
            claims.setdefault(picture, []).append(file)
    # Of train/a.txt and val/a.txt, a picture train/a.jpg takes the first.
    file_of = {
        picture: max(
            rivals, key=lambda file: compare_paths(picture.absolute(), PurePosixPath(file.absolute()))
        )
        for picture, rivals in claims.items()
    }
    if not file_of:
        raise SettingError(
            f"No picture in {images} has labels in {path}. Name the pictures' folder with --images."
        )
    paired = set(file_of.values())
    strays = tuple(file for file in files if file not in paired and holds_labels(file))
    # YOLO gives a picture with no objects no file.
    picture_folders = {picture.parent for picture in file_of}
    pictures = [picture for picture in list_files(images, SUFFIXES) if picture.parent in picture_folders]
    labelled = tuple(read_picture(each, file_of.get(each), names) for each in pictures)
    return Dataset(path, names, labelled, stray_labels=strays)


def _find_names(path: Path, files: list[Path]) -> tuple[str, ...]:
    """LabelImg writes a list in each folder, in the order in which it met the classes there."""

    def find_in(place: Path) -> list[Path]:
        return [place / name for name in NAME_FILES if (place / name).is_file()][:1]

    places = dict.fromkeys([path, *(file.parent for file in files)])
    name_files = [file for place in places for file in find_in(place)] or find_in(path.absolute().parent)
    if not name_files:
        raise SettingError(
            f"{path} has no classes.txt. Write the class names in it, one a line, from class 0."
        )
    names_in = {file: _read_names(file) for file in name_files}
    fullest = max(names_in, key=lambda file: len(names_in[file]))
    for file, names in names_in.items():
        if names != names_in[fullest][: len(names)]:
            raise SettingError(
                f"{fullest} and {file} number the classes differently. Name one folder at a time."
            )
    return names_in[fullest]


def _read_names(path: Path) -> tuple[str, ...]:
    try:
        text = read_text(path, MAX_TEXT_BYTES)
        return find_names(load_yaml(text)) if path.suffix == ".yaml" else parse_labels(text)
    except ModelError as error:
        raise SettingError(f"Cannot take class names from {path}. {error}") from None


def read_picture(
    picture: Path, file: Path | None, names: tuple[str, ...], has_keypoints: bool = False
) -> LabelledPicture:
    labels = []
    for number, line in enumerate(read_text(file, MAX_TEXT_BYTES).splitlines() if file else [], 1):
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
    """A box, perhaps with a score or keypoints after it, or the corners of an outline."""
    if len(fields) < 5:
        raise ValueError("it must be a class number, then x, y, width and height, with spaces between")
    class_id, *values = map(parse_number, fields)
    if not (class_id.is_integer() and 0 <= class_id < len(names)):
        raise ValueError(f"there is no class {fields[0]}, as the class names run from 0 to {len(names) - 1}")
    if names[int(class_id)] == UNUSED:
        raise ValueError(f"the list of class names leaves out class {fields[0]}")
    if len(values) == 5 and not 0 <= values[4] <= 1:
        raise ValueError(
            f"its sixth number, {fields[5]}, is no score. If it is an angle, export upright boxes"
        )
    if len(values) < 6 or _has_keypoints(values):
        x, y, width, height = values[:4]
        values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    if len(values) % 2:
        raise ValueError("it is neither a box nor an outline, whose corners have two numbers each")
    xs, ys = values[::2], values[1::2]
    if max(map(abs, xs + ys)) > MAX_SHARE:
        raise ValueError("positions and sizes must be shares of the picture, from 0 to 1, and not pixels")
    return Label((min(xs), min(ys), max(xs), max(ys)), int(class_id))


def _has_keypoints(values: list[float]) -> bool:
    """Each is x, y and a visibility of 0, 1 or 2. An outline has an even count of values, and no 2."""
    flags = set(values[6::3])
    return len(values) % 3 == 1 and flags <= {0, 1, 2} and (2 in flags or len(values) % 2 == 1)


def to_yolo(result: Result, numbers: Mapping[int, int]) -> bytes:
    lines = []
    for found in result:
        x1, y1, x2, y2 = np.divide(found.box, (result.width, result.height) * 2)
        lines.append(
            f"{numbers[found.class_id]} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
        )
    return "".join(lines).encode()
