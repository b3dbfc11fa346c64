"""Grids of logits with anchors: Darknet's YOLOv3, v4 and YOLO-Fastest, and YOLOv5 cut before its decoding."""

from dataclasses import dataclass

import numpy as np

from tiledet.boxes import Boxes, Floats, Size, around
from tiledet.errors import ModelError
from tiledet.model.heads.base import (
    Clues,
    Outputs,
    Table,
    best_classes,
    cells,
    logit,
    require_sparse,
    sigmoid,
)


@dataclass(frozen=True, eq=False)
class Anchored:
    grids: tuple[tuple[Table, tuple[int, ...]], ...]  # each with its stride, finest first
    anchors: Floats  # grid x anchor x width and height
    size_wh: Size
    classes: int
    kind: str  # "darknet" or "yolov5-raw"

    def decode(self, outputs: Outputs, threshold: float) -> Boxes:
        found = Boxes.joined([self._decode(level, outputs, threshold) for level in range(len(self.grids))])
        require_sparse(found.scores, sum(table.rows for table, _ in self.grids) * self.anchors.shape[1])
        return found[found.scores >= threshold]

    def _decode(self, level: int, outputs: Outputs, threshold: float) -> Boxes:
        table, strides = self.grids[level]
        stored = table.stored(outputs).reshape(table.rows * self.anchors.shape[1], -1)
        rows, objectness, _ = best_classes(stored[:, 4:5], table.tensor, logit(threshold))
        cell, anchor = np.divmod(rows, self.anchors.shape[1])
        values = table.tensor.real(stored[rows, : 5 + self.classes])
        if self.kind == "darknet":
            offset, stretch = sigmoid(values[:, :2]) - 0.5, np.exp(values[:, 2:4].clip(max=10))
        else:
            offset, stretch = 2 * sigmoid(values[:, :2]) - 1, (2 * sigmoid(values[:, 2:4])) ** 2
        centre_xy = cells(self.size_wh, strides)[0][cell] + offset * strides[0]
        scores = sigmoid(objectness) * sigmoid(values[:, 5:].max(axis=1))
        return Boxes(
            around(centre_xy, stretch * self.anchors[level, anchor]), scores, values[:, 5:].argmax(axis=1)
        )


def recognise(clues: Clues) -> Anchored | None:
    for channels_first in (False, True):
        tables = sorted(clues.tables(channels_first), key=lambda table: -table.rows)
        grids = tuple((table, clues.strides(table.rows) or ()) for table in tables)
        alike = len({table.channels for table in tables}) == 1 and len({t.rows for t in tables}) == len(
            tables
        )
        if alike and all(len(strides) == 1 and len(table.tensor.shape) == 4 for table, strides in grids):
            return _with_anchors(grids, clues)
    return None


def _with_anchors(grids: tuple[tuple[Table, tuple[int, ...]], ...], clues: Clues) -> Anchored | None:
    channels, anchors = grids[0][0].channels, clues.metadata.anchors
    if anchors is None:
        if channels % 3 or channels < 18:
            return None
        raise ModelError(
            f"its grids need the {3 * len(grids)} anchors that it was trained with: "
            "give them with --anchors, smallest first, as in '10,14 23,27 37,58 ...'"
        )
    each, left_over = divmod(len(anchors), len(grids))
    if left_over or channels % each or channels // each < 6:
        raise ModelError(
            f"{len(anchors)} anchors do not fit its {len(grids)} grids of {channels} channels: "
            f"give all that it was trained with, probably {3 * len(grids)}"
        )
    # The two formulas share a layout. YOLOv5 gives itself away by the sigmoids in its activations.
    formula = clues.metadata.grid or ("yolov5" if clues.graph.has_sigmoid else "darknet")
    kind = "yolov5-raw" if formula == "yolov5" else "darknet"
    classes = channels // each - 5 - (32 if clues.has_masks else 0)
    return Anchored(grids, anchors.reshape(len(grids), each, 2), clues.size_wh, classes, kind)
