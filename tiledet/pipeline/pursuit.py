"""A video planner's part in following: the target's sheet, its id, and what a controller reads."""

from dataclasses import replace

import numpy as np

from tiledet.boxes import Boxes, Floats, centres, iou
from tiledet.pipeline.clock import GAP_S
from tiledet.result import Detection, Result
from tiledet.tiling.focus import plan_focus
from tiledet.tiling.plan import Plan
from tiledet.tiling.sheets import Sheet
from tiledet.video.appearance import describe_looks, shows
from tiledet.video.following.figures import Figures, move_figures, start_figures, stretch_figures
from tiledet.video.following.identity import UNBROKEN_S, identify
from tiledet.video.following.search import choose_region, surround
from tiledet.video.moment import Moment
from tiledet.video.tracking.pairing import are_parts
from tiledet.video.tracking.tracks import Classes, Tracks, predict_boxes

_EGO_MOTION_S = 0.3  # the camera's motion is averaged over this long, which evens out a step's jolt
_EGO_DOUBT = 0.1  # of the camera's move: near things shift more than the far ones by which it is measured
_NEW_SCENE_DOUBT = 0.25  # of the frame's width, when all has changed, as in a turn too fast to measure
_LEAST_SHARE = 0.6  # of the threshold. Fainter boxes are mostly parts and ghosts
_MOST_SIGHTINGS = 60  # the nearest to the target, which bounds the work in a crowd
_OWN_IOU = 0.4  # of a sighting with the track that it has just moved
_COAST_S = 0.3  # for which the target's pixels stand in for a sighting, so that one miss stops no robot


class Pursuit:
    """One thread calls `follow`, and then `plan`, `update` and `describe` for each frame."""

    def __init__(self) -> None:
        self.track_id: int | None = None
        self._figures: Figures | None = None  # from the target's first sighting on
        self._family, self._turn, self._now_s, self._in_view = 0, 0, 0.0, False
        self._flow: Floats = np.zeros((2, 3))  # from a place to the pixels a second that the camera moves it

    def follow(self, track_id: int | None) -> None:
        self.track_id, self._figures, self._in_view = track_id, None, False

    def note_outage(self) -> None:
        """The tracker's clock passes over it, but anybody may have taken the target's place."""
        if self._figures is not None:
            self._figures["seen_s"] -= GAP_S
            self._figures["born_s"] -= GAP_S

    def plan(self, moment: Moment, tracks: Tracks, plan: Plan) -> list[Sheet]:
        if self._figures is not None:
            figures, self._turn = _follow_picture(self._figures, moment), self._turn + 1
            region = choose_region(figures, moment.now_s, self._turn, moment.frame_wh, min(plan.sheet_wh))
        elif self.track_id and len(chosen := tracks[tracks["object_id"] == self.track_id]):
            region = surround(predict_boxes(chosen, moment.now_s)[0])
        else:
            return []
        return plan_focus(region, plan)[:1]

    def update(self, tracks: Tracks, seen: Boxes, moment: Moment, classes: Classes) -> Tracks:
        """The tracks, of which the target's has the followed id, whatever the tracker made of it."""
        before_s, self._now_s = self._now_s, moment.now_s
        elapsed_s = max(moment.now_s - before_s, 1e-3)
        flow = 0 if moment.motion.camera is None else (moment.motion.camera - np.eye(2, 3)) / elapsed_s
        self._flow += (flow - self._flow) * min(elapsed_s / _EGO_MOTION_S, 1)
        if not self.track_id:
            return tracks
        if self._figures is None:
            self._figures = self._meet_target(tracks, seen, moment, classes)
        else:
            figures = _follow_picture(self._figures, moment)
            new = self._start_figures(seen, figures["xyxy"][0], moment, classes)
            self._figures = identify(figures, new, moment.now_s, before_s)
        return tracks if self._figures is None else self._name_target(tracks, self._figures, moment, classes)

    def describe(self, result: Result, tracks: Tracks) -> Result:
        """The result with its velocities and its target."""
        if result.track_ids is None or not len(result):
            return result
        own = tracks["velocity"][(result.track_ids[:, None] == tracks["object_id"]).argmax(axis=1)]
        velocities = own + centres(result.xyxy) @ self._flow[:, :2].T + self._flow[:, 2]
        # Until its look is known the tracker's word must do, as it always must for a mover.
        most_age_s = 0 if self._figures is None else _COAST_S if self._in_view else -1
        target = find_object(result, self.track_id, most_age_s)
        return replace(result, velocities=velocities.astype(np.float32), target=target)

    def _meet_target(self, tracks: Tracks, seen: Boxes, moment: Moment, classes: Classes) -> Figures | None:
        chosen = tracks[(tracks["object_id"] == self.track_id) & (tracks["seen_s"] == moment.now_s)]
        if not len(chosen):
            return None
        self._family = classes.families[chosen["class_id"][0]]
        new = self._start_figures(seen, chosen["xyxy"][0], moment, classes)
        overlaps = iou(new["xyxy"], chosen["xyxy"])
        return new[np.argsort(-overlaps)] if overlaps.max(initial=0) > _OWN_IOU else None

    def _start_figures(self, seen: Boxes, near_xyxy: Floats, moment: Moment, classes: Classes) -> Figures:
        is_kin = classes.families[seen.class_ids] == self._family
        seen = seen[is_kin & (seen.scores >= _LEAST_SHARE * classes.thresholds[seen.class_ids])]
        xyxy = seen.xyxy[~are_parts(seen, seen, classes.families)]
        xyxy = xyxy[np.argsort(np.hypot(*(centres(xyxy) - centres(near_xyxy)).T))[:_MOST_SIGHTINGS]]
        return start_figures(xyxy, describe_looks(moment.image, xyxy), moment.now_s, moment.frame_wh)

    def _name_target(self, tracks: Tracks, figures: Figures, moment: Moment, classes: Classes) -> Tracks:
        tracks, seen_s = tracks.copy(), figures["seen_s"][0]
        holds_id, is_seen = tracks["object_id"] == self.track_id, tracks["seen_s"] == self._now_s
        if seen_s < self._now_s:
            coasting = tracks[holds_id & tracks["visible"] & (tracks["seen_s"] == seen_s)]
            self._in_view &= self._now_s - seen_s <= _COAST_S and _looks_the_same(coasting, moment)
            if self._now_s - seen_s > UNBROKEN_S:  # whoever the tracker has found instead gets a new id
                tracks["object_id"][holds_id & is_seen] = 0
            return tracks
        is_kin = classes.families[tracks["class_id"]] == self._family
        overlaps = iou(tracks["xyxy"], figures["xyxy"][0]) * (is_seen & is_kin)
        self._in_view = bool(overlaps.max(initial=0) > _OWN_IOU)
        if self._in_view:
            tracks["object_id"][holds_id] = 0
            tracks["object_id"][overlaps.argmax()], tracks["believed"][overlaps.argmax()] = (
                self.track_id,
                True,
            )
        return tracks


def find_object(result: Result, track_id: int | None, most_age_s: float = 0) -> Detection | None:
    if track_id is None:
        return None
    return next((found for found in result if found.track_id == track_id and found.age_s <= most_age_s), None)


def _looks_the_same(tracks: Tracks, moment: Moment) -> bool:
    """The tracker follows a mover's patch on less, which would now and then steer a robot at a bystander."""
    boxes = moment.to_grey(tracks["xyxy"] + tracks["patch_shift"])
    return any(shows(moment.grey, box, patch) for box, patch in zip(boxes, tracks["patch"], strict=True))


def _follow_picture(figures: Figures, moment: Moment) -> Figures:
    """Only the camera's turn counts: as it drives on, the background grows but a person ahead does not."""
    if moment.stretch_xy != (1, 1):
        return stretch_figures(figures, np.array(moment.stretch_xy))
    if moment.motion.camera is not None:
        middle_xy = np.divide(moment.frame_wh, 2)
        shift_xy = moment.motion.camera @ (*middle_xy, 1) - middle_xy
        return move_figures(figures, shift_xy, _EGO_DOUBT * float(np.hypot(*shift_xy)))
    if moment.motion.new_scene:
        return move_figures(figures, np.zeros(2), _NEW_SCENE_DOUBT * moment.frame_wh[0])
    return figures
