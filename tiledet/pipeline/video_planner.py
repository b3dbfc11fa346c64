"""One video's memory: its background, its schedule and its tracks."""

import math
import threading
from collections import deque
from collections.abc import Sequence

import numpy as np

from tiledet.boxes import Flags, Floats, Size, share_inside, sizes
from tiledet.frames import Frame, Image, Picture, Watcher
from tiledet.pipeline.clock import GAP_S, Clock, tick
from tiledet.pipeline.mover_search import MoverSearch
from tiledet.pipeline.pursuit import Pursuit
from tiledet.pipeline.steps import Search
from tiledet.result import Result
from tiledet.settings import LEAVE_AFTER_S, StreamOptions
from tiledet.tiling.focus import plan_focus
from tiledet.tiling.masks import Masks
from tiledet.tiling.sheets import Sheet
from tiledet.tiling.sightings import Sightings
from tiledet.video.confirming.measurements import gather_evidence
from tiledet.video.confirming.past import Past, remember_picture
from tiledet.video.confirming.weighing import WEIGHTS, confirm
from tiledet.video.moment import Moment
from tiledet.video.motion.change import (
    Background,
    Motion,
    find_motion,
    grid_of,
    is_unchanged,
    make_small_copy,
)
from tiledet.video.motion.harmless import EmptyLooks, is_news
from tiledet.video.motion.weather import Weather, remove_shake, remove_specks
from tiledet.video.scheduling.schedule import MOVING_CAMERA_SHEETS, Allowance, choose_sheets, is_quiet
from tiledet.video.scheduling.state import Schedule
from tiledet.video.tracking.objects import name_objects, report_objects
from tiledet.video.tracking.tracks import (
    TRACK,
    Tracks,
    follow_picture,
    is_candidate,
    is_moving,
    need_watching,
    predict_boxes,
)
from tiledet.video.tracking.update import update_tracks

_NEAR_SHARE = 0.25  # of a focus: 80 px on a 320 px sheet, beyond which more detail does not help
_IDLE_S = 0.5  # while nothing changes, the sweep and the tracks are attended to this often
_IDLE_SWEEP_SHARE = 0.05  # or more often, to keep a short sweep on time
_EMPTY_PLANS = 2  # on end before a frame may be idle, since planning lags a frame behind the sightings


class VideoPlanner(Watcher):
    """Plans frames and takes in their boxes. Planning may run a frame ahead.

    One thread calls `plan` and `finish`. Any thread may call `set_masks`, `look_at` and a watcher's own.
    """

    def __init__(self, search: Search, masks: Masks, options: StreamOptions) -> None:
        self.has_scanned = False
        self._search, self._masks, self._options = search, masks, options
        self._focus: Floats | None = None
        self._focus_turn = 0
        self.pursuit = Pursuit()
        self._movers = MoverSearch(search, options)
        self._planned_for: tuple[Size, Masks] | None = None
        self._background: Background | None = None
        self._schedule: Schedule
        self._clock = Clock()
        self._tracks: Tracks = np.zeros(0, TRACK)
        self._tracks_before = self._tracks  # without the last frame's sightings
        self._next_id = 1
        self._weather, self._past = Weather(), Past()
        self._unfinished: deque[Moment] = deque()
        self._observed_s, self._empty_plans = 0.0, 0  # of the frames that were not idle
        self._view: tuple[Background, Flags, EmptyLooks] | None = None  # for the source's thread
        self._planned, self._has_planned = 0, threading.Condition()

    def set_masks(self, masks: Masks) -> None:
        self._masks, self.quiet = masks, False

    def look_at(self, xyxy: Sequence[float] | Floats | None) -> None:
        self._focus, self.quiet = None if xyxy is None else np.array(xyxy, float), False

    def is_news(self, picture: Picture) -> bool:
        return (view := self._view) is None or is_news(picture, *view)

    def wait_for_frames(self, count: int, timeout_s: float) -> bool:
        with self._has_planned:
            return self._has_planned.wait_for(lambda: self._planned >= count, timeout_s)

    def plan(self, frame: Frame, affordable: int | None = None) -> Sequence[Sheet]:
        before_s = self._clock.now_s
        if frame.clock_s - self._clock.stamps_s[-1] > GAP_S and not frame.resting:
            self._schedule, self.quiet = self._schedule.with_full_scan(), False
            self.pursuit.note_outage()
        self._clock, grey = tick(self._clock, frame.clock_s, frame.resting), make_small_copy(frame.picture)
        sheets: Sequence[Sheet] = ()
        if not self._movers.begin_frame() and self._is_idle(frame, grey):
            motion = Motion(np.zeros_like(self._open_cells), is_idle=True)
            self._unfinished.append(Moment(self._clock.now_s, frame.picture, motion))
        else:
            sheets = self._choose_sheets(frame, grey, self._clock.now_s - before_s, affordable)
            self._empty_plans, looks = 0 if sheets else self._empty_plans + 1, self._schedule.empty_looks
            self._view = (self._background, self._open_cells, looks) if self._background else None
            self.harmless_share = np.count_nonzero(looks.harmless) / looks.counts.size
        with self._has_planned:
            self._planned += 1
            self._has_planned.notify_all()
        return sheets

    def _is_idle(self, frame: Frame, grey: Image) -> bool:
        idle_s = min(_IDLE_S, _IDLE_SWEEP_SHARE * self._options.sweep_s)
        return (
            self.quiet
            and self.pursuit.track_id is None
            and self._empty_plans >= _EMPTY_PLANS
            and self._clock.now_s - self._observed_s < idle_s
            and self._planned_for == (frame.size_wh, self._masks)
            and self._background is not None
            and is_unchanged(self._background, grey, self._open_cells)
        )

    def _choose_sheets(
        self, frame: Frame, grey: Image, interval_s: float, affordable: int | None
    ) -> Sequence[Sheet]:
        # A file is planned as if its last frame were still on the devices, so that timing changes nothing.
        behind = affordable is None and not self._unfinished
        tracks = self._tracks_before if behind else self._tracks
        if self._planned_for is None:
            affordable = None  # the first result tells of the whole picture, however long that takes
        moment, background = self._observe(frame, grey)
        now_s = moment.now_s
        self._unfinished.append(moment)

        tiles, budget, focus = self._schedule.plan.sheets, self._options.budget, self._focus
        room = budget or affordable or math.inf
        for each in self._unfinished:
            tracks = follow_picture(tracks, each)
        is_faint = ~is_candidate(tracks, self._search.classes)
        faint = tracks[is_faint & self._search.wanted[tracks["class_id"]]]
        tracks = tracks[~is_faint]
        first = self.pursuit.plan(moment, tracks, self._schedule.plan)
        if focus is not None and len(first) < room:
            first += self._choose_focus_sheets(focus, room - len(first), tracks)
        first += self._movers.plan(now_s, self._schedule.plan, room - len(first))
        if self._options.every_tile or len(tiles) <= 1:
            self.quiet = not first and not (moment.motion.cells.any() or need_watching(tracks).any())
            return [*first, *tiles] if self._options.every_tile or len(first) < room else first
        # Other classes are followed only while they move, so that a road's traffic is not taken for weather.
        wanted = self._search.wanted[tracks["class_id"]]
        if not wanted.all():
            tracks = tracks[wanted | (is_moving(tracks) & (not moment.motion.travelling))]
        most_sheets = int(min(room - len(first), len(tiles)))
        # A resting camera sweeps one tile for each key frame, or sweeping would cost more than resting saves.
        sweep_s = max(self._options.sweep_s, frame.resting * (len(tiles) + 1) * interval_s)
        allowance = Allowance(most_sheets, budget or MOVING_CAMERA_SHEETS, sweep_s)
        self._schedule, sheets = choose_sheets(
            self._schedule, moment.motion, background, tracks, faint, now_s, allowance
        )
        self.quiet = not first and is_quiet(self._schedule, moment.motion, tracks)
        return [*first, *sheets]

    def finish(self, frame: Frame, looks: Sequence[Sightings]) -> Result:
        moment, search = self._unfinished.popleft(), self._search
        now_s, frame_wh, self.has_scanned = moment.now_s, moment.frame_wh, True
        if moment.motion.is_idle:
            self._tracks_before = self._tracks
            self._tracks = self._movers.update(self._tracks, moment, self._masks, frame.source)
        else:
            seen = search.merge(Sightings.joined(looks), frame_wh)
            tracks = self._track(seen, moment)
            tracks = confirm(tracks, now_s, search.classes, WEIGHTS if self._options.confirm else None)
            tracks = self._movers.update(tracks, moment, self._masks, frame.source)
            tracks, self._next_id = name_objects(tracks, now_s, frame_wh, search.families, self._next_id)
            self._tracks = self.pursuit.update(tracks, seen.boxes, moment, search.classes)
        tracks, self._next_id = self._movers.join(self._tracks, moment, self._next_id)
        found, ids, ages_s = report_objects(tracks, now_s, frame_wh, search.thresholds)
        kept = search.keeps(found)
        result = search.result(frame, looks, found[kept], ids[kept], ages_s[kept])
        return self.pursuit.describe(result, tracks)

    def _track(self, seen: Sightings, moment: Moment) -> Tracks:
        """The tracks after this frame, with their evidence."""
        masks, motion, frame_wh = self._masks, moment.motion, moment.frame_wh
        if masks:
            seen = seen[~masks.hide(seen.boxes.xyxy, frame_wh)]
        self._tracks_before = follow_picture(self._tracks, moment)
        lost_s = max(self._options.leave_after_s, LEAVE_AFTER_S)
        tracks = update_tracks(self._tracks_before, seen, moment, self._search.classes, lost_s)
        if masks:
            tracks = tracks[~masks.hide(predict_boxes(tracks, moment.now_s), frame_wh)]
        # Under another light or view, all would look new. Without a past, all is judged as at the start.
        past = Past() if motion.new_scene or motion.travelling else self._past
        self._past = past if motion.travelling else remember_picture(past, moment)
        return gather_evidence(tracks, past, moment)

    def _observe(self, frame: Frame, grey: Image) -> tuple[Moment, Background]:
        elapsed_s, masks = self._clock.now_s - self._observed_s, self._masks
        self._observed_s = self._clock.now_s
        old_wh, old_masks = self._planned_for or (frame.size_wh, None)
        if frame.size_wh != old_wh or masks is not old_masks:
            self._planned_for, self._background = (frame.size_wh, masks), None
            self._open_cells = masks.open_ground(grid_of(frame.size_wh))
            plan = masks.visible(self._search.plan(frame.size_wh))
            self._schedule = Schedule.start(plan, self._open_cells, self._clock.now_s)
        before = self._background
        self._background, motion = find_motion(before, grey, frame.size_wh, elapsed_s, self._open_cells)
        if before is None:
            self._weather = Weather()
        else:
            backgrounds = (before, self._background)
            self._weather, motion = remove_shake(self._weather, motion, backgrounds, frame.size_wh, elapsed_s)
            self._weather, motion = remove_specks(self._weather, motion, elapsed_s)
        stretch_xy = (frame.size_wh[0] / old_wh[0], frame.size_wh[1] / old_wh[1])
        return Moment(self._clock.now_s, frame.picture, motion, stretch_xy), self._background

    def _choose_focus_sheets(self, focus: Floats, room: float, tracks: Tracks) -> list[Sheet]:
        """If the rectangle needs more sheets than there is room for, they take turns.

        While a near object fills it, the whole rectangle goes first on every frame: each tile cuts that.
        """
        sheets = plan_focus(focus, self._schedule.plan)
        if len(sheets) <= room:
            return sheets
        xyxy = predict_boxes(tracks, self._clock.now_s)[self._search.wanted[tracks["class_id"]]]
        is_near = sizes(xyxy).max(axis=1) >= _NEAR_SHARE * sizes(focus).max()
        kept = int((is_near & (share_inside(xyxy, focus) > 0.5)).any())
        turns = sheets[kept:]
        first, self._focus_turn = self._focus_turn, self._focus_turn + int(room) - kept
        return sheets[:kept] + [turns[turn % len(turns)] for turn in range(first, self._focus_turn)]
