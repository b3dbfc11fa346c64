"""From 16-bit and float pixels to 8 bits. Files rarely say which part of their type's range they use."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiledet.errors import SourceError

BAND_PIXELS = 2**18  # a band of rows this large stays in the cache, and spares a large picture its copies

_DEPTHS = (8, 10, 12, 14, 16)  # the bit depths that sensors deliver
_SAMPLED_PIXELS = 2**16  # enough for percentiles, and under 2 ms a frame
_TAIL_PERCENT = 10  # at each end, of values that are left out of a picture's bulk: a fire, or a cold sky
# What counts as part of the scene, and not as a glint or a dead pixel: values within so many widths of the
# bulk, or so many of the small steps between neighbours. The second keeps warm bodies on even ground, and
# all of a picture that once had 8 bits.
_REACH_BULKS, _REACH_STEPS = 4, 256
# In median steps between neighbours. Gaussian noise spans 9. Given 64, it is too faint to look like motion.
_NOISE_STEPS, _FAINT_NOISE_STEPS = 12, 64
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
    values, steps = _sample(pixels, opaque), _sample_steps(pixels, opaque)
    low, high = _find_scene(values, steps)
    usual = _find_usual(pixels.dtype, high) if low >= 0 else None
    is_8_bit = pixels.dtype.kind != "f" and pixels.itemsize > 2 and high < 256  # after NumPy's arithmetic
    if usual and (is_8_bit or high == low or high - low >= usual.white / 2):
        return usual
    median_step = float(np.median(steps)) if len(steps) else 0
    is_noise = high - low < _NOISE_STEPS * median_step
    margin = (_FAINT_NOISE_STEPS * median_step - (high - low)) / 2 if is_noise else 0
    return Range(low - margin, high + margin if high > low else low + 1)


def to_8_bits(pixels: NDArray[Any], span: Range) -> NDArray[np.uint8]:
    """Values beyond the range are clipped, and NaN becomes black."""
    result = np.empty(pixels.shape, np.uint8)
    rows = max(1, BAND_PIXELS // pixels.shape[1])
    for top in range(0, len(pixels), rows):
        band = pixels[top : top + rows].astype(np.result_type(pixels.dtype, np.float32))
        band = np.fmin(np.fmax(band, span.black), span.white)
        result[top : top + rows] = np.rint((band - span.black) * (255 / (span.white - span.black)))
    return result


def _find_scene(values: NDArray[np.float64], steps: NDArray[np.float64]) -> Range:
    """The lowest and the highest value, glints aside."""
    low, high = _find_bulk(values)
    small_step = max(np.percentile(steps, 25), steps[steps > 0].min()) if steps.any() else 0
    if reach := max(_REACH_BULKS * (high - low), _REACH_STEPS * small_step):
        values = values[(values >= low - reach) & (values <= high + reach)]
    return Range(float(values.min()), float(values.max()))


def _find_usual(dtype: np.dtype[Any], high: float) -> Range | None:
    if dtype.kind == "f" and high <= 1:
        return Range(0, 1)
    depth = next((depth for depth in _DEPTHS if high < 2**depth), None)
    if depth is None:
        return None
    margin = (2 ** (depth - 8) - 1) / 2  # so that rounding keeps exactly the top 8 bits
    return Range(margin, 2**depth - 1 - margin)


def _choose_stride(pixels: NDArray[Any]) -> int:
    return math.ceil(math.sqrt(pixels.shape[0] * pixels.shape[1] / _SAMPLED_PIXELS))


def _sample(pixels: NDArray[Any], opaque: NDArray[np.bool_] | None = None) -> NDArray[np.float64]:
    stride = _choose_stride(pixels)
    values = pixels[::stride, ::stride]
    if opaque is not None and opaque[::stride, ::stride].any():
        values = values[opaque[::stride, ::stride]]
    if not (finite := np.isfinite(values)).any():
        raise SourceError("The pixels are not numbers (NaN).")
    return values[finite].astype(np.float64)


def _sample_steps(pixels: NDArray[Any], opaque: NDArray[np.bool_] | None) -> NDArray[np.float64]:
    """How far pixels differ from their neighbours on the right."""
    stride = _choose_stride(pixels)
    left, right = np.s_[::stride, :-1:stride], np.s_[::stride, 1::stride]
    with np.errstate(invalid="ignore"):  # infinity less infinity
        steps = np.abs(pixels[right].astype(np.float64) - pixels[left])
    if opaque is not None:
        steps = steps[opaque[left] & opaque[right]]
    return steps[np.isfinite(steps)]


def _find_bulk(values: NDArray[np.float64]) -> Range:
    """Without the lowest and the highest value, which may fill a border or a burnt-out sky."""
    inner = values[(values > values.min()) & (values < values.max())]
    return Range(*np.percentile(inner if len(inner) else values, [_TAIL_PERCENT, 100 - _TAIL_PERCENT]))


def _are_alike(one: Range, other: Range) -> bool:
    shared = min(one.white, other.white) - max(one.black, other.black)
    return shared >= _LEAST_OVERLAP * (max(one.white, other.white) - min(one.black, other.black))
