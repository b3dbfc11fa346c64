"""The default merge: suppression that knows which boxes a tile's edge has cut."""

from dataclasses import replace

import numpy as np

from tiledet.boxes import Boxes, Ints, areas, clipped, iou, share_inside, sizes, touching
from tiledet.tiling.sightings import EDGE_PX, FLOOR, Sightings

# When two boxes are one object.
SAME_IOU = 0.5  # from two placements. With less, neighbours in a crowd merge; with more, repeats stay
_SLACK_PX = 3.0  # on the sheet: a tiny box is placed no better than this
_FAMILY_IOU = 0.6  # a car and a truck on one placement. Two vehicles in a queue overlap less
_ANY_CLASS_IOU = 0.9  # any two labels. A rider and a bicycle overlap less
_INSIDE_SHARE = 0.7  # of a piece, in its whole. Not all of it, since the whole's box is coarser

# What a score is worth.
_CUT_WEIGHT = 0.5  # a piece that nothing explains is often no object. It then needs twice the threshold
_PART_WEIGHT = 0.4  # or its own score if that is higher, so that a sure child before an adult is kept
_PART_AREA = 0.7  # of the whole's. A larger box is the whole again, and no part
_CONFIDENT = 0.5  # a weaker box may itself be wrong, and must not mark down what lies in it
_CLOSE_WEIGHT = 0.8  # where a wider placement shows it clearly too: enough to rank behind that one's view
_CLEAR_PX = 22  # on the wider sheet. Models find most objects from about this size
_WIDER_RATIO = 2  # neighbouring levels differ by more, and crops of one level by less

_OUTWARD = np.array([-1, -1, 1, 1], np.float32)


def merge_seams(seen: Sightings, families: Ints) -> Sightings:
    """One box for each object. `families` gives classes that models confuse one number."""
    seen = _mark_down_close_ups(seen)
    boxes = seen.boxes
    # Whole boxes first, then by score. Ties fall to the coordinates, whatever the order of the tiles.
    keys = (boxes.scores < FLOOR, seen.cut, -boxes.scores, -seen.box_scales, *boxes.xyxy.T, boxes.class_ids)
    seen = seen[np.lexsort(keys[::-1])]
    seen = _join_pieces(_absorb_repeats(seen, families), families)
    scores = seen.boxes.scores * np.where(seen.cut, np.float32(_CUT_WEIGHT), 1)
    seen = seen.with_boxes(seen.boxes.xyxy, scores)
    return mark_down_parts(seen, seen.boxes[~seen.cut], families)


def mark_down_parts(seen: Sightings, wholes: Boxes, families: Ints) -> Sightings:
    """Doubt a box inside a confident one that its placement had no room for: a sleeve taken for a person."""
    wholes = wholes[wholes.scores >= _CONFIDENT]
    part, whole = touching(seen.boxes.xyxy, wholes.xyxy)
    smaller = areas(seen.boxes.xyxy)[part] < _PART_AREA * areas(wholes.xyxy)[whole]
    if not smaller.any():
        return seen
    part, whole = part[smaller], whole[smaller]
    inner, outer = seen.boxes.xyxy[part], wholes.xyxy[whole]
    inner_ids, outer_ids = seen.boxes.class_ids[part], wholes.class_ids[whole]
    # A slice of a bus may pass for a car, but a bicycle that is seen whole before it is a bicycle.
    alike = (inner_ids == outer_ids) | (seen.cut[part] & (families[inner_ids] == families[outer_ids]))
    is_part = (
        alike
        & (share_inside(inner, outer) >= _INSIDE_SHARE)
        & (share_inside(outer, seen.box_regions[part]) < 0.99)
    )
    marked = seen.is_part.copy()
    marked[part[is_part]] = True
    scores = seen.boxes.scores
    scores = np.where(marked & ~seen.is_part, scores * np.maximum(scores, _PART_WEIGHT), scores)
    return replace(seen.with_boxes(seen.boxes.xyxy, scores), is_part=marked)


def _mark_down_close_ups(seen: Sightings) -> Sightings:
    """Trust a fine tile less about what a much wider one shows clearly too, with its surroundings."""
    xyxy = seen.boxes.xyxy
    if seen.scales.min(initial=np.inf) * _WIDER_RATIO > seen.scales.max(initial=0):
        return seen
    box, placement = touching(xyxy, seen.regions)
    wider = seen.scales[placement] * _WIDER_RATIO <= seen.box_scales[box]
    whole = share_inside(xyxy[box], seen.regions[placement]) > 0.99
    clear = sizes(xyxy[box]).max(axis=1) * seen.scales[placement] >= _CLEAR_PX
    scores = seen.boxes.scores.copy()
    scores[box[wider & whole & clear]] *= _CLOSE_WEIGHT
    return seen.with_boxes(xyxy, np.where(seen.boxes.scores < FLOOR, scores, np.maximum(scores, FLOOR)))


def _absorb_repeats(seen: Sightings, families: Ints) -> Sightings:
    """Let each whole box, best first, take in its other sightings and its pieces."""
    boxes, cut, scales = seen.boxes, seen.cut, seen.box_scales
    better, worse = touching(boxes.xyxy, boxes.xyxy)
    better, worse = better[better < worse], worse[better < worse]
    if not len(better):
        return seen
    a, b = boxes.xyxy[better], boxes.xyxy[worse]
    overlap = iou(a, b)
    one_placement = seen.placement_ids[better] == seen.placement_ids[worse]
    one_class = boxes.class_ids[better] == boxes.class_ids[worse]
    related = families[boxes.class_ids[better]] == families[boxes.class_ids[worse]]
    relabelled = ~one_class & (overlap >= np.where(related, _FAMILY_IOU, _ANY_CLASS_IOU))
    comparable = related & ~one_placement & (~cut[better] | (boxes.scores[worse] < FLOOR))
    slack = _OUTWARD * _SLACK_PX / np.minimum(scales[better], scales[worse])[:, None]
    again = comparable & (iou(a + slack, b + slack) >= SAME_IOU)
    piece = (iou(clipped(a, seen.box_regions[worse]), b) >= SAME_IOU) | (share_inside(b, a) >= _INSIDE_SHARE)
    pairs = np.flatnonzero(relabelled | again | (comparable & cut[worse] & piece))
    pairs = pairs[np.lexsort((-overlap[pairs], better[pairs]))]

    # Two whole boxes of a class on one placement are two objects, so they share a key, and an owner takes
    # only one box of each key.
    counts = ~cut & (boxes.scores >= FLOOR)
    shared_keys = seen.placement_ids * len(families) + boxes.class_ids
    keys = np.where(counts, shared_keys, -1 - np.arange(len(cut))).tolist()
    owners = list(range(len(boxes)))
    taken = set()
    for owner, other in zip(better[pairs].tolist(), worse[pairs].tolist(), strict=True):
        if owners[owner] == owner and owners[other] == other and (owner, keys[other]) not in taken:
            owners[other] = owner
            taken.add((owner, keys[other]))
    return _average_by_owner(seen, np.array(owners, np.intp))


def _average_by_owner(seen: Sightings, owners: Ints) -> Sightings:
    """The owners, each at the mean of its whole sightings, where finer scales weigh more."""
    boxes, cut, scales = seen.boxes, seen.cut, seen.box_scales
    is_owner = owners == np.arange(len(owners))
    counts = boxes.scores >= FLOOR
    weights = np.where(is_owner | (counts & ~cut), boxes.scores * scales, 0) + 1e-12 * is_owner
    totals = np.zeros((len(owners), 5))
    np.add.at(totals, owners, np.c_[boxes.xyxy * weights[:, None], weights])
    xyxy = (totals[is_owner, :4] / totals[is_owner, 4:]).astype(np.float32)
    # A piece vouches for its owner as far as it shows the same thing.
    scores = boxes.scores.copy()
    likeness = np.maximum(iou(boxes.xyxy, boxes.xyxy[owners]) ** 2, _CUT_WEIGHT)
    np.maximum.at(scores, owners, boxes.scores * likeness * counts)
    widest_ids, wholes = seen.placement_ids.copy(), np.flatnonzero(counts & ~cut)
    wholes = wholes[np.argsort(-scales[wholes], kind="stable")]
    widest_ids[owners[wholes]] = seen.placement_ids[wholes]
    return replace(seen[is_owner].with_boxes(xyxy, scores[is_owner]), widest_ids=widest_ids[is_owner])


def _join_pieces(seen: Sightings, families: Ints) -> Sightings:
    """Put together the pieces of objects that no placement showed whole."""
    boxes = seen.boxes
    pieces = np.flatnonzero(seen.cut & (boxes.scores >= FLOOR))
    if len(pieces) < 2:
        return seen
    # Pieces reach a little past their cuts, so that they meet even where tiles do not overlap.
    reach = _OUTWARD * EDGE_PX / seen.box_scales[:, None]
    regions = seen.box_regions + reach
    grown = np.where(seen.cut_sides, regions, boxes.xyxy)
    a, b = (pieces[index] for index in touching(grown[pieces], grown[pieces]))
    shared = clipped(regions[a], regions[b])
    agreement = iou(clipped(grown[a], shared), clipped(grown[b], shared))
    related = families[boxes.class_ids[a]] == families[boxes.class_ids[b]]
    pairs = np.flatnonzero((a < b) & related & (agreement >= SAME_IOU))
    pairs = pairs[np.lexsort((b[pairs], a[pairs], -agreement[pairs]))]

    owners, shown_by = np.arange(len(boxes)), seen.placement_ids.tolist()
    groups = {piece: [piece] for piece in pieces.tolist()}
    for pair in zip(a[pairs].tolist(), b[pairs].tolist(), strict=True):
        first, second = sorted(int(owners[piece]) for piece in pair)
        if {shown_by[each] for each in groups[first]}.isdisjoint(shown_by[each] for each in groups[second]):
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
