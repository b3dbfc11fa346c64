"""A video planner's part in finding movers: their memory, their close looks, and their place in a result."""

import logging
import math
from collections import deque

import numpy as np

from tiledet.boxes import sizes
from tiledet.labels import MOVER
from tiledet.pipeline.steps import Search
from tiledet.settings import FINDABLE_PX, LEAVE_AFTER_S, MAX_ZOOM, StreamOptions
from tiledet.tiling.masks import Masks
from tiledet.tiling.packing import Crops, pack
from tiledet.tiling.plan import Plan
from tiledet.tiling.sheets import Sheet
from tiledet.video.moment import Moment
from tiledet.video.movers.objects import find_nameless, name_movers, share_ids
from tiledet.video.movers.trails import TRAIL, Trails
from tiledet.video.movers.update import Memory, advance, take_grey
from tiledet.video.scheduling.crops import crop_objects
from tiledet.video.tracking.objects import is_present
from tiledet.video.tracking.tracks import TRACK, Tracks, is_candidate, predict_boxes

log = logging.getLogger(__name__)

_LEAST_INTERVAL_S = 0.11  # so 5 to 9 frames a second are searched, much as in the clips of the fit
_MOST_INTERVAL_S = 3.0  # after longer, nothing can be linked and the ground is out of date
_MOVING_S = 0.5  # a camera that travels for less was knocked
_SHAKING_S = 3.0  # after any ego-motion, for which the ground is put in line: a few swings of a mast
_LOOK_AGAIN_S = (1.0, 8.0)  # between close looks. The wait doubles as they show nothing
_CLOSE_PX = 2 * FINDABLE_PX  # a smaller mover is enlarged towards this
_NO_TRAILS = np.zeros(0, TRAIL)


class MoverSearch:
    """Without the option, or if `classes` leaves movers out, it does nothing."""

    def __init__(self, search: Search, options: StreamOptions) -> None:
        self._class_id = search.names.index(MOVER) if options.movers else -1
        self.is_on = bool(options.movers and search.wanted[self._class_id])
        self._search, self._lost_s = search, max(options.leave_after_s, LEAVE_AFTER_S)
        self._memory: Memory | None = None
        self._has_told, self._moved_s = False, -math.inf
        self._due: Trails = _NO_TRAILS
        self._looks = deque([self._due] * 2, maxlen=2)  # for the next frames
        if options.movers and not self.is_on:
            log.warning("No movers are looked for, as the classes leave them out: add %r to those.", MOVER)
        if options.movers and options.idle_decode == "keyframes":
            log.warning("Every frame is decoded, as a mover may come and go between two key frames.")

    def begin_frame(self) -> bool:
        """Whether close looks are due. They are those of two frames ago, so that timing changes nothing."""
        self._due = self._looks.popleft() if self._looks else _NO_TRAILS
        return len(self._due) > 0

    def plan(self, now_s: float, plan: Plan, room: float) -> list[Sheet]:
        """One sheet of close looks at most."""
        if not len(due := self._due) or room < 1:
            return []
        expected = predict_boxes(due, now_s)
        zooms = np.minimum(_CLOSE_PX / sizes(expected).max(axis=1), MAX_ZOOM) / plan.levels[-1].scale
        xyxy, scales = crop_objects(expected, due["xyxy"], plan, np.maximum(zooms, 1))
        return pack(
            Crops(xyxy, scales, due["score"], np.zeros(len(due), bool)), plan.frame_wh, plan.sheet_wh, 1
        )

    def update(self, tracks: Tracks, moment: Moment, masks: Masks, source: str) -> Tracks:
        """Take in a frame. Gives the tracks, in which a newly named mover has the id that it had."""
        if not self.is_on:
            return tracks
        memory, now_s, frame_wh = self._memory, moment.now_s, moment.frame_wh
        self._moved_s = self._moved_s if moment.motion.camera is None else now_s
        if moment.motion.travel_s > min(_MOVING_S, now_s / 2):
            self._memory = None
            if not self._has_told:
                self._has_told = True
                log.warning("%s moves. Movers are found only while the camera stands still.", source)
        elif memory is None or memory.frame_wh != frame_wh or now_s - memory.now_s > _MOST_INTERVAL_S:
            self._memory = Memory.start(take_grey(moment), frame_wh, now_s)
        elif now_s - memory.now_s >= _LEAST_INTERVAL_S:
            # Also those that are not believed yet, or a walker's shadow would be reported before the walker.
            named = tracks[is_candidate(tracks, self._search.classes) & is_present(tracks, now_s)]
            is_shaking = now_s - self._moved_s < _SHAKING_S
            self._memory = advance(memory, take_grey(moment), now_s, named, masks, self._lost_s, is_shaking)
        return share_ids(self._memory.trails, tracks, now_s) if self._memory else tracks

    def join(self, tracks: Tracks, moment: Moment, next_id: int) -> tuple[Tracks, int]:
        """The tracks with the movers among them, to be reported, and the next free id."""
        self._looks.append(_NO_TRAILS)
        if self._memory is None:
            return tracks, next_id
        trails, now_s = self._memory.trails, moment.now_s
        if not (nameless := find_nameless(trails, tracks, now_s)).any():
            return tracks, next_id
        movers = trails[nameless]
        if self._memory.now_s == now_s:
            movers, next_id = name_movers(movers, moment, self._search.classes, self._class_id, next_id)
            self._looks[-1] = self._choose_close_looks(movers, now_s)
            trails[nameless] = movers
        shown = movers[movers["believed"]][list(TRACK.names or ())].astype(TRACK)
        # They go first, since a track that has lost its box may still hold the same id.
        return np.concatenate([shown, tracks], dtype=TRACK), next_id

    def _choose_close_looks(self, movers: Trails, now_s: float) -> Trails:
        """When one is due they all go, as the sheet costs the same."""
        chosen = movers["believed"] & (movers["misses"] == 0) & (movers["class_id"] == self._class_id)
        if not (movers["close_look_s"][chosen] <= now_s).any():
            return _NO_TRAILS
        movers["close_look_s"][chosen] = now_s + (now_s - movers["born_s"][chosen]).clip(*_LOOK_AGAIN_S)
        return movers[chosen]
