"""Labels as YOLO, VOC and COCO hold them. All pure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

import numpy as np

from tiledet.batch.searching.windows import cut_result
from tiledet.boxes import clipped, share_inside
from tiledet.labels import UNUSED
from tiledet.result import Result

_LEAST_SHARE = 0.25  # of an object, for a part to have its label: a sliver teaches a model nothing


def cut_labels(result: Result, rect: Sequence[int]) -> Result:
    part = cut_result(result, (rect[0], rect[1], rect[2], rect[3]))
    frame = np.array([0, 0, part.width, part.height], np.float32)
    return replace(part, xyxy=clipped(part.xyxy, frame))[share_inside(part.xyxy, frame) >= _LEAST_SHARE]


def to_yolo(result: Result, numbers: Mapping[int, int]) -> bytes:
    lines = []
    for found in result:
        x1, y1, x2, y2 = np.divide(found.box, (result.width, result.height) * 2)
        lines.append(
            f"{numbers[found.class_id]} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
        )
    return "".join(lines).encode()


def to_voc(result: Result, picture: str) -> bytes:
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


def start_coco() -> dict[str, Any]:
    lists: dict[str, Any] = {name: [] for name in ("licenses", "categories", "images", "annotations")}
    return {"info": {"description": "Model-labelled with tiledet"}} | lists


def number_categories(content: Mapping[str, Any]) -> dict[str, Any]:
    return {category["name"].casefold(): category["id"] for category in content["categories"]}


def add_to_coco(
    content: dict[str, Any], pictures: Iterable[tuple[str, Result]], names: Sequence[str]
) -> None:
    """What is there keeps its ids. Categories are matched by name, and those that are missing are added."""

    def find_last_id(part: str) -> int:
        return max((each["id"] for each in content[part] if isinstance(each.get("id"), int)), default=0)

    categories, last_id = number_categories(content), find_last_id("categories")
    for number, name in enumerate(names, last_id + 1):
        if name != UNUSED and name.casefold() not in categories:
            categories[name.casefold()] = number
            content["categories"].append({"id": number, "name": name})
    object_id = find_last_id("annotations")
    for image_id, (name, result) in enumerate(pictures, find_last_id("images") + 1):
        content["images"].append(
            {"id": image_id, "file_name": name, "width": result.width, "height": result.height}
        )
        for found in result:
            x1, y1, x2, y2 = found.box
            bbox = [round(value, 1) for value in (x1, y1, x2 - x1, y2 - y1)]
            object_id += 1
            ids = {"id": object_id, "image_id": image_id, "category_id": categories[found.label.casefold()]}
            content["annotations"].append(
                ids | {"bbox": bbox, "area": round(bbox[2] * bbox[3], 1), "iscrowd": 0}
            )
