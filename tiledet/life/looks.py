"""Whether a place still shows what a patch of it showed."""

from typing import Any

import cv2
import numpy as np

from tiledet.boxes import Floats
from tiledet.frames import Image
from tiledet.video.appearance import PATCH_PX, SAME_LIKENESS, Patch, compare_patches, take_patch

SWAY_PX = 2  # of a patch, by which the camera or the thing may have swayed
_PLAIN_LEVELS = 8.0  # of grey. A side with less contrast is like any wall, and tells nothing
_COLOUR_LEVELS = 8  # for each channel: a patch's few pixels would not fill more
_HALF = PATCH_PX // 2
_SIDES = (
    np.s_[:, :-_HALF],
    np.s_[:, _HALF:],
    np.s_[:-_HALF],
    np.s_[_HALF:],
)  # of a patch and its window alike


def shows(image: Image, xyxy: Any, patch: Patch) -> bool:
    return _match(patch, take_patch(image, xyxy, SWAY_PX))


def shows_a_side(image: Image, xyxy: Any, patch: Patch) -> bool:
    """Also true while something covers up to half of it."""
    window = take_patch(image, xyxy, SWAY_PX)
    sides = [np.s_[:], *(side for side in _SIDES if patch[side].std() >= _PLAIN_LEVELS)]
    return any(_match(patch[side], window[side]) for side in sides)


def count_colours(image: Image, xyxy: Any) -> Floats:
    """A box's histogram, which sums to 1. Unlike a patch, it stays the same while leaves are stirred."""
    pixels = np.dstack([take_patch(image[..., channel], xyxy) for channel in range(3)])
    counts = cv2.calcHist([pixels], [0, 1, 2], None, [_COLOUR_LEVELS] * 3, [0, 256] * 3)
    return counts / counts.sum()


def _match(patch: Patch, window: Patch) -> bool:
    """Hours may lie between the two, so the window is first brought to the patch's light."""
    lit = cv2.convertScaleAbs(window, alpha=patch.mean() / max(window.mean(), 1))
    return compare_patches(patch, np.asarray(lit)) >= SAME_LIKENESS
