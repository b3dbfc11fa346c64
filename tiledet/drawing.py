"""Boxes and plans on pictures, legible down to objects of ten pixels."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

import cv2
import numpy as np

from tiledet.boxes import Flags, Floats
from tiledet.frames import Image
from tiledet.tiling.plan import Plan

if TYPE_CHECKING:
    from tiledet.result import Detection

Colour = tuple[int, int, int]

# BGR, bright enough to carry black text.
PALETTE: tuple[Colour, ...] = (
    (80, 255, 80),
    (0, 190, 255),
    (255, 220, 60),
    (255, 120, 255),
    (60, 255, 255),
    (130, 130, 255),
    (255, 180, 160),
    (40, 130, 255),
    (200, 255, 170),
    (220, 200, 255),
    (0, 200, 170),
    (255, 130, 190),
    (230, 230, 230),
)
_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_UNSEEN_BRIGHTNESS = 0.55


def draw_detections(
    image: Image, detections: Iterable["Detection"], regions: Floats | None = None, *, legend: bool = True
) -> Image:
    """A copy with a frame round each object, and a caption wherever that hides no other object."""
    canvas = image.copy() if regions is None else _spotlit(image, regions)
    unit = _unit(image)
    found = list(detections)
    taken = np.zeros(image.shape[:2], bool)
    for each in reversed(found):
        x1, y1, x2, y2 = (round(value) for value in each.box)
        large = min(x2 - x1, y2 - y1) > 40 * unit
        _frame(canvas, (x1, y1, x2, y2), _colour(each.class_id), round(unit * (2 if large else 1)))
        if not large:
            taken[y1:y2, x1:x2] = True
    if legend:
        counts = Counter((each.label, each.class_id) for each in found).most_common(12)
        taken |= _legend(canvas, [(f"{count} {label}", _colour(number)) for (label, number), count in counts])
    for each in found:
        x1, y1, x2, _ = (round(value) for value in each.box)
        track = "" if each.track_id is None else f"#{each.track_id}"
        full = " ".join(filter(None, (each.label, track, f"{each.score:.2f}")))
        for text in (full, track or f"{each.score:.2f}"):
            fits = text is not full or _text_size(text, unit)[0] < 3 * (x2 - x1)
            if fits and _caption(canvas, text, (x1 - 2, y1 - 2), _colour(each.class_id), taken):
                break
    return canvas


annotated = draw_detections


def drawn_plan(plan: Plan, image: Image) -> Image:
    """The picture once for each level of the plan, with that level's tiles, side by side."""
    zoom = min(960 / plan.frame_wh[0], 720 / plan.frame_wh[1])
    size_wh = (max(round(plan.frame_wh[0] * zoom), 1), max(round(plan.frame_wh[1] * zoom), 1))
    small = cv2.resize(image, size_wh, interpolation=cv2.INTER_AREA)
    panels = []
    for number, level in enumerate(plan.levels):
        panel = small.copy()
        layers = np.zeros(panel.shape[:2], np.int32)
        rects = [[round(value * zoom) for value in sheet[0].region] for sheet in level.sheets]
        for x1, y1, x2, y2 in rects:
            layers[y1:y2, x1:x2] += 1
        panel[layers > 1] = panel[layers > 1] * 0.65 + np.array(_colour(number)) * 0.35
        for x1, y1, x2, y2 in rects:
            cv2.rectangle(panel, (x1, y1), (x2 - 1, y2 - 1), _colour(number), 1)
        panel = cv2.copyMakeBorder(
            panel, 34, 8, 8, max(8, 360 - size_wh[0]), cv2.BORDER_CONSTANT, value=(32, 32, 32)
        )
        what = (
            f"{len(rects)} tiles of {level.tile_wh[0]} x {level.tile_wh[1]}" if number else "the whole frame"
        )
        cv2.putText(panel, f"{what}, at {level.scale:.0%}", (8, 23), _FONT, 0.55, _WHITE, 1, cv2.LINE_AA)
        panels.append(panel)
    return np.concatenate(panels, axis=0 if size_wh[0] >= size_wh[1] else 1)


def _unit(image: Image) -> float:
    """Lines and text grow with pictures that will be seen shrunk."""
    return float(min(max(max(image.shape[:2]) / 1920, 1), 3))


def _colour(number: int) -> Colour:
    return PALETTE[number % len(PALETTE)]


def _frame(canvas: Image, rect: tuple[int, int, int, int], colour: Colour, thickness: int) -> None:
    """Drawn outside the box, so as not to cover a tiny object, with a dark rim for pale ground."""
    x1, y1, x2, y2 = rect
    for gap in range(1, thickness + 2):
        ink = colour if gap <= thickness else _BLACK
        cv2.rectangle(canvas, (x1 - gap, y1 - gap), (x2 + gap - 1, y2 + gap - 1), ink, 1)


def _text_size(text: str, unit: float) -> tuple[int, int]:
    (width, height), descent = cv2.getTextSize(text, _FONT, 0.42 * unit, round(unit))
    return width + 4, height + descent + 2


def _caption(canvas: Image, text: str, corner_xy: tuple[int, int], colour: Colour, taken: Flags) -> bool:
    """Write above `corner_xy` unless that place is taken, and take it."""
    unit = _unit(canvas)
    width, height = _text_size(text, unit)
    left, top = max(min(corner_xy[0], canvas.shape[1] - width), 0), max(corner_xy[1] - height, 0)
    place = np.s_[top : top + height, left : left + width]
    if taken[place].any():
        return False
    taken[place], canvas[place] = True, colour
    baseline = (left + 2, top + round(height * 0.75))
    cv2.putText(canvas, text, baseline, _FONT, 0.42 * unit, _BLACK, round(unit), cv2.LINE_AA)
    return True


def _legend(canvas: Image, entries: list[tuple[str, Colour]]) -> Flags:
    """Name the colours, since the smallest objects have no room for a label. Gives the place that it took."""
    left, taken = 0, np.zeros(canvas.shape[:2], bool)
    for text, colour in entries:
        _caption(canvas, text, (left, canvas.shape[0]), colour, taken)
        left += _text_size(text, _unit(canvas))[0] + 2
    return taken


def _spotlit(image: Image, regions: Floats) -> Image:
    """Dim what the model did not look at."""
    canvas = cv2.convertScaleAbs(image, alpha=_UNSEEN_BRIGHTNESS)
    rects = regions.round().astype(int).tolist()
    for x1, y1, x2, y2 in rects:
        canvas[y1:y2, x1:x2] = image[y1:y2, x1:x2]
    for x1, y1, x2, y2 in rects:
        cv2.rectangle(canvas, (x1, y1), (x2 - 1, y2 - 1), _WHITE, round(_unit(image)))
    return canvas  # type: ignore[return-value]
