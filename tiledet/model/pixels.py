"""How a picture's pixels become a model's input tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Size
from tiledet.errors import ModelError, SettingError
from tiledet.frames import Image
from tiledet.model.graph import Graph, Tensor

InputRange = tuple[float, float]  # the real values that a model takes for black and for white

_INPUT_TYPES = ("uint8", "int8", "int16", "float16", "float32")
_INPUT_SIDES = range(32, 4097)  # from one cell of the coarsest usual stride to far above any detector
_LEAST_BYTE_SPAN = 127  # inputs that are normalised span 1 to 5, and those that are not span 255 or more


@dataclass(frozen=True, eq=False)
class Encoding:
    tensor: Tensor
    channels: str  # "rgb", "bgr" or "grey"
    channels_first: bool
    black: float  # the real values that the model takes for a pixel of 0 and one of 255
    white: float
    fills_type: bool = False  # those are the ends of a quantised type, whatever its scale says

    @cached_property
    def _levels(self) -> NDArray[Any]:
        """The stored value for each pixel value."""
        dtype, real = self.tensor.dtype, np.linspace(self.black, self.white, 256)
        if dtype.kind == "f":
            return real.astype(dtype)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        stored = real / self.tensor.scale + self.tensor.zero_point
        return (
            np.rint(np.linspace(low, high, 256) if self.fills_type else stored).clip(low, high).astype(dtype)
        )

    @cached_property
    def _flip(self) -> np.uint8 | None:
        """The bits to invert in a pixel to get its stored value, if that is all it takes."""
        if self._levels.itemsize > 1:
            return None
        flips = self._levels.view(np.uint8) ^ np.arange(256, dtype=np.uint8)
        return flips[0] if (flips == flips[0]).all() else None

    def encode(self, sheet: Image) -> NDArray[Any]:
        conversion = {"rgb": cv2.COLOR_BGR2RGB, "grey": cv2.COLOR_BGR2GRAY}.get(self.channels)
        pixels: Any = sheet if conversion is None else cv2.cvtColor(sheet, conversion)
        pixels = pixels.reshape(*sheet.shape[:2], -1)
        if self.channels_first:  # while a value is still one byte
            pixels = np.ascontiguousarray(pixels.transpose(2, 0, 1))
        if self._flip is None:
            # Looked up as integers, since OpenCV 4 has no table of float16.
            values = cv2.LUT(pixels.reshape(len(pixels), -1), self._levels.view(f"i{self._levels.itemsize}"))
        else:  # nearly all int8 models take a pixel as it is or less 128, which is faster than a table
            values = pixels ^ self._flip
        return values.view(self._levels.dtype).reshape(1, *pixels.shape)


def read_input_layout(graph: Graph) -> tuple[Size, int, bool]:
    """The input's size, its number of channels, and whether those come first."""
    match graph.inputs:
        case [Tensor(shape=(1, first, second, third), dtype=dtype)] if dtype.name in _INPUT_TYPES:
            channels_first = first in (1, 3)
            depth, height, width = (first, second, third) if channels_first else (third, first, second)
            if depth in (1, 3) and width in _INPUT_SIDES and height in _INPUT_SIDES:
                return (width, height), depth, channels_first
    inputs = ", ".join(f"{each.dtype.name} {list(each.shape)}" for each in graph.inputs[:6])
    raise ModelError(f"its input ({inputs}) is not one picture: export it with a fixed size and a batch of 1")


def parse_range(given: str | Sequence[float]) -> InputRange:
    try:
        black, white = map(float, given.split(",") if isinstance(given, str) else given)
    except (TypeError, ValueError):
        black = white = math.nan
    if not -math.inf < black < white < math.inf:
        raise SettingError(
            f"The input range must be the values of black and white, as in 0,255, not {given!r}."
        )
    return black, white


def takes_bytes(tensor: Tensor) -> bool:
    """Whether an input's real values run to 255, in however many steps."""
    return tensor.span > _LEAST_BYTE_SPAN if tensor.span else tensor.dtype.kind != "f"
