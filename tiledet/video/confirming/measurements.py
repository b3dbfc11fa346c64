"""What speaks for or against a track. Each measurement is a number, whose worth `weighing` knows."""

import numpy as np

from tiledet.boxes import Floats, Ints, areas, centres, iou, touching
from tiledet.settings import THRESHOLD
from tiledet.video.confirming.past import Past, measure_novelty
from tiledet.video.moment import Moment
from tiledet.video.tracking.tracks import Classes, Tracks, is_scenery, predict_boxes

# These shape the measurements; the fit decides what each is worth.
_AVERAGED_LOOKS = 8  # fewer let a lucky run confirm a rock; more are slow to give up on what has gone
_FRESH_KEPT = 0.85  # of the fresh scores' sum, at each look
_HAZE_SCORE = 0.2  # models give as much to anything that moves
_STEADY_SCORES = (0.35, 0.45)  # what stands still and keeps scoring the one is mostly false, the other real
_FIRST_LOOK_LUCK = 0.2  # how much higher than usual a thing may score once
_SURE_SCORE = 0.5
_MOST_TRAVEL, _MOST_SPEED = 3.0, 2.0  # in its own sizes, and a second. Beyond them nothing is more alive
_JOLT_S = 0.5  # a camera that has stood, and moves for less than this, was knocked or has begun to shake


def gather_evidence(tracks: Tracks, past: Past, moment: Moment) -> Tracks:
    """A copy with this frame's looks counted."""
    tracks, now_s = tracks.copy(), moment.now_s
    looked, is_seen = tracks["looked_s"] == now_s, tracks["seen_s"] == now_s
    tracks["hit_rate"] += looked * (is_seen - tracks["hit_rate"]) / tracks["looks"].clip(1, _AVERAGED_LOOKS)
    tracks["fresh_score"][looked] *= _FRESH_KEPT
    seen = tracks[is_seen]
    gain = 1 / seen["sightings"].clip(1, _AVERAGED_LOOKS)
    seen["mean_score"] += gain * (seen["last_score"] - seen["mean_score"])
    # A travelling camera has no past, so what it meets is not weighed. What it knew for scenery still is.
    is_travelling = moment.motion.travel_s > min(_JOLT_S, now_s / 2)
    if len(seen) and not is_travelling:
        novelty = np.array([measure_novelty(past, moment, each["xyxy"], each["born_s"]) for each in seen])
        seen["novelty"] += np.minimum(2 * gain, 1) * (novelty - seen["novelty"])
        seen["fresh_score"] += novelty * (seen["last_score"] - _HAZE_SCORE).clip(0) * ~is_scenery(seen)
        way_px = np.hypot(*(centres(seen["xyxy"]) - centres(seen["born_xyxy"])).T)
        seen["travel"] = np.maximum(seen["travel"], way_px / _sizes_px(seen))
    tracks[is_seen] = seen
    tracks["exempt"] = is_travelling & (tracks["exempt"] | ~is_scenery(tracks))
    return tracks


def measure(tracks: Tracks, now_s: float, classes: Classes) -> dict[str, Floats]:
    # The weights suit the default threshold. A lower one says that the scores run low, by about as much.
    allowance = (THRESHOLD - classes.thresholds[tracks["class_id"]]).clip(0)
    scores, family = (tracks["mean_score"] + allowance).clip(0.02, 0.98), classes.families[tracks["class_id"]]
    steady_scores = scores * tracks["hit_rate"] - _FIRST_LOOK_LUCK * (tracks["looks"] == 1)
    return {
        "score": np.log(scores / (1 - scores)),
        "steadiness": np.interp(steady_scores, _STEADY_SCORES, (0, 1)),  # it goes on being seen
        "fresh_score": np.log1p(2 * tracks["fresh_score"]),  # only new pixels tell the model something new
        "speed": np.log1p((np.hypot(*tracks["velocity"].T) / _sizes_px(tracks)).clip(0, _MOST_SPEED)),
        "travel": np.log1p(tracks["travel"].clip(0, _MOST_TRAVEL)),
        "company": np.log1p(_count_company(tracks, family)),
        "other_name": _overlap_other_kinds(tracks, now_s, family),
    }


def _sizes_px(tracks: Tracks) -> Floats:
    return np.sqrt(areas(tracks["xyxy"])).clip(4)


def _count_company(tracks: Tracks, family: Ints) -> Ints:
    """The sure tracks of its kind and about its size: a faint sheep in a flock is a sheep."""
    sure = (tracks["mean_score"] * tracks["hit_rate"] > _SURE_SCORE) & (tracks["misses"] <= 1)
    octaves = np.log2(_sizes_px(tracks))
    return ((np.abs(octaves[:, None] - octaves[sure]) < 1) & (family[:, None] == family[sure])).sum(1) - sure


def _overlap_other_kinds(tracks: Tracks, now_s: float, family: Ints) -> Floats:
    """Its overlap with a stronger track of another kind, of which it may be a second name."""
    xyxy, strength = predict_boxes(tracks, now_s), tracks["score"] * tracks["sightings"].clip(0, 4)
    weak, strong = touching(xyxy, xyxy)
    rivals = (
        (family[weak] != family[strong])
        & (strength[strong] > strength[weak])
        & (tracks["misses"][strong] <= 1)
    )
    overlaps = np.zeros(len(tracks))
    np.maximum.at(overlaps, weak[rivals], iou(xyxy[weak[rivals]], xyxy[strong[rivals]]))
    return overlaps
