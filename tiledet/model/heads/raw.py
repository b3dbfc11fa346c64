"""Anchor-free heads that give boxes and class scores apart, for all strides at once or stride by stride.

This covers YOLOv8 to 11 cut before their box decoding, the built-in model, and split exports.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import product

import numpy as np

from tiledet.boxes import Boxes, Floats, Size
from tiledet.model.heads.base import (
    MASK_CHANNELS,
    SAMPLE,
    Clues,
    Outputs,
    Table,
    best_classes,
    cells,
    logit,
    require_sparse,
    sigmoid,
)
from tiledet.model.heads.forms import placed_boxes

BINS = 16
_KEYPOINT_CHANNELS = 51


@dataclass(frozen=True)
class Level:
    boxes: Table
    scores: Table
    strides: tuple[int, ...]

    def in_order(self, outputs: Outputs) -> tuple[Table, Table]:
        """With 4 or 64 classes the shapes are alike; scores are the lower, as most cells see nothing."""
        boxes, scores = self.boxes, self.scores
        in_doubt = boxes.width == scores.width and not boxes.tensor.name.startswith("boxes_")
        if in_doubt and boxes.real(outputs, SAMPLE).mean() < scores.real(outputs, SAMPLE).mean():
            return scores, boxes
        return boxes, scores


@dataclass(frozen=True)
class Raw:
    levels: tuple[Level, ...]
    size_wh: Size

    @property
    def kind(self) -> str:
        level = self.levels[0]
        return "split" if level.boxes.width == 4 and len(level.strides) > 1 else "raw"

    @property
    def classes(self) -> int:
        return self.levels[0].scores.width

    def decode(self, outputs: Outputs, threshold: float) -> Boxes:
        found = Boxes.joined([self._decode(level, outputs, threshold) for level in self.levels])
        require_sparse(found.scores, sum(level.scores.rows for level in self.levels))
        return found

    def _decode(self, level: Level, outputs: Outputs, threshold: float) -> Boxes:
        boxes, scores = level.in_order(outputs)
        stored = scores.stored(outputs)
        are_logits = stored[SAMPLE].min() < scores.tensor.level(-0.1)
        rows, best, class_ids = best_classes(
            stored, scores.tensor, logit(threshold) if are_logits else threshold
        )
        if not len(rows):
            return Boxes.empty()
        xyxy = (
            placed_boxes(boxes, outputs, rows, self.size_wh, level.strides) if self.kind == "split" else None
        )
        if xyxy is None:
            centre_xy, stride = (values[rows] for values in cells(self.size_wh, level.strides))
            distances = _distances(boxes.real(outputs, rows)) * stride
            xyxy = np.concatenate([centre_xy - distances[:, :2], centre_xy + distances[:, 2:]], axis=1)
        return Boxes(xyxy, sigmoid(best) if are_logits else best, class_ids)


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
    could_be_other = all_strides or channels % 3 == 0 or clues.takes_bytes  # decoded, anchored or YOLOX
    return not (clues.name_count or could_be_other)
