"""A detector's input and output, known from its file. A model knows nothing of devices."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Boxes, Size
from tiledet.errors import ModelError
from tiledet.frames import Image
from tiledet.labels import COCO_80, COCO_90, read_labels
from tiledet.model.heads import Clues, Head, recognise
from tiledet.model.metadata import Anchors, Metadata, parse_anchors, read_metadata
from tiledet.model.tflite_file import EDGETPU_OP, SSD_OP, Graph, Tensor, read_graph

__all__ = ["Anchors", "Labels", "Model", "load_model"]

Labels = str | os.PathLike[str] | Sequence[str]

log = logging.getLogger(__name__)

_INPUT_TYPES = ("uint8", "int8", "int16", "float32")
_INPUT_SIDES = range(32, 4097)
_BACKGROUND = ("???", "background", "__background__", "unlabeled")


@dataclass(frozen=True, eq=False)
class Model:
    path: Path
    graph: Graph
    size_wh: Size
    names: tuple[str, ...]
    head: Head
    channels: str  # "rgb", "bgr" or "grey"
    channels_first: bool
    levels: NDArray[Any]  # the input's stored value for each pixel value

    @cached_property
    def _flip(self) -> np.uint8 | None:
        """The bits to invert in a pixel to get its stored value, if that is all it takes."""
        if self.levels.itemsize > 1:
            return None
        flips = self.levels.view(np.uint8) ^ np.arange(256, dtype=np.uint8)
        return flips[0] if (flips == flips[0]).all() else None

    def encode(self, sheet: Image) -> NDArray[Any]:
        """The input tensor for a BGR picture of the model's size."""
        conversion = {"rgb": cv2.COLOR_BGR2RGB, "grey": cv2.COLOR_BGR2GRAY}.get(self.channels)
        pixels: Any = sheet if conversion is None else cv2.cvtColor(sheet, conversion)
        # Nearly all int8 models take a pixel as it is or less 128, which is faster than a table.
        values = (
            cv2.LUT(pixels, self.levels)
            if self._flip is None
            else (pixels ^ self._flip).view(self.levels.dtype)
        )
        tensor = values.reshape(1, *sheet.shape[:2], -1)
        return np.ascontiguousarray(tensor.transpose(0, 3, 1, 2)) if self.channels_first else tensor

    def decode(self, outputs: Sequence[NDArray[Any]], threshold: float) -> Boxes:
        """The boxes that score `threshold` or more, in pixels of the input, before any suppression."""
        try:
            found = self.head.decode(outputs, threshold)
        except ModelError as reason:
            raise _refusal(self.path, reason) from None
        if len(found) and not 0 <= found.class_ids.min() <= found.class_ids.max() < len(self.names):
            raise _refusal(
                self.path,
                f"it found class {found.class_ids.max()} but has {len(self.names)} names: add --labels",
            )
        return found


def load_model(
    path: str | os.PathLike[str], labels: Labels | None = None, anchors: Anchors | None = None
) -> Model:
    """Read a model without running it. `labels` and `anchors` override what the file holds."""
    path = Path(path)
    graph = read_graph(path)
    metadata = read_metadata(graph.attachments, path)
    if labels is not None:
        names = (
            read_labels(Path(labels)) if isinstance(labels, str | os.PathLike) else tuple(map(str, labels))
        )
        metadata = replace(metadata, names=names)
    if anchors is not None:
        metadata = replace(metadata, anchors=parse_anchors(anchors))
    try:
        return _understand(path, graph, metadata)
    except ModelError as reason:
        raise _refusal(path, reason) from None


def _refusal(path: Path, reason: object) -> ModelError:
    return ModelError(f"Cannot use {path}, because {reason}.")


def _understand(path: Path, graph: Graph, metadata: Metadata) -> Model:
    _require_known_ops(graph)
    size_wh, depth, channels_first = _input_layout(graph)
    if metadata.task == "obb":
        raise ModelError("it gives rotated boxes: export a plain detection model")
    tensor = graph.inputs[0]
    takes_bytes = (tensor.step or (tensor.dtype.kind != "f")) > 0.5
    head = recognise(Clues(graph, size_wh, metadata, takes_bytes))
    if head is None:
        shapes = ", ".join(str(list(output.shape)) for output in graph.outputs[:6])
        raise ModelError(
            f"its outputs ({shapes}) are not those of a detector: use a YOLO or SSD detection model"
        )
    # YOLOX is trained on BGR bytes, unless its input's scale says that the export was changed.
    as_yolox = head.kind == "yolox" and (takes_bytes or not tensor.step)
    channels = "grey" if depth == 1 else metadata.channels or ("bgr" if as_yolox else "rgb")
    white = metadata.pixel_max or (255 if takes_bytes or as_yolox else 1)
    if as_yolox and not (takes_bytes or metadata.pixel_max):
        log.warning("%s is taken for YOLOX and given BGR from 0 to 255; its float input does not say.", path)
    if head.kind == "darknet" and graph.compiled and not metadata.grid and len(graph.outputs) > 2:
        log.warning("%s is taken for Darknet. For YOLOv5, compile what `tiledet model prepare` writes.", path)
    levels = _ssd_levels(tensor) if head.kind == "ssd" else _levels(tensor, white)
    return Model(path, graph, size_wh, _names(path, head, metadata), head, channels, channels_first, levels)


def _require_known_ops(graph: Graph) -> None:
    for op in sorted(graph.custom_ops - {EDGETPU_OP, SSD_OP}):
        if op.startswith("Flex"):
            raise ModelError(
                f"it needs TensorFlow's Flex delegate for {op}: export it with built-in ops only"
            )
        if op == "ethos-u":
            raise ModelError("it is compiled for an Arm Ethos-U accelerator: use the file from before Vela")
        raise ModelError(f"it needs the unknown custom op {op!r}: export it with built-in ops only")


def _input_layout(graph: Graph) -> tuple[Size, int, bool]:
    """The input's size, its channels, and whether those come first."""
    tensor = graph.inputs[0]
    if len(graph.inputs) == 1 and len(tensor.shape) == 4 and tensor.dtype.name in _INPUT_TYPES:
        batch, *sides = tensor.shape
        channels_first = sides[0] in (1, 3)
        depth = sides.pop(0 if channels_first else 2)
        if batch == 1 and depth in (1, 3) and all(side in _INPUT_SIDES for side in sides):
            return (sides[1], sides[0]), depth, channels_first
    inputs = ", ".join(f"{each.dtype.name} {list(each.shape)}" for each in graph.inputs[:6])
    raise ModelError(f"its input ({inputs}) is not one picture: export it with a fixed size and a batch of 1")


def _levels(tensor: Tensor, white: float) -> NDArray[Any]:
    real = np.linspace(0, white, 256)
    if tensor.dtype.kind == "f":
        return real.astype(tensor.dtype)
    limits = np.iinfo(tensor.dtype)
    return np.rint(real / tensor.scale + tensor.zero_point).clip(limits.min, limits.max).astype(tensor.dtype)


def _ssd_levels(tensor: Tensor) -> NDArray[Any]:
    """These families take -1 to 1, quantised so that a pixel goes in as it is."""
    if tensor.dtype.kind == "f":
        return np.linspace(-1, 1, 256, dtype=tensor.dtype)
    limits = np.iinfo(tensor.dtype)
    return np.linspace(limits.min, limits.max, 256).round().astype(tensor.dtype)


def _names(path: Path, head: Head, metadata: Metadata) -> tuple[str, ...]:
    names, count = metadata.names, head.classes
    if not names:
        if count not in (80, 90):
            guess = "numbered" if count else "taken to be COCO's"
            log.warning("%s does not name its classes, so they are %s. Name them with --labels.", path, guess)
        known = {80: COCO_80, 90: COCO_90, None: COCO_80}
        return known.get(count) or tuple(f"class_{number}" for number in range(count or 0))
    if head.kind == "ssd" and len(names) - 1 == count and names[0].lower() in _BACKGROUND:
        return names[1:]  # the op leaves the background out of its numbering
    if count not in (None, len(names)):
        raise ModelError(
            f"it has {count} classes but {len(names)} names: give --labels one name for each class"
        )
    return names
