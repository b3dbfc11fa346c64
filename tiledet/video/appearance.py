"""A few colours of an object, enough to tell it from another that crosses its path."""

import numpy as np

from tiledet.boxes import Floats, sizes
from tiledet.frames import Image

BANDS = 3  # from top to bottom: a coat and trousers differ
_DOWN, _ACROSS = np.linspace(0.15, 0.85, 4 * BANDS), np.linspace(0.3, 0.7, 4)  # the rim is mostly background
_MEAN = np.full(16, 1 / 16)
_UNLIKE_LEVELS = 25  # of 255. Shade changes a coat by less, and two coats mostly differ by more
_LEAST_LIKENESS = 0.15  # the light changes too, so colour never settles a pairing alone


def sample_colours(image: Image, xyxy: Floats) -> Floats:
    """[boxes, BANDS, 3]: the mean of a few pixels in each band, so a large box costs no more than a small."""
    size_wh = sizes(xyxy)
    rows = (xyxy[:, 1:2] + size_wh[:, 1:] * _DOWN).astype(int).clip(0, image.shape[0] - 1)
    columns = (xyxy[:, :1] + size_wh[:, :1] * _ACROSS).astype(int).clip(0, image.shape[1] - 1)
    pixels = (rows[:, :, None] * image.shape[1] + columns[:, None]).reshape(-1, BANDS, len(_MEAN))
    return _MEAN @ image.reshape(-1, 3).take(pixels, axis=0)


def compare_colours(a: Floats, b: Floats) -> Floats:
    """A weight for each pair of colours: about 1 for the same, and small for unlike ones."""
    apart = np.abs(a - b).mean(axis=(1, 2)) / _UNLIKE_LEVELS
    return _LEAST_LIKENESS + np.exp(-(apart**2))
