"""Telling how four numbers describe a box, by which reading puts boxes over the cells that made them."""

import numpy as np

from tiledet.boxes import Floats, Ints, Size, around
from tiledet.model.heads.base import Outputs, Table, cell_count, cells

_SAMPLES = 24
_FARTHEST = 0.12  # of the input's side; a wrong reading is off by a quarter or more


def placed_boxes(
    table: Table, outputs: Outputs, rows: Ints, size_wh: Size, strides: tuple[int, ...]
) -> Floats | None:
    """Corners in pixels, from centre and size or from corners, in 0-1 or in pixels.

    None if the numbers are relative to their cells.
    """
    finest = cell_count(size_wh, strides[:1])
    sample = np.arange(_SAMPLES) * 7919 % finest  # a prime step scatters the sample over the grid
    values, size = table.real(outputs, sample), np.array(size_wh, np.float32)
    units = np.stack([size, np.ones_like(size)])
    middles = np.stack([values[:, :2], (values[:, :2] + values[:, 2:4]) / 2])
    misses = np.abs(middles[:, None] * units[:, None] - cells(size_wh, strides)[0][sample]) / size
    miss = misses.mean(axis=(2, 3))
    if miss.min() > _FARTHEST:
        return None
    are_corners, unit = divmod(int(miss.argmin()), 2)
    boxes = table.real(outputs, rows)[:, :4] * np.tile(units[unit], 2)
    return boxes if are_corners else around(boxes[:, :2], boxes[:, 2:])
