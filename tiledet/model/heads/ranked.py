"""End-to-end heads (YOLOv10, YOLO26, exports with NMS): a short list of corners, score and class."""

from dataclasses import dataclass, replace

import numpy as np

from tiledet.boxes import Boxes, Size
from tiledet.model.heads.base import (
    MASK_CHANNELS,
    PYRAMIDS,
    Clues,
    Outputs,
    Table,
    best_classes,
    cell_count,
    require_fine_steps,
)
from tiledet.model.heads.forms import Form, find_unit


@dataclass(frozen=True)
class Ranked:
    table: Table
    size_wh: Size
    form: Form | None = None
    classes: None = None
    kind: str = "end-to-end"

    @property
    def layout(self) -> str | None:
        return self.form and f"boxes in output {self.table.index} as {self.form}; scores as probabilities"

    def settle(self, outputs: Outputs) -> "Ranked":
        corners = self.table.real(outputs, slice(None))[:, :4]
        if corners.max() <= 0:  # after NMS, a sheet with no object gives only zeros
            return self
        return replace(self, form=Form(True, find_unit(corners, self.size_wh)))

    def decode(self, outputs: Outputs, threshold: float) -> Boxes:
        if self.form is None:
            return Boxes.empty()
        rows, scores, _ = best_classes(self.table.stored(outputs)[:, 4:5], self.table.tensor, threshold)
        values = self.table.real(outputs, rows)
        return Boxes(self.form.to_xyxy(values), scores, np.rint(values[:, 5]).astype(np.intp))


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
