"""What is looked for and how: the steps from a frame to a result that need no device."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Boxes, Flags, Floats, Ints, Size, sizes
from tiledet.errors import SettingError
from tiledet.frames import Frame, Image
from tiledet.labels import UNUSED, add_mover, select_classes
from tiledet.limits import apply_limit
from tiledet.model.loading import Model
from tiledet.result import Result
from tiledet.settings import KEEP_SHARE, THRESHOLD, Limit, Tiling
from tiledet.tiling.merge import check_method, merge, number_families
from tiledet.tiling.plan import Plan, plan_tiles
from tiledet.tiling.sheets import Sheet, compose, locate
from tiledet.tiling.sightings import FLOOR, Sightings
from tiledet.video.tracking.tracks import Classes

_LEAST_SCORE = 0.005  # below this, every cell of every tile is a candidate


@dataclass(frozen=True, eq=False)
class Search:
    model: Model
    tiling: Tiling
    method: str
    # For each class.
    names: tuple[str, ...]
    wanted: Flags
    thresholds: Floats
    min_sizes_px: Floats  # of an object's longer side
    max_sizes_px: Floats
    faintest_score: float = FLOOR  # boxes are decoded down to this, however high the thresholds

    @staticmethod
    def of(
        model: Model, tiling: Tiling, method: str, threshold: Limit | None, classes: Iterable[str] | None
    ) -> "Search":
        check_method(method)
        wanted = np.array([name != UNUSED for name in model.names])
        thresholds, least, most = (np.full(len(wanted), value) for value in (THRESHOLD, 0.0, np.inf))
        search = Search(model, tiling, method, model.names, wanted, thresholds, least, most)
        return search.narrow(threshold, classes)

    def with_movers(self) -> "Search":
        """With one more class, which the model does not know, and which has no limits yet."""
        names = add_mover(self.names)
        more = (0, len(names) - len(self.names))
        return replace(
            self,
            names=names,
            wanted=np.pad(self.wanted, more, constant_values=True),
            thresholds=np.pad(self.thresholds, more, constant_values=THRESHOLD),
            min_sizes_px=np.pad(self.min_sizes_px, more),
            max_sizes_px=np.pad(self.max_sizes_px, more, constant_values=np.inf),
        )

    def narrow(
        self,
        threshold: Limit | None,
        classes: Iterable[str] | None,
        min_size: Limit | None = None,
        max_size: Limit | None = None,
    ) -> "Search":
        """The same with other limits or classes. What these leave out stays as it is."""
        names, wanted = self.names, self.wanted
        if classes is not None:
            wanted = np.isin(np.arange(len(names)), list(select_classes(names, classes)))
        least = np.array(apply_limit("min_size", min_size, names, self.min_sizes_px.tolist()))
        most = np.array(apply_limit("max_size", max_size, names, self.max_sizes_px.tolist()))
        for class_id in np.flatnonzero(wanted & ((least > most) | (most == 0))):
            raise SettingError(
                f"No {names[class_id]} can be at least {least[class_id]:g} px and at most "
                f"{most[class_id]:g} px: lower the smallest size or raise the largest."
            )
        thresholds = np.array(apply_limit("threshold", threshold, names, self.thresholds.tolist()))
        return replace(self, wanted=wanted, thresholds=thresholds, min_sizes_px=least, max_sizes_px=most)

    @cached_property
    def families(self) -> Ints:
        return number_families(self.names)

    @cached_property
    def classes(self) -> Classes:
        return Classes(self.families, self.thresholds)

    @cached_property
    def least_score(self) -> float:
        """Of the boxes that are decoded at all."""
        lowest = float(self.thresholds[: len(self.model.names)].min())
        return min(max(lowest * KEEP_SHARE, _LEAST_SCORE), self.faintest_score)

    def keeps(self, found: Boxes) -> Flags:
        """Which boxes are of a wanted class, and within its threshold and sizes."""
        ids, size_px = found.class_ids, sizes(found.xyxy).max(axis=1)
        # In the scores' own type, or a float32 0.7 would fall short of a threshold of 0.7.
        likely = found.scores >= self.thresholds[ids].astype(found.scores.dtype)
        return (
            self.wanted[ids]
            & likely
            & (self.min_sizes_px[ids] <= size_px)
            & (size_px <= self.max_sizes_px[ids])
        )

    def plan(self, frame_wh: Size) -> Plan:
        return plan_tiles(frame_wh, self.model.size_wh, self.tiling)

    def prepare(self, image: Image, sheet: Sheet) -> NDArray[Any]:
        return self.model.encode(compose(image, sheet, self.model.size_wh))

    def decode(self, outputs: Sequence[NDArray[Any]], sheet: Sheet) -> Sightings:
        return locate(self.model.decode(outputs, self.least_score), sheet)

    def merge(self, sightings: Sightings, frame_wh: Size) -> Sightings:
        """Of all classes: with the wanted ones alone, a car would pass as the truck that it resembles."""
        return merge(sightings, frame_wh, self.families, self.method)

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
            names=self.names,
            regions=np.concatenate([np.zeros((0, 4), np.float32), *(look.regions for look in looks)]),
        )
