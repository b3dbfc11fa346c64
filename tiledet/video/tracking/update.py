"""Tracks from frame to frame. A track ages only while the model is looking at its place."""

import numpy as np

from tiledet.boxes import (
    Boxes,
    Flags,
    Floats,
    Ints,
    areas,
    centres,
    clipped,
    doubled,
    iou,
    share_either,
    share_inside,
    sizes,
    touching,
)
from tiledet.settings import KEEP_SHARE
from tiledet.tiling.seam_merge import mark_down_parts
from tiledet.tiling.sightings import FLOOR, Sightings
from tiledet.video.appearance import PATCH_PX, SAME_LIKENESS, find_patch, sample_colours, take_patch
from tiledet.video.moment import Moment
from tiledet.video.tracking.pairing import SAME_BOX_IOU, pair_up
from tiledet.video.tracking.tracks import (
    COAST_S,
    LOST_MISSES,
    MOST_CLASS_LEAD,
    STATIONARY_S,
    SUITABLE_PX,
    TRACK,
    Classes,
    Tracks,
    is_calm,
    is_candidate,
    is_moving,
    predict_boxes,
)

_SPEED_S = 0.4  # a speed is averaged over this long: about a step, in which a walker's box swings
_FAIR_SCALE = 0.7  # of the scale that a track needs. In a coarser look, a miss tells nothing
_REST_IOU = 0.6  # with the box where it stopped. A still object's box jitters less than this
_KNOWN_PIECE_SHARE = 0.6  # of a cut box inside a known object. A neighbour who overlaps it has less
_SEARCH_PX = 4  # of a patch's 16: how far from its expected place it is looked for
_FOLLOW_LIKENESS = 0.6  # of a mover's patch, which changes with its pose. Bare ground matches less
_START_SHARE = 0.6  # of the threshold, so that a rock's one lucky score comes with its usual ones
_DOUBLE_IOU, _DOUBLE_SHARE = 0.25, 0.7  # of two boxes, one in the other. People side by side share less
_SURE_PART_SCORE = 0.6  # such a box with this score is a thing of its own, as a child before an adult is
_VISIBLE_AGEING = 0.05  # what stands unchanged ages slowly, so that a rock's misses are remembered
_FIRST_SPEED_S = 0.1  # between two sightings, at least, for their speed to count in full: boxes jitter

# How far one sighting moves a track's box, colours or score towards its own.
_USUAL_SHARE = 0.7  # of a track's score. A weaker box is often a piece or a neighbour, and steers less
_BOX_GAIN = 0.7  # with less the box trails a turn, and with more it jitters
_GUESS_S = 0.125  # after much longer unseen, the expected box is worth nothing beside a sighting
_POOR_LOOK_GAIN = 0.3  # a cut or coarse sighting hardly moves a still object's box
# A score rises faster than it falls, since a bad pose lowers it more often than chance raises it.
_RISE_GAIN, _FALL_GAIN, _DOUBTFUL_FALL_GAIN = 0.5, 0.3, 0.15
# What a miss leaves of the score. Where the picture has not changed, it is more likely the model's fault.
_MISS_WEIGHT, _CALM_MISS_WEIGHT = 0.6, 0.9


def update_tracks(tracks: Tracks, seen: Sightings, moment: Moment, classes: Classes, lost_s: float) -> Tracks:
    """The tracks after this frame. One ends when it has been looked for in vain for `lost_s`."""
    tracks, now_s = tracks.copy(), moment.now_s
    expected = clipped(predict_boxes(tracks, now_s), np.array([0, 0, *moment.frame_wh]))
    tracks["changed"] |= moment.has_changed(expected)
    seen = _drop_doubles(_drop_known_pieces(seen, tracks, expected, classes.families), classes.families)
    seen = seen[seen.boxes.scores >= classes.thresholds[seen.boxes.class_ids] * KEEP_SHARE]
    new = _start_tracks(seen, moment)
    track, sighting = pair_up(tracks, expected, new, classes.families, moment)
    missed = _were_in_sight(tracks, expected, seen)
    missed[track] = False
    if len(track):
        tracks[track] = _add_sightings(tracks[track], expected[track], new[sighting], seen.cut[sighting])
    if missed.any():
        tracks[missed] = _add_misses(tracks[missed], now_s)
    _follow_patches(tracks, moment, classes)

    fluke = (tracks["sightings"] == 1) & (tracks["misses"] >= LOST_MISSES)
    alive = (tracks["missed_s"] < lost_s) & ~fluke & (areas(expected) > 0)
    thresholds = classes.thresholds[new["class_id"]]
    fresh = new["score"] >= np.clip(FLOOR, _START_SHARE * thresholds, thresholds)
    fresh[sighting] = False
    return np.concatenate([tracks[alive], new[fresh]], dtype=TRACK)


def _drop_known_pieces(seen: Sightings, tracks: Tracks, expected: Floats, families: Ints) -> Sightings:
    """A lone tile or crop cannot tell a piece of a known object from a new one, but the tracks can."""
    present = tracks["misses"] == 0
    known = Boxes(expected[present], tracks["score"][present], tracks["class_id"][present])
    cut = np.flatnonzero(seen.cut)
    piece, whole = touching(seen.boxes.xyxy[cut], known.xyxy)
    piece = cut[piece]
    explained = (
        (share_inside(seen.boxes.xyxy[piece], known.xyxy[whole]) > _KNOWN_PIECE_SHARE)
        & (share_inside(known.xyxy[whole], seen.box_regions[piece]) < 0.95)
        & (families[seen.boxes.class_ids[piece]] == families[known.class_ids[whole]])
    )
    return mark_down_parts(seen[np.delete(np.arange(len(seen.boxes)), piece[explained])], known, families)


def _drop_doubles(seen: Sightings, families: Ints) -> Sightings:
    """One thing is one sighting: not its cab as well, nor a walker who also passes for an animal.

    Two tracks would share its boxes between them, and in the end swap.
    """
    first, second = touching(seen.boxes.xyxy, seen.boxes.xyxy)
    weak, strong = seen.boxes[first], seen.boxes[second]
    overlap = iou(weak.xyxy, strong.xyxy)
    is_part = (overlap > _DOUBLE_IOU) & (share_either(weak.xyxy, strong.xyxy) > _DOUBLE_SHARE)
    is_part &= (families[weak.class_ids] == families[strong.class_ids]) & (weak.scores < _SURE_PART_SCORE)
    is_renamed = (overlap > SAME_BOX_IOU) & (weak.class_ids != strong.class_ids)
    is_double = (weak.scores < strong.scores) & (is_part | is_renamed)
    return seen[np.bincount(first[is_double], minlength=len(seen.boxes)) == 0]


def _start_tracks(seen: Sightings, moment: Moment) -> Tracks:
    """The track that each sighting would start, if it belonged to no other."""
    new, boxes = np.zeros(len(seen.boxes), TRACK), seen.boxes
    new["class_id"], new["scale"] = boxes.class_ids, seen.box_scales
    new["score"] = new["best_score"] = new["last_score"] = new["class_lead"] = boxes.scores
    new["xyxy"] = new["rest_xyxy"] = new["born_xyxy"] = boxes.xyxy
    new["seen_s"] = new["looked_s"] = new["placed_s"] = new["rest_s"] = new["born_s"] = moment.now_s
    new["sightings"] = new["looks"] = new["visible"] = 1
    if len(new):
        new["colours"] = sample_colours(moment.image, boxes.xyxy)
        new["patch"] = [take_patch(moment.grey, box) for box in moment.to_grey(boxes.xyxy)]
    return new


def _add_sightings(tracks: Tracks, expected: Floats, new: Tracks, is_cut: Flags) -> Tracks:
    scores, now_s = new["score"], new["seen_s"][0]
    gap_s = np.maximum(now_s - tracks["placed_s"], 1e-3)
    active, is_second = ~is_calm(tracks), tracks["sightings"] == 1
    poor_look = is_cut | (new["scale"] < _FAIR_SCALE * _needed_scales(tracks))
    still_gain = scores / (scores + tracks["score"]) * np.where(poor_look, _POOR_LOOK_GAIN, 1)
    trust = np.where(is_second, 1, np.minimum(scores / (_USUAL_SHARE * tracks["score"]), 1))
    moving_gain = np.where(is_second, 1, np.maximum(_BOX_GAIN, 1 - np.exp(-gap_s / _GUESS_S)))
    gain = trust * np.where(active, moving_gain, still_gain)
    surprise = (centres(new["xyxy"]) - centres(expected)) / gap_s[:, None]
    surprise -= tracks["velocity"] * (1 - COAST_S / gap_s).clip(0)[:, None]  # `expected` went no further
    xyxy = tracks["xyxy"] = expected + gain[:, None] * (new["xyxy"] - expected)
    tracks["patch_shift"] = new["xyxy"] - xyxy
    first_gain = _BOX_GAIN * np.minimum(gap_s / _FIRST_SPEED_S, 1)
    speed_gain = trust * np.where(is_second, first_gain, 1 - np.exp(-gap_s / _SPEED_S))
    moved = iou(xyxy, tracks["rest_xyxy"]) < _REST_IOU
    tracks["rest_xyxy"][moved], tracks["rest_s"][moved] = xyxy[moved], now_s
    under_way = active & (now_s - tracks["rest_s"] < STATIONARY_S)
    tracks["velocity"] = (tracks["velocity"] + speed_gain[:, None] * surprise) * under_way[:, None]

    fall_gain = np.where(poor_look | ~active, _DOUBTFUL_FALL_GAIN, _FALL_GAIN)
    tracks["score"] += np.where(scores > tracks["score"], _RISE_GAIN, fall_gain) * (scores - tracks["score"])
    tracks["best_score"] = np.maximum(tracks["best_score"], scores)
    vote_share = scores / (scores + tracks["class_lead"])  # low when something is in front
    tracks["colours"] += vote_share[:, None, None] * (new["colours"] - tracks["colours"])
    lead = tracks["class_lead"] + np.where(new["class_id"] == tracks["class_id"], scores, -scores)
    tracks["class_id"] = np.where(lead < 0, new["class_id"], tracks["class_id"])
    tracks["class_lead"] = np.minimum(np.abs(lead), MOST_CLASS_LEAD)
    tracks["scale"] = np.where(poor_look, tracks["scale"], new["scale"])
    tracks["sightings"] += 1
    tracks["looks"] += 1
    tracks["last_score"], tracks["patch"], tracks["visible"] = scores, new["patch"], True
    tracks["seen_s"] = tracks["looked_s"] = tracks["placed_s"] = now_s
    tracks["misses"] = tracks["missed_s"] = tracks["changed"] = 0
    return tracks


def _needed_scales(tracks: Tracks) -> Floats:
    return np.minimum(tracks["scale"], SUITABLE_PX / sizes(tracks["xyxy"]).max(axis=1).clip(1))


def _were_in_sight(tracks: Tracks, expected: Floats, seen: Sightings) -> Flags:
    """Which tracks lay whole in a placement that was fine enough to see them."""
    track, placement = touching(expected, seen.regions)
    fair = (share_inside(expected[track], seen.regions[placement]) > 0.95) & (
        seen.scales[placement] >= _FAIR_SCALE * _needed_scales(tracks)[track]
    )
    return np.bincount(track[fair], minlength=len(tracks)) > 0


def _add_misses(tracks: Tracks, now_s: float) -> Tracks:
    # Only the time between two looks in vain counts: before the first, it may well have been there.
    ageing = (tracks["misses"] > 0) * np.where(tracks["visible"] & ~is_moving(tracks), _VISIBLE_AGEING, 1)
    tracks["missed_s"] += ageing * (now_s - tracks["looked_s"])
    weights = np.where(is_calm(tracks), _CALM_MISS_WEIGHT, _MISS_WEIGHT)
    tracks["score"] *= np.where(tracks["misses"] < 2, weights, 1)
    tracks["misses"] += 1
    tracks["looks"] += 1
    tracks["looked_s"] = now_s
    return tracks


def _follow_patches(tracks: Tracks, moment: Moment, classes: Classes) -> None:
    """Ask the pixels about what the model has not seen, so that a box ends when its object does."""
    now_s, moving = moment.now_s, is_moving(tracks)
    # A slow walker leaves without any motion being noticed, so a calm place is checked too, now and then.
    is_due = ~is_calm(tracks) | (now_s - tracks["placed_s"] >= COAST_S)
    is_lost = ~tracks["visible"] & (tracks["misses"] >= LOST_MISSES) & (tracks["looked_s"] < now_s)
    asked = np.flatnonzero(is_candidate(tracks, classes) & (tracks["seen_s"] < now_s) & is_due & ~is_lost)
    if not len(asked):
        return
    xyxy = predict_boxes(tracks[asked], now_s)
    boxes = moment.to_grey(xyxy + tracks["patch_shift"][asked]).tolist()
    windows = (take_patch(moment.grey, box, _SEARCH_PX) for box in boxes)
    likeness, corner_xy = map(np.array, zip(*map(find_patch, tracks["patch"][asked], windows), strict=True))
    found = tracks["visible"][asked] = likeness >= np.where(moving[asked], _FOLLOW_LIKENESS, SAME_LIKENESS)
    shift_xy = (corner_xy - _SEARCH_PX) / PATCH_PX * sizes(xyxy) * moving[asked, None]
    tracks["xyxy"][asked[found]], tracks["placed_s"][asked[found]] = (xyxy + doubled(shift_xy))[found], now_s
