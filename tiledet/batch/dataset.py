"""What was found, as a data set that a labelling tool or a trainer opens."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL.ExifTags import Base

from tiledet.batch.coco import write_json_list
from tiledet.batch.files import read_status, replace_when_done, write_file
from tiledet.batch.inputs import Input
from tiledet.batch.pixels import Pixels
from tiledet.batch.record import Entry
from tiledet.batch.windows import cut_result, plan_windows
from tiledet.boxes import Rect, clipped, share_inside
from tiledet.labels import UNUSED
from tiledet.result import Result
from tiledet.sources.pictures.images import encode_image, read_exif

_PART_PX = 2048  # a huge map is saved in parts of about this size, which every tool can open
_LEAST_SHARE = 0.25  # of an object, for a part to have its label: a sliver teaches a model nothing
_COPIED_SUFFIXES = (".jpg", ".jpeg", ".png")


class Dataset:
    def __init__(self, folder: Path, label_format: str) -> None:
        self._folder, self._format = folder, label_format
        self.images = folder / ("JPEGImages" if label_format == "voc" else "images")
        # The one file that describes the whole set. The pictures of NAME.json lie in NAME/.
        self.index = {"yolo": folder / "data.yaml", "coco": folder / "images.json"}.get(label_format)

    def write(self, item: Input, result: Result, pixels: Pixels) -> tuple[list[tuple[str, Rect]], list[Path]]:
        """Save a picture and its labels. Gives each saved part's name and rectangle, and all the files."""
        stem = item.stem if result.track_ids is None else f"{item.stem}-frame{result.frame:06d}"
        parts = plan_windows((result.width, result.height), _PART_PX) if pixels.is_huge else [pixels.rect]
        saved, files, is_copy = [], [], _can_copy(item, pixels)
        for rect in parts:
            name = f"{stem}-x{rect[0]}-y{rect[1]}" if pixels.is_huge else stem
            picture_name = name + (Path(item.name).suffix if is_copy else ".jpg")
            picture = self.images / picture_name
            earlier = read_status(picture)
            if is_copy:
                with replace_when_done(picture) as draft:
                    shutil.copyfile(item.name, draft)
            else:
                image = pixels.cut(rect)
                if pixels.is_huge and image.min() == image.max():  # a margin
                    continue
                write_file(picture, encode_image(image, ".jpg"))
            saved.append((Path(picture_name).as_posix(), rect))
            files.append(picture)
            if self._format == "yolo":
                path, content = self._folder / "labels" / f"{name}.txt", _to_yolo(_cut_labels(result, rect))
            elif self._format == "voc":
                path = self._folder / "Annotations" / f"{name}.xml"
                content = _to_voc(_cut_labels(result, rect), saved[-1][0])
            else:
                continue
            files.append(_write_labels(path, content, picture, earlier))
        return saved, files

    def write_index(self, path: Path, read: Callable[[], Iterable[Entry]], names: Sequence[str]) -> None:
        if self._format == "coco":
            _write_coco(path, read, names)
            return
        import yaml

        content = {"train": self.images.name, "val": self.images.name, "names": dict(enumerate(names))}
        path.write_text(yaml.safe_dump(content, allow_unicode=True, sort_keys=False), encoding="utf-8")


def _write_labels(path: Path, content: bytes, picture: Path, earlier_picture: os.stat_result | None) -> Path:
    """Our label files bear their pictures' times. One that does not holds someone's work, and is kept."""
    earlier = read_status(path)
    is_ours = earlier and earlier_picture and earlier.st_mtime_ns == earlier_picture.st_mtime_ns
    write_file(path, content, keep_old=not is_ours)
    with suppress(OSError):  # some network file systems set no times
        os.utime(path, ns=(picture.stat().st_mtime_ns,) * 2)
    return path


def _can_copy(item: Input, pixels: Pixels) -> bool:
    """Whether every tool will see the file as we did. Some follow EXIF's orientation, and some do not."""
    return (
        item.is_picture_file
        and not (item.map_wh or pixels.rotate)
        and Path(item.name).suffix.lower() in _COPIED_SUFFIXES
        and read_exif(Path(item.name)).get(Base.Orientation, 1) == 1
    )


def _cut_labels(result: Result, rect: Sequence[int]) -> Result:
    part = cut_result(result, (rect[0], rect[1], rect[2], rect[3]))
    frame = np.array([0, 0, part.width, part.height], np.float32)
    return replace(part, xyxy=clipped(part.xyxy, frame))[share_inside(part.xyxy, frame) >= _LEAST_SHARE]


def _to_yolo(result: Result) -> bytes:
    lines = []
    for found in result:
        x1, y1, x2, y2 = np.divide(found.box, (result.width, result.height) * 2)
        lines.append(
            f"{found.class_id} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
        )
    return "".join(lines).encode()


def _to_voc(result: Result, picture: str) -> bytes:
    def add(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        fill(element, **children)
        return element

    def fill(element: ElementTree.Element, **children: object) -> None:
        for tag, value in children.items():  # XML has no way to hold a control character
            text = "".join(letter if letter.isprintable() else "?" for letter in str(value))
            ElementTree.SubElement(element, tag).text = text

    root, path = ElementTree.Element("annotation"), PurePosixPath("JPEGImages", picture)
    fill(root, folder=path.parent, filename=path.name)
    add(root, "size", width=result.width, height=result.height, depth=3)
    for found in result:
        x1, y1, x2, y2 = map(round, found.box)
        element = add(root, "object", name=found.label, pose="Unspecified", truncated=0, difficult=0)
        # VOC numbers pixels from 1, and names the last one that is inside.
        add(element, "bndbox", xmin=min(x1 + 1, x2), ymin=min(y1 + 1, y2), xmax=x2, ymax=y2)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8") + b"\n"


def _write_coco(path: Path, read: Callable[[], Iterable[Entry]], names: Sequence[str]) -> None:
    def list_pictures() -> Iterator[tuple[str, Result]]:
        return (
            (name, _cut_labels(result, rect)) for result, notes in read() for name, rect in notes["saved"]
        )

    def list_objects() -> Iterator[dict[str, Any]]:
        for image_id, (_, result) in enumerate(list_pictures(), 1):
            for found in result:
                x1, y1, x2, y2 = found.box
                bbox = [round(value, 1) for value in (x1, y1, x2 - x1, y2 - y1)]
                ids = {"image_id": image_id, "category_id": found.class_id + 1}
                yield ids | {"bbox": bbox, "area": round(bbox[2] * bbox[3], 1), "iscrowd": 0}

    categories = [{"id": number, "name": name} for number, name in enumerate(names, 1) if name != UNUSED]
    images = (
        {"id": number, "file_name": name, "width": result.width, "height": result.height}
        for number, (name, result) in enumerate(list_pictures(), 1)
    )
    with path.open("w", encoding="utf-8") as file:
        file.write('{"info": {"description": "Model-labelled with tiledet"}, "licenses": [],\n')
        file.write(f'"categories": {json.dumps(categories)},\n"images": ')
        write_json_list(file, images)
        file.write(',\n"annotations": ')
        write_json_list(file, ({"id": number} | each for number, each in enumerate(list_objects(), 1)))
        file.write("}\n")
