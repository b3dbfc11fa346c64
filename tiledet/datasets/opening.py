"""Tell a data set's format from its files."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tiledet.datasets import yolo
from tiledet.datasets.checks import check_boxes, check_pictures
from tiledet.datasets.coco import read_coco
from tiledet.datasets.data_yaml import HELD_OUT_NAMES, TRAINING_NAMES, read_data_yaml
from tiledet.datasets.dataset import Dataset
from tiledet.datasets.files import list_files
from tiledet.datasets.voc import is_annotation, read_voc
from tiledet.errors import SettingError
from tiledet.sources.pictures.decoders import SUFFIXES

_FORMS = "Give a COCO .json file, a data.yaml, or a folder of YOLO .txt or VOC .xml files."

log = logging.getLogger(__name__)


def read_dataset(
    annotations: str | os.PathLike[str], images: str | os.PathLike[str] | None = None
) -> Dataset:
    """Read a COCO file, a `data.yaml`, or a folder of YOLO or VOC files. No picture is opened yet.

    `images` is the pictures' folder, where they do not lie as the format's tools leave them.
    """
    path, folder = Path(annotations), None if images is None else Path(images)
    if not path.exists():
        raise SettingError(f"There is no {path}. {_FORMS}")
    if folder and not folder.is_dir():
        raise SettingError(f"There is no folder {folder}. Name the pictures' folder with --images.")
    dataset = _read_folder(path, folder) if path.is_dir() else _read_file(path, folder)
    if not dataset.pictures:
        raise SettingError(f"{path} lists no pictures. Export the labels again, with their pictures.")
    check_pictures(dataset)
    check_boxes(dataset)
    _tell_of(dataset.stray_labels, "label files that match no picture")
    return dataset


def _read_file(path: Path, images: Path | None) -> Dataset:
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return read_data_yaml(path, images)
    if suffix == ".xml":
        return read_voc(path.parent, [path], images or _choose_folder(path.parent))
    if suffix in (".txt", ".csv", ".zip", *SUFFIXES):
        raise SettingError(f"Cannot take labels from {path}. {_FORMS}")
    return read_coco(path, images)


def _read_folder(path: Path, images: Path | None) -> Dataset:
    for name in ("data.yaml", "dataset.yaml", "data.yml"):
        if (path / name).is_file():
            return read_data_yaml(path / name, images)
    files = list_files(path, (".xml", ".txt", ".json"))
    xml, text, json = (
        [f for f in files if f.suffix.lower() == suffix] for suffix in (".xml", ".txt", ".json")
    )
    if annotations := list(filter(is_annotation, xml)):
        dataset = read_voc(path, annotations, pictures := images or _choose_folder(path))
        labelled = {picture.path for picture in dataset.pictures}
        folders = {each.parent for each in labelled}
        beside = (each for each in list_files(pictures, SUFFIXES) if each.parent in folders)
        _tell_of([each for each in beside if each not in labelled], "pictures that have no VOC file")
        return _mark_held_out(dataset)
    has_names = any(file.name in yolo.NAME_FILES for file in text)
    if json and not (has_names or any(map(yolo.holds_labels, text))):
        if len(json) > 1:
            raise SettingError(f"{path} holds several JSON files. Name one of them, such as {json[0]}.")
        return read_coco(json[0], images)
    if text:
        return _mark_held_out(yolo.read_folder(path, text, images or _choose_folder(path)))
    raise SettingError(f"{path} holds no labels. {_FORMS}")


def _mark_held_out(dataset: Dataset) -> Dataset:
    """Folders called `train` and `val` say what a `data.yaml` would."""
    folders = [{part.lower() for part in picture.path.parent.parts} for picture in dataset.pictures]
    telling = set().union(*folders) - set.intersection(*folders) if folders else set()
    held_out = next((name for name in HELD_OUT_NAMES if name in telling), None)
    if not (held_out and telling.intersection(TRAINING_NAMES)):
        return dataset
    log.warning("The pictures in the `%s` folder of %s are the held-out ones.", held_out, dataset.path)
    marked = (
        replace(each, validation=held_out in names)
        for each, names in zip(dataset.pictures, folders, strict=True)
    )
    return replace(dataset, pictures=tuple(marked))


def _tell_of(files: Sequence[Path], kind: str) -> None:
    if files:
        log.warning("Left out %s: %d, such as %s.", kind, len(files), files[0])


def _choose_folder(labels: Path) -> Path:
    """The pictures lie among the labels, or in the folder that the format keeps beside them."""
    if list_files(labels, SUFFIXES):
        return labels
    labels = labels.absolute()
    places = [
        labels.with_name("JPEGImages"),
        labels.with_name("images"),
        labels.parent.parent / "images" / labels.name,
    ]
    return next((place for place in places if place.is_dir()), labels.parent)
