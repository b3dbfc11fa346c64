"""Objects from frame to frame. A track ages only while the model is looking at its place."""

from typing import Any

import lap
import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import (
    Boxes,
    Flags,
    Floats,
    Ints,
    Size,
    areas,
    around,
    centres,
    clipped,
    doubled,
    iou,
    share_inside,
    sizes,
    touching,
)
from tiledet.settings import KEEP_SHARE
from tiledet.tiling.seam_merge import mark_down_parts
from tiledet.tiling.sightings import Sightings
from tiledet.video.appearance import BANDS, compare_colours, sample_colours
from tiledet.video.moment import Moment

LOST_S = 3.0  # of looking in vain, after which an object has gone
REST_S = 1.5  # in one place, after which an object counts as still
SUITABLE_PX = 80  # an object's longer side on the sheet, beyond which more detail does not help
COAST_S = 1.0  # the farthest ahead that a speed is trusted, and the time over which an unseen mover fades
_SPEED_S = 0.6  # the time over which a speed is averaged
_FAIR_SCALE = 0.7  # of the scale that a track needs
LEAST_IOU = 0.2
HOME_IOU = 0.4
LOST_MISSES = 3
_ESTABLISHED = 12  # sightings, after which more give a track no stronger claim

# How far one sighting moves a track's box, colours or score towards its own.
_BOX_GAIN = 0.7
_COLOUR_GAIN = 0.15  # times its score, which is low when something is in front
_RISE_GAIN, _FALL_GAIN, _DOUBTFUL_FALL_GAIN = 0.5, 0.3, 0.15
# What a miss leaves of the score. Where the picture has not changed, it is more likely the model's fault.
MISS_WEIGHT, _CALM_MISS_WEIGHT = 0.6, 0.9

TRACK = np.dtype(
    [
        ("id", np.int64),
        ("class_id", np.intp),
        ("label_lead", float),  # how far the evidence for this class is ahead of that for others
        ("score", float),
        ("xyxy", float, 4),  # as last seen, and carried along with the camera
        ("velocity", float, 2),  # pixels a second, the camera's motion aside
        ("scale", float),  # of the placement that last saw it well
        ("colours", float, (BANDS, 3)),
        ("sightings", int),
        ("seen_s", float),
        ("looked_s", float),
        ("misses", int),  # looks in vain since it was seen
        ("missed_s", float),
        ("changed", bool),  # the picture has changed at its place since it was seen
        ("rest_xyxy", float, 4),
        ("rest_s", float),  # when it came to `rest_xyxy`
        ("born_xyxy", float, 4),
        ("born_s", float),
        ("last_xyxy", float, 4),  # the last sighting, as the model gave it
        ("last_score", float),
        # The rest stays 0 unless objects are confirmed.
        ("is_new", bool),  # its pixels were not there before
        ("is_restless", bool),  # it first showed where the picture never keeps still
        ("on_path", bool),  # visitors like it have passed its place
        ("home_xyxy", float, 4),  # where it was found to be part of the scene
        ("is_anchored", bool),  # it is still there, and follows nothing that passes
        ("looks", int),
        ("evidence", float),
        ("belief", float),
        ("believed", bool),
        ("object_id", np.int64),  # from when it is first believed
        ("object_class_id", np.intp),
    ]
)
Tracks = NDArray[Any]  # of TRACK
_PLACES = ("xyxy", "rest_xyxy", "born_xyxy", "last_xyxy", "home_xyxy")


def predict_boxes(tracks: Tracks, now_s: float) -> Floats:
    shift = tracks["velocity"] * np.minimum(now_s - tracks["seen_s"], COAST_S)[:, None]
    return tracks["xyxy"] + doubled(shift)


def is_moving(tracks: Tracks) -> Flags:
    return (tracks["seen_s"] - tracks["rest_s"] < REST_S) & tracks["velocity"].any(axis=1)


def is_calm(tracks: Tracks) -> Flags:
    """Which tracks stand still, in a place that has not changed since they were seen."""
    return ~tracks["changed"] & ~is_moving(tracks)


def is_scenery(tracks: Tracks) -> Flags:
    """Which tracks have had a second look, and are neither new nor believed."""
    return (tracks["looks"] > 1) & ~tracks["is_new"] & ~tracks["believed"]


def need_watching(tracks: Tracks) -> Flags:
    """Which tracks are under way, or wait for their second look."""
    doubtful = (tracks["looks"] == 1) & ~tracks["believed"]
    return (is_moving(tracks) | doubtful) & (tracks["misses"] < LOST_MISSES) & ~is_scenery(tracks)


def follow_picture(tracks: Tracks, moment: Moment) -> Tracks:
    """The tracks where the camera's move, or a change of resolution, has put their places."""
    if moment.stretch_xy != (1, 1):
        return _stretch(tracks, np.array(moment.stretch_xy))
    return tracks if moment.motion.camera is None else _follow_camera(tracks, moment.motion.camera)


def _follow_camera(tracks: Tracks, camera: Floats) -> Tracks:
    """A copy, moved as the picture has."""
    tracks, zoom = tracks.copy(), np.hypot(*camera[0, :2])
    for field in _PLACES:
        centre_xy = centres(tracks[field]) @ camera[:, :2].T + camera[:, 2]
        tracks[field] = around(centre_xy, sizes(tracks[field]) * zoom)
    return tracks


def _stretch(tracks: Tracks, stretch_xy: Floats) -> Tracks:
    """A copy for another resolution of the same picture."""
    tracks = tracks.copy()
    for field in _PLACES:
        tracks[field] *= doubled(stretch_xy)
    tracks["velocity"] *= stretch_xy
    tracks["scale"] /= max(stretch_xy.max(), 1)
    return tracks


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
    track, sighting = _match(tracks, expected, seen.boxes, colours, families, now_s)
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
        (share_inside(seen.boxes.xyxy[piece], known.xyxy[whole]) > 0.6)
        & (share_inside(known.xyxy[whole], seen.box_regions[piece]) < 0.95)
        & (families[seen.boxes.class_ids[piece]] == families[known.class_ids[whole]])
    )
    keep = np.ones(len(seen.boxes), bool)
    keep[piece[explained]] = False
    return mark_down_parts(seen[keep], known, families)


def _match(
    tracks: Tracks, expected: Floats, boxes: Boxes, colours: Floats, families: Ints, now_s: float
) -> tuple[Ints, Ints]:
    """The best pairing of tracks and sightings, by place, colour, and the confidence in each."""
    # A track's reach is wider until its speed is known, so that small, fast objects are caught. A mover's
    # widens while it is hidden, since it may have stopped or turned.
    moving = is_moving(tracks)
    hidden_s = np.minimum(now_s - tracks["seen_s"], 2 * COAST_S) * moving
    reach = np.where(tracks["sightings"] == 1, 3.0, 1.5 + hidden_s / COAST_S)[:, None]
    track, sighting = touching(around(centres(expected), sizes(expected) * reach), boxes.xyxy)
    a, b = expected[track], boxes.xyxy[sighting]
    overlap = iou(a, b)
    nearness = iou(around(centres(a), sizes(a) * reach[track]), around(centres(b), sizes(b) * reach[track]))
    related = families[tracks["class_id"][track]] == families[boxes.class_ids[sighting]]
    may_move = (tracks["changed"] | moving)[track]
    allowed = np.where(related, np.where(may_move, nearness, overlap) > LEAST_IOU, overlap > 0.7)
    allowed &= ~tracks["is_anchored"][track] | (overlap > HOME_IOU)
    claims = np.sqrt(tracks["score"] + 0.3) * (np.minimum(tracks["sightings"], _ESTABLISHED) + 3)
    merit = (overlap + nearness) * compare_colours(tracks["colours"][track], colours[sighting])
    merit *= np.sqrt(boxes.scores[sighting] + 0.2) * claims[track]
    return _assign(track[allowed], sighting[allowed], merit[allowed])


def _assign(rows: Ints, columns: Ints, merit: Floats) -> tuple[Ints, Ints]:
    """The pairs with the most merit in all. Only contested ones go to the solver."""
    contested = (np.bincount(rows)[rows] > 1) | (np.bincount(columns)[columns] > 1)
    if not contested.any():
        return rows, columns
    row_ids, row = np.unique(rows[contested], return_inverse=True)
    column_ids, column = np.unique(columns[contested], return_inverse=True)
    cost = np.zeros((len(row_ids), len(column_ids)))
    cost[row, column] = -merit[contested]
    chosen = lap.lapjv(cost, extend_cost=True)[1]
    won = ~contested
    won[contested] = chosen[row] == column
    return rows[won], columns[won]


def _add_sightings(
    tracks: Tracks, expected: Floats, seen: Sightings, colours: Floats, now_s: float
) -> Tracks:
    boxes, gap_s = seen.boxes, np.maximum(now_s - tracks["seen_s"], 1e-3)
    active = ~is_calm(tracks)
    poor_look = seen.cut | (seen.box_scales < _FAIR_SCALE * _needed_scales(tracks))
    gain = np.where(
        active, _BOX_GAIN, boxes.scores / (boxes.scores + tracks["score"]) * np.where(poor_look, 0.3, 1)
    )
    gain = np.where(active & (tracks["sightings"] == 1), 1, gain)
    xyxy = expected + gain[:, None] * (boxes.xyxy - expected)
    surprise = (centres(boxes.xyxy) - centres(expected)) / gap_s[:, None]
    speed_gain = np.where(tracks["sightings"] == 1, 0.7, 1 - np.exp(-gap_s / _SPEED_S))
    moved = iou(xyxy, tracks["rest_xyxy"]) < 0.6
    tracks["rest_xyxy"][moved], tracks["rest_s"][moved] = xyxy[moved], now_s
    under_way = active & (now_s - tracks["rest_s"] < REST_S)
    tracks["velocity"] = (tracks["velocity"] + speed_gain[:, None] * surprise) * under_way[:, None]

    fall_gain = np.where(poor_look | ~active, _DOUBTFUL_FALL_GAIN, _FALL_GAIN)
    rise = boxes.scores - tracks["score"]
    tracks["score"] += np.where(rise > 0, _RISE_GAIN, fall_gain) * rise
    agrees = boxes.class_ids == tracks["class_id"]
    lead = tracks["label_lead"] + np.where(agrees, boxes.scores, -boxes.scores)
    tracks["class_id"] = np.where(lead < 0, boxes.class_ids, tracks["class_id"])
    tracks["label_lead"] = np.minimum(np.abs(lead), 3)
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
