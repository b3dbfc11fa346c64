"""Ground that the user does not care about: it costs no inference and gives no objects."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from tiledet.boxes import Flags, Floats, Rect, Size, centres, iou, share_inside
from tiledet.settings import Polygon
from tiledet.tiling.plan import Plan

_SIDE = 512  # of the grid on which tiles and motion are masked: finer than any cell of motion
# Feet cut off by the picture's bottom edge belong to a shape that was drawn nearly down to it.
_LOWEST_FEET = 0.99
# A mask whose bounds overlap a box this much was drawn round that object. Lower, and a visitor over twice the
# size would vanish while passing it; higher, and a false box that wanders would slip out.
_SNUG_IOU = 0.4
_STEPS = (np.arange(10) + 0.5) / 10  # across a box and down it: what share is masked, to a twentieth


def locate_feet(xyxy: Floats, frame_wh: Size) -> Floats:
    """Where objects stand, for masks and zones alike: the middle of each box's bottom edge."""
    return np.stack([centres(xyxy)[..., 0], np.minimum(xyxy[..., 3], _LOWEST_FEET * frame_wh[1])], axis=-1)


def measure_depths(polygon: Polygon, points_xy: Floats, frame_wh: Size) -> Floats:
    """How far inside the polygon each point is, in pixels. Negative outside."""
    outline = (np.array(polygon) * frame_wh).astype(np.float32)
    return np.array([cv2.pointPolygonTest(outline, point, True) for point in points_xy.tolist()])


class Masks:
    """Polygons with corners in 0-1, so that they outlast a change of resolution."""

    def __init__(self, polygons: Sequence[Polygon] = ()) -> None:
        self._polygons = list(polygons)
        self._bounds = [np.concatenate([np.min(each, 0), np.max(each, 0)]) for each in self._polygons]
        self._hidden = np.zeros((_SIDE, _SIDE) if self else (1, 1), np.uint8)
        for polygon in self._polygons:  # one at a time, or their overlaps would cancel out
            cv2.fillPoly(self._hidden, [np.rint(np.array(polygon) * _SIDE).astype(np.int32)], 1)

    def __bool__(self) -> bool:
        return bool(self._polygons)

    def open_ground(self, size_wh: Size) -> Flags:
        return cv2.resize(self._hidden, size_wh, interpolation=cv2.INTER_NEAREST) == 0

    def hide(self, xyxy: Floats, frame_wh: Size) -> Flags:
        """Which boxes stand on masked ground, lie mostly under masks, or have one drawn snugly round them."""
        if not self:
            return np.zeros(len(xyxy), bool)
        hidden, feet = self._measure_cover(xyxy, frame_wh) > 0.5, locate_feet(xyxy, frame_wh)
        for polygon, bounds in zip(self._polygons, self._bounds, strict=True):
            hidden |= measure_depths(polygon, feet, frame_wh) >= 0
            snug = iou(xyxy, bounds * (frame_wh * 2)) >= _SNUG_IOU
            hidden[snug] |= measure_depths(polygon, centres(xyxy[snug]), frame_wh) >= 0
        return hidden

    def visible(self, plan: Plan) -> Plan:
        """The plan without the tiles that are wholly masked."""
        if not self:
            return plan
        levels = (
            replace(
                level, sheets=tuple(s for s in level.sheets if not self._covers(s[0].region, plan.frame_wh))
            )
            for level in plan.levels
        )
        return replace(plan, levels=tuple(levels))

    def _measure_cover(self, xyxy: Floats, frame_wh: Size) -> Floats:
        """The share of each box that is masked. The grid is too coarse for that: a box may be half a cell."""
        corners = xyxy / (frame_wh * 2)
        ys = corners[:, 1:2] + (corners[:, 3:] - corners[:, 1:2]) * _STEPS
        xs = corners[:, :1] + (corners[:, 2:3] - corners[:, :1]) * _STEPS
        masked = np.zeros((len(xyxy), len(_STEPS), len(_STEPS)), bool)
        for polygon, bounds in zip(self._polygons, self._bounds, strict=True):
            if (near := share_inside(corners, bounds) > 0).any():
                masked[near] |= _surround(np.array(polygon), xs[near], ys[near])
        return masked.mean(axis=(1, 2))

    def _covers(self, region: Rect, frame_wh: Size) -> bool:
        x1, y1, x2, y2 = (value * _SIDE // side for value, side in zip(region, frame_wh * 2, strict=True))
        return bool(self._hidden[y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)].all())


def _surround(polygon: Floats, xs: Floats, ys: Floats) -> Flags:
    """[boxes, rows, columns]: which points have an odd number of the polygon's sides to their left."""
    (x1, y1), (x2, y2), y = polygon.T, np.roll(polygon, 1, axis=0).T, ys[..., None]
    slopes = (x2 - x1) / np.where(y1 == y2, 1, y2 - y1)
    crossings = np.where((y1 > y) != (y2 > y), x1 + (y - y1) * slopes, np.inf)
    return (crossings[:, :, None] < xs[:, None, :, None]).sum(axis=-1) % 2 == 1
