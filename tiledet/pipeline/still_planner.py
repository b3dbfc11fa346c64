"""Pictures that have nothing to do with one another: every tile of each, and no tracking."""

from collections.abc import Sequence

import numpy as np

from tiledet.frames import Frame
from tiledet.pipeline.steps import Search
from tiledet.result import Result
from tiledet.tiling.masks import Masks
from tiledet.tiling.sheets import Sheet, Sightings


class FullScan:
    def __init__(self, search: Search, masks: Masks) -> None:
        self._search, self._masks = search, masks

    def plan(self, frame: Frame, affordable: int | None = None) -> Sequence[Sheet]:
        return self._masks.visible(self._search.plan(frame.size_wh)).sheets

    def finish(self, frame: Frame, looks: Sequence[Sightings]) -> Result:
        found = self._search.merge(Sightings.joined(looks), frame.size_wh).boxes
        found = found[(found.scores >= self._search.threshold) & self._search.wanted[found.class_ids]]
        found = found[~self._masks.hide(found.xyxy, frame.size_wh)]
        return self._search.result(frame, looks, found, None, np.zeros(len(found)))
