"""What the camera saw earlier, to tell something that has come from something that was always there."""

import bisect
import math
from dataclasses import dataclass

import numpy as np

from tiledet.boxes import Floats, sizes
from tiledet.frames import Image
from tiledet.video.appearance import PATCH_PX, compare_patches, take_patch
from tiledet.video.moment import Moment

_EVERY_S = 1.0  # daylight and shadows change too little in this time to make scenery look new
_MOST_PICTURES = 7  # ever further apart. They take under 4 MB for a 1080p or 4K camera
_REACH_S = 120.0  # older pictures are under another light, and match nothing
_WHILE_S = 2.0  # in less time, a slow walker matches its own past
_OLD_LIKENESS, _NEW_LIKENESS = 0.95, 0.65  # scenery mostly matches its past better, and a visitor worse
_SWAY_PX, _MOST_SHAKE_PX = 2, 24  # of a patch's 16. A wider search takes long, and finds matches by chance


@dataclass(frozen=True, eq=False)
class Past:
    pictures: tuple[Image, ...] = ()  # small and grey, oldest first
    times_s: tuple[float, ...] = ()


def remember_picture(past: Past, moment: Moment) -> Past:
    """The past with this frame in it, if one is due."""
    if past.times_s and moment.now_s - past.times_s[-1] < _EVERY_S:
        return past
    pictures, times_s, now_s = [*past.pictures, moment.grey], [*past.times_s, moment.now_s], moment.now_s
    if len(times_s) > _MOST_PICTURES:
        # The one that leaves the smallest gap for its age goes.
        gaps = [(times_s[n + 1] - times_s[n - 1]) / (now_s - times_s[n]) for n in range(1, _MOST_PICTURES)]
        spare = 0 if now_s - times_s[1] > _REACH_S else 1 + int(np.argmin(gaps))
        del pictures[spare], times_s[spare]
    return Past(tuple(pictures), tuple(times_s))


def measure_novelty(past: Past, moment: Moment, xyxy: Floats, since_s: float) -> float:
    """0 for a box whose pixels were there a while ago, or before `since_s`, and 1 for wholly new ones."""
    count = max(bisect.bisect(past.times_s, max(since_s, moment.now_s - _WHILE_S)), 1)
    shake_px = moment.motion.shake_px * PATCH_PX / max(sizes(xyxy).min(), 1)
    margin_px, box = min(max(math.ceil(shake_px), _SWAY_PX), _MOST_SHAKE_PX), moment.to_grey(xyxy)
    patch, best = take_patch(moment.grey, box), _NEW_LIKENESS
    for picture in past.pictures[count - 1 :: -1]:
        if (best := max(best, compare_patches(patch, take_patch(picture, box, margin_px)))) >= _OLD_LIKENESS:
            return 0
    return (_OLD_LIKENESS - best) / (_OLD_LIKENESS - _NEW_LIKENESS) if past.pictures else 0
