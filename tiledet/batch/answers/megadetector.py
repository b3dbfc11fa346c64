"""MegaDetector's batch output, format 1.6, which Timelapse and AddaxAI open.

It is written as it is read from the record, so that a card of any size takes no memory.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from tiledet import __version__
from tiledet.batch.answers.sorting import name_class
from tiledet.labels import UNUSED, fold_name
from tiledet.result import Result

_CATEGORIES = ("animal", "person", "vehicle")  # from 1. Some readers go by these numbers, and not by names
_NO_RATE = -1.0  # of a video that could not be read

Boxes = list[tuple[str, float, list[float]]]


class Searched(NamedTuple):
    file: str  # below the folder that the reader is given
    read_results: Callable[[], Iterator[Result]]
    is_video: bool
    fps: float | None
    failure: str | None
    still: Boxes  # of a video's first frame as a picture, which count if it has no others


def write_megadetector(path: Path, files: Iterable[Searched], names: Sequence[str], model: str) -> None:
    classes = {label: name_class(label, names) for label in names if label != UNUSED}
    classes = {
        label: fold_name(name) if fold_name(name) in _CATEGORIES else name for label, name in classes.items()
    }
    numbers = {name: str(n) for n, name in enumerate(dict.fromkeys([*_CATEGORIES, *classes.values()]), 1)}
    categories = {label: numbers[name] for label, name in classes.items()}
    content = {
        "info": {"format_version": "1.6", "detector": f"tiledet {__version__} ({model})"},
        "detection_categories": {number: name for name, number in numbers.items()},
        "images": (_describe(each, categories) for each in files),
    }
    with path.open("w", encoding="ascii") as file:
        _dump(content, file)
        file.write("\n")


def _describe(searched: Searched, categories: Mapping[str, str]) -> dict[str, Any]:
    """The format has no file that is partly read. One that failed counts only if it showed something."""
    entry: dict[str, Any] = {"file": searched.file}
    if searched.is_video:
        entry["frame_rate"] = searched.fps or _NO_RATE
        entry["frames_processed"] = (result.frame for result in searched.read_results())
    shown = ((result.frame, list_boxes(result)) for result in searched.read_results())
    if not any(map(len, searched.read_results())):
        if searched.failure and not searched.still:
            return entry | {"failure": searched.failure, "detections": None}
        shown = ((result.frame, searched.still) for result in islice(searched.read_results(), 1))
    detections = (
        {"category": categories[label], "conf": conf, "bbox": bbox}
        | ({"frame_number": frame} if searched.is_video else {})
        for frame, boxes in shown
        for label, conf, bbox in boxes
    )
    return entry | {"detections": detections}


def list_boxes(result: Result) -> Boxes:
    """Each object's label and score, and its left, top, width and height in fractions of the picture."""
    boxes = []
    for label, _, score, (x1, y1, x2, y2), *_ in result:
        sides = zip((x1, y1, x2 - x1, y2 - y1), (result.width, result.height) * 2, strict=True)
        boxes.append((label, round(score, 3), [round(side / whole, 5) for side, whole in sides]))
    return boxes


def _dump(value: Any, file: IO[str]) -> None:
    """As `json.dump`, which takes no iterator for a list."""
    if isinstance(value, Iterator):
        file.write("[")
        for index, item in enumerate(value):
            file.write("," * bool(index) + "\n" * isinstance(item, dict))
            _dump(item, file)
        file.write("]")
    elif isinstance(value, dict) and any(isinstance(item, Iterator) for item in value.values()):
        for index, (key, item) in enumerate(value.items()):
            file.write(f"{', ' if index else '{'}{json.dumps(key)}: ")
            _dump(item, file)
        file.write("}")
    else:
        file.write(json.dumps(value))
