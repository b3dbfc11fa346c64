"""Which sighting belongs to which track."""

import lap
import numpy as np

from tiledet.boxes import (
    Boxes,
    Flags,
    Floats,
    Ints,
    Size,
    are_cut,
    around,
    centres,
    iou,
    share_either,
    sizes,
    touching,
)
from tiledet.video.appearance import compare_colours, correlate_patches
from tiledet.video.moment import Moment
from tiledet.video.tracking.tracks import COAST_S, Tracks, is_calm, is_stationary

SAME_BOX_IOU = 0.6  # two boxes that fit so well are one thing, whatever their classes. A rider's fits less
_ALIKE_IOU = 0.4  # and this is enough if they have one size and the same colours
_PART_SHARE = 0.5  # of either box inside the other. Two people side by side share less

# How far a sighting lies from where it was expected, in its own sizes.
_JITTER = 0.15  # with nothing moving
_WANDER, _FIRST_WANDER = 0.4, 1.6  # more each second: most before the speed is known
_TURN_SHARE = 0.25  # and this much of the way that it is expected to go
_MOST_WANDERS = 2  # beyond its box, for a sighting to be considered

# A pair's log odds, from how right and wrong pairs differ in labelled clips, and tuned on those.
_BIAS, _OFFSET_ODDS, _SPREAD_ODDS, _GROWTH_ODDS = 1.2, -2.2, -1.2, -1.5
_PATCH_ODDS, _COLOUR_ODDS, _FAMILY_ODDS, _SCORE_ODDS = 2.4, 1.6, 1.0, 1.2
_LEAST_LOG_ODDS = 0.01  # just enough to be paired, after every likelier pair
# Among rivals, an established track goes first, and a strong one takes the stronger of two boxes.
_AGE_CLAIM, _ESTABLISHED_SIGHTINGS, _SCORE_CLAIM = 0.7, 12, 4.0

_MOST_GROWTH_WH = np.array([1.9, 1.5])  # out of sight. More is something else. A stride changes a width
_IN_VIEW_GROWTH = 1.7  # those to this power: half of a walker may pass behind a car
_LEAST_COLOUR_LIKENESS = 0.25  # the same coat in another light gives more, and another coat less
_LEAST_PATCH_LIKENESS = 0.4  # of what stands half covered. Whatever passes in front of it has less
_CLEAR_SCORE = 0.5  # leaves and digits score less, and stay one track however they change


def pair_up(
    tracks: Tracks, expected: Floats, new: Tracks, families: Ints, moment: Moment
) -> tuple[Ints, Ints]:
    """The likeliest pairing of tracks and `new` sightings, of which a faint one must fit better."""
    stands = is_stationary(tracks) & (not moment.motion.travelling)
    wander = _expect_wander(tracks, moment.now_s) * ~stands
    reach_wh = sizes(expected) * (1 + 2 * _MOST_WANDERS * wander[:, None])
    track, sighting = touching(around(centres(expected), reach_wh), new["xyxy"])
    if not len(track):
        return track, sighting
    a, b, scores = expected[track], new["xyxy"][sighting], new["score"][sighting]
    has_changed = moment.has_changed(b)  # where it has not, a mover can only have stopped
    spread, offset = _JITTER + wander[track] * has_changed, _measure_offset(a, b)
    offset = np.where(has_changed, offset, np.minimum(offset, _measure_offset(tracks["xyxy"][track], b)))
    growth_wh, is_cut = _measure_growth(a, b, moment.frame_wh)
    colour = compare_colours(tracks["colours"][track], new["colours"][sighting])
    likeness = correlate_patches(tracks["patch"][track], new["patch"][sighting])
    related = families[tracks["class_id"][track]] == families[new["class_id"][sighting]]
    log_odds = (
        _BIAS
        + _OFFSET_ODDS * np.log1p((offset / spread) ** 2)
        + _SPREAD_ODDS * np.log(spread)
        + _GROWTH_ODDS * (growth_wh * (1 - is_cut / 2)).sum(axis=1)
        + _PATCH_ODDS * likeness
        + _COLOUR_ODDS * colour
        + _FAMILY_ODDS * related
        + _SCORE_ODDS * np.log(scores)
    )

    # What was out of sight must look as it did. So must what has stood, or a passer-by would take its id.
    is_followed = ((tracks["misses"] == 0) & tracks["visible"] & ~is_stationary(tracks))[track]
    is_parked = stands & (tracks["best_score"] > _CLEAR_SCORE) & (not moment.motion.new_scene)
    is_passed = is_parked[track] & has_changed & (likeness < _LEAST_PATCH_LIKENESS)
    (is_sized, is_alike), overlap = compare_looks(a, b, colour, moment.frame_wh), iou(a, b)
    fits = (related & is_followed & is_sized) | (is_alike & (related | (overlap > _ALIKE_IOU)))
    # Where nothing has changed, a clear box of another size is the same thing, seen at another scale.
    is_seen_again = ~has_changed & related & (overlap > _ALIKE_IOU) & (scores > _CLEAR_SCORE)
    log_odds = np.where(is_seen_again, np.maximum(log_odds, _LEAST_LOG_ODDS), log_odds)
    allowed = (log_odds > 0) & (fits | ((overlap > SAME_BOX_IOU) & ~is_passed))

    ages = np.log(tracks["sightings"].clip(1, _ESTABLISHED_SIGHTINGS))
    merit = log_odds + _AGE_CLAIM * ages[track] + _SCORE_CLAIM * tracks["score"][track] * scores
    track, sighting = track[allowed], sighting[allowed]
    won = assign(track, sighting, merit[allowed])
    return track[won], sighting[won]


def compare_looks(a: Floats, b: Floats, colour_likeness: Floats, frame_wh: Size) -> tuple[Flags, Flags]:
    """Whether what was in box `a` may be in box `b`: if it has been in view meanwhile, and if it has not."""
    growth_wh, is_cut = _measure_growth(a, b, frame_wh)
    growth = (growth_wh / np.log(_MOST_GROWTH_WH + is_cut / 3)).max(axis=1)
    return growth < _IN_VIEW_GROWTH, (growth < 1) & (colour_likeness > _LEAST_COLOUR_LIKENESS)


def are_parts(boxes: Boxes, wholes: Boxes, families: Ints) -> Flags:
    """Which boxes lie mostly in or round a stronger one of their kind: its legs, or it with its neighbour."""
    weak, strong = touching(boxes.xyxy, wholes.xyxy)
    a, b = boxes[weak], wholes[strong]
    is_part = (share_either(a.xyxy, b.xyxy) > _PART_SHARE) & (a.scores < b.scores)
    is_part &= families[a.class_ids] == families[b.class_ids]
    return np.bincount(weak[is_part], minlength=len(boxes)) > 0


def assign(rows: Ints, columns: Ints, merit: Floats) -> Flags:
    """Which of the pairs have the most merit in all."""
    if not len(rows):
        return np.zeros(0, bool)
    row, column = (np.unique(each, return_inverse=True)[1] for each in (rows, columns))
    cost = np.zeros((row.max() + 1, column.max() + 1))
    cost[row, column] = -merit
    return lap.lapjv(cost, extend_cost=True)[1][row] == column


def _expect_wander(tracks: Tracks, now_s: float) -> Floats:
    """How far each may have strayed from its course, in its own sizes."""
    speed = np.hypot(*(tracks["velocity"] / sizes(tracks["xyxy"]).clip(1)).T)
    rate = _TURN_SHARE * speed + np.where(tracks["sightings"] == 1, _FIRST_WANDER, _WANDER)
    return rate * np.minimum(now_s - tracks["placed_s"], 2 * COAST_S) * ~is_calm(tracks)


def _measure_offset(a: Floats, b: Floats) -> Floats:
    return np.hypot(*(2 * (centres(b) - centres(a)) / (sizes(a) + sizes(b)).clip(1)).T)


def _measure_growth(a: Floats, b: Floats, frame_wh: Size) -> tuple[Floats, Flags]:
    """For width and height: the logarithm of the larger over the smaller, and whether the frame cuts them."""
    is_cut = are_cut(a, frame_wh) | are_cut(b, frame_wh)
    return np.abs(np.log(sizes(a).clip(1) / sizes(b).clip(1))), is_cut
