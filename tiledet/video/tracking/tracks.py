"""What is known of each thing that the model has seen, and how that moves with the picture."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Flags, Floats, Ints, around, centres, doubled, sizes
from tiledet.video.appearance import BANDS, PATCH_PX
from tiledet.video.moment import Moment

LOST_MISSES = 3  # looks in vain, after which it is looked for only now and then. A model often misses two
STATIONARY_S = 1.5  # in one place, after which an object stands. A slow walker leaves its box sooner
SUITABLE_PX = 80  # an object's longer side on the sheet, beyond which more detail does not help
COAST_S = 1.0  # the farthest ahead that a speed is trusted, and the time over which an unseen mover fades
MOST_CLASS_LEAD = 3.0  # some five good sightings, so that a wrong class can still be overturned
_FIRST_LOOKS = 2  # a track gets so many at once, since one says little
_OLD_NOVELTY = 0.25  # under this, a track's pixels were there before
_SCENERY_SCORE = 0.5  # a rock mostly scores less, and a parked car, which may drive off, more

TRACK = np.dtype(
    [
        ("class_id", np.intp),
        ("class_lead", float),  # how far the votes for this class are ahead of those for others
        ("score", float),  # smoothed
        ("best_score", float),
        ("xyxy", float, 4),  # carried along with the camera
        ("placed_s", float),  # when it was last found there, by the model or by its patch
        ("velocity", float, 2),  # pixels a second, the camera's motion aside
        ("scale", float),  # of the placement that last saw it well
        ("colours", float, (BANDS, 3)),
        ("patch", np.uint8, (PATCH_PX, PATCH_PX)),  # of its last sighting
        ("patch_shift", float, 4),  # from `xyxy` to that sighting's box
        ("visible", bool),  # that patch is still in the picture
        ("changed", bool),  # the picture has changed at its place since it was seen
        ("sightings", int),
        ("seen_s", float),
        ("looks", int),
        ("looked_s", float),
        ("misses", int),  # looks in vain since it was seen
        ("missed_s", float),
        ("rest_xyxy", float, 4),
        ("rest_s", float),  # when it came to `rest_xyxy`
        ("born_xyxy", float, 4),
        ("born_s", float),
        # Evidence, which `confirming.measurements` gathers and explains.
        ("last_score", float),
        ("mean_score", float),
        ("hit_rate", float),
        ("novelty", float),
        ("fresh_score", float),
        ("travel", float),
        ("motion_rate", float),  # the share of its sightings at which the picture changed there
        ("exempt", bool),
        # The verdict. Tracking and scheduling never read it, so the weights change no sighting.
        ("final_score", float),
        ("believed", bool),
        ("object_id", np.int64),  # from when it is first believed
    ]
)
Tracks = NDArray[Any]  # of TRACK
_PLACES = ("xyxy", "rest_xyxy", "born_xyxy")


class Classes(NamedTuple):
    """For each class of the model."""

    families: Ints
    thresholds: Floats


def predict_boxes(tracks: Tracks, now_s: float) -> Floats:
    shift = tracks["velocity"] * np.minimum(now_s - tracks["placed_s"], COAST_S)[:, None]
    return tracks["xyxy"] + doubled(shift)


def is_candidate(tracks: Tracks, classes: Classes) -> Flags:
    """Which tracks have reached the threshold. Fainter ones only gather evidence, and cost no inference."""
    return tracks["best_score"] >= classes.thresholds[tracks["class_id"]]


def is_young(tracks: Tracks) -> Flags:
    return tracks["looks"] < _FIRST_LOOKS


def is_moving(tracks: Tracks) -> Flags:
    return ~is_stationary(tracks) & tracks["velocity"].any(axis=1)


def is_stationary(tracks: Tracks) -> Flags:
    return tracks["seen_s"] - tracks["rest_s"] >= STATIONARY_S


def is_calm(tracks: Tracks) -> Flags:
    """Which tracks stand still, in a place that has not changed since they were seen.

    What has new pixels must first show that it stands, since a far walker is too slow to show motion.
    """
    may_creep = (tracks["novelty"] >= _OLD_NOVELTY) & ~is_stationary(tracks)
    return ~tracks["changed"] & ~is_moving(tracks) & ~may_creep


def is_scenery(tracks: Tracks) -> Flags:
    """Which tracks are faint, and were always there or go nowhere, like a branch or a clock's digits."""
    lingers = (tracks["seen_s"] - tracks["born_s"] > 2 * STATIONARY_S) & (tracks["travel"] < 1)
    is_old = lingers | (tracks["novelty"] < _OLD_NOVELTY)
    is_faint = np.maximum(tracks["score"], tracks["mean_score"]) < _SCENERY_SCORE
    return is_old & is_faint & (tracks["looks"] > _FIRST_LOOKS)


def is_creeping(tracks: Tracks) -> Flags:
    """Which tracks have new pixels but mostly show no motion, as a far walker does."""
    is_new = (tracks["novelty"] >= _OLD_NOVELTY) & ~is_scenery(tracks)
    return is_new & (tracks["motion_rate"] < 0.5) & (tracks["misses"] < LOST_MISSES)


def need_watching(tracks: Tracks) -> Flags:
    """Which tracks are under way, or have just come."""
    is_newcomer = is_young(tracks) & (tracks["novelty"] >= _OLD_NOVELTY)
    return (is_moving(tracks) | is_newcomer) & (tracks["misses"] < LOST_MISSES) & ~is_scenery(tracks)


def follow_picture(tracks: Tracks, moment: Moment) -> Tracks:
    """The tracks where the camera's move, or a change of resolution, has put their places."""
    camera, stretch_xy = moment.motion.camera, np.array(moment.stretch_xy)
    if moment.stretch_xy != (1, 1):
        tracks = tracks.copy()
        for field in _PLACES:
            tracks[field] *= doubled(stretch_xy)
        tracks["velocity"] *= stretch_xy
        tracks["scale"] /= max(stretch_xy.max(), 1)
    elif camera is not None:
        tracks = tracks.copy()
        for field in _PLACES:
            centre_xy = centres(tracks[field]) @ camera[:, :2].T + camera[:, 2]
            tracks[field] = around(centre_xy, sizes(tracks[field]) * np.hypot(*camera[0, :2]))
    return tracks
