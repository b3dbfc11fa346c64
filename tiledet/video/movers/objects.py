"""From trails to objects. They are weighed, named and reported as the model's tracks are.

A trail and a track of one thing have one id, and the track is reported for as long as it has a box. So a
mover takes its class when the model names it, and keeps that when it is too far off again.
"""

import json
from pathlib import Path

import numpy as np

from tiledet.boxes import Flags, areas, iou, share_inside
from tiledet.video.appearance import sample_colours
from tiledet.video.confirming.weighing import weigh
from tiledet.video.moment import Moment
from tiledet.video.movers.measurements import SAME_THING_IOU, measure
from tiledet.video.movers.trails import Trails, has_travelled
from tiledet.video.tracking.objects import is_present, name_objects
from tiledet.video.tracking.tracks import Classes, Tracks, is_stationary, predict_boxes

WEIGHTS_PATH = Path(__file__).with_name("weights.json")  # written by `python -m benchmarks.movers fit`
WEIGHTS: dict[str, float] = json.loads(WEIGHTS_PATH.read_text())["weights"]
_LEAST_PART = 1 / 16  # of a newly named thing's box. A mover that small in it may still be it: a lamp, a head
_INSIDE_SHARE = 0.5


def share_ids(trails: Trails, tracks: Tracks, now_s: float) -> Tracks:
    """Whichever of a thing's trail and track has an id lends it to the other. Changes `trails`."""
    tracks, is_sighted = tracks.copy(), tracks["believed"] & (tracks["seen_s"] == now_s)
    ids, own_ids = tracks["object_id"], trails["object_id"]
    sighted = np.flatnonzero(is_sighted)
    near = np.flatnonzero((trails["visible"] & has_travelled(trails)) | (own_ids > 0))
    if not (len(sighted) and len(near)):
        return tracks
    own, theirs = predict_boxes(trails[near], now_s)[:, None], tracks["xyxy"][sighted]
    overlaps = iou(own, theirs)
    is_part = (share_inside(own, theirs) > _INSIDE_SHARE) & (areas(own) > _LEAST_PART * areas(theirs))
    # What has stood all along is not what passes in front of it.
    may_be = is_stationary(tracks)[sighted] <= is_stationary(trails)[near, None]
    is_same = ((overlaps > SAME_THING_IOU) | (is_part & (ids[sighted] == 0))) & may_be

    has_parted = ((own_ids[near, None] == ids[sighted]) & (overlaps == 0)).any(axis=1)
    own_ids[near[has_parted]] = 0
    is_shown = tracks["believed"] & is_present(tracks, now_s)
    for row, column in sorted(np.argwhere(is_same).tolist(), key=lambda pair: -overlaps[tuple(pair)]):
        trail, track = near[row], sighted[column]
        if not own_ids[trail]:
            own_ids[trail] = ids[track] * (ids[track] not in own_ids)
        elif not ids[track] and own_ids[trail] not in ids[is_shown]:
            ids[ids == own_ids[trail]] = 0
            ids[track] = own_ids[trail]
        if ids[track] and ids[track] == own_ids[trail]:
            trails["class_id"][trail] = tracks["class_id"][track]
    return tracks


def find_nameless(trails: Trails, tracks: Tracks, now_s: float) -> Flags:
    """Which trails could be movers: they have travelled, and no box of the model's shows them."""
    nameless = has_travelled(trails)
    if nameless.any() and len(named := tracks[tracks["believed"] & is_present(tracks, now_s)]):
        some = trails[nameless]
        own, theirs = predict_boxes(some, now_s)[:, None], predict_boxes(named, now_s)
        is_on = (share_inside(own, theirs) > _INSIDE_SHARE) & (some["object_id"] == 0)[:, None]
        is_hidden = (is_on | (iou(own, theirs) > SAME_THING_IOU)) & ~is_stationary(named)
        has_its_id = (some["object_id"][:, None] == named["object_id"]) & (named["object_id"] > 0)
        nameless[nameless] = ~(is_hidden | has_its_id).any(axis=1)
    return nameless


def name_movers(
    trails: Trails, moment: Moment, classes: Classes, mover_id: int, next_id: int
) -> tuple[Trails, int]:
    """A copy in which the believed have an id, new or of a mover that was lost, and the next free id."""
    beliefs, trails["believed"] = weigh(
        measure(trails), WEIGHTS, classes.thresholds[mover_id], trails["believed"]
    )
    trails["score"] = trails["final_score"] = beliefs
    trails["class_id"][trails["object_id"] == 0] = mover_id
    if (is_seen := trails["believed"] & (trails["seen_s"] == moment.now_s)).any():
        trails["colours"][is_seen] = sample_colours(moment.image, trails["xyxy"][is_seen])
    return name_objects(trails, moment.now_s, moment.frame_wh, classes.families, next_id)
