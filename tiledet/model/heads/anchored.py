"""Grids of logits with anchors: YOLOv2 to v4, YOLO-Fastest, and YOLOv5 cut before its decoding."""

from dataclasses import dataclass

import numpy as np

from tiledet.boxes import Boxes, Floats, Size, around
from tiledet.errors import ModelError
from tiledet.model.heads.base import (
    MASK_CHANNELS,
    Clues,
    Outputs,
    Table,
    best_classes,
    cells,
    logit,
    require_sparse,
    safe_exp,
    sigmoid,
)
from tiledet.wording import format_count

_USUAL_ANCHORS = (3, 5)  # to a grid: YOLOv3 and later have 3, and YOLOv2 has 5 on its only grid


@dataclass(frozen=True, eq=False)
class Anchored:
    grids: tuple[tuple[Table, tuple[int, ...]], ...]  # each with its stride, finest first
    anchors: Floats  # grid x anchor x width and height
    size_wh: Size
    classes: int
    kind: str  # "darknet", "yolov2" or "yolov5-raw"
    layout: str = "boxes in every output as offsets from anchors; scores as logits"

    def settle(self, outputs: Outputs) -> "Anchored":
        return self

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
        if self.kind == "yolov5-raw":
            offset, stretch = 2 * sigmoid(values[:, :2]) - 1, (2 * sigmoid(values[:, 2:4])) ** 2
        else:
            offset, stretch = sigmoid(values[:, :2]) - 0.5, safe_exp(values[:, 2:4])
        centre_xy = cells(self.size_wh, strides)[0][cell] + offset * strides[0]
        logits = values[:, 5:]
        best = logits.max(axis=1)
        # YOLOv2's classes share a softmax, and later ones each have a sigmoid.
        chance = 1 / np.exp(logits - best[:, None]).sum(axis=1) if self.kind == "yolov2" else sigmoid(best)
        xyxy = around(centre_xy, stretch * self.anchors[level, anchor])
        return Boxes(xyxy, sigmoid(objectness) * chance, logits.argmax(axis=1))


def recognise(clues: Clues) -> Anchored | None:
    for channels_first in (False, True):
        tables = sorted(clues.tables(channels_first), key=lambda table: -table.rows)
        grids = tuple((table, clues.strides(table.rows) or ()) for table in tables)
        alike = len({t.channels for t in tables}) == 1 and len({t.rows for t in tables}) == len(tables)
        if alike and all(len(strides) == 1 and len(table.tensor.shape) == 4 for table, strides in grids):
            return _with_anchors(grids, clues)
    return None


def _with_anchors(grids: tuple[tuple[Table, tuple[int, ...]], ...], clues: Clues) -> Anchored | None:
    (finest, (stride,)), anchors = grids[0], clues.metadata.anchors
    shape = f"{format_count(len(grids), 'grid')} of {finest.channels} channels"
    # For each number of anchors to a grid, the classes that the channels then have room for.
    besides = 5 + MASK_CHANNELS * clues.has_masks
    room = {each: finest.channels // each - besides for each in range(1, 10) if finest.channels % each == 0}
    room = {each: classes for each, classes in room.items() if classes > 0}
    likely = [each for each in room if room[each] == clues.name_count]
    likely = likely or [each for each in _USUAL_ANCHORS if each in room and (each == 3 or len(grids) == 1)]
    counts = " or ".join(
        f"{each * len(grids)} for {room[each]} class{'es' * (room[each] > 1)}" for each in likely
    )
    if anchors is None:
        if not likely:
            return None
        raise ModelError(
            f"its head ({shape}) seems to need the anchors that it was trained with, probably {counts}: "
            "give them with --anchors, smallest first, as in '10,14 23,27 37,58 ...'"
        )
    each, left_over = divmod(len(anchors), len(grids))
    if left_over or each not in room:
        raise ModelError(
            f"{len(anchors)} anchors do not fit its {shape}: "
            f"give all that it was trained with{counts and f', probably {counts}'}"
        )
    # The formulas share a layout. YOLOv5 gives itself away by the sigmoids in its activations.
    formula = clues.metadata.grid or ("yolov5" if clues.graph.has_sigmoid else "darknet")
    kind = "yolov5-raw" if formula == "yolov5" else "yolov2" if (len(grids), each) == (1, 5) else "darknet"
    if kind == "yolov2" and anchors.max() < stride:  # its configuration files give them in cells
        anchors = anchors * stride
    return Anchored(grids, anchors.reshape(len(grids), each, 2), clues.size_wh, room[each], kind)
