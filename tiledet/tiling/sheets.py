"""A sheet is one model input. Each placement on it shows a region of the frame."""

import logging
from typing import NamedTuple

import cv2
import numpy as np

from tiledet.boxes import Boxes, Rect, Size, areas, clipped, share_inside, sizes
from tiledet.frames import Image
from tiledet.tiling.sightings import Sightings

log = logging.getLogger(__name__)

PADDING = 114  # the grey that YOLO models are trained to ignore
SHEET_IOU = 0.5  # the usual overlap for suppression: lower loses people side by side, higher leaves doubles
MAX_SHEET_BOXES = 1000  # more objects than fit on a sheet; it bounds the merge when the threshold is near 0
_LEAST_SHARE_INSIDE = 0.6  # over a half, so that a box belongs to one placement at most
_ALIASING_RATIO = 8  # shrunk further, bilinear sampling skips enough pixels to lose thin objects


class Placement(NamedTuple):
    region: Rect  # in the frame
    on_sheet: Rect


Sheet = tuple[Placement, ...]


def letterbox(region: Rect, scale: float, sheet_wh: Size) -> Sheet:
    """A sheet with one region in its middle."""
    width = min(max(round((region[2] - region[0]) * scale), 1), sheet_wh[0])
    height = min(max(round((region[3] - region[1]) * scale), 1), sheet_wh[1])
    left, top = (sheet_wh[0] - width) // 2, (sheet_wh[1] - height) // 2
    return (Placement(region, (left, top, left + width, top + height)),)


def compose(image: Image, sheet: Sheet, sheet_wh: Size) -> Image:
    """Draw the sheet."""
    canvas = np.full((sheet_wh[1], sheet_wh[0], 3), PADDING, np.uint8)
    for (x1, y1, x2, y2), (left, top, right, bottom) in sheet:
        canvas[top:bottom, left:right] = _resize(image[y1:y2, x1:x2], (right - left, bottom - top))
    return canvas


def _resize(image: Image, size_wh: Size) -> Image:
    """Bilinear, as in training. A huge picture is sampled at twice the size and averaged, to alias less."""
    if image.shape[1] > _ALIASING_RATIO * size_wh[0]:
        image = cv2.resize(image, (2 * size_wh[0], 2 * size_wh[1]))  # type: ignore[assignment]
    return image if image.shape[1::-1] == size_wh else cv2.resize(image, size_wh)  # type: ignore[return-value]


def locate(found: Boxes, sheet: Sheet) -> Sightings:
    """Thin out a sheet's boxes and carry them to the frame. A box belongs to one placement, or is dropped."""
    regions, on_sheet = np.array(sheet, np.float32).transpose(1, 0, 2)
    scale_xy = sizes(on_sheet) / sizes(regions)
    found = _drop_doubles(found)
    shares = share_inside(found.xyxy[:, None], on_sheet)
    ids = shares.argmax(axis=1)
    inside = clipped(found.xyxy, on_sheet[ids])
    # A lone placement has only padding round it; on a packed sheet, a box that strays is made of two crops.
    keep = (areas(inside) > 0) & (shares.max(axis=1) >= (_LEAST_SHARE_INSIDE if len(sheet) > 1 else 0))
    from_corner = (inside.reshape(-1, 2, 2) - on_sheet[ids, None, :2]) / scale_xy[ids, None]
    xyxy = clipped((from_corner + regions[ids, None, :2]).reshape(-1, 4), regions[ids])
    boxes = Boxes(xyxy, found.scores, found.class_ids)
    return Sightings.of(boxes[keep], ids[keep], regions, scale_xy.max(axis=1))


def _drop_doubles(found: Boxes) -> Boxes:
    """One box for each object and class, of the many that neighbouring cells give."""
    if len(found) < 2:
        return found
    # OpenCV keeps classes apart by shifting them, which needs coordinates from 0.
    xywh = np.concatenate([found.xyxy[:, :2] - found.xyxy.min(), sizes(found.xyxy)], axis=1, dtype=np.float64)
    scores, class_ids = found.scores.astype(np.float32), found.class_ids.astype(np.int32)
    best_first = np.array(cv2.dnn.NMSBoxesBatched(xywh, scores, class_ids, 0, SHEET_IOU), np.intp)  # type: ignore[arg-type]
    if len(best_first) > MAX_SHEET_BOXES:
        log.warning(
            "One tile gave %d boxes; the best %d are kept. Raise the threshold.",
            len(best_first),
            MAX_SHEET_BOXES,
        )
    return found[best_first[:MAX_SHEET_BOXES]]
