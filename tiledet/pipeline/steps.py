"""What is looked for and how: the steps from a frame to a result that need no device."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Boxes, Flags, Floats, Ints, Size
from tiledet.frames import Frame, Image
from tiledet.labels import UNUSED, select_classes
from tiledet.model.loading import Model
from tiledet.result import Result
from tiledet.settings import KEEP_SHARE, check_threshold
from tiledet.tiling.merge import check_method, kin_of, merge
from tiledet.tiling.plan import Plan, Tiling, plan_tiles
from tiledet.tiling.seam_merge import FLOOR, Seen
from tiledet.tiling.sheets import Sheet, Sightings, compose, locate

_LEAST_SCORE = 0.005  # below this, every cell of every tile is a candidate


@dataclass(frozen=True, eq=False)
class Search:
    model: Model
    tiling: Tiling
    method: str
    threshold: float
    wanted: Flags  # for each class

    @staticmethod
    def of(
        model: Model, tiling: Tiling, method: str, threshold: float, classes: Iterable[str] | None
    ) -> "Search":
        check_method(method)
        wanted = np.array([name != UNUSED for name in model.names])
        return Search(model, tiling, method, 0, wanted).narrowed(check_threshold(threshold), classes)

    def narrowed(self, threshold: float | None, classes: Iterable[str] | None) -> "Search":
        """The same with another threshold or other classes."""
        search = self if threshold is None else replace(self, threshold=check_threshold(threshold))
        if classes is None:
            return search
        chosen = select_classes(self.model.names, classes)
        return replace(search, wanted=np.isin(np.arange(len(self.wanted)), list(chosen)))

    @cached_property
    def kin(self) -> Ints:
        return kin_of(self.model.names)

    def plan(self, frame_wh: Size) -> Plan:
        return plan_tiles(frame_wh, self.model.size_wh, self.tiling)

    def prepare(self, image: Image, sheet: Sheet) -> NDArray[Any]:
        return self.model.encode(compose(image, sheet, self.model.size_wh))

    def decode(self, outputs: Sequence[NDArray[Any]], sheet: Sheet) -> Sightings:
        least_score = min(max(self.threshold * KEEP_SHARE, _LEAST_SCORE), FLOOR)
        return locate(self.model.decode(outputs, least_score), sheet)

    def merge(self, sightings: Sightings, frame_wh: Size) -> Seen:
        """Of all classes: with the wanted ones alone, a car would pass as the truck that it resembles."""
        return merge(sightings, frame_wh, self.kin, self.method)

    def result(
        self, frame: Frame, looks: Sequence[Sightings], found: Boxes, track_ids: Ints | None, ages_s: Floats
    ) -> Result:
        return Result(
            source=frame.source,
            frame=frame.index,
            timestamp=frame.timestamp,
            width=frame.size_wh[0],
            height=frame.size_wh[1],
            inferences=len(looks),
            xyxy=found.xyxy.astype(np.float32),
            scores=found.scores.astype(np.float32),
            class_ids=found.class_ids,
            track_ids=track_ids,
            ages_s=ages_s,
            names=self.model.names,
            regions=np.concatenate([np.zeros((0, 4), np.float32), *(look.regions for look in looks)]),
        )
