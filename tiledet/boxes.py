"""Scored boxes as parallel arrays, and the geometry of rectangles given as x1, y1, x2, y2."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Size = tuple[int, int]  # width, height
Rect = tuple[int, int, int, int]
Box = tuple[float, float, float, float]

_RIM_PX = 3  # a box this near to the frame's edge may be cut by it, and then tells little of a size
_ALL_PAIRS_UP_TO = 60_000  # below this, comparing everything is faster than bucketing
_MAX_BUCKETS_A_SIDE = 256  # bounds the entries of one huge rectangle among many tiny ones


@dataclass(frozen=True, eq=False)
class Boxes:
    xyxy: Floats
    scores: Floats
    class_ids: Ints

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Ints | Flags) -> "Boxes":
        return Boxes(self.xyxy[which], self.scores[which], self.class_ids[which])

    @staticmethod
    def empty() -> "Boxes":
        return Boxes(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.intp))

    @staticmethod
    def joined(parts: Sequence["Boxes"]) -> "Boxes":
        parts = [Boxes.empty(), *parts]
        return Boxes(
            np.concatenate([part.xyxy for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.class_ids for part in parts]),
        )


def sizes(xyxy: NDArray[Any]) -> Floats:
    return np.maximum(xyxy[..., 2:] - xyxy[..., :2], 0)


def centres(xyxy: NDArray[Any]) -> Floats:
    return (xyxy[..., :2] + xyxy[..., 2:]) / 2


def areas(xyxy: NDArray[Any]) -> Floats:
    size_wh = sizes(xyxy)
    return size_wh[..., 0] * size_wh[..., 1]


def doubled(xy: NDArray[Any]) -> Floats:
    """x, y as x, y, x, y, to apply to both corners."""
    return np.concatenate([xy, xy], axis=-1)


def around(centre_xy: NDArray[Any], size_wh: NDArray[Any]) -> Floats:
    """The rectangles of these sizes about these centres."""
    return np.concatenate([centre_xy - size_wh / 2, centre_xy + size_wh / 2], axis=-1)


def clipped(xyxy: NDArray[Any], to: NDArray[Any]) -> Floats:
    """The common part of two rectangles; it has no area where they do not meet."""
    return np.concatenate(
        [np.maximum(xyxy[..., :2], to[..., :2]), np.minimum(xyxy[..., 2:], to[..., 2:])], -1
    )


def are_cut(xyxy: NDArray[Any], frame_wh: Size) -> Flags:
    """For width and height: whether the frame's edge cuts it."""
    return np.minimum(xyxy[..., :2], frame_wh - xyxy[..., 2:]) < _RIM_PX


def stretch(xyxy: Floats, from_wh: Size, to_wh: Size) -> Floats:
    """The same rectangles in a picture that has been resized."""
    return xyxy * doubled(np.divide(to_wh, from_wh, dtype=np.float32))


def hull(a: NDArray[Any], b: NDArray[Any]) -> Floats:
    return np.concatenate([np.minimum(a[..., :2], b[..., :2]), np.maximum(a[..., 2:], b[..., 2:])], axis=-1)


def iou(a: NDArray[Any], b: NDArray[Any]) -> Floats:
    """Intersection over union, row by row or broadcast."""
    common = areas(clipped(a, b))
    return common / np.maximum(areas(a) + areas(b) - common, 1e-9)


def share_inside(inner: NDArray[Any], outer: NDArray[Any]) -> Floats:
    """How much of `inner` lies in `outer`, from 0 to 1."""
    return areas(clipped(inner, outer)) / np.maximum(areas(inner), 1e-9)


def share_either(a: NDArray[Any], b: NDArray[Any]) -> Floats:
    """How much of the smaller lies in the larger."""
    return np.maximum(share_inside(a, b), share_inside(b, a))


def touching(a: NDArray[Any], b: NDArray[Any]) -> tuple[Ints, Ints]:
    """The indexes of every pair of a rectangle in `a` and one in `b` that overlap.

    Time grows with the rectangles and the pairs, not with their product.
    """
    if len(a) * len(b) <= _ALL_PAIRS_UP_TO:
        return np.divmod(np.flatnonzero(_overlap(a[:, None], np.asfortranarray(b))), max(len(b), 1))
    both = np.concatenate([a, b])
    origin = both[:, :2].min(0)
    side = np.maximum(np.median(sizes(both), 0) * 1.5, (both[:, 2:].max(0) - origin) / _MAX_BUCKETS_A_SIDE)
    buckets = ((both.reshape(-1, 2, 2) - origin) // np.maximum(side, 1e-6)).reshape(-1, 4).astype(np.intp)
    of_a, of_b = buckets[: len(a)], buckets[len(a) :]
    (in_a, keys_a), (in_b, keys_b) = _entries(of_a), _entries(of_b)
    order = np.argsort(keys_b)
    first, last = (np.searchsorted(keys_b[order], keys_a, side) for side in ("left", "right"))
    entry, offset = _counted(last - first)
    i, j = in_a[entry], in_b[order[first[entry] + offset]]
    # A pair may share several buckets; it counts in the one where its overlap begins.
    once = _key(np.maximum(of_a[i, 0], of_b[j, 0]), np.maximum(of_a[i, 1], of_b[j, 1])) == keys_a[entry]
    i, j = i[once], j[once]
    real = _overlap(a[i], b[j])
    return i[real], j[real]


def _overlap(a: NDArray[Any], b: NDArray[Any]) -> Flags:
    return (
        (a[..., 0] < b[..., 2]) & (b[..., 0] < a[..., 2]) & (a[..., 1] < b[..., 3]) & (b[..., 1] < a[..., 3])
    )


def _entries(buckets: Ints) -> tuple[Ints, Ints]:
    """One entry for each bucket that each rectangle covers: the rectangle's index and the bucket's key."""
    columns, rows = np.maximum(buckets[:, 2:] - buckets[:, :2] + 1, 0).T
    index, offset = _counted(columns * rows)
    row, column = np.divmod(offset, columns[index])
    return index, _key(buckets[index, 0] + column, buckets[index, 1] + row)


def _key(column: Ints, row: Ints) -> Ints:
    return row * (_MAX_BUCKETS_A_SIDE + 2) + column


def _counted(counts: Ints) -> tuple[Ints, Ints]:
    """For counts 2, 3: the owners 0 0 1 1 1 and the offsets 0 1 0 1 2."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
