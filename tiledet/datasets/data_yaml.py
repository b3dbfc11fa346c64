"""Ultralytics' `data.yaml`, which names the classes, and the pictures to train on and to hold out."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiledet.datasets import yolo
from tiledet.datasets.dataset import Dataset
from tiledet.datasets.files import MAX_TEXT_BYTES, fold_case, list_files, parse_path
from tiledet.errors import ModelError, SettingError
from tiledet.files import read_text
from tiledet.labels import find_names, load_yaml
from tiledet.sources.pictures.decoders import SUFFIXES

TRAINING_NAMES = ("train", "training")
HELD_OUT_NAMES = ("val", "valid", "validation", "test")  # of a split, best first
_NULLS = ("", "~", "null", "Null", "NULL", "None")

log = logging.getLogger(__name__)


def read_data_yaml(path: Path, images: Path | None) -> Dataset:
    try:
        loaded = load_yaml(read_text(path, MAX_TEXT_BYTES))
        document = (
            {key.strip().lower(): value for key, value in loaded.items()} if isinstance(loaded, dict) else {}
        )
        keys = [_choose_key(document, names) for names in (TRAINING_NAMES, HELD_OUT_NAMES)]
        if not any(keys):
            raise SettingError(f"{path} names no pictures. Add `train:` or `val:` with their folder.")
        if not document.get("names"):
            raise SettingError(f"{path} names no classes. Add them in order, as in `names: [cow, goat]`.")
        names = find_names(document)
    except ModelError as error:
        raise SettingError(f"Cannot use {path}. {error}") from None
    stated = [path.parent / parse_path(entry) for entry in _list_entries(path, document, "path")]
    roots = [*([images] if images else []), *stated, path.parent]
    train, held_out = (_list_pictures(path, roots, document, key) if key else [] for key in keys)
    if keys[1] == "test":
        log.warning("%s has no `val`, so its `test` pictures are the held-out ones.", path)
    file_of, strays = _pair_with_labels([*train, *held_out])
    if not any(file_of.values()):
        raise SettingError(
            f"No picture of {path} has a label file. Put the labels of images/NAME.jpg in labels/NAME.txt."
        )
    # Where `train` is the folder above `val`, it has all of its pictures too.
    validation = set(held_out) - set(train) or (set(held_out) if set(held_out) != set(train) else set())
    pictures = (
        replace(
            yolo.read_picture(picture, file, names, "kpt_shape" in document), validation=picture in validation
        )
        for picture, file in file_of.items()
    )
    if train and not held_out:
        log.warning("%s has no `val`: it lists only training pictures.", path)
    return Dataset(path, names, tuple(pictures), stray_labels=strays)


def _choose_key(document: dict[str, Any], names: tuple[str, ...]) -> str | None:
    return next((name for name in names if document.get(name) not in (None, [], *_NULLS)), None)


def _list_entries(path: Path, document: dict[str, Any], key: str) -> list[str]:
    entries = document.get(key, [])
    entries = entries if isinstance(entries, list) else [entries]
    if not all(isinstance(entry, str) for entry in entries):
        raise SettingError(f"The `{key}` of {path} must be a path, or a list of paths.")
    return [entry for entry in entries if entry not in _NULLS]


def _list_pictures(path: Path, roots: list[Path], document: dict[str, Any], key: str) -> list[Path]:
    """The pictures of a split, whose entries are folders, pictures, or text files that list either."""

    def expand(entry: str, named_in: Path) -> Iterator[Path]:
        place = _locate(entry, roots if named_in == path else [named_in.parent, *roots], named_in)
        if place.is_dir():
            yield from list_files(place, SUFFIXES)
        elif place.suffix.lower() in SUFFIXES:
            yield place
        elif named_in == path and place.suffix.lower() in ("", ".txt", ".list", ".lst", ".csv"):
            for line in map(str.strip, read_text(place, MAX_TEXT_BYTES).splitlines()):
                yield from expand(line.strip('"'), place) if line and not line.startswith("#") else ()
        else:
            raise SettingError(
                f"{named_in} names {entry}, which is not a folder, a picture or a .txt list of them."
            )

    found = [each for entry in _list_entries(path, document, key) for each in expand(entry, path)]
    if not found:
        raise SettingError(f"The `{key}` of {path} holds no pictures. Mend its path, or take the line out.")
    return found


def _locate(entry: str, roots: list[Path], named_in: Path) -> Path:
    """The longest end of `entry` under a root: Roboflow writes `../train`, and others `/content/...`."""
    parts = parse_path(entry).parts or (".",)
    for start in range(len(parts)):
        for root in roots:
            place = root.joinpath(*parts[start:])
            # A bare `images` folder holds every split, and not the one that is missing.
            if os.path.exists(place) and (start == 0 or parts[start:] != ("images",)):  # noqa: PTH110, for long names
                return place
    raise SettingError(
        f"{named_in} names {entry}, which is not in {roots[-1]}. Mend the path, or name the data set's "
        "folder with --images."
    )


def _pair_with_labels(pictures: list[Path]) -> tuple[dict[Path, Path | None], tuple[Path, ...]]:
    """Each picture's label file, and the files among those that have no picture.

    They are in `labels` for the innermost folder called `images`, as Ultralytics has it, or else beside it.
    """
    folders = dict.fromkeys(picture.parent.absolute() for picture in pictures)
    roots = dict.fromkeys(
        next((up for up in (each, *each.parents) if up.name == "images"), each) for each in folders
    )
    files: dict[tuple[Path, str], Path] = {}  # by their picture's folder and name
    present = set()  # a split may list only some of them
    for root in roots:
        present |= {key for each in list_files(root, SUFFIXES) for key in _make_keys(each)}
        for place in (root, root.with_name("labels")) if root.name == "images" else (root,):
            for file in list_files(place, [".txt"]):
                files[root / file.parent.relative_to(place), fold_case(file.stem)] = file
    file_of = {each: next(filter(None, map(files.get, _make_keys(each))), None) for each in pictures}
    return file_of, tuple(
        file for key, file in files.items() if key not in present and yolo.holds_labels(file)
    )


def _make_keys(picture: Path) -> list[tuple[Path, str]]:
    """The labels of a.jpg are a.txt, or a.jpg.txt."""
    return [(picture.parent.absolute(), fold_case(name)) for name in (picture.stem, picture.name)]
