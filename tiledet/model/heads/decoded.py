"""One table with a box and probabilities in each row: YOLOv8 and later, YOLOv5, YOLOv6 and YOLOX."""

from dataclasses import dataclass, replace
from functools import partial

from tiledet.boxes import Boxes, Floats, Ints, Size, around
from tiledet.errors import ModelError
from tiledet.model.heads.base import (
    MASK_CHANNELS,
    PYRAMIDS,
    SAMPLE,
    SLACK,
    Clues,
    Outputs,
    Table,
    best_classes,
    cell_count,
    cells,
    require_fine_steps,
    require_probabilities,
    require_sparse,
    safe_exp,
)
from tiledet.model.heads.forms import Form, find_form, find_unit, require_sound_boxes


@dataclass(frozen=True)
class Decoded:
    kind: str  # "yolov8"; "yolov5", "yolov6" and "yolox" have an objectness ahead of the classes
    table: Table
    classes: int
    size_wh: Size
    strides: tuple[int, ...]
    form: Form | None = None  # None also for YOLOX's own form, which is relative to the cells
    layout: str | None = None

    def settle(self, outputs: Outputs) -> "Decoded":
        kind, sample = self.kind, self.table.real(outputs, SAMPLE)
        form = None if kind == "yolov5" else find_form(self.table, outputs, self.size_wh, self.strides)
        is_proven = form is not None
        if form is None and kind != "yolox":
            form = Form(False, find_unit(sample[:, :4], self.size_wh))
        if kind == "yolox" and sample[:, 4].min() > 1 - SLACK:
            kind = "yolov6"  # it has YOLOX's shape, but an objectness of 1 everywhere
        boxes = form or "offsets from their cells"
        layout = f"boxes in output {self.table.index} as {boxes}; scores as probabilities"
        head = replace(self, kind=kind, form=form, layout=layout)
        if not is_proven:
            require_sound_boxes(
                self.table.columns(0, 4), outputs, self.size_wh, partial(head._corners, outputs)
            )
        return head

    def decode(self, outputs: Outputs, threshold: float) -> Boxes:
        stored, tensor = self.table.stored(outputs), self.table.tensor
        require_probabilities(stored[SAMPLE, 4 : 4 + (self.kind != "yolov8") + self.classes], tensor)
        if self.kind == "yolov8":
            rows, scores, class_ids = best_classes(stored[:, 4 : 4 + self.classes], tensor, threshold)
        else:
            rows, objectness, _ = best_classes(stored[:, 4:5], tensor, threshold)
            chances = tensor.real(stored[rows, 5 : 5 + self.classes])
            scores, class_ids = objectness * chances.max(axis=1), chances.argmax(axis=1)
        if not len(rows):
            return Boxes.empty()
        require_sparse(scores, self.table.rows)
        return Boxes(self._corners(outputs, rows), scores.clip(max=1), class_ids)[scores >= threshold]

    def _corners(self, outputs: Outputs, rows: Ints) -> Floats:
        values = self.table.columns(0, 4).real(outputs, rows)
        if self.form:
            return self.form.to_xyxy(values)
        centre_xy, stride = (column[rows] for column in cells(self.size_wh, self.strides))
        return around(centre_xy + (values[:, :2] - 0.5) * stride, safe_exp(values[:, 2:]) * stride)


def recognise(clues: Clues) -> Decoded | None:
    for table in (*clues.tables(channels_first=True), *clues.tables(channels_first=False)):
        for strides in PYRAMIDS:
            anchors, left_over = divmod(table.rows, cell_count(clues.size_wh, strides))
            if len(table.tensor.shape) == 3 and anchors in (1, 3) and not left_over and table.channels > 4:
                require_fine_steps(table.tensor)
                return _head(table, strides, anchors, clues)
    return None


def _head(table: Table, strides: tuple[int, ...], anchors: int, clues: Clues) -> Decoded | None:
    columns = table.channels - 4 - MASK_CHANNELS * clues.has_masks
    named = clues.name_count
    if anchors == 3:
        kind = "yolov5"
    elif clues.takes_bytes or not table.channels_first:
        if not (named or clues.takes_bytes or columns in (1, 80, 81)):
            raise ModelError(
                f"it may have {columns} classes, or {columns - 1} and an objectness: name them with --labels"
            )
        kind = "yolov8" if columns in (1, named or 80) else "yolox"
    else:
        kind = "yolov8"
    classes = columns - (kind != "yolov8")
    if clues.metadata.task == "pose" and named:
        classes = min(named, classes)  # keypoints follow the classes
    return Decoded(kind, table, classes, clues.size_wh, strides) if classes > 0 else None
