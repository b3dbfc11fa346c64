"""The default merge: suppression that knows which boxes a tile's edge has cut."""

from dataclasses import dataclass, replace

import numpy as np

from tiledet.boxes import (
    Boxes,
    Flags,
    Floats,
    Ints,
    Size,
    areas,
    clipped,
    doubled,
    iou,
    share_inside,
    sizes,
    touching,
)
from tiledet.tiling.sheets import Sightings

FLOOR = 0.1  # weaker sightings change no other box, so a lower threshold only adds boxes

# When two boxes are one object.
SAME_IOU = 0.5  # from two views
_SLACK_PX = 3.0  # on the sheet: a tiny box is placed no better than this
_KIN_IOU = 0.6  # a car and a truck in one view
_TWIN_IOU = 0.9  # any two labels
_INSIDE_SHARE = 0.7

# When a side counts as cut: this near an inner edge, and more for a large box, which is placed less exactly.
_EDGE_PX = 2.0
_EDGE_SHARE = 0.03

# What a score is worth.
_CUT_WEIGHT = 0.5
_PART_WEIGHT = 0.4  # or its own score if that is higher, inside a box that scores _CONFIDENT
_CONFIDENT = 0.5
_CLOSE_WEIGHT = 0.8  # where a wider view shows the object at _CLEAR_PX or more
_CLEAR_PX = 22

_OUTWARD = np.array([-1, -1, 1, 1], np.float32)


@dataclass(frozen=True, eq=False)
class Seen:
    """Boxes, each with the view that saw it and whether that view's edge cut it."""

    boxes: Boxes
    views: Ints
    regions: Floats
    scales: Floats
    cut_sides: Flags  # left, top, right, bottom
    is_part: Flags  # it has been marked down as part of something larger

    @staticmethod
    def of(sightings: Sightings, frame_wh: Size) -> "Seen":
        regions, scales = sightings.regions[sightings.views], sightings.scales[sightings.views]
        xyxy = sightings.boxes.xyxy
        at_edge = np.abs(xyxy - regions) < _EDGE_PX / scales[:, None] + _EDGE_SHARE * doubled(sizes(xyxy))
        cut_sides = at_edge & (regions != (0, 0, *frame_wh))
        return Seen(sightings.boxes, sightings.views, regions, scales, cut_sides, np.zeros(len(scales), bool))

    @property
    def cut(self) -> Flags:
        return self.cut_sides.any(axis=1)  # type: ignore[return-value]

    def __getitem__(self, which: Ints | Flags) -> "Seen":
        rows = np.flatnonzero(which) if which.dtype == bool else which  # `take` is the quickest way to index
        boxes, *columns = vars(self).values()
        return Seen(boxes[rows], *(column.take(rows, axis=0) for column in columns))

    def with_boxes(self, xyxy: Floats, scores: Floats) -> "Seen":
        return replace(self, boxes=Boxes(xyxy, scores, self.boxes.class_ids))


def merge_seams(sightings: Sightings, frame_wh: Size, kin: Ints) -> Seen:
    """One box for each object. `kin` gives classes that models confuse, such as car and truck, one number."""
    seen = _weighed(Seen.of(sightings, frame_wh), sightings)
    boxes = seen.boxes
    # Whole boxes first, then by score. Ties fall to the coordinates, whatever the order of the tiles.
    keys = (boxes.scores < FLOOR, seen.cut, -boxes.scores, -seen.scales, *boxes.xyxy.T, boxes.class_ids)
    seen = seen[np.lexsort(keys[::-1])]
    seen = _joined(_absorbed(seen, kin), kin)
    scores = seen.boxes.scores * np.where(seen.cut, np.float32(_CUT_WEIGHT), 1)
    seen = seen.with_boxes(seen.boxes.xyxy, scores)
    return without_parts(seen, seen.boxes[~seen.cut], kin)


def without_parts(seen: Seen, wholes: Boxes, kin: Ints) -> Seen:
    """Mark down a box inside a confident one that its view had no room for: a sleeve taken for a person."""
    wholes = wholes[wholes.scores >= _CONFIDENT]
    part, whole = touching(seen.boxes.xyxy, wholes.xyxy)
    smaller = areas(seen.boxes.xyxy)[part] < 0.7 * areas(wholes.xyxy)[whole]
    if not smaller.any():
        return seen
    part, whole = part[smaller], whole[smaller]
    inner, outer = seen.boxes.xyxy[part], wholes.xyxy[whole]
    is_part = (
        (kin[seen.boxes.class_ids[part]] == kin[wholes.class_ids[whole]])
        & (share_inside(inner, outer) >= _INSIDE_SHARE)
        & (share_inside(outer, seen.regions[part]) < 0.99)
    )
    marked = seen.is_part.copy()
    marked[part[is_part]] = True
    scores = seen.boxes.scores
    scores = np.where(marked & ~seen.is_part, scores * np.maximum(scores, _PART_WEIGHT), scores)
    return replace(seen.with_boxes(seen.boxes.xyxy, scores), is_part=marked)


def _weighed(seen: Seen, sightings: Sightings) -> Seen:
    """Trust a close view less about what a much wider one shows clearly too, with its surroundings."""
    xyxy = seen.boxes.xyxy
    if sightings.scales.min(initial=np.inf) * 2 > sightings.scales.max(initial=0):
        return seen
    box, view = touching(xyxy, sightings.regions)
    wider = (sightings.scales[view] * 2 <= seen.scales[box]) & (
        share_inside(xyxy[box], sightings.regions[view]) > 0.99
    )
    clear = sizes(xyxy[box]).max(axis=1) * sightings.scales[view] >= _CLEAR_PX
    scores = seen.boxes.scores.copy()
    scores[box[wider & clear]] *= _CLOSE_WEIGHT
    return seen.with_boxes(xyxy, np.where(seen.boxes.scores < FLOOR, scores, np.maximum(scores, FLOOR)))


def _absorbed(seen: Seen, kin: Ints) -> Seen:
    """Let each whole box, best first, take in its other sightings and its pieces."""
    boxes, cut = seen.boxes, seen.cut
    better, worse = touching(boxes.xyxy, boxes.xyxy)
    better, worse = better[better < worse], worse[better < worse]
    if not len(better):
        return seen
    a, b = boxes.xyxy[better], boxes.xyxy[worse]
    overlap = iou(a, b)
    one_view = seen.views[better] == seen.views[worse]
    one_class = boxes.class_ids[better] == boxes.class_ids[worse]
    related = kin[boxes.class_ids[better]] == kin[boxes.class_ids[worse]]
    relabelled = ~one_class & (overlap >= np.where(related, _KIN_IOU, _TWIN_IOU))
    comparable = related & ~one_view & (~cut[better] | (boxes.scores[worse] < FLOOR))
    slack = _OUTWARD * _SLACK_PX / np.minimum(seen.scales[better], seen.scales[worse])[:, None]
    again = comparable & (iou(a + slack, b + slack) >= SAME_IOU)
    piece = (iou(clipped(a, seen.regions[worse]), b) >= SAME_IOU) | (share_inside(b, a) >= _INSIDE_SHARE)
    edges = np.flatnonzero(relabelled | again | (comparable & cut[worse] & piece))
    edges = edges[np.lexsort((-overlap[edges], better[edges]))]

    # Two whole boxes of a class in one view are two objects, so an owner takes only one of them.
    seated = ~cut & (boxes.scores >= FLOOR)
    seats = np.where(seated, seen.views * len(kin) + boxes.class_ids, -1 - np.arange(len(cut))).tolist()
    owners = list(range(len(boxes)))
    taken = set()
    for owner, other in zip(better[edges].tolist(), worse[edges].tolist(), strict=True):
        if owners[owner] == owner and owners[other] == other and (owner, seats[other]) not in taken:
            owners[other] = owner
            taken.add((owner, seats[other]))
    return _averaged(seen, np.array(owners, np.intp))


def _averaged(seen: Seen, owners: Ints) -> Seen:
    """The owners, each at the mean of its whole sightings, where finer scales weigh more."""
    boxes, cut = seen.boxes, seen.cut
    is_owner = owners == np.arange(len(owners))
    counts = boxes.scores >= FLOOR
    weights = np.where(is_owner | (counts & ~cut), boxes.scores * seen.scales, 0) + 1e-12 * is_owner
    totals = np.zeros((len(owners), 5))
    np.add.at(totals, owners, np.c_[boxes.xyxy * weights[:, None], weights])
    xyxy = (totals[is_owner, :4] / totals[is_owner, 4:]).astype(np.float32)
    # A piece vouches for its owner as far as it shows the same thing.
    scores = boxes.scores.copy()
    likeness = np.maximum(iou(boxes.xyxy, boxes.xyxy[owners]) ** 2, _CUT_WEIGHT)
    np.maximum.at(scores, owners, boxes.scores * likeness * counts)
    # The widest view that saw it whole says how much of its surroundings was seen.
    widest, wholes = np.arange(len(owners)), np.flatnonzero(counts & ~cut)
    wholes = wholes[np.argsort(-seen.scales[wholes], kind="stable")]
    widest[owners[wholes]] = wholes
    return replace(seen[is_owner].with_boxes(xyxy, scores[is_owner]), regions=seen.regions[widest[is_owner]])


def _joined(seen: Seen, kin: Ints) -> Seen:
    """Put together the pieces of objects that no view saw whole."""
    boxes = seen.boxes
    pieces = np.flatnonzero(seen.cut & (boxes.scores >= FLOOR))
    if len(pieces) < 2:
        return seen
    # Pieces reach a little past their cuts, so that they meet even where tiles do not overlap.
    reach = _OUTWARD * _EDGE_PX / seen.scales[:, None]
    grown, regions = np.where(seen.cut_sides, seen.regions + reach, boxes.xyxy), seen.regions + reach
    a, b = (pieces[index] for index in touching(grown[pieces], grown[pieces]))
    shared = clipped(regions[a], regions[b])
    agreement = iou(clipped(grown[a], shared), clipped(grown[b], shared))
    related = kin[boxes.class_ids[a]] == kin[boxes.class_ids[b]]
    edges = np.flatnonzero((a < b) & related & (agreement >= SAME_IOU))
    edges = edges[np.lexsort((b[edges], a[edges], -agreement[edges]))]

    owners, views = np.arange(len(boxes)), seen.views.tolist()
    groups = {piece: [piece] for piece in pieces.tolist()}
    for pair in zip(a[edges].tolist(), b[edges].tolist(), strict=True):
        first, second = sorted(int(owners[piece]) for piece in pair)
        if {views[piece] for piece in groups[first]}.isdisjoint(views[piece] for piece in groups[second]):
            owners[groups[second]] = first
            groups[first] += groups.pop(second)

    # Each side of the whole is the outermost of its pieces', and is still cut unless a piece saw it end.
    outward = boxes.xyxy * _OUTWARD
    outermost, ended = outward.copy(), np.full_like(outward, -np.inf)
    np.maximum.at(outermost, owners, outward)
    np.maximum.at(ended, owners, np.where(seen.cut_sides, -np.inf, outward))
    cut_sides = ended < outermost - np.abs(reach)
    wholes = replace(seen.with_boxes(outermost * _OUTWARD, boxes.scores), cut_sides=cut_sides)
    return wholes[owners == np.arange(len(owners))]
