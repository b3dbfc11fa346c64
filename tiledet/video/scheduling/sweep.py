"""The slow round of all tiles, which finds what motion missed. A tile costs as much as it has changed."""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Flags, Floats, around, centres, clipped, doubled, sizes
from tiledet.tiling.packing import LEAST_CROP_PX
from tiledet.tiling.plan import Plan
from tiledet.video.motion.cells import cell_spans
from tiledet.video.motion.change import CELL, Background, find_lasting_change

_OVERDUE_SHARE = 0.5  # of the sweep's time. A moving camera's tile then goes first, so that none starves
_MOST_PASSES = 30  # on end, after which a tile is searched anyway: a change of colour alone is not noticed
_SURROUNDINGS_PX = 28  # on the sheet, round a change: it may be only the part of a thing that stands out


@dataclass(frozen=True, eq=False)
class Sweep:
    """The arrays follow `plan.sheets`."""

    plan: Plan
    seen_s: Floats
    unscanned: Flags  # a full scan has yet to look at it
    passes: NDArray[np.intp]  # its turns since it was last searched whole
    pictures: tuple[NDArray[np.uint8] | None, ...]  # its part of the settled background at that time
    credit: float = 0.0  # tiles that the sweep has earned

    @staticmethod
    def start(plan: Plan, now_s: float) -> "Sweep":
        tiles = len(plan.sheets)
        return Sweep(
            plan,
            np.full(tiles, now_s, float),
            np.ones(tiles, bool),
            np.zeros(tiles, np.intp),
            (None,) * tiles,
        )

    def advance(self, elapsed_s: float, sweep_s: float, rescans: bool) -> "Sweep":
        # It runs a frame ahead of its deadline, since tiles are only looked at when a frame comes.
        earned = len(self.seen_s) * elapsed_s / max(sweep_s - elapsed_s, elapsed_s, 1e-9)
        credit = min(self.credit + earned, len(self.seen_s))
        return replace(self, credit=credit, unscanned=self.unscanned | rescans)

    def queue(self) -> tuple[list[int], int]:
        """The tiles, stalest first, and how many of them are due."""
        queue = np.lexsort((self.seen_s, ~self.unscanned))
        return queue.tolist(), max(int(self.unscanned.sum()), int(self.credit))

    def queue_on_the_move(self, now_s: float, sweep_s: float) -> tuple[list[int], int]:
        """Coarse tiles cover more ground for their cost, so each level gets about as many looks."""
        counts, staleness = [len(level.sheets) for level in self.plan.levels], now_s - self.seen_s
        staleness /= np.where(staleness > _OVERDUE_SHARE * sweep_s, 1e-3, np.repeat(counts, counts))
        staleness[: counts[0]] = -1  # the whole frame is looked at anyway
        return np.argsort(-staleness, kind="stable").tolist(), int(self.credit)

    def find_change(self, tile: int, background: Background, watched: Flags) -> Floats | None:
        """The part of a tile that is not as it was when last searched, if any, among the `watched` cells."""
        ((region, on_sheet),), before = self.plan.sheets[tile], self.pictures[tile]
        whole = np.array(region, float)
        if before is None or self.unscanned[tile] or self.passes[tile] >= _MOST_PASSES:
            return whole
        x1, y1, x2, y2 = self._find_span(tile, background)
        cells = find_lasting_change(before, self._cut_out(tile, background), background.limit)
        x, y, width, height = cv2.boundingRect((cells & watched[y1:y2, x1:x2]).view(np.uint8))
        if not width:
            return None
        cell_wh = np.divide(self.plan.frame_wh, watched.shape[::-1])
        change = np.array([x1 + x, y1 + y, x1 + x + width, y1 + y + height]) * doubled(cell_wh)
        scale = (on_sheet[2] - on_sheet[0]) / (region[2] - region[0])
        size_wh = np.maximum(sizes(change) + 2 * _SURROUNDINGS_PX / scale, LEAST_CROP_PX / scale)
        return clipped(around(centres(change), size_wh), whole)

    def note(
        self, searched: list[int], passed: list[int], spent: int, background: Background | None, now_s: float
    ) -> "Sweep":
        """After tiles were `searched` whole, and others `passed` with a look at any change in them."""
        if not (searched or passed):
            return self
        seen_s, unscanned, passes = self.seen_s.copy(), self.unscanned.copy(), self.passes.copy()
        seen_s[searched + passed], unscanned[searched], passes[searched] = now_s, False, 0
        passes[passed] += 1
        pictures = list(self.pictures)
        for tile in searched:
            pictures[tile] = None if background is None else self._cut_out(tile, background)
        return Sweep(self.plan, seen_s, unscanned, passes, tuple(pictures), max(self.credit - spent, 0))

    def _find_span(self, tile: int, background: Background) -> list[int]:
        grid_shape = tuple(side // CELL for side in background.settled.shape)
        cell_wh = np.divide(self.plan.frame_wh, grid_shape[::-1])
        return cell_spans(np.array(self.plan.sheets[tile][0].region, float), cell_wh, grid_shape).tolist()

    def _cut_out(self, tile: int, background: Background) -> Any:
        x1, y1, x2, y2 = (CELL * each for each in self._find_span(tile, background))
        return cv2.convertScaleAbs(background.settled[y1:y2, x1:x2])
