"""Pictures that have nothing to do with one another: each is searched afresh, with no tracking."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tiledet.boxes import Boxes, Flags, Floats, centres
from tiledet.frames import Frame
from tiledet.pipeline.steps import Search
from tiledet.result import Result
from tiledet.tiling.closer_look import SIGN_SCORE, plan_closer_look
from tiledet.tiling.focus import plan_focus
from tiledet.tiling.masks import Masks
from tiledet.tiling.plan import Plan
from tiledet.tiling.sheets import Sheet
from tiledet.tiling.sightings import Sightings


class StillPlanner:
    """A picture takes two rounds, `plan` and `plan_closer_look`. Their sheets are decoded by `search`."""

    def __init__(self, search: Search, masks: Masks, quick: bool = False) -> None:
        self.search = replace(search, faintest_score=SIGN_SCORE) if quick else search
        self._masks, self._quick = masks, quick
        self._focus: Floats | None = None

    def set_masks(self, masks: Masks) -> None:
        self._masks = masks

    def look_at(self, xyxy: Floats | None) -> None:
        self._focus = xyxy

    def plan(self, frame: Frame, affordable: int | None = None) -> Sequence[Sheet]:
        plan = self._plan_open_ground(frame)
        levels = plan.levels[:-1] if self._is_quick(plan) else plan.levels
        focus = [] if self._focus is None else plan_focus(self._focus, plan)
        return [*focus, *(sheet for level in levels for sheet in level.sheets)]

    def plan_closer_look(self, frame: Frame, sightings: Sequence[Sightings]) -> Sequence[Sheet]:
        """Nothing, unless the search is quick."""
        if not self._is_quick(self.search.plan(frame.size_wh)):
            return ()
        glimpses, families = Boxes.joined([each.boxes for each in sightings]), self.search.families
        # From afar, a truck may well be taken for a car.
        glimpses = glimpses[np.isin(families[glimpses.class_ids], families[self.search.wanted])]
        return plan_closer_look(self._keep_on_open_ground(frame, glimpses), self._plan_open_ground(frame))

    def finish(self, frame: Frame, sightings: Sequence[Sightings]) -> Result:
        found = self.search.merge(Sightings.joined(sightings), frame.size_wh).boxes
        found = self._keep_on_open_ground(frame, found[self.search.keeps(found)])
        return self.search.result(frame, sightings, found, None, np.zeros(len(found)))

    def _is_quick(self, plan: Plan) -> bool:
        return self._quick and len(plan.levels) > 1

    def _keep_on_open_ground(self, frame: Frame, found: Boxes) -> Boxes:
        return found[~self._masks.hide(found.xyxy, frame.size_wh) & _is_opaque(frame, found.xyxy)]

    def _plan_open_ground(self, frame: Frame) -> Plan:
        """The plan without the tiles that are masked or hold no data."""
        plan = self._masks.visible(self.search.plan(frame.size_wh))
        levels = (
            replace(level, sheets=tuple(sheet for sheet in level.sheets if _holds_data(frame, sheet)))
            for level in plan.levels
        )
        return replace(plan, levels=tuple(levels))


def _holds_data(frame: Frame, sheet: Sheet) -> bool:
    opaque = frame.opaque
    return opaque is None or any(opaque[y1:y2, x1:x2].any() for (x1, y1, x2, y2), _ in sheet)


def _is_opaque(frame: Frame, xyxy: Floats) -> Flags:
    """Which boxes have their centre where the picture holds data."""
    if frame.opaque is None:
        return np.ones(len(xyxy), bool)
    x, y = centres(xyxy).astype(int).clip(0, np.array(frame.size_wh) - 1).T
    return frame.opaque[y, x]
