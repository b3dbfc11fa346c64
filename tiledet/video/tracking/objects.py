"""An object is a track that has been believed. It keeps its id, even if its track breaks."""

from dataclasses import replace

import numpy as np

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
    iou,
    share_inside,
    sizes,
)
from tiledet.video.appearance import compare_colours
from tiledet.video.tracking.pairing import SAME_BOX_IOU, are_parts, compare_looks
from tiledet.video.tracking.tracks import (
    COAST_S,
    LOST_MISSES,
    Tracks,
    is_moving,
    is_scenery,
    is_stationary,
    predict_boxes,
)

_REACH_SIZES, _MOST_REACH = 2.0, 7.0  # a lost object's. A mover's grows by one a second, as a walker covers
_NEAR_IOU = 0.2  # of two boxes that have been grown by that reach. With less, neighbours in a crowd swap
_INSIDE_SHARE = 0.7  # with less of it in the frame, it has left, and what comes there is somebody else
_DOUBLE_IOU = 0.25  # two boxes on one object overlap more, and two people side by side mostly less
_OUTDONE_SHARE, _OUTDONE_IOU = 0.7, 0.15  # a track so much weaker than a new one on it has only its scraps
_DOUBLE_S = 0.9  # after longer, a box there must look like the object: it may be of whoever hides it
_COVERED_S = 0.5  # of looks in vain, however seldom they come, after which a covered thing has no box
_APART_SCORE = 0.6  # with less, a track that lies mostly on an object gets no id until it parts or stands


def name_objects(
    tracks: Tracks, now_s: float, frame_wh: Size, families: Ints, next_id: int
) -> tuple[Tracks, int]:
    """A copy in which the newly believed tracks have an object's id, and the next free id."""
    tracks = tracks.copy()
    ids = tracks["object_id"]
    nameless = np.flatnonzero(tracks["believed"] & (ids == 0) & (tracks["seen_s"] == now_s))
    if not len(nameless):
        return tracks, next_id
    boxes = Boxes(predict_boxes(tracks, now_s), tracks["score"], tracks["class_id"])
    objects = boxes[_are_shown(tracks, now_s)]
    wholes = replace(objects, scores=np.full(len(objects), _APART_SCORE))
    waiting = are_parts(boxes, wholes, families) & ~is_stationary(tracks)
    for index in nameless.tolist():
        if (lost := _reidentify(tracks, index, now_s, frame_wh, families)) is not None:
            ids[index], ids[lost] = ids[lost], 0
        elif not waiting[index]:
            ids[index], next_id = next_id, next_id + 1
    return tracks, next_id


def report_objects(
    tracks: Tracks, now_s: float, frame_wh: Size, thresholds: Floats
) -> tuple[Boxes, Ints, Floats]:
    """The boxes, ids and ages to report, best first. None scores less than its threshold."""
    tracks = tracks[_are_shown(tracks, now_s)]
    xyxy = clipped(predict_boxes(tracks, now_s), np.array([0, 0, *frame_wh]))
    ages_s = now_s - tracks["seen_s"]
    scores = tracks["final_score"] * np.exp(-ages_s / COAST_S * is_moving(tracks))
    order = np.argsort(-scores, kind="stable")
    order = order[areas(xyxy[order]) > 0]
    found = Boxes(xyxy, np.maximum(scores, thresholds[tracks["class_id"]]), tracks["class_id"])
    return found[order], tracks["object_id"][order], ages_s[order]


def is_present(tracks: Tracks, now_s: float) -> Flags:
    """Which tracks have a box now: their pixels show, or they have stood and are covered for a moment."""
    stood_s, unseen_s = tracks["seen_s"] - tracks["rest_s"], now_s - tracks["seen_s"]
    may_stand = (tracks["misses"] < LOST_MISSES) & ~is_moving(tracks)
    # Scenery gets no further looks soon, so one in vain must do.
    is_covered = may_stand & is_stationary(tracks) & (unseen_s < stood_s) & (tracks["missed_s"] < _COVERED_S)
    is_covered &= (tracks["misses"] == 0) | ~is_scenery(tracks)
    return np.where(tracks["visible"], may_stand | (unseen_s < COAST_S), is_covered)


def _are_shown(tracks: Tracks, now_s: float) -> Flags:
    return tracks["believed"] & (tracks["object_id"] > 0) & is_present(tracks, now_s)


def _reidentify(tracks: Tracks, index: int, now_s: float, frame_wh: Size, families: Ints) -> int | None:
    """The track of an object that this one really is: it has gone missing nearby, or has just jumped here."""
    track = tracks[index : index + 1]
    is_outdone = tracks["last_score"] < _OUTDONE_SHARE * track["last_score"]
    is_outdone &= iou(tracks["xyxy"], track["xyxy"]) > _OUTDONE_IOU
    is_missed = (tracks["misses"] > 0) | ~tracks["visible"]
    candidates = np.flatnonzero((tracks["object_id"] > 0) & (is_missed | is_outdone))
    if not len(lost := tracks[candidates]):
        return None
    a, b, gone_s = predict_boxes(lost, now_s), track["xyxy"], now_s - lost["seen_s"]
    reach = np.minimum(_REACH_SIZES + gone_s * is_moving(lost), _MOST_REACH)[:, None]
    nearness = iou(*(around(centres(xyxy), sizes(xyxy) * reach) for xyxy in (a, b)))
    colour = compare_colours(lost["colours"], track["colours"])
    related = families[lost["class_id"]] == families[track["class_id"]]
    is_inside = share_inside(a, np.array([0, 0, *frame_wh])) > _INSIDE_SHARE
    is_sized, is_alike = compare_looks(a, b, colour, frame_wh)
    has_returned = related & is_inside & is_alike & (nearness > _NEAR_IOU)
    least_iou = np.where(related, _DOUBLE_IOU, SAME_BOX_IOU)
    is_in_view = (gone_s < _DOUBLE_S) & (lost["visible"] | (lost["misses"] <= LOST_MISSES))
    fits = has_returned | (is_in_view & is_sized & (iou(a, b) > least_iou))
    return int(candidates[np.where(fits, nearness * (1 + colour), 0).argmax()]) if fits.any() else None
