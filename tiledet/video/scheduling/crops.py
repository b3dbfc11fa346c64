"""How much of the frame to cut out round an object or a patch of motion, and at what scale."""

import numpy as np

from tiledet.boxes import Floats, around, centres, sizes
from tiledet.tiling.packing import LEAST_CROP_PX, MARGIN_PX
from tiledet.tiling.plan import Plan
from tiledet.video.tracking.tracks import SUITABLE_PX

_MARGIN_SHARE = 0.25  # of an object's shorter side, on top of the margin that any crop has
_DOUBT_SHARE = 0.3  # of the way that an object is expected to have moved, since it may have turned
_PATCH_SIZES = 1.5  # a patch of motion holds the mover before and after, and so is larger than it


def crop_objects(
    expected: Floats, last_seen: Floats, plan: Plan, zooms: Floats | float = 1
) -> tuple[Floats, Floats]:
    """Rectangles and their scales. `zooms` let a small object be shown larger than the finest tiles do."""
    size_wh = sizes(expected)
    scales = _clip_to_plan(SUITABLE_PX / np.maximum(size_wh.max(axis=1), 1), plan, zooms)
    doubt_wh = np.abs(expected - last_seen)[:, :2] * _DOUBT_SHARE
    margin_wh = (MARGIN_PX / scales + _MARGIN_SHARE * size_wh.min(axis=1))[:, None] + doubt_wh
    return _widen(expected, size_wh + 2 * margin_wh, scales), scales


def crop_motion(patches: Floats, plan: Plan) -> tuple[Floats, Floats]:
    """The shorter side tells the size of what moved: a long, thin patch is a line of small things."""
    size_wh = sizes(patches)
    scales = _clip_to_plan(_PATCH_SIZES * SUITABLE_PX / size_wh.min(axis=1), plan)
    return _widen(patches, size_wh + MARGIN_PX / scales[:, None], scales), scales


def _clip_to_plan(scales: Floats, plan: Plan, zooms: Floats | float = 1) -> Floats:
    return np.minimum(np.maximum(scales, plan.levels[0].scale), plan.levels[-1].scale * zooms)


def _widen(xyxy: Floats, size_wh: Floats, scales: Floats) -> Floats:
    return around(centres(xyxy), np.maximum(size_wh, LEAST_CROP_PX / scales[:, None]))
