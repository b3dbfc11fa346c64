"""Pictures that have nothing to do with one another: each is searched afresh, with no tracking."""

from collections.abc import Sequence

import numpy as np

from tiledet.boxes import Flags, Floats, centres
from tiledet.frames import Frame
from tiledet.pipeline.steps import Search
from tiledet.result import Result
from tiledet.tiling.masks import Masks
from tiledet.tiling.sheets import Sheet
from tiledet.tiling.sightings import Sightings


class StillPlanner:
    quiet = False  # only a camera can rest

    def __init__(self, search: Search, masks: Masks, quick: bool = False) -> None:
        self._search, self._masks, self._quick = search, masks, quick
        self._look_at: Floats | None = None

    def set_masks(self, masks: Masks) -> None:
        self._masks = masks

    def look_at(self, xyxy: Floats | None) -> None:
        self._look_at = xyxy

    def plan(self, frame: Frame, affordable: int | None = None) -> Sequence[Sheet]:
        sheets = self._masks.visible(self._search.plan(frame.size_wh)).sheets
        return [sheet for sheet in sheets if _holds_data(frame, sheet)]

    def plan_closer_look(self, frame: Frame, sightings: Sequence[Sightings]) -> Sequence[Sheet]:
        """The second round of a quick search."""
        return ()

    def finish(self, frame: Frame, sightings: Sequence[Sightings]) -> Result:
        found = self._search.merge(Sightings.joined(sightings), frame.size_wh).boxes
        found = found[self._search.keeps(found)]
        found = found[~self._masks.hide(found.xyxy, frame.size_wh) & _is_opaque(frame, found.xyxy)]
        return self._search.result(frame, sightings, found, None, np.zeros(len(found)))


FullScan = StillPlanner


def _holds_data(frame: Frame, sheet: Sheet) -> bool:
    opaque = frame.opaque
    return opaque is None or any(opaque[y1:y2, x1:x2].any() for (x1, y1, x2, y2), _ in sheet)


def _is_opaque(frame: Frame, xyxy: Floats) -> Flags:
    """Which boxes have their centre where the picture holds data."""
    if frame.opaque is None:
        return np.ones(len(xyxy), bool)
    x, y = centres(xyxy).astype(int).clip(0, np.array(frame.size_wh) - 1).T
    return frame.opaque[y, x]
