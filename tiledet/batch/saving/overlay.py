"""The lines and zones on an annotated video, with their counts so far."""

from collections import Counter
from collections.abc import Sequence

from tiledet.drawing import draw_line, draw_zone
from tiledet.frames import Image
from tiledet.life.lines import Line
from tiledet.life.zones import Zone
from tiledet.result import Result


class Overlay:
    def __init__(self, lines: Sequence[Line], zones: Sequence[Zone]) -> None:
        self._lines, self._zones = lines, zones
        self._totals: Counter[tuple[str | None, str]] = Counter()

    def draw(self, canvas: Image, result: Result) -> Image:
        """On the canvas itself. Give it every frame, in order."""
        totals = self._totals
        totals.update((each.line or each.zone, each.direction or each.event_type) for each in result.events)
        for zone in self._zones:
            arrived, left = totals[zone.name, "arrival"], totals[zone.name, "departure"]
            draw_zone(canvas, zone.points, f"{zone.name}: {arrived} in, {left} out")
        for line in self._lines:
            left_text, right_text = (
                f"{line.name} {side}: {totals[line.name, side]}" for side in ("left", "right")
            )
            draw_line(canvas, line.points, left_text, right_text)
        return canvas
