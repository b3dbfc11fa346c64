"""An object is a track that has been believed. It has one id and one class, even if its track breaks."""

import numpy as np

from tiledet.boxes import Boxes, Floats, Ints, Size, areas, around, centres, clipped, iou, share_inside, sizes
from tiledet.video.appearance import compare_colours
from tiledet.video.moment import Moment
from tiledet.video.pairing import LEAST_IOU
from tiledet.video.tracking import MISS_WEIGHT
from tiledet.video.tracks import (
    COAST_S,
    LOST_MISSES,
    LOST_S,
    Tracks,
    is_calm,
    predict_boxes,
)

_HOLD_SHARE = 0.5  # of the threshold, down to which an object stays reported, so that it does not flicker
_SETTLED_LEAD = 1.0  # about two good sightings more for another kind of thing: the first class was wrong
_HIDDEN_S = 0.7  # for which a mover is still reported when missed. After that, guesses are mostly wrong

# When a track that has just been believed is an object that was lost.
_REACH_SIZES = 2.0  # and one more for each second since, as a walker covers
_LEAST_COLOUR_LIKENESS = 0.4  # the same coat in another light gives more, and another coat less
_INSIDE_SHARE = 0.7  # with less of it in the frame, it has left, and what comes there is somebody else
_DOUBLE_IOU = 0.25  # two boxes on one object overlap more, and two people side by side mostly less


def name_objects(
    tracks: Tracks, moment: Moment, families: Ints, thresholds: Floats, next_id: int
) -> tuple[Tracks, int]:
    """A copy in which each believed track has an object's id and class, and the next free id."""
    tracks, threshold = tracks.copy(), thresholds[tracks["class_id"]]
    ids, class_ids = tracks["object_id"], tracks["object_class_id"]
    ids[(families[class_ids] != families[tracks["class_id"]]) & (tracks["label_lead"] > _SETTLED_LEAD)] = 0
    is_newly_believed = (ids == 0) & (tracks["seen_s"] == moment.now_s) & (tracks["belief"] >= threshold)
    for index in np.flatnonzero(is_newly_believed).tolist():
        lost = _find_lost_object(tracks, index, moment, families)
        if lost is None:
            ids[index], class_ids[index], next_id = next_id, tracks["class_id"][index], next_id + 1
        else:
            ids[index], class_ids[index] = ids[lost], class_ids[lost]
            ids[lost] = tracks["evidence"][lost] = 0
    least = threshold * np.where(tracks["believed"], _HOLD_SHARE, 1)
    tracks["believed"] = (ids > 0) & (tracks["belief"] >= least)
    return tracks, next_id


def report_objects(
    tracks: Tracks, now_s: float, frame_wh: Size, thresholds: Floats
) -> tuple[Boxes, Ints, Floats]:
    """The boxes, ids and ages to report, best first. The score is the belief, or at least the threshold."""
    tracks = tracks.compress(tracks["believed"])
    xyxy = clipped(predict_boxes(tracks, now_s), np.array([0, 0, *frame_wh]))
    ages_s, misses, calm = now_s - tracks["seen_s"], tracks["misses"], is_calm(tracks)
    # Beyond one miss, nothing is guessed at for longer than it has been watched.
    hidden = ages_s <= np.minimum(_HIDDEN_S, tracks["seen_s"] - tracks["born_s"]) + 1e-6
    covered = ~tracks["is_new"] & (misses < LOST_MISSES) & (ages_s < tracks["seen_s"] - tracks["rest_s"])
    present = (calm | (misses <= 1) | hidden | covered) & (areas(xyxy) > 0)
    scores = tracks["belief"] * np.where(calm, 1, np.exp(-ages_s / COAST_S) * MISS_WEIGHT**misses)
    order = np.flatnonzero(present)[np.argsort(-scores[present], kind="stable")]
    class_ids = tracks["object_class_id"]
    found = Boxes(xyxy, np.maximum(scores, thresholds[class_ids]), class_ids)
    return found[order], tracks["object_id"][order], ages_s[order]


def _find_lost_object(tracks: Tracks, index: int, moment: Moment, families: Ints) -> int | None:
    """The track of an object that this one really is: it has gone missing nearby, or is a poorer double."""
    track = tracks[index : index + 1]
    related = families[tracks["object_class_id"]] == families[track["class_id"]]
    is_poorer = (tracks["misses"] > 0) | (tracks["last_score"] < track["last_score"])
    candidates = np.flatnonzero((tracks["object_id"] > 0) & is_poorer & related)
    lost = tracks[candidates]
    gone_s = np.minimum(moment.now_s - lost["seen_s"], LOST_S)
    reach = np.where(lost["is_new"], _REACH_SIZES + gone_s, 1)[:, None]
    a, b = predict_boxes(lost, moment.now_s), track["xyxy"]
    nearness = iou(around(centres(a), sizes(a) * reach), around(centres(b), sizes(b) * reach))
    colour = compare_colours(lost["colours"], track["colours"])
    inside = share_inside(a, np.array([0, 0, *moment.frame_wh]))
    is_near = (lost["misses"] > 0) & (nearness > LEAST_IOU) & (inside > _INSIDE_SHARE)
    # A car that passes a parked one is not its double.
    is_double = (iou(a, b) > _DOUBLE_IOU) & (lost["is_new"] == track["is_new"]) & (gone_s < COAST_S)
    fits = is_double | (is_near & (colour > _LEAST_COLOUR_LIKENESS))
    return int(candidates[(nearness * colour * fits).argmax()]) if fits.any() else None
