"""One frame's step: from its pixels to trails with their evidence."""

from dataclasses import dataclass

import cv2
import numpy as np

from tiledet.boxes import Floats, Size, around, centres, doubled, sizes, stretch
from tiledet.frames import Image, Picture
from tiledet.tiling.masks import Masks
from tiledet.video.moment import Moment
from tiledet.video.movers.ground import Ground, compare, learn, shift_ground
from tiledet.video.movers.measurements import add_clutter, gather_evidence, start_clutter
from tiledet.video.movers.specks import find_specks
from tiledet.video.movers.steadying import measure_shift
from tiledet.video.movers.trails import TRAIL, Trails, extend, have_ended, is_plain, pair_up, start_trails
from tiledet.video.tracking.tracks import Tracks

LONGEST_PAUSE_S = 300.0  # after which a mover sinks into the ground: it was a leaf that blew there
_WHOLE_PX, _BLUR_PX = 1000, 0.6  # a picture up to this size is blurred by so much, and a larger one halved
_HELD_MARGIN_PX = 2  # of the ground, for a body's blur


@dataclass(frozen=True, eq=False)
class Memory:
    """Of one view. A cut, a move of the camera or another resolution starts a new one."""

    frame_wh: Size
    ground: Ground
    clutter: Floats
    trails: Trails
    started_s: float
    now_s: float

    @staticmethod
    def start(grey: Image, frame_wh: Size, now_s: float) -> "Memory":
        return Memory(frame_wh, Ground.start(grey), start_clutter(frame_wh), np.zeros(0, TRAIL), now_s, now_s)


def take_grey(moment: Moment) -> Image:
    """No less than half the size, which keeps a 3 px object. Halving or blurring it evens out the noise."""
    (width, height), picture = moment.frame_wh, Picture.of(moment.pixels)
    if max(width, height) <= _WHOLE_PX:
        return np.asarray(cv2.GaussianBlur(moment.grey, (3, 3), _BLUR_PX))
    half_wh = (round(width / 2), max(round(height / 2), 1))
    return moment.grey if moment.grey.shape[::-1] == half_wh else picture.shrink_grey(half_wh)


def advance(
    memory: Memory, grey: Image, now_s: float, named: Tracks, masks: Masks, lost_s: float, is_shaking: bool
) -> Memory:
    """The memory after this frame. A trail that has travelled is waited for up to `lost_s`."""
    frame_wh, grey_wh, elapsed_s = memory.frame_wh, (grey.shape[1], grey.shape[0]), now_s - memory.now_s
    ground, trails = memory.ground, memory.trails.copy()
    if is_shaking and (shift_xy := measure_shift(ground.grey, grey)).any():
        ground = shift_ground(ground, grey, shift_xy)
        for place in ("xyxy", "rest_xyxy", "born_xyxy"):
            trails[place] += stretch(doubled(shift_xy), grey_wh, frame_wh)
    if (change := compare(ground, grey)).is_cut:
        return Memory.start(grey, frame_wh, now_s)
    specks = find_specks(change)
    specks["xyxy"] = stretch(specks["xyxy"], grey_wh, frame_wh)
    specks, ended = specks[~masks.hide(specks["xyxy"], frame_wh)], trails[:0]
    if len(trails) or len(specks):
        trail, speck = pair_up(trails, specks, now_s, max(frame_wh))
        trails[trail] = extend(trails[trail], specks[speck], now_s)
        is_over = have_ended(trails, now_s, frame_wh, lost_s)
        ended, trails = trails[is_over], trails[~is_over]
        trails = np.concatenate([trails, start_trails(np.delete(specks, speck), trails, now_s)], dtype=TRAIL)
        trails = gather_evidence(trails, memory.clutter, named, now_s, frame_wh)
    clutter = add_clutter(memory.clutter, ended, frame_wh, elapsed_s, now_s - memory.started_s)

    is_held = is_plain(trails) & (trails["misses"] == 0) & (now_s - trails["rest_s"] < LONGEST_PAUSE_S)
    held = stretch(trails["xyxy"][is_held], frame_wh, grey_wh)
    boxes = around(centres(held), sizes(held) + 2 * _HELD_MARGIN_PX).round().astype(int)
    return Memory(frame_wh, learn(ground, change, boxes, elapsed_s), clutter, trails, memory.started_s, now_s)
