"""Arrays as callers have them, brought to the one form used inside: 8-bit BGR, contiguous."""

from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledet.errors import SettingError, SourceError
from tiledet.frames import Image

_DEPTHS = (8, 10, 12, 14, 16)  # the bit depths that sensors deliver
_TO_BGR = {
    ("bgr", 1): cv2.COLOR_GRAY2BGR,
    ("rgb", 1): cv2.COLOR_GRAY2BGR,
    ("rgb", 3): cv2.COLOR_RGB2BGR,
    ("bgr", 4): cv2.COLOR_BGRA2BGR,
    ("rgb", 4): cv2.COLOR_RGBA2BGR,
}


def check_color(color: str) -> str:
    if str(color).lower() not in ("bgr", "rgb"):
        raise SettingError(f"color is {color!r}; it must be 'bgr' or 'rgb'.")
    return color.lower()


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) not in (2, 3) or shape[2:] not in ((), (1,), (3,), (4,)) or 0 in shape:
        raise SourceError(
            f"An array of shape {shape} is not a picture. "
            "Give height x width, or height x width x channels with 1, 3 or 4 channels."
        )


def to_bgr(array: NDArray[Any], color: str) -> Image:
    """The array itself if it is in that form already. A fourth channel is ignored."""
    if array.dtype != np.uint8:
        array = _to_8_bits(array[..., :3] if array.ndim == 3 else array)
    array = np.ascontiguousarray(array)
    conversion = _TO_BGR.get((color, array.shape[2] if array.ndim == 3 else 1))
    return array if conversion is None else cast(Image, cv2.cvtColor(array, conversion))


def _to_8_bits(array: NDArray[Any]) -> NDArray[np.uint8]:
    if array.dtype.kind not in "buif":
        raise SourceError(f"Pixels of type {array.dtype} cannot be read. Convert them to uint8.")
    low, high = array.min(), array.max()
    if array.dtype.kind in "bf":
        if not 0 <= low <= high <= 1:  # also false for NaN
            raise SourceError(
                f"Float pixels must lie in 0-1, and these run from {low:g} to {high:g}. "
                "Scale them, or convert them to uint8."
            )
        return np.asarray(np.rint(array * np.float32(255)), np.uint8)
    if not 0 <= low <= high < 2**16:
        raise SourceError(f"Pixels from {low} to {high} do not fit in 16 bits. Convert them to uint8.")
    # Cameras store 10, 12 or 14 bits in 16-bit words, and rarely say so.
    depth = next(depth for depth in _DEPTHS if int(high) < 2**depth)
    return np.asarray(array >> (depth - 8), np.uint8)
