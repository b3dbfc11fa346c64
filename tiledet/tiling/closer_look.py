"""A quick search's second round: crops round what the coarse tiles glimpsed, in place of the finest tiles.

The crops are all of one size, so that they fill their sheets. Crops cut to fit each group of objects left
over a third of the room unused, and shrinking those to save sheets cost six points of AP50 on drone pictures.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tiledet.boxes import Boxes, Flags, Floats, Ints, Rect, centres, share_inside, sizes
from tiledet.settings import MAX_ZOOM
from tiledet.tiling.packing import GUTTER_PX
from tiledet.tiling.plan import Plan
from tiledet.tiling.sheets import Placement, Sheet

# A far object often scores no more than this in a coarse tile. Lower, and signs cover the whole picture.
SIGN_SCORE = 0.03
# What a sign's size on the coarse sheet leaves of its worth. From the last, all has been seen.
_SIZES_PX, _SIZE_WEIGHTS = (10, 24, 56), (1, 0.15, 0)
# The signs on a sheet must add up to its price. The first are cheap, so that a lone far object gets its
# look. The price then rises with the cube of the share of the finest tiles that is spent, as in a crowd.
_FIRST_PRICE, _FULL_PRICE = 0.05, 25
# Up to 800 x 600, crops save a sheet or so, and their narrow view costs up to three points of AP50 in false
# boxes. So the best of the tiles themselves are searched, each at this price.
_FEW_TILES, _TILE_PRICE = 6, 0.1

# Crops across and down a sheet. With one they cover too much bare ground; with three they cut off neighbours.
_CROPS_A_SIDE = 2
_MARGIN_PX = 5  # between a sign and its crop's edge, past the reach within which a box counts as cut
_SUITABLE_PX = 36  # over twice the least that a model finds. A crop shows its object so, within these limits
_ZOOMS = (0.75, 1.6)  # of the finest tiles' scale: room that is saved on cars is spent on people
_SCALE_SLACK = 1.2  # a crop also serves signs that want this much more detail, or each size needs its own
_BLOCK_TILES = 8  # a larger picture is planned in blocks this wide, since the work grows with signs squared

_ALIGNMENTS = np.array([(0, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)])  # a sign in the middle, or in a corner


class _Crop(NamedTuple):
    worth: float
    region: Rect
    scale: float


def plan_closer_look(glimpses: Boxes, plan: Plan) -> list[Sheet]:
    """Sheets that show the small ones in detail, best first. They are never more than the finest tiles."""
    *_, coarse, finest = plan.levels
    size_px = sizes(glimpses.xyxy).max(axis=1)
    doubts = glimpses.scores * (1 - glimpses.scores)  # a closer look adds little to a sure box
    weights = doubts * np.interp(size_px * coarse.scale, _SIZES_PX, _SIZE_WEIGHTS)
    is_sign = (weights > 0) & (glimpses.scores >= SIGN_SCORE)
    signs, weights = glimpses.xyxy[is_sign], weights[is_sign]
    if 0 < len(finest.sheets) <= _FEW_TILES:
        regions = np.array([sheet[0].region for sheet in finest.sheets])
        picks = _pick_greedily(share_inside(signs[:, None], regions) > 0.99, weights)
        return [finest.sheets[tile] for tile, worth in picks if worth >= _TILE_PRICE]

    scales = (_SUITABLE_PX / size_px[is_sign]).clip(*np.multiply(_ZOOMS, finest.scale)).clip(max=MAX_ZOOM)

    cell_wh = (np.array(plan.sheet_wh) + GUTTER_PX) // _CROPS_A_SIDE - GUTTER_PX
    blocks = centres(signs) // np.multiply(finest.tile_wh, _BLOCK_TILES)
    crops: list[_Crop] = []
    for block in np.unique(blocks, axis=0):
        here = (blocks == block).all(axis=1)
        crops += _cover(signs[here], weights[here], scales[here], cell_wh, np.array(plan.frame_wh))
    crops.sort(reverse=True)
    groups = [crops[first : first + _CROPS_A_SIDE**2] for first in range(0, len(crops), _CROPS_A_SIDE**2)]
    tiles = len(finest.sheets)
    return [
        _lay_out(group, cell_wh)
        for spent, group in enumerate(groups[:tiles])
        if sum(crop.worth for crop in group) >= _FIRST_PRICE + _FULL_PRICE * (spent / tiles) ** 3
    ]


def _cover(signs: Floats, weights: Floats, scales: Floats, cell_wh: Ints, frame_wh: Ints) -> Iterator[_Crop]:
    """Crops that show all the signs, best first."""
    size_wh = np.minimum(np.rint(cell_wh / scales[:, None]), frame_wh)
    play_wh = np.maximum((size_wh - sizes(signs)) / 2 - _MARGIN_PX / scales[:, None], 0)
    corners = np.rint(centres(signs) - size_wh / 2 + _ALIGNMENTS[:, None] * play_wh).clip(
        0, frame_wh - size_wh
    )
    regions = np.concatenate([corners, corners + size_wh], axis=-1, dtype=np.float32).reshape(-1, 4)
    region_scales = np.tile(scales, len(_ALIGNMENTS))

    shows = scales[:, None] <= region_scales * _SCALE_SLACK  # a row for each sign, a column for each region
    for axis in (0, 1):
        shows &= signs[:, axis, None] >= regions[:, axis].copy()  # a contiguous copy compares much faster
        shows &= signs[:, axis + 2, None] <= regions[:, axis + 2].copy()
    for best, worth in _pick_greedily(shows, weights):
        x1, y1, x2, y2 = regions[best].astype(int).tolist()
        yield _Crop(worth, (x1, y1, x2, y2), region_scales[best])


def _pick_greedily(shows: Flags, weights: Floats) -> Iterator[tuple[int, float]]:
    """Again and again, the region that shows the most of the signs that are left, and their weight."""
    worths, left = np.einsum("s,sr->r", weights, shows), np.ones(len(weights), bool)
    while (shown := left & shows[:, (best := int(worths.argmax()))]).any():
        yield best, worths[best]
        worths -= np.einsum("s,sr->r", weights[shown], shows[shown])
        left &= ~shown


def _lay_out(crops: list[_Crop], cell_wh: Ints) -> Sheet:
    placements = []
    for place, (_, region, scale) in enumerate(crops):
        left, top = np.multiply(divmod(place, _CROPS_A_SIDE)[::-1], cell_wh + GUTTER_PX).tolist()
        width, height = np.rint(sizes(np.array(region)) * scale).clip(1, cell_wh).astype(int).tolist()
        placements.append(Placement(region, (left, top, left + width, top + height)))
    return tuple(placements)
