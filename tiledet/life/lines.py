"""Counting lines, and when an object has crossed one."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from tiledet.boxes import Box, Size
from tiledet.life.visits import Passage, Point, Visit
from tiledet.result import Direction

# All are shares of an object's size, measured square to the line.
CLEAR = 0.15  # past the line, before a crossing is told: a box that trembles on it has crossed nothing
TRAVEL = 0.25  # from where it was on the other side: less may be a box that has only changed its shape
CLEAR_AGAIN = 1.0  # past it, before the way back is told: whoever dawdles round the line counts once

Crossings = dict[str, Direction]  # by line


@dataclass(frozen=True, eq=False)
class Line:
    name: str
    points: tuple[Point, Point]  # in fractions of the picture. Tuples, as `shapes.parse_line` gives
    labels: Collection[str] | None = None  # None takes every class

    def takes(self, label: str) -> bool:
        return self.labels is None or label in self.labels


def pass_lines(visit: Visit, feet: Point, lines: Sequence[Line], size_wh: Size) -> tuple[Visit, Crossings]:
    """The visit once its object stands at `feet`, in pixels, and the crossings that are now due."""
    lines = [line for line in lines if line.takes(visit.label)]
    if visit.is_parked and len(visit.passages) == len(lines):  # its box swells as traffic passes
        return visit, {}
    passages = {
        line.name: _step(visit.passages.get(line.name), line, feet, visit.box, size_wh) for line in lines
    }
    crossings = _find_crossings(passages, CLEAR, CLEAR_AGAIN) if visit.object_id else {}
    for name in crossings:
        passages[name] = replace(
            passages[name], farthest=passages[name].across, is_through=False, has_crossed=True
        )
    return visit.but(passages=passages), crossings


def finish_crossings(visit: Visit) -> Crossings:
    """Those of an object that departs, which may have had no room to get clear."""
    return _find_crossings(visit.passages, 0.0, CLEAR_AGAIN / 2) if visit.object_id else {}


def keep_passages(visit: Visit, lines: Sequence[Line]) -> Visit:
    """Without those of lines that have gone or moved, or no longer take it."""
    kept = {(line.name, line.points) for line in lines if line.takes(visit.label)}
    passages = {name: each for name, each in visit.passages.items() if (name, each.points) in kept}
    return visit if len(passages) == len(visit.passages) else visit.but(passages=passages)


def _step(passage: Passage | None, line: Line, feet: Point, box: Box, size_wh: Size) -> Passage:
    """It is taken to have gone straight from where it was last seen, however long it was hidden."""
    along, across_px, size_px = _locate(line, feet, box, size_wh)
    across = across_px / size_px
    fresh = Passage(line.points, along, across, across_px, farthest=across)
    if passage is None:
        return fresh
    is_through, farthest = passage.is_through, passage.farthest
    if (across > 0) != (passage.across > 0):
        share = passage.across_px / (passage.across_px - across_px)
        if not 0 <= passage.along + share * (along - passage.along) <= 1:  # round an end
            return fresh
        is_through = not is_through
    if not is_through:
        farthest = max(farthest, across, key=abs)
    return Passage(line.points, along, across, across_px, farthest, is_through, passage.has_crossed)


def _find_crossings(passages: Mapping[str, Passage], clear: float, clear_again: float) -> Crossings:
    return {
        name: "right" if each.across > 0 else "left"
        for name, each in passages.items()
        if each.is_through
        and abs(each.across) >= (clear_again if each.has_crossed else clear)
        and abs(each.across - each.farthest) >= TRAVEL
    }


def _locate(line: Line, feet: Point, box: Box, size_wh: Size) -> tuple[float, float, float]:
    """How far along the line, from 0 to 1 between its ends; how many pixels to its right; and the box's size.

    That is its extent square to the line, which is the way that its trembling matters.
    """
    (x1, y1), (x2, y2) = ((x * size_wh[0], y * size_wh[1]) for x, y in line.points)
    dx, dy, x, y = x2 - x1, y2 - y1, feet[0] - x1, feet[1] - y1
    length = math.hypot(dx, dy)
    size_px = math.hypot((box[2] - box[0]) * dy, (box[3] - box[1]) * dx) / length
    return (x * dx + y * dy) / length**2, (y * dx - x * dy) / length, max(1.0, size_px)
