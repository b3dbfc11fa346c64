"""What is known of each thing that the model has seen, and how that moves with the picture."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import (
    Flags,
    Floats,
    around,
    centres,
    doubled,
    sizes,
)
from tiledet.video.appearance import BANDS
from tiledet.video.moment import Moment

LOST_S = 3.0  # of looking in vain, after which an object has gone. A walker passes behind a van in less
LOST_MISSES = 3  # looks in vain, after which it is looked for only now and then. A model often misses two
REST_S = 1.5  # in one place, after which an object counts as still. A slow walker leaves its box sooner
SUITABLE_PX = 80  # an object's longer side on the sheet, beyond which more detail does not help
COAST_S = 1.0  # the farthest ahead that a speed is trusted, and the time over which an unseen mover fades


TRACK = np.dtype(
    [
        ("id", np.int64),
        ("class_id", np.intp),
        ("label_lead", float),  # how far the evidence for this class is ahead of that for others
        ("score", float),
        ("xyxy", float, 4),  # as last seen, and carried along with the camera
        ("velocity", float, 2),  # pixels a second, the camera's motion aside
        ("scale", float),  # of the placement that last saw it well
        ("colours", float, (BANDS, 3)),
        ("sightings", int),
        ("seen_s", float),
        ("looked_s", float),
        ("misses", int),  # looks in vain since it was seen
        ("missed_s", float),
        ("changed", bool),  # the picture has changed at its place since it was seen
        ("rest_xyxy", float, 4),
        ("rest_s", float),  # when it came to `rest_xyxy`
        ("born_xyxy", float, 4),
        ("born_s", float),
        ("last_xyxy", float, 4),  # the last sighting, as the model gave it
        ("last_score", float),
        # The rest stays 0 unless objects are confirmed.
        ("is_new", bool),  # its pixels were not there before
        ("amid_weather", bool),  # it first showed where the picture never keeps still
        ("on_path", bool),  # visitors like it have passed its place
        ("home_xyxy", float, 4),  # where it was found to be part of the scene
        ("looks", int),
        ("evidence", float),
        ("belief", float),
        ("believed", bool),
        ("object_id", np.int64),  # from when it is first believed
        ("object_class_id", np.intp),
    ]
)
Tracks = NDArray[Any]  # of TRACK
_PLACES = ("xyxy", "rest_xyxy", "born_xyxy", "last_xyxy", "home_xyxy")


def predict_boxes(tracks: Tracks, now_s: float) -> Floats:
    shift = tracks["velocity"] * np.minimum(now_s - tracks["seen_s"], COAST_S)[:, None]
    return tracks["xyxy"] + doubled(shift)


def is_moving(tracks: Tracks) -> Flags:
    return (tracks["seen_s"] - tracks["rest_s"] < REST_S) & tracks["velocity"].any(axis=1)


def is_calm(tracks: Tracks) -> Flags:
    """Which tracks stand still, in a place that has not changed since they were seen."""
    return ~tracks["changed"] & ~is_moving(tracks)


def is_scenery(tracks: Tracks) -> Flags:
    """Which tracks have had a second look, and are neither new nor believed."""
    return (tracks["looks"] > 1) & ~tracks["is_new"] & ~tracks["believed"]


def need_watching(tracks: Tracks) -> Flags:
    """Which tracks are under way, or wait for their second look."""
    doubtful = (tracks["looks"] == 1) & ~tracks["believed"]
    return (is_moving(tracks) | doubtful) & (tracks["misses"] < LOST_MISSES) & ~is_scenery(tracks)


def follow_picture(tracks: Tracks, moment: Moment) -> Tracks:
    """The tracks where the camera's move, or a change of resolution, has put their places."""
    if moment.stretch_xy != (1, 1):
        return _stretch(tracks, np.array(moment.stretch_xy))
    return tracks if moment.motion.camera is None else _follow_camera(tracks, moment.motion.camera)


def _follow_camera(tracks: Tracks, camera: Floats) -> Tracks:
    """A copy, moved as the picture has."""
    tracks, zoom = tracks.copy(), np.hypot(*camera[0, :2])
    for field in _PLACES:
        centre_xy = centres(tracks[field]) @ camera[:, :2].T + camera[:, 2]
        tracks[field] = around(centre_xy, sizes(tracks[field]) * zoom)
    return tracks


def _stretch(tracks: Tracks, stretch_xy: Floats) -> Tracks:
    """A copy for another resolution of the same picture."""
    tracks = tracks.copy()
    for field in _PLACES:
        tracks[field] *= doubled(stretch_xy)
    tracks["velocity"] *= stretch_xy
    tracks["scale"] /= max(stretch_xy.max(), 1)
    return tracks
