"""What exporters append to a model: class names, the task, and the facts that a raw head needs."""

import ast
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tiledet.boxes import Floats
from tiledet.errors import ModelError, SettingError
from tiledet.labels import parse_labels, plain_name

Anchors = str | Sequence[float] | Sequence[Sequence[float]]

OWN_FILE = "tiledet.json"
VERSION = 1
_READERS: dict[str, Callable[[str], Any]] = {
    "temp_meta.txt": ast.literal_eval,
    "metadata.json": json.loads,
    "TFLITE_ULTRALYTICS_METADATA.json": json.loads,
    OWN_FILE: json.loads,
}


@dataclass(frozen=True, eq=False)
class Metadata:
    names: tuple[str, ...] | None = None
    task: str = "detect"
    end2end: bool = False
    anchors: Floats | None = None  # width and height in input pixels, finest stride first
    grid: str | None = None  # the box formula of an anchored head: "darknet" or "yolov5"
    channels: str | None = None  # "rgb" or "bgr"
    pixel_max: float | None = None  # the real value of white at the input
    source_sha256: str | None = None  # of the file that this one was compiled from


def read_metadata(attachments: Mapping[str, bytes], path: Path) -> Metadata:
    """Ultralytics' formats, a TFLite label file, and our own file, which overrides them."""
    facts: dict[str, Any] = {}
    try:
        for name, read in _READERS.items():
            if name in attachments:
                facts |= read(attachments[name].decode("utf-8-sig"))
        if OWN_FILE in attachments and facts["version"] > VERSION:
            raise ModelError(f"{path} was prepared by a later tiledet: upgrade tiledet to use it.")
        return Metadata(
            names=_names(facts.get("names"), attachments),
            task=facts.get("task", "detect"),
            end2end=bool(facts.get("end2end") or (facts.get("args") or {}).get("nms")),
            anchors=parse_anchors(facts["anchors"]) if facts.get("anchors") else None,
            grid=facts.get("grid"),
            channels=facts.get("channels") if facts.get("channels") in ("rgb", "bgr") else None,
            pixel_max=float(facts["pixel_max"]) if facts.get("pixel_max") else None,
            source_sha256=facts.get("source_sha256"),
        )
    except (ValueError, SyntaxError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ModelError(f"The metadata in {path} is damaged: export the model again.") from error


def _names(names: Any, attachments: Mapping[str, bytes]) -> tuple[str, ...] | None:
    if isinstance(names, Mapping):
        return tuple(plain_name(names[key]) for key in sorted(names, key=int))
    if names:
        return tuple(map(plain_name, names))
    label_files = [name for name in attachments if name.endswith(".txt") and name not in _READERS]
    return parse_labels(attachments[label_files[0]].decode("utf-8-sig")) if label_files else None


def parse_anchors(anchors: Anchors) -> Floats:
    """Pairs of width and height, from numbers or from text such as `10,14 23,27`."""
    try:
        numbers = re.findall(r"[^\s,;x()\[\]]+", anchors) if isinstance(anchors, str) else anchors
        pairs = np.array(numbers, np.float32).reshape(-1, 2)
    except (ValueError, TypeError):
        pairs = np.zeros((0, 2), np.float32)
    if not (len(pairs) and np.isfinite(pairs).all() and pairs.min() > 0):
        raise SettingError(
            f"The anchors {anchors!r} are not pairs of width and height in pixels, as in '10,14 23,27'."
        )
    return pairs
