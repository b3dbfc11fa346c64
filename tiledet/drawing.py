"""Boxes on pictures, legible down to objects of ten pixels; and lines and zones."""

from collections import Counter
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from tiledet.boxes import Box, Flags, Floats, Rect
from tiledet.frames import Image

Colour = tuple[int, int, int]
Row = tuple[str, int, float | None, Box, int | None, float]  # a `Detection`, or a label, which has no score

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
BLACK, WHITE = (0, 0, 0), (255, 255, 255)
FONT = cv2.FONT_HERSHEY_SIMPLEX
_FONT_SCALE = 0.42  # letters about 10 px high, the smallest that survive JPEG
_UNSEEN_BRIGHTNESS = 0.55  # plainly darker, with the scene still readable
_LARGE_PX = 40  # a box this large gets a thicker line, and can spare a corner for a neighbour's caption
_CAPTION_WIDTHS = 3  # a caption wider than this many boxes seems to belong to a neighbour
_LINE_COLOUR, _ZONE_COLOUR = PALETTE[4], PALETTE[3]  # not those of people, vehicles and animals
_ARROW_PX = 30
_SHAPE_TEXT = 1.35  # times a caption's size


def draw_detections(
    image: Image, detections: Iterable[Row], regions: Floats | None = None, *, legend: bool = True
) -> Image:
    """A copy with an outline round each object, and a caption wherever that hides no other object."""
    canvas = image.copy() if regions is None else _dim_outside(image, regions)
    zoom, rows = _choose_zoom(image), list(detections)
    taken = np.zeros(image.shape[:2], bool)
    for _, class_id, _, box, track_id, _ in reversed(rows):
        x1, y1, x2, y2 = map(round, box)
        large = min(x2 - x1, y2 - y1) > _LARGE_PX * zoom
        thickness = 2 if large or track_id is not None else 1  # video keeps a colour for two pixels each way
        _draw_outline(canvas, (x1, y1, x2, y2), pick_colour(class_id), round(zoom * thickness))
        if not large:
            taken[max(y1, 0) : max(y2, 0), max(x1, 0) : max(x2, 0)] = True
    if legend:
        taken |= _draw_legend(canvas, rows)
    for label, class_id, score, box, track_id, _ in rows:
        x1, y1, x2, _ = map(round, box)
        track, figure = "" if track_id is None else f"#{track_id}", "" if score is None else f"{score:.2f}"
        full = " ".join(filter(None, (label, track, figure)))
        for text in filter(None, (full, track or figure)):
            fits = text is not full or _measure_text(text, zoom)[0] < _CAPTION_WIDTHS * (x2 - x1)
            if fits and _draw_caption(canvas, text, (x1 - 2, y1 - 2), pick_colour(class_id), taken):
                break
    return canvas


def draw_line(canvas: Image, ends: Sequence[Sequence[float]], left_text: str, right_text: str) -> None:
    """A counting line, in fractions of the picture, with a dot at its start and an arrow each way."""
    zoom, (start, end) = _choose_zoom(canvas), np.array(ends) * canvas.shape[1::-1]
    middle, (dx, dy) = (start + end) / 2, (end - start) / np.linalg.norm(end - start)
    _draw_stroke(canvas, [start, end], _LINE_COLOUR)
    cv2.circle(canvas, start.astype(int).tolist(), round(6 * zoom), _LINE_COLOUR, cv2.FILLED, cv2.LINE_AA)
    for sign, text in ((-1, left_text), (1, right_text)):
        way, along = sign * np.array([-dy, dx]), np.array([dx, dy])
        tip, barb = middle + way * _ARROW_PX * zoom, _ARROW_PX * zoom / 4
        _draw_stroke(
            canvas, [middle, tip, tip - (way + along) * barb, tip, tip - (way - along) * barb], _LINE_COLOUR
        )
        half = np.array(_measure_text(text, zoom * _SHAPE_TEXT)) / 2
        _draw_label(canvas, text, tip + way * (4 + np.abs(way) @ half), _LINE_COLOUR)


def draw_zone(canvas: Image, corners: Sequence[Sequence[float]], text: str) -> None:
    points = np.array(corners) * canvas.shape[1::-1]
    _draw_stroke(canvas, [*points, points[0]], _ZONE_COLOUR)
    sides = (points + np.roll(points, 1, axis=0)) / 2
    _draw_label(canvas, text, sides[sides[:, 1].argmin()], _ZONE_COLOUR)


def draw_grid(canvas: Image) -> None:
    """Tenths of the picture, by which to place lines and zones."""
    size, lines = np.array(canvas.shape[1::-1]), canvas.copy()
    for tenth in range(1, 10):
        x, y = (size * tenth / 10).round().astype(int).tolist()
        lines[y : y + 1], lines[y + 1 : y + 2], lines[:, x : x + 1], lines[:, x + 1 : x + 2] = 255, 0, 255, 0
    cv2.addWeighted(canvas, 0.5, lines, 0.5, 0, canvas)
    for tenth in range(1, 10):
        _draw_label(canvas, f"x {tenth / 10}", size * (tenth / 10, 0), WHITE, 1)
        _draw_label(canvas, f"y {tenth / 10}", size * (0, tenth / 10), WHITE, 1)


def _draw_stroke(canvas: Image, points: Sequence[Floats], colour: Colour) -> None:
    thickness, path = round(2 * _choose_zoom(canvas)), [np.rint(points).astype(np.int32)]
    cv2.polylines(canvas, path, False, BLACK, thickness + 2, cv2.LINE_AA)
    cv2.polylines(canvas, path, False, colour, thickness, cv2.LINE_AA)


def _draw_label(canvas: Image, text: str, centre: Floats, colour: Colour, size: float = _SHAPE_TEXT) -> None:
    """As near to `centre` as the picture's edges allow."""
    zoom = _choose_zoom(canvas) * size
    size_wh = np.array(_measure_text(text, zoom))
    left, top = np.minimum(centre - size_wh / 2, canvas.shape[1::-1] - size_wh).clip(0).astype(int).tolist()
    _write(canvas, text, (left, top), colour, zoom)


def pick_colour(number: int) -> Colour:
    return PALETTE[number % len(PALETTE)]


def _choose_zoom(image: Image) -> float:
    """Lines and text grow with pictures that will be seen shrunk, up to three times."""
    return float(min(max(max(image.shape[:2]) / 1920, 1), 3))


def _draw_outline(canvas: Image, rect: Rect, colour: Colour, thickness: int) -> None:
    """Outside the box, so as not to cover a tiny object, with a dark rim for pale ground."""
    x1, y1, x2, y2 = rect
    for gap in range(1, thickness + 2):
        ink = colour if gap <= thickness else BLACK
        cv2.rectangle(canvas, (x1 - gap, y1 - gap), (x2 + gap - 1, y2 + gap - 1), ink, 1)


def _measure_text(text: str, zoom: float) -> tuple[int, int]:
    (width, height), descent = cv2.getTextSize(text, FONT, _FONT_SCALE * zoom, round(zoom))
    return width + 4, height + descent + 2


def _draw_caption(canvas: Image, text: str, corner_xy: tuple[int, int], colour: Colour, taken: Flags) -> bool:
    """Write above `corner_xy` unless that place is taken, and take it."""
    zoom = _choose_zoom(canvas)
    width, height = _measure_text(text, zoom)
    left, top = max(min(corner_xy[0], canvas.shape[1] - width), 0), max(corner_xy[1] - height, 0)
    place = np.s_[top : top + height, left : left + width]
    if taken[place].any():
        return False
    taken[place] = True
    _write(canvas, text, (left, top), colour, zoom)
    return True


def _write(canvas: Image, text: str, top_left: tuple[int, int], colour: Colour, zoom: float) -> None:
    (left, top), (width, height) = top_left, _measure_text(text, zoom)
    canvas[top : top + height, left : left + width] = colour
    baseline = (left + 2, top + round(height * 0.75))
    cv2.putText(canvas, text, baseline, FONT, _FONT_SCALE * zoom, BLACK, round(zoom), cv2.LINE_AA)


def _draw_legend(canvas: Image, rows: list[Row]) -> Flags:
    """Name the colours, since the smallest objects have no room for a label. Gives the place that it took."""
    left, taken = 0, np.zeros(canvas.shape[:2], bool)
    for (label, class_id), count in Counter(row[:2] for row in rows).most_common(len(PALETTE)):
        text = f"{count} {label}"
        _draw_caption(canvas, text, (left, canvas.shape[0]), pick_colour(class_id), taken)
        left += _measure_text(text, _choose_zoom(canvas))[0] + 2
    return taken


def _dim_outside(image: Image, regions: Floats) -> Image:
    """A copy in which what the model did not look at is dark."""
    canvas = np.asarray(cv2.convertScaleAbs(image, alpha=_UNSEEN_BRIGHTNESS), np.uint8)
    rects = regions.round().astype(int).tolist()
    for x1, y1, x2, y2 in rects:
        canvas[y1:y2, x1:x2] = image[y1:y2, x1:x2]
    for x1, y1, x2, y2 in rects:
        cv2.rectangle(canvas, (x1, y1), (x2 - 1, y2 - 1), WHITE, round(_choose_zoom(image)))
    return canvas
