"""One video's memory: its backdrop, its schedule and its tracks."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tiledet.boxes import Flags, Floats, Size
from tiledet.frames import Frame
from tiledet.pipeline.steps import Search
from tiledet.result import Result
from tiledet.settings import StreamOptions
from tiledet.sources.rate_limit import NOMINAL_FPS
from tiledet.tiling.masks import Masks
from tiledet.tiling.sheets import Sheet, Sightings
from tiledet.video.cells import any_within, cell_spans
from tiledet.video.motion import Backdrop, Motion, grid_of, observe
from tiledet.video.schedule import ROAMING_SHEETS, Allowance, Schedule, next_sheets
from tiledet.video.tracks import (
    TRACK,
    Evidence,
    Tracks,
    carried,
    is_moving,
    predicted,
    shown,
    stretched,
    updated,
)

GAP_S = 10.0  # after an outage or a clock that was set, nothing is guessed: the whole picture is scanned


@dataclass(frozen=True, eq=False)
class _Step:
    """What the tracks must know of a frame, besides its boxes."""

    now_s: float
    motion: Motion
    frame_wh: Size
    stretch_xy: tuple[float, float]  # of a change of resolution

    def changed(self, xyxy: Floats) -> Flags:
        cells = self.motion.cells
        spans = cell_spans(xyxy, np.array(self.frame_wh) / cells.shape[::-1], cells.shape)
        return any_within(cells, spans) | (self.motion.camera is not None)


class Watch:
    """Plans frames and takes in their boxes. Planning may run a frame ahead."""

    def __init__(self, search: Search, masks: Masks, options: StreamOptions) -> None:
        self._search, self._masks, self._options = search, masks, options
        self._frame_wh: Size | None = None
        self._backdrop: Backdrop | None = None
        self._schedule: Schedule
        self._source_s = math.nan
        self._now_s, self._interval_s = 0.0, 1 / NOMINAL_FPS
        self._tracks: Tracks = np.zeros(0, TRACK)
        self._next_id = 1
        self._unfinished: deque[_Step] = deque()
        self._before_last: tuple[Tracks, list[_Step]] = (self._tracks, [])

    def plan(self, frame: Frame, affordable: int | None = None) -> Sequence[Sheet]:
        elapsed_s = self._tick(frame.clock_s)
        old_wh = self._frame_wh or frame.size_wh
        if frame.size_wh != self._frame_wh:
            self._resize(frame.size_wh)
        self._backdrop, motion = observe(self._backdrop, frame.image, elapsed_s, self._open_cells)
        # A file is planned as if its last frame were still on the devices, so that timing changes nothing.
        behind = affordable is None and not self._unfinished
        tracks, steps = self._before_last if behind else (self._tracks, list(self._unfinished))
        stretch_xy = (frame.size_wh[0] / old_wh[0], frame.size_wh[1] / old_wh[1])
        self._unfinished.append(_Step(self._now_s, motion, frame.size_wh, stretch_xy))

        tiles = self._schedule.plan.sheets
        budget = self._options.budget
        if self._options.every_tile or len(tiles) <= 1:
            return tiles
        for step in (*steps, self._unfinished[-1]):
            tracks = _followed(tracks, step)
        # Other classes are followed only while they move, so that a road's traffic is not muted as noise.
        wanted = self._search.wanted[tracks["class_id"]]
        if not wanted.all():
            tracks = tracks[wanted | (is_moving(tracks) & (motion.camera is None))]
        allowance = Allowance(
            budget or affordable or len(tiles), budget or ROAMING_SHEETS, self._options.sweep_s
        )
        self._schedule, sheets = next_sheets(self._schedule, motion, tracks, self._now_s, allowance)
        return sheets

    def finish(self, frame: Frame, looks: Sequence[Sightings]) -> Result:
        step, search, frame_wh = self._unfinished.popleft(), self._search, frame.size_wh
        self._before_last = (self._tracks, [step])
        sightings = Sightings.joined(looks)
        seen = search.merge(sightings, frame_wh)
        if self._masks:
            seen = seen[~self._masks.hide(seen.boxes.xyxy, frame_wh)]
        evidence = Evidence(step.now_s, frame.image, seen, sightings.regions, sightings.scales, step.changed)
        tracks = updated(_followed(self._tracks, step), evidence, search.kin, search.threshold, self._next_id)
        self._tracks = (
            tracks[~self._masks.hide(predicted(tracks, step.now_s), frame_wh)] if self._masks else tracks
        )
        self._next_id = max(self._next_id, int(tracks["id"].max(initial=0)) + 1)
        found, ids, ages_s = shown(self._tracks, step.now_s, frame_wh, search.threshold)
        wanted = search.wanted[found.class_ids]
        return search.result(frame, looks, found[wanted], ids[wanted], ages_s[wanted])

    def _tick(self, source_s: float) -> float:
        """Keep a clock that goes steadily forward, whatever the source's does."""
        elapsed_s, self._source_s = source_s - self._source_s, source_s
        if 0 < elapsed_s <= GAP_S:
            self._interval_s = min(elapsed_s, 1.0)
        else:
            if elapsed_s > GAP_S:
                self._schedule = self._schedule.owing_a_scan()
            elapsed_s = self._interval_s
        self._now_s += elapsed_s
        return elapsed_s

    def _resize(self, frame_wh: Size) -> None:
        self._frame_wh, self._backdrop = frame_wh, None
        self._open_cells = self._masks.open_ground(grid_of(frame_wh))
        plan = self._masks.visible(self._search.plan(frame_wh))
        self._schedule = Schedule.start(plan, self._open_cells.shape, self._now_s)


def _followed(tracks: Tracks, step: _Step) -> Tracks:
    if step.stretch_xy != (1, 1):
        return stretched(tracks, np.array(step.stretch_xy))
    return tracks if step.motion.camera is None else carried(tracks, step.motion.camera)
