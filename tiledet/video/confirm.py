"""The step between tracking and the result: which tracks are really there."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tiledet.boxes import Flags, Floats, Ints, areas, centres, iou
from tiledet.video.belief import add_evidence, choose_doubts, ease_doubts, find_pieces, to_evidence, weigh
from tiledet.video.moment import Moment
from tiledet.video.objects import name_objects
from tiledet.video.past import EVERY_S, Past, compare_with_past, remember_picture
from tiledet.video.places import Places, are_amid_weather, are_on_paths, learn_motion, learn_paths
from tiledet.video.tracks import Tracks, predict_boxes

_SAME_LIKENESS = 0.85  # scenery mostly matches its past at over 0.93, and visitors at under 0.8
_SETTLING_S = 3.0  # an unreported thing that has stood this long is compared with its own past, too
_TRAVEL_SIZES = 2.0  # from where it was first seen. A branch swings less than twice its own size
_LEFT_IOU = 0.1  # with its first box. A visitor that has left that behind shows a path
_HOME_IOU = 0.4  # with the place of a piece of scenery. Its own boxes vary less, and a passer-by's more
_JOLT_S = 0.5  # a camera that has stood, and moves for less than this, was knocked or has begun to shake


class Classes(NamedTuple):
    """For each class of the model."""

    families: Ints
    thresholds: Floats
    can_park: Flags  # vehicles stop dead where others drive, while a motionless person is mostly a post


@dataclass(frozen=True, eq=False)
class Memory:
    past: Past = field(default_factory=Past)
    places: Places = field(default_factory=Places)
    next_id: int = 1


def confirm(memory: Memory, tracks: Tracks, moment: Moment, classes: Classes) -> tuple[Memory, Tracks]:
    """The tracks with their beliefs and object ids after this frame, and what to remember for the next."""
    motion, is_resized = moment.motion, moment.stretch_xy != (1, 1)
    # Under another light all would look new. Without a past, all is judged as it is at the start.
    past = Past() if motion.new_scene or motion.travelling or is_resized else memory.past
    is_touring = motion.travelling and (motion.travel_s > _JOLT_S or not memory.places.watched)
    places = Places() if is_touring or is_resized else memory.places
    next_id = memory.next_id
    if len(tracks):
        if is_touring:
            tracks = _trust_scores(tracks, moment.now_s)
        else:
            tracks = _weigh_tracks(_look_back(tracks, past, places, moment, classes), moment, classes)
        tracks, next_id = name_objects(tracks, moment, classes.families, classes.thresholds, next_id)
    if not motion.travelling:
        past = remember_picture(past, moment)
        places = _note_visitors(learn_motion(places, moment), tracks, moment.now_s, classes.families)
    return Memory(past, places, next_id), tracks


def _trust_scores(tracks: Tracks, now_s: float) -> Tracks:
    """A moving camera has no past to compare with, so a track is believed as far as it scores.

    What the camera knew for scenery before it set off stays so.
    """
    tracks = tracks.copy()
    tracks["is_new"] = tracks["on_path"] = iou(tracks["last_xyxy"], tracks["home_xyxy"]) <= _HOME_IOU
    tracks["looks"] += tracks["looked_s"] == now_s
    tracks["evidence"] = np.where(tracks["is_new"], to_evidence(tracks["score"]), tracks["evidence"])
    tracks["belief"] = np.where(tracks["is_new"], tracks["score"], tracks["belief"])
    return tracks


def _look_back(tracks: Tracks, past: Past, places: Places, moment: Moment, classes: Classes) -> Tracks:
    """A copy that says which tracks show something new, and which a part of the scene."""
    tracks, now_s, xyxy = tracks.copy(), moment.now_s, tracks["last_xyxy"]
    born = tracks["born_s"] == now_s
    tracks["amid_weather"][born] = are_amid_weather(places, xyxy[born], moment)
    at_home = iou(xyxy, tracks["home_xyxy"]) > _HOME_IOU
    tracks["is_new"] &= ~at_home  # whatever passes in front of it, scenery is new only once it has left
    asked = np.flatnonzero((tracks["seen_s"] == now_s) & ~at_home)
    families = classes.families[tracks["class_id"][asked]]
    tracks["on_path"][asked] = are_on_paths(places, xyxy[asked], families, now_s)
    way_px = np.abs(centres(xyxy) - centres(tracks["born_xyxy"])).max(axis=1)
    has_travelled = way_px > _TRAVEL_SIZES * np.sqrt(areas(xyxy))
    for index in asked:
        track = tracks[index]
        # A reported visitor who sits down is always compared with the time before it came.
        settled_s = -np.inf if track["object_id"] and track["is_new"] else track["rest_s"] - _SETTLING_S
        until_s = max(track["born_s"], settled_s)
        if likenesses := compare_with_past(past, moment, xyxy[index], until_s):
            # One picture may hold another visitor in the same place, so two must match where there are more.
            is_old = likenesses[1 if len(likenesses) > 2 else 0] >= _SAME_LIKENESS
            # What keeps changing and goes nowhere is a branch, or the digits of the camera's clock.
            lingers = not track["object_id"] and now_s - track["born_s"] > _SETTLING_S
            may_be_weather = (track["amid_weather"] or lingers) and not (
                has_travelled[index] or track["on_path"]
            )
            track["is_new"] = not (is_old or may_be_weather)
            if is_old and now_s - past.times_s[0] >= EVERY_S:  # in less time, a slow walker matches too
                track["home_xyxy"] = xyxy[index]
    return tracks


def _weigh_tracks(tracks: Tracks, moment: Moment, classes: Classes) -> Tracks:
    xyxy, class_ids = predict_boxes(tracks, moment.now_s), tracks["class_id"]
    pieces = find_pieces(tracks, xyxy)
    has_come = tracks["is_new"] & ~pieces
    tracks = add_evidence(tracks, has_come, moment.now_s)
    doubts = choose_doubts(tracks, has_come, classes.can_park[class_ids], moment.frame_wh)
    sure = weigh(tracks["evidence"], doubts) >= classes.thresholds[class_ids]
    sure &= ~tracks["is_new"] | classes.can_park[class_ids]
    eased = ease_doubts(doubts, xyxy, classes.families[class_ids], sure)
    tracks["belief"] = weigh(tracks["evidence"], np.where(tracks["is_new"] | pieces, doubts, eased))
    # A piece that went along with its visitor would sooner or later take the visitor's box.
    return tracks[~(pieces & tracks["is_new"] & (tracks["belief"] < classes.thresholds[class_ids]))]


def _note_visitors(places: Places, tracks: Tracks, now_s: float, families: Ints) -> Places:
    """Learn where visitors go, and where they first showed."""
    tracks = tracks[tracks["believed"] & tracks["is_new"] & (tracks["seen_s"] == now_s)]
    tracks = tracks[iou(tracks["last_xyxy"], tracks["born_xyxy"]) < _LEFT_IOU]
    for box, time in (("last_xyxy", "seen_s"), ("born_xyxy", "born_s")) if len(tracks) else ():
        places = learn_paths(places, tracks[box], families[tracks["class_id"]], tracks[time])
    return places
