"""Objects that stand still: how long one may go unseen, and which new track is one that was lost.

The tracker follows an object through a short hiding. A parked one outlasts its track, over a night or a
restart, because it can be known by its place.
"""

from collections.abc import Sequence

import numpy as np

from tiledet.boxes import Flags, Floats, iou, share_either
from tiledet.frames import Picture
from tiledet.life.visits import Visit, name_kind
from tiledet.result import Detection
from tiledet.video.appearance import shows, shows_a_side, take_patch

SAME_PLACE_IOU = 0.4  # a still object's box trembles by less, and the car in the next bay overlaps by less
PART_SHARE = 0.9  # a box that lies this far inside another is a part of it
PATIENCE = 0.25  # of the time that a parked object stood, for which it may be out of sight
MAX_PATIENCE_S = 60.0  # long enough for a lorry to stand in front of it
MAX_HOLD_S = 86400.0  # for a thing that the model has lost, though its place looks as it did: a whole night
HOLD_RATIO = 20  # to the time that it stood: a bush that passed for a car once is soon let go
DARK_LEVEL = 24  # of 255. Below it a place's pixels are mostly the sensor's noise


def are_in_place(visits: Sequence[Visit], xyxy: Floats) -> Flags:
    """Which of these objects, now at these boxes, have not moved."""
    places = np.array([visit.place for visit in visits]).reshape(-1, 4)
    is_parked = np.array([visit.is_parked for visit in visits], bool)
    # What passes in front shrinks a parked thing's box to the part that shows, or swells it to hold both.
    is_nested = share_either(xyxy, places) > PART_SHARE
    return (iou(xyxy, places) >= SAME_PLACE_IOU) | (is_parked & is_nested)


def fills_its_place(visit: Visit) -> bool:
    """A parked thing that creeps out of sight stays within its place, which is then mostly empty ground."""
    return not visit.is_parked or bool(iou(np.array(visit.box), np.array(visit.place)) >= SAME_PLACE_IOU)


def measure_patience_s(visit: Visit, leave_after_s: float) -> float:
    """How long it may be gone before it departs."""
    return max(leave_after_s, min(PATIENCE * visit.parked_s, MAX_PATIENCE_S) * visit.is_parked)


def may_still_stand(visit: Visit, picture: Picture) -> bool:
    """Scores sink as the light changes, so for a parked thing the pixels have the last word.

    A creature's box is mostly background, which looks the same when it has gone.
    """
    if visit.is_creature or visit.unseen_s >= min(HOLD_RATIO * visit.parked_s, MAX_HOLD_S):
        return False
    return looks_as_it_did(visit, picture) or (visit.is_parked and _is_dark(visit, picture))


def looks_as_it_did(visit: Visit, picture: Picture) -> bool:
    """Whether it is parked, and its place still shows it."""
    return (patch := visit.patch) is not None and shows(picture.stored, visit.place, patch)


def reidentify(lost: Sequence[Visit], found: Detection, picture: Picture, memory_s: float) -> Visit | None:
    """The lost object that a new track really is. The tracker itself remembers one for `memory_s`."""
    alike = [
        visit
        for visit in lost
        if (visit.is_parked or visit.track_id is None) and name_kind(visit.label) == name_kind(found.label)
    ]
    if not alike:
        return None
    overlaps = iou(np.array([(visit.box, visit.place) for visit in alike]), np.array(found.box)).max(axis=1)
    visit = alike[overlaps.argmax()]
    if overlaps.max() < SAME_PLACE_IOU:
        return None
    # A thing that starts in a lost one's bay is that one, in whatever light. But people take one another's
    # places, and a tracker that remembered the thing had its reason for a new id.
    is_in_doubt = visit.track_id is not None and (visit.is_creature or visit.unseen_s < memory_s)
    if is_in_doubt and (patch := visit.patch) is not None:
        return visit if shows_a_side(picture.stored, visit.place, patch) else None
    return visit


def _is_dark(visit: Visit, picture: Picture) -> bool:
    return take_patch(picture.stored, visit.place).max() < DARK_LEVEL
