"""Tell a data set's format from its files."""

import os
from pathlib import Path

from tiledet.datasets import yolo
from tiledet.datasets.coco import read_coco
from tiledet.datasets.dataset import Dataset
from tiledet.datasets.files import list_files
from tiledet.datasets.voc import read_voc
from tiledet.errors import SettingError
from tiledet.sources.pictures.images import SUFFIXES

_FORMS = "Give a COCO .json file, a data.yaml, or a folder of YOLO .txt or VOC .xml files."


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
    return dataset


def _read_file(path: Path, images: Path | None) -> Dataset:
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return yolo.read_yaml(path, images)
    if suffix == ".xml":
        return read_voc(path.parent, [path], images or _choose_folder(path.parent))
    if suffix in (".txt", ".csv", ".zip", *SUFFIXES):
        raise SettingError(f"Cannot take labels from {path}. {_FORMS}")
    return read_coco(path, images)


def _read_folder(path: Path, images: Path | None) -> Dataset:
    for file in (path / "data.yaml", path / "dataset.yaml"):
        if file.is_file():
            return yolo.read_yaml(file, images)
    files = list_files(path, (".xml", ".txt", ".json"))
    xml, text, json = (
        [f for f in files if f.suffix.lower() == suffix] for suffix in (".xml", ".txt", ".json")
    )
    if xml:
        return read_voc(path, xml, images or _choose_folder(path))
    if json and len(text) <= 2 and not any(file.name in yolo.NAME_FILES for file in text):  # at most read-mes
        if len(json) > 1:
            raise SettingError(f"{path} holds several JSON files. Name one of them, such as {json[0]}.")
        return read_coco(json[0], images)
    if text:
        return yolo.read_folder(path, text, images or _choose_folder(path))
    raise SettingError(f"{path} holds no labels. {_FORMS}")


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
