"""Cutting a map into windows that fit in memory, and making one result of theirs. All pure."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tiledet.boxes import Flags, Floats, Ints, Rect, Size, clipped, hull, iou, share_inside, sizes, touching
from tiledet.labels import group_of
from tiledet.result import Result

WINDOW_PX = 5120  # with its mask 105 MB, and two are in memory at a time
OVERLAP_PX = 256  # costs a tenth more tiles; an object up to this size is whole in some window

# A model ends a cut object's box this near the edge, and a large one's less exactly.
_EDGE_PX, _EDGE_SHARE = 3.0, 0.03
_SAME_IOU = 0.5  # of two windows' boxes, on the ground that both windows show
_SLACK_PX = 2.0  # a tiny box is placed no better than this
_LEAST_SHARE = 0.25  # of an object, for a part to have its label: a sliver teaches a model nothing
_OUTWARD = np.array([-1, -1, 1, 1], np.float32)


def plan_windows(size_wh: Size, side_px: int = WINDOW_PX, overlap_px: int = OVERLAP_PX) -> list[Rect]:
    """The fewest windows of nearly equal size that cover the map, row by row."""

    def split(length: int) -> list[tuple[int, int]]:
        count = max(math.ceil((length - overlap_px) / (side_px - overlap_px)), 1)
        starts = [step * (length - overlap_px) // count for step in range(count + 1)]
        return [(start, following + overlap_px) for start, following in itertools.pairwise(starts)]

    return [(x1, y1, x2, y2) for y1, y2 in split(size_wh[1]) for x1, x2 in split(size_wh[0])]


def join_windows(results: Sequence[Result], windows: Sequence[Rect], size_wh: Size, source: str) -> Result:
    """One result in the map's pixels, with one box for an object that several windows saw."""
    rects = np.array(windows, np.float32)
    origins = rects[:, [0, 1, 0, 1]]
    seen_in = np.repeat(np.arange(len(results)), [len(result) for result in results])
    xyxy = np.concatenate([result.xyxy for result in results]) + origins[seen_in]
    scores = np.concatenate([result.scores for result in results])
    class_ids = np.concatenate([result.class_ids for result in results])
    families = np.unique([group_of(name) or name for name in results[0].names], return_inverse=True)[1]

    cut = _find_cut_sides(xyxy, rects[seen_in], size_wh)
    order = np.lexsort((-scores, cut.any(axis=1)))  # whole boxes first, then by score
    order = order[~_is_fragment(xyxy, cut, rects[seen_in])[order]]
    xyxy[order], owners = _join_boxes(
        xyxy[order], cut[order], rects, seen_in[order], families[class_ids[order]]
    )
    kept = order[owners][np.argsort(-scores[order[owners]], kind="stable")]
    return replace(
        results[0],
        source=source,
        width=size_wh[0],
        height=size_wh[1],
        inferences=sum(result.inferences for result in results),
        xyxy=xyxy[kept],
        scores=scores[kept],
        class_ids=class_ids[kept],
        ages_s=np.zeros(len(kept)),
        velocities=np.zeros((len(kept), 2), np.float32),
        regions=np.concatenate([each.regions + at for each, at in zip(results, origins, strict=True)]),
    )


def cut_result(result: Result, rect: Rect) -> Result:
    """The objects that reach into a rectangle, in its pixels. Their boxes may stick out."""
    x1, y1, x2, y2 = rect
    origin = np.array([x1, y1, x1, y1], np.float32)
    inside = result[sizes(clipped(result.xyxy, np.array(rect))).all(axis=1)]
    regions = clipped(result.regions, np.array(rect))
    regions = regions[sizes(regions).all(axis=1)] - origin
    return replace(inside, xyxy=inside.xyxy - origin, regions=regions, width=x2 - x1, height=y2 - y1)


def cut_labels(result: Result, rect: Sequence[int]) -> Result:
    part = cut_result(result, (rect[0], rect[1], rect[2], rect[3]))
    frame = np.array([0, 0, part.width, part.height], np.float32)
    return replace(part, xyxy=clipped(part.xyxy, frame))[share_inside(part.xyxy, frame) >= _LEAST_SHARE]


def _find_cut_sides(xyxy: Floats, windows: Floats, size_wh: Size) -> Flags:
    """For each box's left, top, right and bottom, whether it lies on an edge that the map goes on behind."""
    near_px = _EDGE_PX + _EDGE_SHARE * np.tile(sizes(xyxy), 2)
    return (np.abs(xyxy - windows) < near_px) & (windows != (0, 0, *size_wh))


def _is_fragment(xyxy: Floats, cut: Flags, windows: Floats) -> Flags:
    """Pieces so far inside the overlap that the next window shows all of them, and what was cut off too."""
    reach_px = np.abs(xyxy[:, [2, 3, 0, 1]] - windows)  # from each side of the window to the box's far side
    return (cut & (reach_px < OVERLAP_PX / 2)).any(axis=1)  # type: ignore[return-value]


def _join_boxes(
    xyxy: Floats, cut: Flags, rects: Floats, seen_in: Ints, families: Ints
) -> tuple[Floats, Ints]:
    """Let each box, best first, take in one box of each other window. Gives the boxes, and which stay."""
    first, second = touching(xyxy, xyxy)
    across = (first < second) & (seen_in[first] != seen_in[second]) & (families[first] == families[second])
    first, second = first[across], second[across]
    shared = clipped(rects[seen_in[first]], rects[seen_in[second]])
    agreement = iou(*(clipped(xyxy[which] + _OUTWARD * _SLACK_PX, shared) for which in (first, second)))
    best = np.argsort(-agreement, kind="stable")[: np.count_nonzero(agreement >= _SAME_IOU)]

    owners, joined = np.arange(len(xyxy)), xyxy.copy()
    groups = {box: [box] for box in np.union1d(first, second).tolist()}
    for pair in zip(first[best], second[best], strict=True):
        owner, other = sorted(owners[list(pair)].tolist())
        # Two boxes of one window are two objects, however close.
        if set(seen_in[groups[owner]]).isdisjoint(seen_in[groups[other]]):
            owners[groups[other]] = owner
            groups[owner] += groups.pop(other)
            if cut[owner].any():  # no window saw it whole
                joined[owner] = hull(joined[owner], joined[other])
    return joined, np.flatnonzero(owners == np.arange(len(owners)))
