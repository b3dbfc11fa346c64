"""MegaDetector's batch output, format 1.6, which Timelapse and AddaxAI open.

It is written as it is read from the record, so that a card of any size takes no memory.
"""

import os
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from tiledet import __version__
from tiledet.batch.answers.sorting import name_class
from tiledet.batch.answers.visit_log import Recording
from tiledet.batch.reading.inputs import Input
from tiledet.batch.record import Record
from tiledet.batch.text import write_json
from tiledet.labels import UNUSED, fold_name
from tiledet.result import Result

_CATEGORIES = ("animal", "person", "vehicle")  # from 1. Some readers go by these numbers, and not by names
_NO_RATE = -1.0  # of a video that could not be read

Boxes = list[tuple[str, float, list[float]]]


def write_megadetector(
    path: Path, inputs: Iterable[Input], record: Record, failures: Mapping[str, str], top: str, model: str
) -> None:
    """Files are named from the folder `top`. `failures` are by key."""
    files = (item for item in inputs if item.state and (item.key in failures or record.has(item.key)))
    classes = {label: name_class(label, record.names) for label in record.names if label != UNUSED}
    classes = {
        label: fold_name(name) if fold_name(name) in _CATEGORIES else name for label, name in classes.items()
    }
    numbers = {name: str(n) for n, name in enumerate(dict.fromkeys([*_CATEGORIES, *classes.values()]), 1)}
    categories = {label: numbers[name] for label, name in classes.items()}
    content = {
        "info": {"format_version": "1.6", "detector": f"tiledet {__version__} ({model})"},
        "detection_categories": {number: name for name, number in numbers.items()},
        "images": (_describe(item, record, failures.get(item.key), top, categories) for item in files),
    }
    write_json(path, content)


def _describe(
    item: Input, record: Record, failure: str | None, top: str, categories: Mapping[str, str]
) -> dict[str, Any]:
    """The format has no file that is partly read. One that failed counts only if it showed something."""
    entry: dict[str, Any] = {"file": Path(os.path.relpath(item.name, top)).as_posix()}
    if is_video := not item.is_picture_file:
        recording = next(record.read_answers(item.key, Recording), None)
        entry["frame_rate"] = recording.fps if recording else _NO_RATE
        entry["frames_processed"] = (result.frame for result, _ in record.read(item.key))
    shown: Iterable[tuple[int, Boxes]] = ((each.frame, list_boxes(each)) for each, _ in record.read(item.key))
    if not any(len(result) for result, _ in record.read(item.key)):
        # A video's first frame, searched as a picture, counts if it has no other boxes.
        shown = [(result.frame, notes.get("still", [])) for result, notes in islice(record.read(item.key), 1)]
        if failure and not any(boxes for _, boxes in shown):
            return entry | {"failure": failure, "detections": None}
    detections = (
        {"category": categories[label], "conf": conf, "bbox": bbox}
        | ({"frame_number": frame} if is_video else {})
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
