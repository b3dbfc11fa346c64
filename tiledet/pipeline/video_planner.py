"""One video's memory: its background, its schedule and its tracks."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from tiledet.boxes import Floats, Size
from tiledet.frames import Frame
from tiledet.pipeline.steps import Search
from tiledet.result import Result
from tiledet.settings import StreamOptions
from tiledet.sources.rate_limit import NOMINAL_FPS
from tiledet.tiling.masks import Masks
from tiledet.tiling.sheets import Sheet
from tiledet.tiling.sightings import Sightings
from tiledet.video.focus import plan_focus
from tiledet.video.moment import Moment
from tiledet.video.motion import Background, find_motion, grid_of
from tiledet.video.schedule import MOVING_CAMERA_SHEETS, Allowance, Schedule, choose_sheets, is_quiet
from tiledet.video.tracks import (
    TRACK,
    Tracks,
    follow_picture,
    is_moving,
    predict_boxes,
    report_tracks,
    update_tracks,
)

GAP_S = 10.0  # after an outage or a clock that was set, nothing is guessed: the whole picture is scanned


class VideoPlanner:
    """Plans frames and takes in their boxes. Planning may run a frame ahead.

    One thread calls `plan` and `finish`. Any thread may call `set_masks` and `look_at`.
    """

    def __init__(self, search: Search, masks: Masks, options: StreamOptions) -> None:
        self.quiet = False  # nothing moves and nothing is in doubt, so the source may rest
        self._search, self._masks, self._options = search, masks, options
        self._focus: Floats | None = None
        self._focus_turn = 0
        self._planned_for: tuple[Size, Masks] | None = None
        self._background: Background | None = None
        self._schedule: Schedule
        self._source_s = math.nan
        self._now_s, self._interval_s = 0.0, 1 / NOMINAL_FPS
        self._tracks: Tracks = np.zeros(0, TRACK)
        self._next_id = 1
        self._unfinished: deque[Moment] = deque()
        self._before_last: tuple[Tracks, list[Moment]] = (self._tracks, [])

    def set_masks(self, masks: Masks) -> None:
        self._masks, self.quiet = masks, False

    def look_at(self, xyxy: Sequence[float] | Floats | None) -> None:
        self._focus, self.quiet = None if xyxy is None else np.array(xyxy, float), False

    def plan(self, frame: Frame, affordable: int | None = None) -> Sequence[Sheet]:
        # A file is planned as if its last frame were still on the devices, so that timing changes nothing.
        behind = affordable is None and not self._unfinished
        tracks, moments = self._before_last if behind else (self._tracks, list(self._unfinished))
        if self._planned_for is None:
            affordable = None  # the first result tells of the whole picture, however long that takes
        moment = self._observe(frame)
        self._unfinished.append(moment)

        tiles, budget, focus = self._schedule.plan.sheets, self._options.budget, self._focus
        room = budget or affordable or math.inf
        first = [] if focus is None else self._choose_focus_sheets(focus, room)
        if self._options.every_tile or len(tiles) <= 1:
            return [*first, *tiles] if self._options.every_tile or len(first) < room else first
        for each in (*moments, moment):
            tracks = follow_picture(tracks, each)
        # Other classes are followed only while they move, so that a road's traffic is not taken for weather.
        wanted = self._search.wanted[tracks["class_id"]]
        if not wanted.all():
            tracks = tracks[wanted | (is_moving(tracks) & (moment.motion.camera is None))]
        most_sheets = int(min(room - len(first), len(tiles)))
        allowance = Allowance(most_sheets, budget or MOVING_CAMERA_SHEETS, self._options.sweep_s)
        self._schedule, sheets = choose_sheets(self._schedule, moment.motion, tracks, self._now_s, allowance)
        self.quiet = focus is None and is_quiet(self._schedule, moment.motion, tracks)
        return [*first, *sheets]

    def finish(self, frame: Frame, looks: Sequence[Sightings]) -> Result:
        moment, search, masks = self._unfinished.popleft(), self._search, self._masks
        self._before_last = (self._tracks, [moment])
        seen = search.merge(Sightings.joined(looks), frame.size_wh)
        if masks:
            seen = seen[~masks.hide(seen.boxes.xyxy, frame.size_wh)]
        tracks = follow_picture(self._tracks, moment)
        tracks = update_tracks(tracks, seen, moment, search.families, search.thresholds, self._next_id)
        self._next_id = max(self._next_id, int(tracks["id"].max(initial=0)) + 1)
        if masks:
            tracks = tracks[~masks.hide(predict_boxes(tracks, moment.now_s), frame.size_wh)]
        self._tracks = tracks
        found, ids, ages_s = report_tracks(tracks, moment.now_s, frame.size_wh, search.thresholds)
        kept = search.keeps(found)
        return search.result(frame, looks, found[kept], ids[kept], ages_s[kept])

    def _observe(self, frame: Frame) -> Moment:
        elapsed_s, masks = self._tick(frame.clock_s), self._masks
        old_wh, old_masks = self._planned_for or (frame.size_wh, None)
        if frame.size_wh != old_wh or masks is not old_masks:
            self._planned_for, self._background = (frame.size_wh, masks), None
            self._open_cells = masks.open_ground(grid_of(frame.size_wh))
            plan = masks.visible(self._search.plan(frame.size_wh))
            self._schedule = Schedule.start(plan, self._open_cells.shape, self._now_s)
        self._background, motion = find_motion(self._background, frame.image, elapsed_s, self._open_cells)
        stretch_xy = (frame.size_wh[0] / old_wh[0], frame.size_wh[1] / old_wh[1])
        return Moment(self._now_s, frame.image, motion, stretch_xy)

    def _tick(self, source_s: float) -> float:
        """Keep a clock that goes steadily forward, whatever the source's does."""
        elapsed_s, self._source_s = source_s - self._source_s, source_s
        if 0 < elapsed_s <= GAP_S:
            self._interval_s = min(elapsed_s, 1.0)
        else:
            if elapsed_s > GAP_S:
                self._schedule = self._schedule.with_full_scan()
            elapsed_s = self._interval_s
        self._now_s += elapsed_s
        return elapsed_s

    def _choose_focus_sheets(self, focus: Floats, room: float) -> list[Sheet]:
        """If the rectangle needs more sheets than there is room for, they take turns."""
        sheets = plan_focus(focus, self._schedule.plan)
        if len(sheets) <= room:
            return sheets
        first, self._focus_turn = self._focus_turn, self._focus_turn + int(room)
        return [sheets[turn % len(sheets)] for turn in range(first, self._focus_turn)]
