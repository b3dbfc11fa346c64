"""The ways in which four numbers describe a box. Exports do not say which they use."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product, starmap

import numpy as np

from tiledet.boxes import Floats, Ints, Size, around
from tiledet.errors import ModelError
from tiledet.model.heads.base import Outputs, Table, cell_count, cells

_SAMPLES = 24  # a wrong reading is far off in nearly every cell, so few are needed
_FARTHEST = 0.12  # of the input's side; a wrong reading is off by a quarter or more
_MOST_NORMALISED = 4  # boxes in 0-1 overshoot the picture, but not by this much
_AT_ONE = 0.02  # a tensor that is quantised from 0 to 1 ends within a few steps of 1
_MOST_AT_CEILING = (
    0.1  # of the values. Whole ones lie at their highest value once, and clipped ones pile up there
)
_LEAST_SPREAD = 0.25  # of the input's side. Cells lie all over it, and so do their boxes


@dataclass(frozen=True)
class Form:
    are_corners: bool  # or else a centre and a size
    unit_wh: Size  # what 1 stands for, in pixels
    is_y_first: bool = False

    def __str__(self) -> str:
        unit = "in pixels" if self.unit_wh == (1, 1) else "from 0 to 1"
        return f"{'corners' if self.are_corners else 'centre and size'} {unit}{', y first' * self.is_y_first}"

    def to_xyxy(self, values: Floats) -> Floats:
        boxes = values[:, [1, 0, 3, 2] if self.is_y_first else [0, 1, 2, 3]] * np.array(
            self.unit_wh * 2, np.float32
        )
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

    best = min(starmap(Form, product((False, True), (size_wh, (1, 1)), (False, True))), key=miss)
    return best if miss(best) <= _FARTHEST else None


def require_sound_boxes(
    table: Table, outputs: Outputs, size_wh: Size, read: Callable[[Ints], Floats]
) -> None:
    """Refuse a reading that was chosen for want of a better one, if its boxes cannot be their cells'."""
    values = table.real(outputs, slice(None))
    if abs(values.max() - 1) < _AT_ONE and (values == values.max()).mean() > _MOST_AT_CEILING:
        raise ModelError(
            "its box values are clipped at 1, as when they are quantised together with the scores: "
            "export it with boxes and scores as separate outputs, or in float"
        )
    rows = np.flatnonzero((values != values[0]).any(axis=1))  # some exports fill their empty rows
    if 2 * len(rows) < len(values):
        return
    corners = read(rows).reshape(-1, 2, 2) / size_wh
    low, middle, high = np.percentile(corners.mean(axis=1), [10, 50, 90], axis=0)
    is_spread = (high - low > _LEAST_SPREAD).all() and (abs(middle - 0.5) < 0.5).all()
    if not (is_spread and np.median(corners[:, 1] - corners[:, 0]) < 1):
        raise ModelError(
            f"the boxes in its output {table.index} are in no form that tiledet knows: they do not "
            "lie over their cells. Export it with its boxes decoded"
        )
