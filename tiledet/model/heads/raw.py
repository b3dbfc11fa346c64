"""Anchor-free heads that give boxes and class scores apart, for all strides at once or stride by stride.

This covers YOLOv8 to 11 cut before their box decoding, the built-in model, and split exports.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from tiledet.boxes import Boxes, Floats, Ints, Size
from tiledet.model.heads.base import (
    MASK_CHANNELS,
    SAMPLE,
    SLACK,
    Clues,
    Outputs,
    Table,
    best_classes,
    cells,
    logit,
    require_probabilities,
    require_sparse,
    sigmoid,
)
from tiledet.model.heads.forms import Form, find_form, require_sound_boxes

BINS = 16  # YOLOv8 to 11 give each side of a box as a distribution over this many distances
_KEYPOINT_CHANNELS = 51  # x, y and visibility of COCO's 17


@dataclass(frozen=True)
class Level:
    boxes: Table
    scores: Table
    strides: tuple[int, ...]

    are_logits: bool = False
    form: Form | None = None  # None for distances from the cell's centre

    @property
    def is_split(self) -> bool:
        return self.boxes.width == 4 and len(self.strides) > 1

    def settle(self, outputs: Outputs, size_wh: Size) -> "Level":
        boxes, scores = self.boxes, self.scores
        # With 4 or 64 classes the shapes are alike; scores are the lower, as most cells see nothing.
        in_doubt = boxes.width == scores.width and not boxes.tensor.name.startswith("boxes_")
        if in_doubt and boxes.real(outputs, SAMPLE).mean() < scores.real(outputs, SAMPLE).mean():
            boxes, scores = scores, boxes
        are_logits = bool(scores.real(outputs, SAMPLE).min() < -SLACK)
        form = find_form(boxes, outputs, size_wh, self.strides) if self.is_split else None
        if not are_logits:
            require_probabilities(scores.stored(outputs)[SAMPLE], scores.tensor)
        return Level(boxes, scores, self.strides, are_logits, form)

    def decode(self, outputs: Outputs, threshold: float, size_wh: Size) -> Boxes:
        least = logit(threshold) if self.are_logits else threshold
        rows, best, class_ids = best_classes(self.scores.stored(outputs), self.scores.tensor, least)
        if not len(rows):
            return Boxes.empty()
        return Boxes(
            self.read_corners(outputs, size_wh, rows), sigmoid(best) if self.are_logits else best, class_ids
        )

    def read_corners(self, outputs: Outputs, size_wh: Size, rows: Ints) -> Floats:
        values = self.boxes.real(outputs, rows)
        if self.form:
            return self.form.to_xyxy(values)
        centre_xy, stride = (column[rows] for column in cells(size_wh, self.strides))
        distances = _distances(values) * stride
        return np.concatenate([centre_xy - distances[:, :2], centre_xy + distances[:, 2:]], axis=1)


@dataclass(frozen=True)
class Raw:
    levels: tuple[Level, ...]
    size_wh: Size
    layout: str | None = None

    @property
    def kind(self) -> str:
        return "split" if self.levels[0].is_split else "raw"

    @property
    def classes(self) -> int:
        return self.levels[0].scores.width

    def settle(self, outputs: Outputs) -> "Raw":
        levels = tuple(level.settle(outputs, self.size_wh) for level in self.levels)
        finest, indexes = levels[0], ", ".join(str(level.boxes.index) for level in levels)
        # Only the finest cells tell: all the coarse ones may give one large object's box.
        if not (finest.form or finest.boxes.tensor.name.startswith("boxes_")):
            read = partial(finest.read_corners, outputs, self.size_wh)
            require_sound_boxes(finest.boxes, outputs, self.size_wh, read)
        distances = "distances from their cells" + f" in {BINS} bins" * (finest.boxes.width > 4)
        layout = (
            f"boxes in output{'s' * (len(levels) > 1)} {indexes} as {finest.form or distances}; "
            f"scores as {'logits' if finest.are_logits else 'probabilities'}"
        )
        return replace(self, levels=levels, layout=layout)

    def decode(self, outputs: Outputs, threshold: float) -> Boxes:
        found = Boxes.joined([level.decode(outputs, threshold, self.size_wh) for level in self.levels])
        require_sparse(found.scores, sum(level.scores.rows for level in self.levels))
        return found


def _distances(values: Floats) -> Floats:
    """From the cell's centre to the left, top, right and bottom, in strides."""
    if values.shape[1] == 4:
        return values.clip(0)
    bins = values.reshape(-1, 4, BINS)
    weights = np.exp(bins - bins.max(axis=2, keepdims=True))
    return weights @ np.arange(BINS, dtype=np.float32) / weights.sum(axis=2)


def recognise(clues: Clues) -> Raw | None:
    readings = list(zip(clues.tables(channels_first=False), clues.tables(channels_first=True), strict=True))
    # A channel count can equal a cell count, so try all one way, all the other, and then each as it fits.
    attempts = [[pair[side] for pair in readings] for side in (0, 1)]
    if len(readings) <= 3:
        attempts += map(list, product(*readings))
    for tables in attempts:
        by_strides: dict[tuple[int, ...], list[Table]] = defaultdict(list)
        for table in tables:
            by_strides[clues.strides(table.rows) or ()].append(table)
        levels = [_level(group, strides, clues) for strides, group in sorted(by_strides.items())]
        complete = tuple(filter(None, levels))
        if len(complete) == len(levels) and len({level.scores.width for level in complete}) == 1:
            return Raw(complete, clues.size_wh)
    return None


def _level(tables: list[Table], strides: tuple[int, ...], clues: Clues) -> Level | None:
    if not strides:
        return None
    if len(tables) == 1:
        table = tables[0]
        is_joined = _holds_bins_and_classes(table.channels, len(strides) > 1, clues)
        return Level(table.columns(0, 4 * BINS), table.columns(4 * BINS), strides) if is_joined else None
    named = [table for table in tables if table.tensor.name.startswith("boxes_")] or tables
    widths = (4, 4 * BINS) if clues.name_count == 4 * BINS else (4 * BINS, 4)
    boxes = next((table for width in widths for table in named if table.width == width), None)
    rest = [table for table in tables if table is not boxes]
    rest = [table for table in rest if table.width == clues.name_count] or rest
    # Beside the classes may lie mask weights, keypoints, or each cell's best score.
    for extra in (MASK_CHANNELS, _KEYPOINT_CHANNELS, 1):
        rest = [table for table in rest if table.width != extra] or rest
    return Level(boxes, rest[0], strides) if boxes and len(rest) == 1 else None


def _holds_bins_and_classes(channels: int, all_strides: bool, clues: Clues) -> bool:
    classes = channels - 4 * BINS
    if clues.metadata.anchors is not None or classes < 1:
        return False
    if classes == clues.name_count or classes == 80:
        return True
    could_be_anchored = channels % 3 == 0 or len(clues.graph.outputs) == 1
    could_be_other = all_strides or could_be_anchored or clues.takes_bytes  # decoded, anchored or YOLOX
    return not (clues.name_count or could_be_other)
