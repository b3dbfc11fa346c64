"""What a fixed camera learns of its places: which never keep still, and where visitors go."""

from dataclasses import dataclass, field, replace

import numpy as np

from tiledet.boxes import Flags, Floats, Ints, around, centres, iou, sizes
from tiledet.video.cells import cell_spans
from tiledet.video.moment import Moment

_HABIT_S = 10.0  # motion is averaged over this long: across the lull between two gusts
_LEAST_WATCHED = 0.2  # of that time. Until then nothing has a habit, or the first visitor would be one
_LONGEST_STEP_S = 0.5  # so that one frame of a slow camera makes no habit
_WEATHER_SHARE = 0.2  # of the time in motion. A lawn that is crossed now and then stays under it
_SURROUNDINGS = 1.5  # of a box's size, since a branch swings into places that were calm

_MOST_STEPS = 400  # the latest ones, which cover a road after some dozens of cars
_PATH_IOU = 0.3  # about the same place and size
_PATH_AGE_S = 1.0  # a younger step may be the same visitor's, and would vouch for a piece of it
_STEP = np.dtype([("time_s", float), ("family", np.intp), ("xyxy", float, 4)])


@dataclass(frozen=True, eq=False)
class Places:
    now_s: float = -np.inf
    moving: Floats = field(default_factory=lambda: np.zeros((1, 1), np.float32))  # for each cell, 0 to 1
    watched: float = 0.0  # what `moving` would be for a cell that always moved
    steps: np.ndarray = field(default_factory=lambda: np.zeros(0, _STEP))  # of visitors that went somewhere


def learn_motion(places: Places, moment: Moment) -> Places:
    gain = min(moment.now_s - places.now_s, _LONGEST_STEP_S) / _HABIT_S
    cells = moment.motion.cells
    if cells.all():  # a new scene or a jolt, which tells nothing of any one place
        return replace(places, now_s=moment.now_s)
    moving = places.moving + (cells - places.moving) * np.float32(gain)
    return Places(moment.now_s, moving, places.watched + (1 - places.watched) * gain, places.steps)


def learn_paths(places: Places, xyxy: Floats, families: Ints, times_s: Floats) -> Places:
    steps = np.zeros(len(xyxy), _STEP)
    steps["time_s"], steps["family"], steps["xyxy"] = times_s, families, xyxy
    return replace(places, steps=np.concatenate([places.steps, steps])[-_MOST_STEPS:])


def are_amid_weather(places: Places, xyxy: Floats, moment: Moment) -> Flags:
    """Which boxes lie where the picture has been moving for much of the time, as leaves and water do."""
    shape, least = places.moving.shape, _WEATHER_SHARE * max(places.watched, _LEAST_WATCHED)
    wider = around(centres(xyxy), sizes(xyxy) * _SURROUNDINGS)
    spans = cell_spans(wider, np.array(moment.frame_wh) / shape[::-1], shape).tolist()
    parts = (places.moving[y1:y2, x1:x2] for x1, y1, x2, y2 in spans)
    return np.array([part.sum() > least * part.size for part in parts], bool)


def are_on_paths(places: Places, xyxy: Floats, families: Ints, now_s: float) -> Flags:
    """Which boxes lie where an earlier visitor of their kind and size went."""
    steps = places.steps[places.steps["time_s"] < now_s - _PATH_AGE_S]
    alike = (iou(xyxy[:, None], steps["xyxy"]) > _PATH_IOU) & (families[:, None] == steps["family"])
    return alike.any(axis=1)
