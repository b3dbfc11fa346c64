"""A detector's input and output, known from its file. A model knows nothing of devices."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Boxes, Size
from tiledet.errors import ModelError
from tiledet.frames import Image
from tiledet.labels import BACKGROUND, COCO_80, COCO_90, read_labels
from tiledet.model.graph import EDGETPU_OP, SSD_OP, Graph
from tiledet.model.heads import Clues, Head, Outputs, recognise
from tiledet.model.metadata import Anchors, Metadata, parse_anchors, read_metadata
from tiledet.model.pixels import Encoding, InputRange, read_input_layout, takes_bytes
from tiledet.model.tflite_file import SSD_BOXES, read_graph
from tiledet.settings import THRESHOLD
from tiledet.wording import format_count

__all__ = ["Anchors", "Labels", "Model", "load_model"]

Labels = str | os.PathLike[str] | Sequence[str]

log = logging.getLogger(__name__)

_BLANK = 114  # the grey that YOLO models are trained to see as padding


@dataclass(eq=False)
class Model:
    """Shapes do not say all: what the numbers in the outputs mean is settled once, by the first outputs."""

    path: Path
    graph: Graph
    metadata: Metadata
    size_wh: Size
    names: tuple[str, ...]
    head: Head
    encoding: Encoding
    threshold: float | None = None  # the least score that suits this model, if one is known
    input_range: InputRange | None = None  # as the user stated it, or a trial showed it
    _told_full: bool = False

    @property
    def content(self) -> bytes:
        """What an interpreter should load: the file as it was read, with room for more boxes in an SSD."""
        return self.graph.content

    @property
    def is_range_guessed(self) -> bool:
        """A quantised input's scale tells its range. A float one says nothing."""
        tensor = self.encoding.tensor
        return tensor.dtype.kind == "f" and not (tensor.span or self.input_range or self.metadata.pixel_max)

    @property
    def are_names_guessed(self) -> bool:
        return not self.metadata.names and self.names in (COCO_80, COCO_90)

    def set_range(self, input_range: InputRange) -> None:
        self.input_range = input_range
        self.encoding = _choose_encoding(self.graph, self.metadata, self.head, input_range)

    def encode(self, sheet: Image) -> NDArray[Any]:
        """The input tensor for a BGR picture of the model's size."""
        return self.encoding.encode(sheet)

    def settle(self, run: Callable[[NDArray[Any]], Outputs]) -> None:
        """Settle the layout now, on a blank sheet, so that a model that gives nonsense is refused at once."""
        outputs = run(self.encode(np.full((*self.size_wh[::-1], 3), _BLANK, np.uint8)))
        # Lists of boxes may leave their empty rows unset.
        if (
            self.head.classes
            and self.head.kind != "ssd"
            and any(np.isnan(each).mean() > 0.5 for each in outputs)
        ):
            raise ModelError(
                f"Cannot use {self.path}, because it gives NaN for numbers: export it again, in float32."
            )
        self.decode(outputs, THRESHOLD)

    def decode(self, outputs: Outputs, threshold: float) -> Boxes:
        """The boxes that score `threshold` or more, in pixels of the input, before any suppression."""
        with _refusing(self.path):
            if self.head.layout is None:
                self._adopt(self.head.settle(outputs))
            found = self.head.decode(outputs, threshold)
            if len(found) and not 0 <= found.class_ids.min() <= found.class_ids.max() < len(self.names):
                raise ModelError(
                    f"it found class {found.class_ids.max()} but has {len(self.names)} names: add --labels"
                )
        if self.head.kind == "ssd":
            self._warn_if_full(found)
        return found

    def _warn_if_full(self, found: Boxes) -> None:
        """Faint boxes fill the list on most sheets, and losing those loses nothing."""
        room = max(SSD_BOXES, self.graph.ssd_options.get("max_detections", 0))
        if len(found) >= room and found.scores.min() >= THRESHOLD and not self._told_full:
            self._told_full = True
            log.warning(
                "%s gives at most %d boxes a tile, and may have lost some: use smaller tiles.",
                self.path,
                room,
            )

    def _adopt(self, head: Head) -> None:
        """Threads may race here, but all come with the same answer."""
        if head.layout:
            self.head, self.encoding = (
                head,
                _choose_encoding(self.graph, self.metadata, head, self.input_range),
            )


def load_model(
    path: str | os.PathLike[str], labels: Labels | None = None, anchors: Anchors | None = None
) -> Model:
    """Read a model without running it. `labels` and `anchors` override what the file holds."""
    path = Path(path)
    graph = read_graph(path)
    metadata = read_metadata(graph.attachments, path)
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(labels)
    if labels is not None:
        metadata = replace(metadata, names=tuple(map(str, labels)))
    if anchors is not None:
        metadata = replace(metadata, anchors=parse_anchors(anchors))
    with _refusing(path):
        _require_known_ops(graph)
        size_wh, _, _ = read_input_layout(graph)
        head = recognise(Clues(graph, size_wh, metadata, takes_bytes(graph.inputs[0])))
        names = _choose_names(path, head, metadata)
    if head.kind == "darknet" and graph.compiled and not metadata.grid and len(graph.outputs) > 2:
        log.warning("%s is taken for Darknet. For YOLOv5, compile what `tiledet model prepare` writes.", path)
    return Model(path, graph, metadata, size_wh, names, head, _choose_encoding(graph, metadata, head))


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    """Make a sentence of a reason."""
    try:
        yield
    except ModelError as reason:
        raise ModelError(f"Cannot use {path}, because {reason}.") from None


def _require_known_ops(graph: Graph) -> None:
    for op in sorted(graph.custom_ops - {EDGETPU_OP, SSD_OP}):
        if op.startswith("Flex"):
            raise ModelError(
                f"it needs TensorFlow's Flex delegate for {op}: export it with built-in ops only"
            )
        if op == "ethos-u":
            raise ModelError("it is compiled for an Arm Ethos-U accelerator: use the file from before Vela")
        raise ModelError(f"it needs the unknown custom op {op!r}: export it with built-in ops only")


def _choose_encoding(
    graph: Graph, metadata: Metadata, head: Head, stated: InputRange | None = None
) -> Encoding:
    tensor, (_, depth, channels_first) = graph.inputs[0], read_input_layout(graph)
    # YOLOX is trained on BGR bytes, unless its input's scale says that the export was changed.
    may_take_bytes = stated == (0, 255) if stated else takes_bytes(tensor) or not tensor.span
    as_yolox = head.kind == "yolox" and may_take_bytes
    channels = "grey" if depth == 1 else metadata.channels or ("bgr" if as_yolox else "rgb")
    if stated:
        return Encoding(tensor, channels, channels_first, *stated)
    if head.kind == "ssd":  # these families take -1 to 1, quantised so that a pixel goes in as it is
        return Encoding(tensor, channels, channels_first, -1, 1, fills_type=True)
    white = metadata.pixel_max or (255 if takes_bytes(tensor) or as_yolox else 1)
    return Encoding(tensor, channels, channels_first, 0, white)


def _choose_names(path: Path, head: Head, metadata: Metadata) -> tuple[str, ...]:
    names, count = metadata.names, head.classes
    if not names:
        if count not in (80, 90):
            guess = "numbered" if count else "taken to be COCO's"
            log.warning("%s does not name its classes, so they are %s. Name them with --labels.", path, guess)
        known = {80: COCO_80, 90: COCO_90, None: COCO_80}
        return known.get(count) or tuple(f"class_{number}" for number in range(count or 0))
    if head.kind == "ssd" and len(names) - 1 == count and names[0].lower() in BACKGROUND:
        return names[1:]  # the op leaves the background out of its numbering
    if count is None or count == len(names):
        return names
    mismatch = f"{count} classes but {format_count(len(names), 'name')}"
    if head.kind == "ssd":  # only this head states its number of classes
        raise ModelError(f"it has {mismatch}: give --labels one name for each class")
    raise ModelError(
        f"its head may be of a kind that tiledet does not know: read as a {head.kind} head, it would have "
        f"{mismatch}. If the names are right, export a plain detection model; if not, correct --labels"
    )
