"""End-to-end heads (YOLOv10, YOLO26, RT-DETR, exports with NMS): a short list of box, score and class."""

from dataclasses import dataclass, replace

import numpy as np

from tiledet.boxes import Boxes, Size
from tiledet.errors import ModelError
from tiledet.model.heads.base import (
    MASK_CHANNELS,
    PYRAMIDS,
    SLACK,
    Clues,
    Outputs,
    Table,
    best_classes,
    cell_count,
    require_fine_steps,
)
from tiledet.model.heads.forms import Form, find_unit

# Of the rows. Centres and sizes, read as corners, turn nearly all boxes inside out.
_MOST_INSIDE_OUT = 0.5


@dataclass(frozen=True)
class Ranked:
    table: Table
    size_wh: Size
    form: Form | None = None
    classes: None = None
    kind: str = "end-to-end"

    @property
    def layout(self) -> str | None:
        if self.form is None:
            return None
        return f"boxes in output {self.table.index} as {self.form}; scores as probabilities"

    def settle(self, outputs: Outputs) -> "Ranked":
        values = self.table.real(outputs, slice(None))[:, :4]
        values = values[(values > 0).any(axis=1)]  # after NMS, the rows with no object hold zeros
        if not len(values):
            return self
        inside_out = (values[:, 2:] < values[:, :2] - self.table.tensor.step).any(axis=1)
        are_corners = bool(inside_out.mean() <= _MOST_INSIDE_OUT)
        return replace(self, form=Form(are_corners, find_unit(values, self.size_wh)))

    def decode(self, outputs: Outputs, threshold: float) -> Boxes:
        if self.form is None:
            return Boxes.empty()
        stored, tensor = self.table.stored(outputs), self.table.tensor
        chances, classes = tensor.real(stored[:, 4:6]).T
        if chances.max() > 1 + SLACK or np.abs(classes - np.rint(classes)).max() > SLACK:
            raise ModelError(
                f"its head may be of a kind that tiledet does not know: the rows of {list(tensor.shape)} do "
                "not look like a box, a score and a class number. Use a YOLO or SSD detection model"
            )
        rows, scores, _ = best_classes(stored[:, 4:5], tensor, threshold)
        xyxy = self.form.to_xyxy(self.table.real(outputs, rows))
        return Boxes(xyxy, scores, np.rint(classes[rows]).astype(np.intp))


def recognise(clues: Clues) -> Ranked | None:
    tables = clues.tables(channels_first=False)
    if len(tables) != 1 or len(tables[0].tensor.shape) != 3:
        return None
    table = tables[0]
    # One-class YOLOv5 also has six channels, but a row for every cell and anchor.
    dense = {cell_count(clues.size_wh, strides) * anchors for strides in PYRAMIDS for anchors in (1, 3)}
    by_shape = table.channels == 6 + MASK_CHANNELS * clues.has_masks and table.rows not in dense
    by_metadata = clues.metadata.end2end and table.channels >= 6 and table.channels not in dense
    if not (by_shape or by_metadata):
        return None
    require_fine_steps(table.tensor)
    return Ranked(table, clues.size_wh)
