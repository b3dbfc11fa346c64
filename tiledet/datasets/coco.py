"""COCO's format: one JSON file that lists images, categories and annotations."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tiledet.datasets.dataset import (
    Dataset,
    Label,
    LabelledPicture,
    enclose_turned,
    parse_flag,
    parse_number,
    parse_size,
    require_upright,
)
from tiledet.datasets.files import PictureFolder, read_bytes
from tiledet.errors import SettingError
from tiledet.labels import UNUSED, plain_name
from tiledet.result import Result

_Parsed = TypeVar("_Parsed")

_LISTS = ("images", "categories", "licenses", "videos")  # that hold no boxes


def read_coco(path: Path, images: Path | None) -> Dataset:
    document = read_document(path)
    lists = [
        key for key, value in document.items() if isinstance(value, list) and value and key not in _LISTS
    ]
    if lists and "annotations" not in document:
        raise SettingError(f"{path} has no `annotations`. If its boxes are in `{lists[0]}`, rename that.")

    def parse_list(key: str, parse: Callable[[Any], _Parsed]) -> list[_Parsed]:
        parsed: list[_Parsed] = []
        try:
            for entry in document.get(key) or []:
                parsed.append(parse(entry))
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            fault = f"it has no `{error.args[0]}`" if isinstance(error, KeyError) else error
            raise SettingError(f"Mend entry {len(parsed) + 1} of `{key}` in {path}: {fault}.") from None
        return parsed

    def parse_annotation(entry: Any) -> tuple[str, Label]:
        image_id, category_id = _parse_id(entry["image_id"]), _parse_id(entry["category_id"])
        if image_id not in image_ids:
            raise ValueError(f"no image has the id {image_id}")
        if category_id not in class_id_of:
            raise ValueError(f"no category has the id {category_id}")
        if not isinstance(entry["bbox"], list) or len(entry["bbox"]) != 4:
            raise ValueError("its `bbox` must be [x, y, width, height]")
        x, y, width, height = map(parse_number, entry["bbox"])
        ignored = parse_flag(entry.get("iscrowd")) or parse_flag(entry.get("ignore"))
        require_upright(entry.get)
        attributes = entry.get("attributes")
        degrees = parse_number(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0
        if entry.get("bbox_mode") == 0:  # Detectron2's
            raise ValueError("by its `bbox_mode`, its `bbox` holds corners, and not [x, y, width, height]")
        xyxy = enclose_turned((x, y, x + width, y + height), degrees)
        return image_id, Label(xyxy, class_id_of[category_id], ignored)

    categories, entries = parse_list("categories", _parse_category), parse_list("images", _parse_image)
    image_ids = _check_ids(path, "images", [image_id for image_id, _, _ in entries])
    _check_ids(path, "categories", [category_id for category_id, _, _ in categories])
    supercategories = {name: supercategory for _, name, supercategory in categories}
    names = tuple(supercategories)
    class_id_of = {category_id: names.index(name) for category_id, name, _ in categories}
    labels = defaultdict(list)
    for image_id, label in parse_list("annotations", parse_annotation):
        labels[image_id].append(label)
    if labels and all(map(_has_area_of_corners, document["annotations"])):
        raise SettingError(
            f"By their `area`, the boxes of {path} hold corners. Make each [x, y, width, height]."
        )
    folder = PictureFolder(images or _choose_folder(path))
    place_of = {name: folder.find(name) for _, name, _ in entries}
    if missing := [name for name, place in place_of.items() if not place]:
        raise folder.explain_missing(missing, path)
    pictures = tuple(
        LabelledPicture.of(name, place, size_wh, labels[image_id])
        for image_id, name, size_wh in entries
        if (place := place_of[name])
    )
    return Dataset(path, names, pictures, supercategories)


def read_document(path: Path) -> dict[str, Any]:
    content = read_bytes(path)
    try:
        document = json.loads(content)
    except json.JSONDecodeError as error:
        before, after = error.doc[: error.pos + 1].rstrip("]}").rstrip(), error.doc[error.pos : error.pos + 1]
        # Python 3.13 points at the comma, and others past it.
        if before.endswith(",") and after in ("]", "}", ","):
            line = before.count("\n") + 1
            column = len(before) - before.rfind("\n") - 1
            raise SettingError(
                f"{path} has a comma too many at line {line}, column {column}. Remove it."
            ) from None
        raise SettingError(
            f"Mend line {error.lineno}, column {error.colno} of {path}: it is not valid JSON ({error.msg})."
        ) from None
    except UnicodeDecodeError:
        raise SettingError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise SettingError(
            f"{path} is nested past the limit of about 1,000 levels: it is not COCO labels."
        ) from None
    except ValueError:
        raise SettingError(
            f"{path} has a number past the limit of 4,300 digits: it is not COCO labels."
        ) from None
    if not isinstance(document, dict) or not {"images", "categories"} <= document.keys():
        raise SettingError(
            f"{path} is not a COCO annotation file, which lists `images`, `categories` and `annotations`. "
            "Export the labels as COCO, YOLO or VOC."
        )
    return document


def _has_area_of_corners(entry: Any) -> bool:
    x, y, third, fourth = map(parse_number, entry["bbox"])
    area = entry.get("area")
    return isinstance(area, int | float) and abs(area - (third - x) * (fourth - y)) < 1 < abs(
        area - third * fourth
    )


def _parse_id(value: Any) -> str:
    """Converters write one id as 7, 7.0 or "7"."""
    return str(value).strip().removesuffix(".0")


def _parse_category(entry: Any) -> tuple[str, str, str]:
    name = "" if entry["name"] is None else plain_name(entry["name"])
    if not name:
        raise ValueError("its `name` is empty")
    return _parse_id(entry["id"]), name, str(entry.get("supercategory") or "").strip()


def _parse_image(entry: Any) -> tuple[str, str, tuple[float, float] | None]:
    return (
        _parse_id(entry["id"]),
        str(entry["file_name"]),
        parse_size(entry.get("width"), entry.get("height")),
    )


def _check_ids(path: Path, key: str, ids: list[str]) -> set[str]:
    seen: set[str] = set()
    for each in ids:
        if each in seen:
            raise SettingError(f"Two `{key}` in {path} have the id {each}. Give each its own.")
        seen.add(each)
    return seen


def _choose_folder(path: Path) -> Path:
    """NAME/ for NAME.json. Else Roboflow keeps the pictures beside the file, and CVAT beside its folder."""
    if path.with_suffix("").is_dir():
        return path.with_suffix("")
    parent = path.absolute().parent
    return parent.parent if parent.name.lower() == "annotations" else parent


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
