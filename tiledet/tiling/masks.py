"""Ground that the user does not care about: it costs no inference and gives no objects."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from tiledet.boxes import Flags, Floats, Rect, Size
from tiledet.settings import Polygon
from tiledet.tiling.plan import Plan

_SIDE = 512


class Masks:
    """Polygons with corners in 0-1, so that they outlast a change of resolution."""

    def __init__(self, polygons: Sequence[Polygon] = ()) -> None:
        self._any = len(polygons) > 0
        self._hidden = np.zeros((_SIDE, _SIDE) if self._any else (1, 1), np.uint8)
        for polygon in polygons:  # one at a time, or their overlaps would cancel out
            cv2.fillPoly(self._hidden, [np.rint(np.array(polygon) * _SIDE).astype(np.int32)], 1)

    def __bool__(self) -> bool:
        return self._any

    def open_ground(self, size_wh: Size) -> Flags:
        return cv2.resize(self._hidden, size_wh, interpolation=cv2.INTER_NEAREST) == 0

    def hide(self, xyxy: Floats, frame_wh: Size) -> Flags:
        """Which boxes stand on masked ground, going by the middle of their bottom edge."""
        feet = np.stack([(xyxy[:, 0] + xyxy[:, 2]) / 2, xyxy[:, 3]], axis=1) / frame_wh
        side = len(self._hidden)
        x, y = (feet * side).astype(int).clip(0, side - 1).T
        return self._hidden[y, x] > 0

    def visible(self, plan: Plan) -> Plan:
        """The plan without the tiles that are wholly masked."""
        if not self._any:
            return plan
        levels = (
            replace(
                level, sheets=tuple(s for s in level.sheets if not self._covers(s[0].region, plan.frame_wh))
            )
            for level in plan.levels
        )
        return replace(plan, levels=tuple(levels))

    def _covers(self, region: Rect, frame_wh: Size) -> bool:
        x1, y1, x2, y2 = (value * _SIDE // side for value, side in zip(region, frame_wh * 2, strict=True))
        return bool(self._hidden[y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)].all())
