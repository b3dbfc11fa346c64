"""How far a track is to be believed: its evidence against the doubt that its place deserves.

A score s is evidence of -log(1 - s), and belief is odds / (odds + doubt). So with a doubt of 1, one
sighting is believed as far as it scores.
"""

import numpy as np

from tiledet.boxes import Flags, Floats, Ints, Size, areas, iou, share_inside, sizes, touching
from tiledet.video.tracks import Tracks

# Each look at something that has come is fresh evidence. What was always there shows the model the same
# pixels again, so its looks are averaged, and a rock gains nothing by being looked at for ever.
_KEPT_SHARE = 0.67  # of the evidence, at each look. It then settles at three sightings' worth
_AVERAGED_LOOKS = 8  # fewer let a lucky run confirm a rock; more are slow to give up on what has gone
_BEST_SCORE = 0.99  # some models give 1, which would be endless evidence

# The doubts, with the score that overcomes each at a threshold of 0.3.
_PATH_DOUBT = 1.0  # 0.3: new, where visitors of its kind are known to pass
_NEW_DOUBT = 2.0  # 0.46 once, or 0.3 twice. Insects and glints give one weak sighting
_STILL_DOUBT = 3.5  # 0.6. Scenery that fools a model scores mostly 0.3 to 0.5
_FIRST_LOOK_DOUBT = 5.0  # 0.68: still, and seen in one way only
_PARKED_SHARE = 0.65  # of those two, for a vehicle: 0.5 and 0.58. Far more cars than people stand still
_WHOLE_FRAME_DOUBT = 4.0  # times as much for a box that fills the frame: models take a room for a train

# A weak car in a car park is a car. Each sure object of its kind and size takes some doubt away.
_COMPANY_TO_HALVE = 2.0
_LEAST_DOUBT = 0.7  # far things in a crowd never score high, and under 1 makes up for looks that miss them
_STRANGER_WEIGHT = 0.1  # of another kind. Only dozens count: then the model sees well at this size
_COMPANY_SIZE_RATIO = 2.5  # as between the near and far end of a street

_PIECE_SHARE = 0.5  # of either box inside the other. Two people side by side share less
_OTHER_NAME_IOU = 0.4  # a box of another class that fits a visitor this well is that visitor, misnamed


def to_evidence(scores: Floats) -> Floats:
    return -np.log1p(-np.minimum(scores, _BEST_SCORE))


def add_evidence(tracks: Tracks, has_come: Flags, now_s: float) -> Tracks:
    """A copy with this frame's looks counted. A look in vain is a score of 0."""
    tracks, looked = tracks.copy(), tracks["looked_s"] == now_s
    weight = to_evidence(tracks["last_score"]) * (tracks["seen_s"] == now_s)
    tracks["looks"] += looked
    evidence = tracks["evidence"]
    averaged = evidence + (weight - evidence) / tracks["looks"].clip(1, _AVERAGED_LOOKS)
    tracks["evidence"] = np.where(
        looked, np.where(has_come, _KEPT_SHARE * evidence + weight, averaged), evidence
    )
    return tracks


def find_pieces(tracks: Tracks, xyxy: Floats) -> Flags:
    """Which unreported tracks owe their new pixels to a better visitor: its wheel, or the bush behind it."""
    weak, strong = touching(xyxy, xyxy)
    visitors = tracks["believed"] & tracks["is_new"] & (tracks["misses"] <= 1)
    overlap = np.maximum(share_inside(xyxy[weak], xyxy[strong]), share_inside(xyxy[strong], xyxy[weak]))
    is_poorer = tracks["score"][strong] > tracks["last_score"][weak]
    is_misnamed = (tracks["class_id"][strong] != tracks["class_id"][weak]) & (
        iou(xyxy[weak], xyxy[strong]) > _OTHER_NAME_IOU
    )
    explained = (
        (tracks["object_id"][weak] == 0)
        & visitors[strong]
        & (overlap > _PIECE_SHARE)
        & (is_poorer | is_misnamed)
    )
    return np.bincount(weak[explained], minlength=len(tracks)) > 0


def choose_doubts(tracks: Tracks, has_come: Flags, can_park: Flags, frame_wh: Size) -> Floats:
    if_new = np.where(tracks["on_path"], _PATH_DOUBT, _NEW_DOUBT)
    if_still = np.where(tracks["looks"] > 1, _STILL_DOUBT, _FIRST_LOOK_DOUBT) * np.where(
        can_park, _PARKED_SHARE, 1
    )
    filled = areas(tracks["last_xyxy"]) / (frame_wh[0] * frame_wh[1])
    return np.where(has_come, if_new, if_still) * (1 + (_WHOLE_FRAME_DOUBT - 1) * filled**2)


def ease_doubts(doubts: Floats, xyxy: Floats, families: Ints, sure: Flags) -> Floats:
    """The doubts of still things that have these `sure` ones for company."""
    size = np.log(sizes(xyxy).max(axis=1).clip(1))
    alike = np.abs(size[:, None] - size[sure]) < np.log(_COMPANY_SIZE_RATIO)
    company = (alike * np.where(families[:, None] == families[sure], 1, _STRANGER_WEIGHT)).sum(axis=1) - sure
    return np.maximum(doubts / (1 + company / _COMPANY_TO_HALVE), _LEAST_DOUBT)


def weigh(evidence: Floats, doubts: Floats) -> Floats:
    odds = np.expm1(evidence)
    return odds / (odds + doubts)
