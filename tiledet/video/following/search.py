"""Where the one sheet that is kept for the target goes."""

import numpy as np

from tiledet.boxes import Floats, Size, around, centres, clipped, hull, sizes
from tiledet.video.following.figures import Figures, predict_places
from tiledet.video.following.identity import POSSIBLE, UNBROKEN_S
from tiledet.video.following.odds import LONGEST_GAP_S, WALK

_ROOM = 0.6  # round the target, in its sizes: for its next step, and to learn who is beside it
_LEAST_PX = 56  # of the target on the sheet. A wider search would shrink it until it is often missed


def surround(xyxy: Floats) -> Floats:
    return around(centres(xyxy), np.full(2, sizes(xyxy).max() * (1 + 2 * _ROOM)))


def choose_region(figures: Figures, now_s: float, turn: int, frame_wh: Size, sheet_px: int) -> Floats:
    """The rectangle to search. While the target is hidden, the places where it may come out take turns."""
    gap_s = now_s - figures["seen_s"]
    expected = predict_places(figures, gap_s.clip(0, LONGEST_GAP_S))
    frame, size_px = np.array([0, 0, *frame_wh]), figures["size_px"][0]
    if gap_s[0] <= UNBROKEN_S and figures["doubt_px"][0] < size_px:
        return surround(expected[0])
    reach_px = size_px * (_ROOM + WALK * gap_s[0]) + figures["doubt_px"][0]
    last = figures["xyxy"][0]
    region = clipped(hull(around(centres(last), sizes(last) + 2 * reach_px), surround(expected[0])), frame)
    region = region if sizes(region).min() > size_px else frame  # the camera has turned away from it
    side_wh = np.minimum(sheet_px * max(size_px / _LEAST_PX, 1), sizes(region))
    first_xy, last_xy = region[:2] + side_wh / 2, region[2:] - side_wh / 2
    claims = figures["claim"] * (gap_s <= UNBROKEN_S)
    if claims.max() > POSSIBLE and turn % 4:  # a candidate needs a second look, but must not end the search
        centre_xy = centres(expected[claims.argmax()])
    elif turn % 2 and gap_s[0] < LONGEST_GAP_S:
        centre_xy = centres(expected[0])
    else:
        counts = np.ceil((last_xy - first_xy) / np.maximum(side_wh - size_px, 1) - 1e-6).astype(int) + 1
        step = turn // 2 if gap_s[0] < LONGEST_GAP_S else turn
        place = np.array([step % counts[0], step // counts[0] % counts[1]])
        centre_xy = first_xy + (last_xy - first_xy) * place / np.maximum(counts - 1, 1)
    return around(np.clip(centre_xy, side_wh / 2, frame_wh - side_wh / 2), side_wh)
