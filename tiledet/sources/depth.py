"""From 16-bit and float pixels to 8 bits. Files rarely say which part of their type's range they use."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiledet.errors import SourceError

BAND_PIXELS = 2**18  # a band of rows this large stays in the cache, and spares a large picture its copies

_DEPTHS = (8, 10, 12, 14, 16)  # the bit depths that sensors deliver
_SAMPLED_PIXELS = 2**16  # enough for percentiles, and under 2 ms a frame
_TAIL_PERCENT = 2  # at each end, of values that are left out of a picture's bulk
# In widths of the bulk. Warm bodies on even ground lie within this; a glint or a dead pixel lies beyond.
_REACH = 4
# Of a stream's bulk now and when its range was chosen. Noise stays far above; drift gets here in the end.
_LEAST_OVERLAP = 0.4


class Range(NamedTuple):
    """The values that become 0 and 255."""

    black: float
    white: float


class Scale:
    """One range for all the frames of a stream, or each glint would look like motion everywhere.

    It is chosen anew only when the scene has left it, as when a shutter opens or a thermal scene cools.
    """

    def __init__(self) -> None:
        self._chosen: tuple[Range, Range] | None = None  # with the bulk of the frame that it was chosen for

    def update_range(self, pixels: NDArray[Any]) -> Range:
        bulk = _find_bulk(_sample(pixels))
        if self._chosen is None or not _are_alike(bulk, self._chosen[1]):
            self._chosen = find_range(pixels), bulk
        return self._chosen[0]


def find_range(pixels: NDArray[Any], opaque: NDArray[np.bool_] | None = None) -> Range:
    """The usual range that the values fill at least half of, or else their own, as for a thermal camera."""
    values = _sample(pixels, opaque)
    low, high = _find_bulk(values)
    if reach := _REACH * (high - low):
        values = values[(values >= low - reach) & (values <= high + reach)]
    low, high = float(values.min()), float(values.max())
    is_whole = pixels.dtype.kind != "f"
    depth = next((depth for depth in _DEPTHS if high < 2**depth), None)
    if low < 0 or depth is None:
        return Range(low, high if high > low else low + 1)
    if is_whole or high > 1:
        margin = (2 ** (depth - 8) - 1) / 2  # so that rounding keeps exactly the top 8 bits
        usual = Range(margin, 2**depth - 1 - margin)
    else:
        usual = Range(0, 1)
    is_8_bit = is_whole and depth == 8  # in a wider type, as NumPy's arithmetic leaves it
    return usual if is_8_bit or high == low or high - low >= usual.white / 2 else Range(low, high)


def to_8_bits(pixels: NDArray[Any], span: Range) -> NDArray[np.uint8]:
    """Values beyond the range are clipped, and NaN becomes black."""
    result = np.empty(pixels.shape, np.uint8)
    rows = max(1, BAND_PIXELS // pixels.shape[1])
    for top in range(0, len(pixels), rows):
        band = pixels[top : top + rows].astype(np.result_type(pixels.dtype, np.float32))
        band = np.fmin(np.fmax(band, span.black), span.white)
        result[top : top + rows] = np.rint((band - span.black) * (255 / (span.white - span.black)))
    return result


def _sample(pixels: NDArray[Any], opaque: NDArray[np.bool_] | None = None) -> NDArray[np.float64]:
    step = math.ceil(math.sqrt(pixels.shape[0] * pixels.shape[1] / _SAMPLED_PIXELS))
    values = pixels[::step, ::step]
    if opaque is not None and opaque[::step, ::step].any():
        values = values[opaque[::step, ::step]]
    if not (finite := np.isfinite(values)).any():
        raise SourceError("The pixels are not numbers (NaN).")
    return values[finite].astype(np.float64)


def _find_bulk(values: NDArray[np.float64]) -> Range:
    """Without the lowest and the highest value, which may fill a border or a burnt-out sky."""
    inner = values[(values > values.min()) & (values < values.max())]
    return Range(*np.percentile(inner if len(inner) else values, [_TAIL_PERCENT, 100 - _TAIL_PERCENT]))


def _are_alike(one: Range, other: Range) -> bool:
    shared = min(one.white, other.white) - max(one.black, other.black)
    return shared >= _LEAST_OVERLAP * (max(one.white, other.white) - min(one.black, other.black))
