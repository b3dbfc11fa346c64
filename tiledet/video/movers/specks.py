"""From a frame's changed pixels to specks: their boxes, and how each looks."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Floats, Ints
from tiledet.video.movers.ground import Change

MOST_SPECKS = 100  # a frame, the clearest. More is weather, and would cost more than the model does
_LEAST_CLARITY, _LEAST_TOTAL_CLARITY = 1.4, 3.0  # of its best pixel, and of all. Noise only grazes the limit
_JOIN_PX = 3  # changed pixels are one speck if their squares of this size touch: a wing joins its bird
_CORE_SHARE = 0.3  # of a speck's greatest contrast. Fainter pixels are its blur, and not in its box
_PLAIN_LEVELS = 3.0  # between neighbours. Smoother ground cannot show whether it is covered

SPECK = np.dtype(
    [
        ("xyxy", float, 4),
        ("mass", float),  # its area in pixels, each by its share of the greatest contrast
        ("contrast", float),  # that, in grey levels, negative if it is dark
        ("clarity", float),  # how many times its place's limit that is
        ("sharpness", float),  # the steepest step on its outline, as a share of its contrast
        ("sheerness", float),  # how much of the ground's pattern shows through, as through a shadow
    ]
)
Specks = NDArray[Any]  # of SPECK


def find_specks(change: Change) -> Specks:
    """In the pixels of the ground."""
    if not len(change.covered):
        return np.zeros(0, SPECK)
    at, starts, speck = _group(change.covered, change.grey.shape)
    y, x = np.divmod(at, change.grey.shape[1])

    def most(values: Floats) -> Floats:
        return np.maximum.reduceat(values, starts)

    def total(values: Any) -> Floats:
        return np.add.reduceat(values, starts)

    signed = change.grey.take(at) - change.expected.take(at).astype(np.float32)
    size = np.abs(signed)
    peak, specks = most(size), np.zeros(len(starts), SPECK)
    rim = (size < _CORE_SHARE * peak[speck]) * change.grey.size
    specks["xyxy"] = np.transpose([-most(-x - rim), -most(-y - rim), most(x - rim) + 1, most(y - rim) + 1])
    specks["mass"], specks["contrast"] = total(size) / peak, np.copysign(peak, total(signed))
    specks["clarity"] = most(clarity := size / change.limits.take(at))
    now, before = (_measure_slopes(each, at) for each in (change.grey, change.expected))
    specks["sharpness"] = most(np.abs(now - before).max(axis=0)) / peak
    pattern = before**2
    shown = np.minimum(np.maximum(now * before, -pattern), pattern)  # or its own outline would outweigh all
    specks["sheerness"] = np.maximum(total(shown.sum(axis=0)), 0) / total(
        pattern.sum(axis=0) + _PLAIN_LEVELS**2
    )
    specks = specks[(specks["clarity"] > _LEAST_CLARITY) & (total(clarity) > _LEAST_TOTAL_CLARITY)]
    return specks[np.argsort(-specks["clarity"], kind="stable")[:MOST_SPECKS]]


def _group(at: Ints, shape: tuple[int, ...]) -> tuple[Ints, Ints, Ints]:
    """The pixels in the order of their specks, where each speck's begin, and each pixel's speck."""
    squares = np.zeros([side // _JOIN_PX + 1 for side in shape], np.uint8)
    rows, columns = (each // _JOIN_PX for each in np.divmod(at, shape[1]))
    squares[rows, columns] = 1
    count, labels = cv2.connectedComponents(squares)
    speck = labels[rows, columns] - 1
    order = np.argsort(speck, kind="stable")
    return at[order], np.searchsorted(speck[order], np.arange(count - 1)), speck[order]


def _measure_slopes(grey: NDArray[np.uint8], at: Ints) -> Floats:
    """The steps from these pixels to their four neighbours."""
    neighbours = at + np.array([[-1], [1], [-grey.shape[1]], [grey.shape[1]]])
    return grey.take(neighbours, mode="clip") - grey.take(at).astype(np.float32)
