"""A video planner's part in following: the target's sheet, and what a controller reads in a result."""

from dataclasses import replace

import numpy as np

from tiledet.boxes import Floats, around, centres, sizes
from tiledet.result import Detection, Result
from tiledet.tiling.focus import plan_focus
from tiledet.tiling.plan import Plan
from tiledet.tiling.sheets import Sheet
from tiledet.video.moment import Moment
from tiledet.video.tracking.tracks import Classes, Tracks

_EGO_MOTION_S = 0.3  # the camera's motion is averaged over this long, which evens out a step's jolt


class Pursuit:
    def __init__(self) -> None:
        self.track_id: int | None = None
        self._xyxy: Floats | None = None
        self._now_s = 0.0
        self._flow: Floats = np.zeros((2, 3))  # from a place to the pixels a second that the camera moves it

    def follow(self, track_id: int | None) -> None:
        self.track_id, self._xyxy = track_id, None

    def plan(self, moment: Moment, tracks: Tracks, plan: Plan) -> list[Sheet]:
        if self._xyxy is None:
            return []
        return plan_focus(around(centres(self._xyxy), sizes(self._xyxy) + sizes(self._xyxy).max()), plan)[:1]

    def update(self, tracks: Tracks, moment: Moment, classes: Classes) -> Tracks:
        elapsed_s, self._now_s = max(moment.now_s - self._now_s, 1e-3), moment.now_s
        flow = 0 if moment.motion.camera is None else (moment.motion.camera - np.eye(2, 3)) / elapsed_s
        self._flow += (flow - self._flow) * min(elapsed_s / _EGO_MOTION_S, 1)
        return tracks

    def describe(self, result: Result, tracks: Tracks) -> Result:
        """The result with its velocities and its target."""
        if result.track_ids is None or not len(result):
            return result
        tracks = tracks[(result.track_ids[:, None] == tracks["object_id"]).argmax(axis=1)]
        velocities = tracks["velocity"] + centres(result.xyxy) @ self._flow[:, :2].T + self._flow[:, 2]
        target = find_sighted(result, self.track_id)
        if target:
            self._xyxy = np.array(target.box)
        return replace(result, velocities=velocities.astype(np.float32), target=target)


def find_sighted(result: Result, track_id: int | None) -> Detection | None:
    """The object of this id, if the model saw it on this very frame."""
    if track_id is None:
        return None
    return next((found for found in result if found.track_id == track_id and not found.age_s), None)
