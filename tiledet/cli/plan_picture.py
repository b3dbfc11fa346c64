"""The picture that `tiledet plan -o` writes."""

from collections.abc import Sequence

import cv2
import numpy as np

from tiledet.drawing import FONT, WHITE, draw_grid, draw_line, draw_zone, pick_colour
from tiledet.frames import Image
from tiledet.life.lines import Line
from tiledet.life.zones import Zone
from tiledet.tiling.plan import Plan

_PANEL_WH = (960, 720)  # at most, so that two fit across a screen
_ALONE_WH = (1280, 960)
_TITLE_WIDTH_PX = 360
_TINT = 0.35  # of the level's colour, where tiles overlap


def draw_shapes(plan: Plan, image: Image, lines: Sequence[Line], zones: Sequence[Zone]) -> Image:
    canvas, _ = _fit(image, plan, _ALONE_WH)
    draw_grid(canvas)
    for zone in zones:
        draw_zone(canvas, zone.points, zone.name)
    for line in lines:
        draw_line(canvas, line.points, f"{line.name} left", f"{line.name} right")
    return canvas


def draw_plan(plan: Plan, image: Image) -> Image:
    """The picture once for each level of the plan, with that level's tiles, side by side."""
    small, zoom = _fit(image, plan, _PANEL_WH)
    (height, width), panels = small.shape[:2], []
    for number, level in enumerate(plan.levels):
        panel, colour = small.copy(), pick_colour(number)
        layers = np.zeros((height, width), np.int32)
        rects = [[round(value * zoom) for value in sheet[0].region] for sheet in level.sheets]
        for x1, y1, x2, y2 in rects:
            layers[y1:y2, x1:x2] += 1
        panel[layers > 1] = panel[layers > 1] * (1 - _TINT) + np.array(colour) * _TINT
        for x1, y1, x2, y2 in rects:
            cv2.rectangle(panel, (x1, y1), (x2 - 1, y2 - 1), colour, 1)
        if not number:
            draw_grid(panel)
        right_px = max(8, _TITLE_WIDTH_PX - width)
        panel = np.pad(panel, ((34, 8), (8, right_px), (0, 0)), constant_values=32)
        what = (
            f"{len(rects)} tiles of {level.tile_wh[0]} x {level.tile_wh[1]}" if number else "the whole frame"
        )
        cv2.putText(panel, f"{what}, at {level.scale:.0%}", (8, 23), FONT, 0.55, WHITE, 1, cv2.LINE_AA)
        panels.append(panel)
    return np.concatenate(panels, axis=0 if width >= height else 1)


def _fit(image: Image, plan: Plan, room_wh: tuple[int, int]) -> tuple[Image, float]:
    """A copy that fills the room, and its scale."""
    zoom = min(room_wh[0] / plan.frame_wh[0], room_wh[1] / plan.frame_wh[1])
    size_wh = [max(round(side * zoom), 1) for side in plan.frame_wh]
    return np.asarray(
        cv2.resize(image, size_wh, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)
    ), zoom
