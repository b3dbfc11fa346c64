"""The sheets for a rectangle that the caller wants searched on every frame."""

import numpy as np

from tiledet.boxes import Floats, Rect, around, centres, clipped, sizes
from tiledet.settings import MAX_ZOOM, Tiling
from tiledet.tiling.packing import GUTTER_PX, LEAST_CROP_PX, MARGIN_PX
from tiledet.tiling.plan import Plan, plan_tiles
from tiledet.tiling.sheets import Placement, Sheet

_LEAST_OVERVIEW_SHARE = 0.25  # of the sheet's side: a smaller copy of the whole frame shows next to nothing


def plan_focus(xyxy: Floats, plan: Plan) -> list[Sheet]:
    """One sheet if the rectangle fits at full detail, or else its own tiles, the whole of it first."""
    sheet_wh, frame = np.array(plan.sheet_wh), np.array([0, 0, *plan.frame_wh])
    size_wh = sizes(clipped(xyxy, frame))
    if not size_wh.all():
        return []
    # A small rectangle holds a far object, which is found more often when enlarged. Half of the sheet's
    # shorter side leaves room for the whole frame beside it.
    full_scale = max(plan.levels[-1].scale, 1.0)
    scale = max(min(sheet_wh.min() / 2 / size_wh.max(), MAX_ZOOM), full_scale)
    if (size_wh * scale > sheet_wh).any():
        return _tile(_round(clipped(xyxy, frame)), plan, full_scale)
    room_wh = np.clip(size_wh * scale + 2 * MARGIN_PX, LEAST_CROP_PX, sheet_wh) / scale
    region = _round(clipped(around(centres(clipped(xyxy, frame)), room_wh), frame))
    width, height = np.clip(np.rint(sizes(np.array(region)) * scale), 1, sheet_wh).astype(int).tolist()
    return [(Placement(region, (0, 0, width, height)), *_place_overview(width, height, plan))]


def _place_overview(taken_width: int, taken_height: int, plan: Plan) -> list[Placement]:
    """The whole frame in the room that is left, so that a budget of one still sees what comes near."""
    sheet_wh, frame_wh = np.array(plan.sheet_wh), np.array(plan.frame_wh)
    corners = np.array([[taken_width + GUTTER_PX, 0], [0, taken_height + GUTTER_PX]])
    scales = ((sheet_wh - corners) / frame_wh).min(axis=1)
    corner, size_wh = corners[scales.argmax()], np.floor(frame_wh * scales.max())
    if (size_wh / sheet_wh).max() < _LEAST_OVERVIEW_SHARE or size_wh.min() < 1:
        return []
    return [Placement((0, 0, *plan.frame_wh), _round(np.concatenate([corner, corner + size_wh])))]


def _tile(region: Rect, plan: Plan, scale: float) -> list[Sheet]:
    left, top, right, bottom = region
    tile_wh = (int(plan.sheet_wh[0] / scale), int(plan.sheet_wh[1] / scale))
    tiles = plan_tiles((right - left, bottom - top), plan.sheet_wh, Tiling((tile_wh,))).sheets
    return [
        (Placement((x1 + left, y1 + top, x2 + left, y2 + top), on_sheet),)
        for (((x1, y1, x2, y2), on_sheet),) in tiles
    ]


def _round(xyxy: Floats) -> Rect:
    x1, y1, x2, y2 = np.concatenate([np.floor(xyxy[:2]), np.ceil(xyxy[2:])]).astype(int).tolist()
    return x1, y1, x2, y2
