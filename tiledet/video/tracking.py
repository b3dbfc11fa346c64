"""Tracks from frame to frame. A track ages only while the model is looking at its place."""

import numpy as np

from tiledet.boxes import (
    Boxes,
    Flags,
    Floats,
    Ints,
    Size,
    areas,
    centres,
    clipped,
    iou,
    share_inside,
    sizes,
    touching,
)
from tiledet.settings import KEEP_SHARE
from tiledet.tiling.seam_merge import mark_down_parts
from tiledet.tiling.sightings import Sightings
from tiledet.video.appearance import sample_colours
from tiledet.video.moment import Moment
from tiledet.video.pairing import pair_up
from tiledet.video.tracks import (
    COAST_S,
    LOST_MISSES,
    LOST_S,
    REST_S,
    SUITABLE_PX,
    TRACK,
    Tracks,
    is_calm,
    predict_boxes,
)

_SPEED_S = 0.6  # a speed is averaged over this long: about a stride, in which a walker's box swings
_FAIR_SCALE = 0.7  # of the scale that a track needs. In a coarser look, a miss tells nothing
_REST_IOU = 0.6  # with the box where it stopped. A still object's box jitters less than this
_POOR_LOOK_GAIN = 0.3  # a cut or coarse sighting hardly moves a still object's box
_MOST_LABEL_LEAD = 3.0  # some five good sightings, so that a wrong class can still be overturned
_KNOWN_PIECE_SHARE = 0.6  # of a cut box inside a known object. A neighbour who overlaps it has less

# How far one sighting moves a track's box, colours or score towards its own.
_USUAL_SHARE = 0.7  # of an object's score. A weaker box is often a piece or a neighbour, and steers less
_BOX_GAIN = 0.7  # with less the box trails a turn, and with more it jitters
_COLOUR_GAIN = 0.15  # times its score, which is low when something is in front
# A score rises faster than it falls, since a bad pose lowers it more often than chance raises it.
_RISE_GAIN, _FALL_GAIN, _DOUBTFUL_FALL_GAIN = 0.5, 0.3, 0.15
# What a miss leaves of the score. Where the picture has not changed, it is more likely the model's fault.
MISS_WEIGHT, _CALM_MISS_WEIGHT = 0.6, 0.9


def update_tracks(
    tracks: Tracks, seen: Sightings, moment: Moment, families: Ints, thresholds: Floats, next_id: int
) -> Tracks:
    """The tracks after this frame. New ones are numbered from `next_id`."""
    tracks, now_s = tracks.copy(), moment.now_s
    expected = clipped(predict_boxes(tracks, now_s), np.array([0, 0, *moment.frame_wh]))
    tracks["changed"] |= moment.has_changed(expected)
    seen = _drop_known_pieces(seen, tracks, expected, families)
    seen = seen[seen.boxes.scores >= thresholds[seen.boxes.class_ids] * KEEP_SHARE]
    colours = sample_colours(moment.image, seen.boxes.xyxy)
    track, sighting = pair_up(tracks, expected, seen.boxes, colours, families, moment)
    tracks[track] = _add_sightings(
        tracks.take(track), expected[track], seen[sighting], colours[sighting], now_s
    )

    missed = _were_in_sight(tracks, expected, seen)
    missed[track] = False
    if missed.any():
        tracks[missed] = _add_misses(tracks.compress(missed), now_s)
    # What has stood for long is more likely hidden than gone.
    lifetime_s = LOST_S + np.minimum((tracks["seen_s"] - tracks["rest_s"]) / 4, 5 * LOST_S)
    fluke = (tracks["sightings"] == 1) & (tracks["misses"] > 2)
    alive = (tracks["missed_s"] < lifetime_s) & ~fluke & (areas(expected) > 0)

    fresh = seen.boxes.scores >= thresholds[seen.boxes.class_ids]
    fresh[sighting] = False
    tracks = tracks if alive.all() else tracks.compress(alive)
    if not fresh.any():
        return tracks
    return np.concatenate([tracks, _start_tracks(seen[fresh], colours[fresh], now_s, next_id)], dtype=TRACK)


def report_tracks(
    tracks: Tracks, now_s: float, frame_wh: Size, thresholds: Floats
) -> tuple[Boxes, Ints, Floats]:
    """The boxes, ids and ages to report, best first. A track that is only being kept scores the threshold."""
    xyxy = clipped(predict_boxes(tracks, now_s), np.array([0, 0, *frame_wh]))
    ages_s, threshold = now_s - tracks["seen_s"], thresholds[tracks["class_id"]]
    calm = is_calm(tracks)
    scores = tracks["score"] * np.where(calm, 1, np.exp(-ages_s / COAST_S))
    coasting = (tracks["misses"] <= 1) & (scores >= threshold)
    present = np.where(calm, tracks["misses"] < LOST_MISSES, (tracks["misses"] == 0) | coasting) & (
        areas(xyxy) > 0
    )
    order = np.flatnonzero(present)[np.argsort(-scores[present], kind="stable")]
    return (
        Boxes(xyxy, np.maximum(scores, threshold), tracks["class_id"])[order],
        tracks["id"][order],
        ages_s[order],
    )


def _drop_known_pieces(seen: Sightings, tracks: Tracks, expected: Floats, families: Ints) -> Sightings:
    """A lone tile or crop cannot tell a piece of a known object from a new one, but the tracks can."""
    present = tracks["misses"] == 0
    known = Boxes(expected[present], tracks["score"][present], tracks["class_id"][present])
    cut = np.flatnonzero(seen.cut)
    if not len(cut):
        return mark_down_parts(seen, known, families)
    piece, whole = touching(seen.boxes.xyxy[cut], known.xyxy)
    piece = cut[piece]
    explained = (
        (share_inside(seen.boxes.xyxy[piece], known.xyxy[whole]) > _KNOWN_PIECE_SHARE)
        & (share_inside(known.xyxy[whole], seen.box_regions[piece]) < 0.95)
        & (families[seen.boxes.class_ids[piece]] == families[known.class_ids[whole]])
    )
    keep = np.ones(len(seen.boxes), bool)
    keep[piece[explained]] = False
    return mark_down_parts(seen[keep], known, families)


def _add_sightings(
    tracks: Tracks, expected: Floats, seen: Sightings, colours: Floats, now_s: float
) -> Tracks:
    boxes, gap_s = seen.boxes, np.maximum(now_s - tracks["seen_s"], 1e-3)
    active = ~is_calm(tracks)
    poor_look = seen.cut | (seen.box_scales < _FAIR_SCALE * _needed_scales(tracks))
    gain = np.where(
        active,
        _BOX_GAIN,
        boxes.scores / (boxes.scores + tracks["score"]) * np.where(poor_look, _POOR_LOOK_GAIN, 1),
    )
    gain = np.where(active & (tracks["sightings"] == 1), 1, gain)
    trust = np.where(tracks["believed"], np.minimum(boxes.scores / (_USUAL_SHARE * tracks["score"]), 1), 1)
    xyxy = expected + (gain * trust)[:, None] * (boxes.xyxy - expected)
    surprise = (centres(boxes.xyxy) - centres(expected)) / gap_s[:, None]
    speed_gain = trust * np.where(tracks["sightings"] == 1, 0.7, 1 - np.exp(-gap_s / _SPEED_S))
    moved = iou(xyxy, tracks["rest_xyxy"]) < _REST_IOU
    tracks["rest_xyxy"][moved], tracks["rest_s"][moved] = xyxy[moved], now_s
    under_way = active & (now_s - tracks["rest_s"] < REST_S)
    tracks["velocity"] = (tracks["velocity"] + speed_gain[:, None] * surprise) * under_way[:, None]

    fall_gain = np.where(poor_look | ~active, _DOUBTFUL_FALL_GAIN, _FALL_GAIN)
    rise = boxes.scores - tracks["score"]
    tracks["score"] += np.where(rise > 0, _RISE_GAIN, fall_gain) * rise
    agrees = boxes.class_ids == tracks["class_id"]
    lead = tracks["label_lead"] + np.where(agrees, boxes.scores, -boxes.scores)
    tracks["class_id"] = np.where(lead < 0, boxes.class_ids, tracks["class_id"])
    tracks["label_lead"] = np.minimum(np.abs(lead), _MOST_LABEL_LEAD)
    tracks["scale"] = np.where(poor_look, tracks["scale"], seen.box_scales)
    tracks["colours"] += _COLOUR_GAIN * boxes.scores[:, None, None] * (colours - tracks["colours"])
    tracks["xyxy"], tracks["last_xyxy"], tracks["last_score"] = xyxy, boxes.xyxy, boxes.scores
    tracks["sightings"] += 1
    tracks["seen_s"] = tracks["looked_s"] = now_s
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
    tracks["missed_s"] += np.where(tracks["misses"] > 0, now_s - tracks["looked_s"], 0)
    weights = np.where(is_calm(tracks), _CALM_MISS_WEIGHT, MISS_WEIGHT)
    tracks["score"] *= np.where(tracks["misses"] < 2, weights, 1)
    tracks["misses"] += 1
    tracks["looked_s"] = now_s
    return tracks


def _start_tracks(seen: Sightings, colours: Floats, now_s: float, next_id: int) -> Tracks:
    tracks = np.zeros(len(seen.boxes), TRACK)
    tracks["id"] = next_id + np.arange(len(tracks))
    tracks["class_id"] = seen.boxes.class_ids
    tracks["score"] = tracks["label_lead"] = tracks["last_score"] = seen.boxes.scores
    tracks["xyxy"] = tracks["rest_xyxy"] = tracks["born_xyxy"] = tracks["last_xyxy"] = seen.boxes.xyxy
    tracks["scale"] = seen.box_scales
    tracks["colours"] = colours
    tracks["sightings"] = 1
    tracks["seen_s"] = tracks["looked_s"] = tracks["rest_s"] = tracks["born_s"] = now_s
    return tracks
