"""Objects from frame to frame. A track ages only while the model is looking at its place."""

from collections.abc import Callable
from dataclasses import dataclass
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
from tiledet.frames import Image
from tiledet.settings import KEEP_SHARE
from tiledet.tiling.seam_merge import Seen, without_parts
from tiledet.video.appearance import BANDS, colours_of, likeness

LOST_S = 3.0  # of looking in vain, after which an object has gone
REST_S = 1.5  # in one place, after which an object counts as still
SUITABLE_PX = 80  # an object's longer side on the sheet, beyond which more detail does not help
_COAST_S = 1.0  # the farthest ahead that a speed is trusted, and the time over which an unseen mover fades
_SPEED_S = 0.6  # the time over which a speed is averaged
_FAIR_SCALE = 0.7  # of the scale that a track needs
_LEAST_IOU = 0.2
_ESTABLISHED = 12  # sightings, after which more give a track no stronger claim

# How far one sighting moves a track's box, colours or score towards its own.
_BOX_GAIN = 0.7
_COLOUR_GAIN = 0.15  # times its score, which is low when something is in front
_RISE_GAIN, _FALL_GAIN, _DOUBTFUL_FALL_GAIN = 0.5, 0.3, 0.15
# What a miss leaves of the score. Where the picture has not changed, it is more likely the model's fault.
_MISS_WEIGHT, _CALM_MISS_WEIGHT = 0.6, 0.9

TRACK = np.dtype(
    [
        ("id", np.int64),
        ("class_id", np.intp),
        ("label_lead", float),  # how far the evidence for this class is ahead of that for others
        ("score", float),
        ("xyxy", float, 4),  # as last seen, carried along with the camera
        ("velocity", float, 2),  # pixels a second, the camera's motion aside
        ("scale", float),  # of the view that last saw it well
        ("colours", float, (BANDS, 3)),
        ("sightings", int),
        ("seen_s", float),
        ("looked_s", float),
        ("misses", int),  # looks in vain since it was seen
        ("missed_s", float),
        ("stirred", bool),  # the picture has changed at its place since it was seen
        ("rest_xyxy", float, 4),
        ("rest_s", float),  # when it came to `rest_xyxy`
    ]
)
Tracks = NDArray[Any]  # of TRACK


@dataclass(frozen=True, eq=False)
class Evidence:
    """What one frame's inferences showed."""

    now_s: float
    image: Image
    seen: Seen
    regions: Floats  # of every view, also those that saw nothing
    scales: Floats
    changed: Callable[[Floats], Flags]  # whether the picture has changed within each of some boxes


def predicted(tracks: Tracks, now_s: float) -> Floats:
    shift = tracks["velocity"] * np.minimum(now_s - tracks["seen_s"], _COAST_S)[:, None]
    return tracks["xyxy"] + doubled(shift)


def is_moving(tracks: Tracks) -> Flags:
    return (tracks["seen_s"] - tracks["rest_s"] < REST_S) & tracks["velocity"].any(axis=1)


def carried(tracks: Tracks, camera: Floats) -> Tracks:
    """A copy, moved as the picture has."""
    tracks, zoom = tracks.copy(), np.hypot(*camera[0, :2])
    for field in ("xyxy", "rest_xyxy"):
        centre_xy = centres(tracks[field]) @ camera[:, :2].T + camera[:, 2]
        tracks[field] = around(centre_xy, sizes(tracks[field]) * zoom)
    return tracks


def stretched(tracks: Tracks, stretch_xy: Floats) -> Tracks:
    """A copy for another resolution of the same picture."""
    tracks = tracks.copy()
    tracks["xyxy"] *= doubled(stretch_xy)
    tracks["rest_xyxy"] *= doubled(stretch_xy)
    tracks["velocity"] *= stretch_xy
    tracks["scale"] /= max(stretch_xy.max(), 1)
    return tracks


def updated(tracks: Tracks, evidence: Evidence, kin: Ints, threshold: float, next_id: int) -> Tracks:
    """The tracks after this frame. New ones are numbered from `next_id`."""
    tracks, now_s = tracks.copy(), evidence.now_s
    expected = clipped(predicted(tracks, now_s), np.array([0, 0, *evidence.image.shape[1::-1]]))
    tracks["stirred"] |= evidence.changed(expected)
    seen = _in_context(evidence.seen, tracks, expected, kin)
    seen = seen[seen.boxes.scores >= threshold * KEEP_SHARE]
    colours = colours_of(evidence.image, seen.boxes.xyxy)
    track, sighting = _matches(tracks, expected, seen.boxes, colours, kin, now_s)
    tracks[track] = _sighted(tracks.take(track), expected[track], seen[sighting], colours[sighting], now_s)

    missed = _looked_at(tracks, expected, evidence)
    missed[track] = False
    if missed.any():
        tracks[missed] = _missed(tracks.compress(missed), now_s)
    # What has stood for long is more likely hidden than gone.
    lifetime_s = LOST_S + np.minimum((tracks["seen_s"] - tracks["rest_s"]) / 4, 5 * LOST_S)
    fluke = (tracks["sightings"] == 1) & (tracks["misses"] > 2)
    alive = (tracks["missed_s"] < lifetime_s) & ~fluke & (areas(expected) > 0)

    fresh = seen.boxes.scores >= threshold
    fresh[sighting] = False
    tracks = tracks if alive.all() else tracks.compress(alive)
    if not fresh.any():
        return tracks
    return np.concatenate([tracks, _started(seen[fresh], colours[fresh], now_s, next_id)], dtype=TRACK)


def shown(tracks: Tracks, now_s: float, frame_wh: Size, threshold: float) -> tuple[Boxes, Ints, Floats]:
    """The boxes, ids and ages to report, best first. A track that is only being kept scores the threshold."""
    xyxy = clipped(predicted(tracks, now_s), np.array([0, 0, *frame_wh]))
    ages_s = now_s - tracks["seen_s"]
    calm = ~tracks["stirred"] & ~is_moving(tracks)
    scores = tracks["score"] * np.where(calm, 1, np.exp(-ages_s / _COAST_S))
    coasting = (tracks["misses"] <= 1) & (scores >= threshold)
    present = np.where(calm, tracks["misses"] < 3, (tracks["misses"] == 0) | coasting) & (areas(xyxy) > 0)
    order = np.flatnonzero(present)[np.argsort(-scores[present], kind="stable")]
    return (
        Boxes(xyxy, np.maximum(scores, threshold), tracks["class_id"])[order],
        tracks["id"][order],
        ages_s[order],
    )


def _in_context(seen: Seen, tracks: Tracks, expected: Floats, kin: Ints) -> Seen:
    """A lone tile or crop cannot tell a piece of a known object from a new one, but the tracks can."""
    present = tracks["misses"] == 0
    known = Boxes(expected[present], tracks["score"][present], tracks["class_id"][present])
    cut = np.flatnonzero(seen.cut)
    if not len(cut):
        return without_parts(seen, known, kin)
    piece, whole = touching(seen.boxes.xyxy[cut], known.xyxy)
    piece = cut[piece]
    explained = (
        (share_inside(seen.boxes.xyxy[piece], known.xyxy[whole]) > 0.6)
        & (share_inside(known.xyxy[whole], seen.regions[piece]) < 0.95)
        & (kin[seen.boxes.class_ids[piece]] == kin[known.class_ids[whole]])
    )
    keep = np.ones(len(seen.boxes), bool)
    keep[piece[explained]] = False
    return without_parts(seen[keep], known, kin)


def _matches(
    tracks: Tracks, expected: Floats, boxes: Boxes, colours: Floats, kin: Ints, now_s: float
) -> tuple[Ints, Ints]:
    """The best pairing of tracks and sightings, by place, colour, and the confidence in each."""
    # A track's reach is wider until its speed is known, so that small, fast objects are caught. A mover's
    # widens while it is hidden, since it may have stopped or turned.
    moving = is_moving(tracks)
    hidden_s = np.minimum(now_s - tracks["seen_s"], 2 * _COAST_S) * moving
    reach = np.where(tracks["sightings"] == 1, 3.0, 1.5 + hidden_s / _COAST_S)[:, None]
    track, sighting = touching(around(centres(expected), sizes(expected) * reach), boxes.xyxy)
    a, b = expected[track], boxes.xyxy[sighting]
    overlap = iou(a, b)
    nearness = iou(around(centres(a), sizes(a) * reach[track]), around(centres(b), sizes(b) * reach[track]))
    related = kin[tracks["class_id"][track]] == kin[boxes.class_ids[sighting]]
    may_move = (tracks["stirred"] | moving)[track]
    allowed = np.where(related, np.where(may_move, nearness, overlap) > _LEAST_IOU, overlap > 0.7)
    claims = np.sqrt(tracks["score"] + 0.3) * (np.minimum(tracks["sightings"], _ESTABLISHED) + 3)
    merit = (overlap + nearness) * likeness(tracks["colours"][track], colours[sighting])
    merit *= np.sqrt(boxes.scores[sighting] + 0.2) * claims[track]
    return _assigned(track[allowed], sighting[allowed], merit[allowed])


def _assigned(rows: Ints, columns: Ints, merit: Floats) -> tuple[Ints, Ints]:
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


def _sighted(tracks: Tracks, expected: Floats, seen: Seen, colours: Floats, now_s: float) -> Tracks:
    boxes, gap_s = seen.boxes, np.maximum(now_s - tracks["seen_s"], 1e-3)
    active = tracks["stirred"] | is_moving(tracks)
    poor_view = seen.cut | (seen.scales < _FAIR_SCALE * _needed_scales(tracks))
    gain = np.where(
        active, _BOX_GAIN, boxes.scores / (boxes.scores + tracks["score"]) * np.where(poor_view, 0.3, 1)
    )
    gain = np.where(active & (tracks["sightings"] == 1), 1, gain)
    xyxy = expected + gain[:, None] * (boxes.xyxy - expected)
    surprise = (centres(boxes.xyxy) - centres(expected)) / gap_s[:, None]
    speed_gain = np.where(tracks["sightings"] == 1, 0.7, 1 - np.exp(-gap_s / _SPEED_S))
    moved = iou(xyxy, tracks["rest_xyxy"]) < 0.6
    tracks["rest_xyxy"][moved], tracks["rest_s"][moved] = xyxy[moved], now_s
    under_way = active & (now_s - tracks["rest_s"] < REST_S)
    tracks["velocity"] = (tracks["velocity"] + speed_gain[:, None] * surprise) * under_way[:, None]

    fall_gain = np.where(poor_view | ~active, _DOUBTFUL_FALL_GAIN, _FALL_GAIN)
    rise = boxes.scores - tracks["score"]
    tracks["score"] += np.where(rise > 0, _RISE_GAIN, fall_gain) * rise
    agrees = boxes.class_ids == tracks["class_id"]
    lead = tracks["label_lead"] + np.where(agrees, boxes.scores, -boxes.scores)
    tracks["class_id"] = np.where(lead < 0, boxes.class_ids, tracks["class_id"])
    tracks["label_lead"] = np.minimum(np.abs(lead), 3)
    tracks["scale"] = np.where(poor_view, tracks["scale"], seen.scales)
    tracks["colours"] += _COLOUR_GAIN * boxes.scores[:, None, None] * (colours - tracks["colours"])
    tracks["xyxy"] = xyxy
    tracks["sightings"] += 1
    tracks["seen_s"] = tracks["looked_s"] = now_s
    tracks["misses"] = tracks["missed_s"] = tracks["stirred"] = 0
    return tracks


def _needed_scales(tracks: Tracks) -> Floats:
    return np.minimum(tracks["scale"], SUITABLE_PX / sizes(tracks["xyxy"]).max(axis=1).clip(1))


def _looked_at(tracks: Tracks, expected: Floats, evidence: Evidence) -> Flags:
    """Which tracks lay whole in a view that was fine enough to see them."""
    track, view = touching(expected, evidence.regions)
    fair = (share_inside(expected[track], evidence.regions[view]) > 0.95) & (
        evidence.scales[view] >= _FAIR_SCALE * _needed_scales(tracks)[track]
    )
    return np.bincount(track[fair], minlength=len(tracks)) > 0


def _missed(tracks: Tracks, now_s: float) -> Tracks:
    # Only the time between two looks in vain counts: before the first, it may well have been there.
    tracks["missed_s"] += np.where(tracks["misses"] > 0, now_s - tracks["looked_s"], 0)
    weights = np.where(tracks["stirred"] | is_moving(tracks), _MISS_WEIGHT, _CALM_MISS_WEIGHT)
    tracks["score"] *= np.where(tracks["misses"] < 2, weights, 1)
    tracks["misses"] += 1
    tracks["looked_s"] = now_s
    return tracks


def _started(seen: Seen, colours: Floats, now_s: float, next_id: int) -> Tracks:
    tracks = np.zeros(len(seen.boxes), TRACK)
    tracks["id"] = next_id + np.arange(len(tracks))
    tracks["class_id"] = seen.boxes.class_ids
    tracks["score"] = tracks["label_lead"] = seen.boxes.scores
    tracks["xyxy"] = tracks["rest_xyxy"] = seen.boxes.xyxy
    tracks["scale"] = seen.scales
    tracks["colours"] = colours
    tracks["sightings"] = 1
    tracks["seen_s"] = tracks["looked_s"] = tracks["rest_s"] = now_s
    return tracks
