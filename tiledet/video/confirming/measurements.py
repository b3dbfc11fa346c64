"""What speaks for or against a track. Each measurement is a number, whose worth `weighing` knows."""

import numpy as np

from tiledet.boxes import Floats, Ints, areas, centres, share_either, touching
from tiledet.settings import THRESHOLD
from tiledet.video.confirming.past import Past, measure_novelty
from tiledet.video.moment import Moment
from tiledet.video.tracking.tracks import (
    MOST_CLASS_LEAD,
    Classes,
    Tracks,
    is_candidate,
    is_scenery,
    predict_boxes,
)

# These shape the measurements; the fit decides what each is worth.
_AVERAGED_LOOKS = 8  # fewer let a lucky run confirm a rock; more are slow to give up on what has gone
_NOVELTY_EVERY = 3  # sightings, after those. It is the dearest measurement, and by then changes slowly
_FRESH_KEPT = 0.85  # of the fresh scores' sum, at each look
_HAZE_SCORE = 0.2  # models give as much to anything that moves
_STEADY_SCORES = (0.3, 0.4)  # what stands still and keeps scoring the one is mostly false, the other real
_FIRST_LOOK_LUCK = 0.2  # how much higher than usual a thing may score once
_MOST_LIFT = 0.08  # that earlier fresh scores add to one, so that a faint visitor reaches the threshold
_WATCHED_S = 6.0  # of a video. Before then, pixels that were there at its start may be a visitor's
_ALLOWANCE = 2.0  # so that at a threshold of 0.1, whatever is seen twice is steady
_MOST_AGE_S = 10.0  # beyond this its votes are all in, and age must not wear down what stays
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
    lifted = (seen["last_score"] + seen["fresh_score"].clip(0, _MOST_LIFT)).clip(0, THRESHOLD)
    seen["best_score"] = np.maximum(seen["best_score"], lifted)
    # A travelling camera has no past, so what it meets is not weighed. What it knew for scenery still is.
    is_travelling = moment.motion.travel_s > min(_JOLT_S, now_s / 2)
    if len(seen) and not is_travelling:
        is_due = (seen["sightings"] <= _AVERAGED_LOOKS) | (seen["sightings"] % _NOVELTY_EVERY == 0)
        novelty, due = seen["novelty"].copy(), seen[is_due]
        sighted = zip(due["xyxy"] + due["patch_shift"], due["born_s"], strict=True)
        novelty[is_due] = [measure_novelty(past, moment, xyxy, born_s) for xyxy, born_s in sighted]
        seen["novelty"] += np.minimum(2 * gain, 1) * (novelty - seen["novelty"])
        seen["fresh_score"] += novelty * (seen["last_score"] - _HAZE_SCORE).clip(0) * ~is_scenery(seen)
        seen["motion_rate"] += gain * (moment.has_changed(seen["xyxy"]) - seen["motion_rate"])
        way_px = np.hypot(*(centres(seen["xyxy"]) - centres(seen["born_xyxy"])).T)
        seen["travel"] = np.maximum(seen["travel"], way_px / _sizes_px(seen))
    tracks[is_seen] = seen
    tracks["exempt"] = is_travelling & (tracks["exempt"] | ~is_scenery(tracks))
    return tracks


def measure(tracks: Tracks, now_s: float, classes: Classes) -> dict[str, Floats]:
    # The weights suit the default threshold. A lower one says that the scores run low, and that faint counts.
    allowance = _ALLOWANCE * (THRESHOLD - classes.thresholds[tracks["class_id"]]).clip(0)
    usual = tracks["mean_score"] * tracks["hit_rate"] + allowance - _FIRST_LOOK_LUCK * (tracks["looks"] == 1)
    votes = np.minimum(tracks["class_lead"] + allowance * tracks["sightings"], MOST_CLASS_LEAD)
    steadiness = np.interp(usual, _STEADY_SCORES, (0, 1))
    oldness = (1 - tracks["novelty"]) * (1 - tracks["travel"]).clip(0) * min(now_s / _WATCHED_S, 1) ** 0.5
    return {
        "votes": np.log1p(votes),  # the scores of the sightings that agree on its class
        "steadiness": steadiness,  # it goes on being seen
        "fresh_score": np.log1p(2 * tracks["fresh_score"]),  # only new pixels tell the model something new
        "speed": np.log1p((np.hypot(*tracks["velocity"].T) / _sizes_px(tracks)).clip(0, _MOST_SPEED)),
        "age": np.log1p((now_s - tracks["born_s"]).clip(0, _MOST_AGE_S)),  # the time that all this has taken
        "company": np.log1p(_count_company(tracks, classes.families[tracks["class_id"]])),
        "scenery": oldness * (1 - steadiness),
        "overlap": _overlap_stronger(tracks, now_s, classes),
    }


def _sizes_px(tracks: Tracks) -> Floats:
    return np.sqrt(areas(tracks["xyxy"])).clip(4)


def _count_company(tracks: Tracks, family: Ints) -> Ints:
    """The sure tracks of its kind and about its size: a faint sheep in a flock is a sheep."""
    sure = (tracks["mean_score"] * tracks["hit_rate"] > _SURE_SCORE) & (tracks["misses"] <= 1)
    octaves = np.log2(_sizes_px(tracks))
    return ((np.abs(octaves[:, None] - octaves[sure]) < 1) & (family[:, None] == family[sure])).sum(1) - sure


def _overlap_stronger(tracks: Tracks, now_s: float, classes: Classes) -> Floats:
    """How far it lies in or round a stronger track, of which it may be a part or a second name."""
    xyxy, strength = predict_boxes(tracks, now_s), tracks["score"] * tracks["sightings"].clip(0, 4)
    strength_shown = strength * (is_candidate(tracks, classes) & (tracks["misses"] <= 1))
    weak, strong = touching(xyxy, xyxy)
    shared = share_either(xyxy[weak], xyxy[strong]) ** 2  # neighbours in a crowd share a little
    overlaps = np.zeros(len(tracks))
    np.maximum.at(overlaps, weak, shared * (strength[weak] < strength_shown[strong]))
    return overlaps
