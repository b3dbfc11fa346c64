"""A look tells one person from another. A track's three mean colours confuse twice as many."""

import numpy as np

from tiledet.boxes import Floats
from tiledet.frames import Image
from tiledet.video.appearance import sample_pixels

_STRIPES = 12  # from head to foot, which keep their order in any pose
_SHADES, _SHADE_PIXELS = 4, 6  # of each stripe, from dark to light: a bag counts on whichever side it hangs
LOOK_LENGTH = 3 * _STRIPES * _SHADES

_DOWN, _ACROSS = np.linspace(0.05, 0.92, 3 * _STRIPES), np.linspace(0.26, 0.74, 8)  # the rim is background
_LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) + 16)  # light multiplies. The 16 keeps noise small
_OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [0, -2, 2], [-2, 1, 1]], np.float32)  # bright, red, yellow
_LIGHT_SHARE = 0.5  # of a difference in overall brightness is put down to the light, and not to the clothes
# A walker's sightings differ by at least so much: without colour, and from this much colour on.
_LEAST_SPREADS, _COLOURS = (0.02, 0.05), (0.0, 0.1)
_MEAN = np.full(LOOK_LENGTH, 1 / LOOK_LENGTH, np.float32)


def describe_looks(image: Image, xyxy: Floats) -> Floats:
    """[boxes, LOOK_LENGTH]"""
    values = _OPPONENTS @ _LOG_LEVELS[sample_pixels(image, xyxy, _DOWN, _ACROSS)].reshape(-1, 3).T
    values = np.sort(values.reshape(3, len(xyxy), _STRIPES, _SHADES * _SHADE_PIXELS))
    shades = values.reshape(3, len(xyxy), _STRIPES * _SHADES, _SHADE_PIXELS).mean(axis=3)
    shades[0] -= _LIGHT_SHARE * shades[0].mean(axis=1, keepdims=True)
    return shades.transpose(1, 0, 2).reshape(len(xyxy), LOOK_LENGTH)


def measure_unlikeness(a: Floats, b: Floats) -> Floats:
    """Row by row or broadcast. 0.1 is a difference of about a tenth in every shade."""
    return np.abs(a - b) @ _MEAN


def guess_spread(looks: Floats) -> Floats:
    """The least to expect of each. One who has only stood still so far has shown less than they will."""
    return np.interp(np.abs(looks[..., _STRIPES * _SHADES :]).mean(axis=-1), _COLOURS, _LEAST_SPREADS)
