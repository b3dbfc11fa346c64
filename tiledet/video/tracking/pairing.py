"""Which sighting belongs to which track."""

import lap
import numpy as np

from tiledet.boxes import (
    Boxes,
    Flags,
    Floats,
    Ints,
    Size,
    around,
    centres,
    iou,
    share_inside,
    sizes,
    touching,
)
from tiledet.video.appearance import compare_colours, compare_patches
from tiledet.video.moment import Moment
from tiledet.video.tracking.tracks import COAST_S, Tracks, is_moving, is_stationary

LEAST_IOU = 0.2  # with less, neighbours in a crowd swap
SAME_BOX_IOU = 0.6  # two boxes that fit so well are one thing, whatever their classes. A rider's fits less
_ALIKE_IOU = 0.4  # and this is enough if they have one size and the same colours
_PART_SHARE = 0.5  # of either box inside the other. Two people side by side share less
_REACH, _FIRST_REACH = 1.5, 3.0  # boxes grow by this to meet: more before the speed is known
_ESTABLISHED = 12  # sightings, after which more give a track no stronger claim
# A clear track claims the stronger of two boxes on its object, which would otherwise start a second one.
_CLEAR_SCORE, _CLEAR_CLAIM = 0.4, 4.0  # times the box's score, so under 0.25 it claims less than others do
_PATCH_CLAIM = 1.5  # the same pixels claim e to this power times as much as unrelated ones
_MOST_GROWTH_WH = np.array([1.9, 1.5])  # out of sight. More is something else. A stride changes a width
_IN_VIEW_GROWTH = 1.7  # those to this power: half of a walker may pass behind a car
_LEAST_COLOUR_LIKENESS = 0.25  # the same coat in another light gives more, and another coat less
_RIM_PX = 3  # a box this near to the frame's edge may be cut by it, and then tells little of a size


def pair_up(
    tracks: Tracks, expected: Floats, new: Tracks, families: Ints, moment: Moment
) -> tuple[Ints, Ints]:
    """The best pairing of tracks and `new` sightings, by place, look, and the confidence in each."""
    # A track's reach is wider until its speed is known, so that small, fast objects are caught. A mover's
    # widens while it is hidden, since it may have stopped or turned.
    moving = is_moving(tracks)
    hidden_s = np.minimum(moment.now_s - tracks["placed_s"], 2 * COAST_S) * moving
    reach = np.where(tracks["sightings"] == 1, _FIRST_REACH, _REACH + hidden_s / COAST_S)
    track, sighting = touching(around(centres(expected), sizes(expected) * reach[:, None]), new["xyxy"])
    a, b, scores = expected[track], new["xyxy"][sighting], new["score"][sighting]
    overlap, nearness = iou(a, b), measure_nearness(a, b, reach[track])
    colour = compare_colours(tracks["colours"][track], new["colours"][sighting])
    # What was out of sight must look as it did. So must what has stood, or a passer-by would take its id.
    is_followed = ((tracks["misses"] == 0) & tracks["visible"] & ~is_stationary(tracks))[track]
    may_move = (tracks["changed"] | moving)[track] & (is_followed | moment.has_changed(b))
    is_sized, is_alike = compare_looks(a, b, colour, moment.frame_wh)
    related = families[tracks["class_id"][track]] == families[new["class_id"][sighting]]
    fits = (
        related & ((is_followed & is_sized) | is_alike) & (np.where(may_move, nearness, overlap) > LEAST_IOU)
    )
    allowed = fits | (overlap > np.where(is_alike, _ALIKE_IOU, SAME_BOX_IOU))

    # The offsets keep a young track, a weak sighting and a changed colour in the contest: place counts most.
    claims = np.sqrt(tracks["score"] + 0.3) * (np.minimum(tracks["sightings"], _ESTABLISHED) + 3)
    merit = (overlap + nearness) * (colour + 0.15) * np.sqrt(scores + 0.2) * claims[track]
    if not moment.motion.travelling:  # on the move, the stronger box is too often a neighbour
        is_clear = (tracks["best_score"] > _CLEAR_SCORE) & (tracks["sightings"] > 1)
        merit *= np.where(is_clear[track], _CLEAR_CLAIM * scores, 1)
    track, sighting, merit = track[allowed], sighting[allowed], merit[allowed]
    # A pair with no rival needs neither its patches compared nor the solver.
    contested = (np.bincount(track)[track] > 1) | (np.bincount(sighting)[sighting] > 1)
    won = ~contested
    if contested.any():
        rows, columns = track[contested], sighting[contested]
        likeness = np.array(list(map(compare_patches, tracks["patch"][rows], new["patch"][columns])))
        won[contested] = assign(rows, columns, merit[contested] * np.exp(_PATCH_CLAIM * likeness))
    return track[won], sighting[won]


def measure_nearness(a: Floats, b: Floats, reach: Floats) -> Floats:
    """The overlap of boxes that have been grown `reach` times."""
    return iou(*(around(centres(xyxy), sizes(xyxy) * reach[:, None]) for xyxy in (a, b)))


def compare_looks(a: Floats, b: Floats, colour_likeness: Floats, frame_wh: Size) -> tuple[Flags, Flags]:
    """Whether what was in box `a` may be in box `b`: if it has been in view meanwhile, and if it has not."""
    is_cut = (np.minimum(a, b)[:, :2] < _RIM_PX) | (np.maximum(a, b)[:, 2:] > np.subtract(frame_wh, _RIM_PX))
    growth_wh = np.abs(np.log(sizes(a).clip(1) / sizes(b).clip(1))) / np.log(_MOST_GROWTH_WH + is_cut / 3)
    growth = growth_wh.max(axis=1)
    return growth < _IN_VIEW_GROWTH, (growth < 1) & (colour_likeness > _LEAST_COLOUR_LIKENESS)


def are_parts(boxes: Boxes, wholes: Boxes, families: Ints) -> Flags:
    """Which boxes lie mostly in or round a stronger one of their kind: its legs, or it with its neighbour."""
    weak, strong = touching(boxes.xyxy, wholes.xyxy)
    a, b = boxes[weak], wholes[strong]
    shared = np.maximum(share_inside(a.xyxy, b.xyxy), share_inside(b.xyxy, a.xyxy))
    is_part = (
        (shared > _PART_SHARE) & (a.scores < b.scores) & (families[a.class_ids] == families[b.class_ids])
    )
    return np.bincount(weak[is_part], minlength=len(boxes)) > 0


def assign(rows: Ints, columns: Ints, merit: Floats) -> Flags:
    """Which of the pairs have the most merit in all."""
    row, column = (np.unique(each, return_inverse=True)[1] for each in (rows, columns))
    cost = np.zeros((row.max() + 1, column.max() + 1))
    cost[row, column] = -merit
    return lap.lapjv(cost, extend_cost=True)[1][row] == column
