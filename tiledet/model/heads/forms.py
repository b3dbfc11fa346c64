"""The ways in which four numbers describe a box. Exports do not say which they use."""

from dataclasses import dataclass

import numpy as np

from tiledet.boxes import Floats, Size, around
from tiledet.model.heads.base import Outputs, Table, cell_count, cells

_SAMPLES = 24  # a wrong reading is far off in nearly every cell, so few are needed
_FARTHEST = 0.12  # of the input's side; a wrong reading is off by a quarter or more
_MOST_NORMALISED = 4  # boxes in 0-1 overshoot the picture, but not by this much


@dataclass(frozen=True)
class Form:
    are_corners: bool  # or else a centre and a size
    unit_wh: Size  # what 1 stands for, in pixels

    def __str__(self) -> str:
        unit = "in pixels" if self.unit_wh == (1, 1) else "from 0 to 1"
        return f"{'corners' if self.are_corners else 'centre and size'} {unit}"

    def to_xyxy(self, values: Floats) -> Floats:
        boxes = values[:, :4] * np.array(self.unit_wh * 2, np.float32)
        return boxes if self.are_corners else around(boxes[:, :2], boxes[:, 2:])


def find_unit(coordinates: Floats, size_wh: Size) -> Size:
    return (1, 1) if coordinates.max() > _MOST_NORMALISED else size_wh


def find_form(table: Table, outputs: Outputs, size_wh: Size, strides: tuple[int, ...]) -> Form | None:
    """The reading that puts boxes over the cells that made them. None if they are relative to their cells."""
    finest = cell_count(size_wh, strides[:1])
    sample = np.arange(_SAMPLES) * 7919 % finest  # a prime step scatters the sample over the grid
    values, centre_xy = table.real(outputs, sample), cells(size_wh, strides)[0][sample]

    def miss(form: Form) -> float:
        xyxy = form.to_xyxy(values)
        return float((np.abs((xyxy[:, :2] + xyxy[:, 2:]) / 2 - centre_xy) / size_wh).mean())

    best = min((Form(corners, unit) for corners in (False, True) for unit in (size_wh, (1, 1))), key=miss)
    return best if miss(best) <= _FARTHEST else None
