"""Between rectangles of the frame and the coarse grid of cells in which motion is noted."""

import cv2
import numpy as np

from tiledet.boxes import Flags, Floats, Ints, doubled

_CORNERS = np.array([0.01, 0.01, 0.99, 0.99])
_NEIGHBOURS = np.ones((3, 3), np.uint8)


def cell_spans(xyxy: Floats, cell_wh: Floats, grid_shape: tuple[int, ...]) -> Ints:
    """The cells that each rectangle touches, as x1, y1, x2, y2."""
    spans = np.minimum(np.maximum(xyxy / doubled(cell_wh) + _CORNERS, 0), grid_shape[::-1] * 2)
    return spans.astype(np.intp)


def paint_cells(spans: Ints, grid_shape: tuple[int, ...]) -> Flags:
    cells = np.zeros(grid_shape, bool)
    for x1, y1, x2, y2 in spans.tolist():
        cells[y1:y2, x1:x2] = True
    return cells


def any_within(cells: Flags, spans: Ints) -> Flags:
    sums = cv2.integral(cells.view(np.uint8))
    x1, y1, x2, y2 = spans.T
    return sums[y2, x2] - sums[y1, x2] - sums[y2, x1] + sums[y1, x1] > 0


def outline_patches(cells: Flags, cell_wh: Floats) -> Floats:
    """A rectangle in frame pixels round each patch of cells, and a cell beyond."""
    joined = cv2.dilate(cells.view(np.uint8), _NEIGHBOURS)
    outlines, _ = cv2.findContours(joined, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    corners = [(x, y, x + width, y + height) for x, y, width, height in map(cv2.boundingRect, outlines)]
    return np.array(corners).reshape(-1, 4) * doubled(cell_wh)
