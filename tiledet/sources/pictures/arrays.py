"""Arrays as callers have them, brought to the one form used inside: 8-bit BGR, contiguous."""

from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledet.errors import SettingError, SourceError
from tiledet.frames import Image
from tiledet.sources.pictures.depth import Scale, find_range, to_8_bits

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


def to_bgr(array: NDArray[Any], color: str, scale: Scale | None = None) -> Image:
    """The array itself if it is in that form already. A fourth channel is ignored.

    The frames of a stream share one `scale`.
    """
    if array.dtype.kind not in "buif":
        raise SourceError(f"Pixels of type {array.dtype} cannot be read. Convert them to uint8.")
    if array.dtype.kind == "b":
        array = array * np.uint8(255)
    if array.dtype != np.uint8:
        deep = array[..., :3] if array.ndim == 3 else array
        array = to_8_bits(deep, scale.update_range(deep) if scale else find_range(deep))
    array = np.ascontiguousarray(array)
    conversion = _TO_BGR.get((color, array.shape[2] if array.ndim == 3 else 1))
    return array if conversion is None else cast(Image, cv2.cvtColor(array, conversion))
