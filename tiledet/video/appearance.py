"""Do these pixels look the same? A patch knows a thing in one pose, and its colours know it in any."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Floats, sizes
from tiledet.frames import Image

Patch = NDArray[np.uint8]

PATCH_PX = 16  # at this size shape counts, and noise and stirring leaves do not. The daemon stores patches
SAME_LIKENESS = 0.8  # a thing keeps more of its likeness through a dusk, and its empty place has less
_SAMPLES = 2  # each way, for each of a patch's pixels, so a large box costs no more than a small
_NOISE_LEVELS = 3.0  # of grey. Two patches with less contrast than a camera's noise are alike
_MOST_FADING = 3.0  # a cloud takes this much of a place's contrast. Beyond it, a plain wall has a visitor

BANDS = 3  # from top to bottom: a coat and trousers differ
_DOWN, _ACROSS = np.linspace(0.15, 0.85, 4 * BANDS), np.linspace(0.3, 0.7, 4)  # the rim is mostly background
_MEAN = np.full(16, 1 / 16)
_UNLIKE_LEVELS = 25  # of 255. Shade changes a coat by less, and two coats mostly differ by more


def take_patch(image: Image, xyxy: Any, margin_px: int = 0) -> Patch:
    """A box's pixels as a grey square of `PATCH_PX`, with so many more of the patch's pixels all round."""
    x1, y1, x2, y2 = map(float, xyxy)
    side, inset = PATCH_PX + 2 * margin_px, _SAMPLES * margin_px - 0.5
    across, down = (x2 - x1) / (_SAMPLES * PATCH_PX), (y2 - y1) / (_SAMPLES * PATCH_PX)
    to_image = np.array([[across, 0, x1 - inset * across - 0.5], [0, down, y1 - inset * down - 0.5]])
    flags, size_wh = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (_SAMPLES * side, _SAMPLES * side)
    samples = cv2.warpAffine(image, to_image, size_wh, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    patch: Any = cv2.resize(samples, (side, side), interpolation=cv2.INTER_AREA)
    return patch if patch.ndim == 2 else patch[..., 1].copy()


def find_patch(patch: Patch, window: Patch) -> tuple[float, tuple[int, int]]:
    """The patch's likeness at its best place in a window that is no smaller, and that place's corner.

    1 is the same but for brightness and contrast, and 0 is unrelated.
    """
    _, correlation, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(window, patch, cv2.TM_CCOEFF_NORMED))
    there = window[y : y + patch.shape[0], x : x + patch.shape[1]]
    low, high = sorted(cv2.meanStdDev(each)[1].item() for each in (patch, there))
    contrast = high * max(low, high / _MOST_FADING)
    return (correlation * low * high + _NOISE_LEVELS**2) / (contrast + _NOISE_LEVELS**2), (x, y)


def compare_patches(patch: Patch, window: Patch) -> float:
    return find_patch(patch, window)[0]


def correlate_patches(a: Patch, b: Patch) -> Floats:
    """For each pair, with no search for a better place: near 1 for the same pixels, and 0 for plain ones."""
    rows = np.array([a, b], np.float32).reshape(2, len(a), PATCH_PX**2)
    rows -= rows.mean(axis=2, keepdims=True)
    variances = (rows * rows).mean(axis=2) + _NOISE_LEVELS**2
    return (rows[0] * rows[1]).mean(axis=1) / np.sqrt(variances[0] * variances[1])


def sample_pixels(image: Image, xyxy: Floats, down: Floats, across: Floats) -> Image:
    """[boxes, down, across, 3]: at these shares of each box, so a large box costs no more than a small."""
    size_wh = sizes(xyxy)
    rows = (xyxy[:, 1:2] + size_wh[:, 1:] * down).astype(int).clip(0, image.shape[0] - 1)
    columns = (xyxy[:, :1] + size_wh[:, :1] * across).astype(int).clip(0, image.shape[1] - 1)
    return image.reshape(-1, 3).take(rows[:, :, None] * image.shape[1] + columns[:, None], axis=0)


def sample_colours(image: Image, xyxy: Floats) -> Floats:
    """[boxes, BANDS, 3]: the mean of a few pixels in each band."""
    return _MEAN @ sample_pixels(image, xyxy, _DOWN, _ACROSS).reshape(-1, BANDS, len(_MEAN), 3)


def compare_colours(a: Floats, b: Floats) -> Floats:
    """For each pair: 1 for the same colours, and near 0 for unlike ones."""
    apart = np.abs(a - b).mean(axis=(1, 2)) / _UNLIKE_LEVELS
    return np.exp(-(apart**2))


# Whether a place still shows what a patch of it showed, hours ago.
SWAY_PX = 2  # of a patch, by which the camera or the thing may have swayed
_PLAIN_LEVELS = 8.0  # of grey. A side with less contrast is like any wall, and tells nothing
_COLOUR_LEVELS = 8  # for each channel: a patch's few pixels would not fill more
_HALF = PATCH_PX // 2
# Of a patch and its window alike.
_SIDES = (np.s_[:, :-_HALF], np.s_[:, _HALF:], np.s_[:-_HALF], np.s_[_HALF:])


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


# A look tells one person from another, for following. A track's three mean colours confuse twice as many.
_STRIPES = 12  # from head to foot, which keep their order in any pose
_SHADES, _SHADE_PIXELS = 4, 6  # of each stripe, from dark to light: a bag counts on whichever side it hangs
LOOK_LENGTH = 3 * _STRIPES * _SHADES

_LOOK_DOWN, _LOOK_ACROSS = np.linspace(0.05, 0.92, 3 * _STRIPES), np.linspace(0.26, 0.74, 8)
_LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) + 16)  # light multiplies. The 16 keeps noise small
_OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [0, -2, 2], [-2, 1, 1]], np.float32)  # bright, red, yellow
_LIGHT_SHARE = 0.5  # of a difference in overall brightness is put down to the light, and not to the clothes
# A walker's sightings differ by at least so much: without colour, and from this much colour on.
_LEAST_SPREADS, _COLOURS = (0.02, 0.05), (0.0, 0.1)
_LOOK_MEAN = np.full(LOOK_LENGTH, 1 / LOOK_LENGTH, np.float32)


def describe_looks(image: Image, xyxy: Floats) -> Floats:
    """[boxes, LOOK_LENGTH]"""
    values = _OPPONENTS @ _LOG_LEVELS[sample_pixels(image, xyxy, _LOOK_DOWN, _LOOK_ACROSS)].reshape(-1, 3).T
    values = np.sort(values.reshape(3, len(xyxy), _STRIPES, _SHADES * _SHADE_PIXELS))
    shades = values.reshape(3, len(xyxy), _STRIPES * _SHADES, _SHADE_PIXELS).mean(axis=3)
    shades[0] -= _LIGHT_SHARE * shades[0].mean(axis=1, keepdims=True)
    return shades.transpose(1, 0, 2).reshape(len(xyxy), LOOK_LENGTH)


def measure_unlikeness(a: Floats, b: Floats) -> Floats:
    """Row by row or broadcast. 0.1 is a difference of about a tenth in every shade."""
    return np.abs(a - b) @ _LOOK_MEAN


def guess_spread(looks: Floats) -> Floats:
    """The least to expect of each. One who has only stood still so far has shown less than they will."""
    return np.interp(np.abs(looks[..., _STRIPES * _SHADES :]).mean(axis=-1), _COLOURS, _LEAST_SPREADS)
