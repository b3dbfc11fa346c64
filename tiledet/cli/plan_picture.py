"""The picture that `tiledet plan -o` writes."""

import cv2
import numpy as np

from tiledet.drawing import FONT, WHITE, pick_colour
from tiledet.frames import Image
from tiledet.tiling.plan import Plan

_PANEL_WH = (960, 720)  # at most, so that two fit across a screen
_TITLE_WIDTH_PX = 360
_TINT = 0.35  # of the level's colour, where tiles overlap


def draw_plan(plan: Plan, image: Image) -> Image:
    """The picture once for each level of the plan, with that level's tiles, side by side."""
    zoom = min(_PANEL_WH[0] / plan.frame_wh[0], _PANEL_WH[1] / plan.frame_wh[1])
    width, height = (max(round(side * zoom), 1) for side in plan.frame_wh)
    small = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    panels = []
    for number, level in enumerate(plan.levels):
        panel, colour = small.copy(), pick_colour(number)
        layers = np.zeros((height, width), np.int32)
        rects = [[round(value * zoom) for value in sheet[0].region] for sheet in level.sheets]
        for x1, y1, x2, y2 in rects:
            layers[y1:y2, x1:x2] += 1
        panel[layers > 1] = panel[layers > 1] * (1 - _TINT) + np.array(colour) * _TINT
        for x1, y1, x2, y2 in rects:
            cv2.rectangle(panel, (x1, y1), (x2 - 1, y2 - 1), colour, 1)
        right_px = max(8, _TITLE_WIDTH_PX - width)
        panel = cv2.copyMakeBorder(panel, 34, 8, 8, right_px, cv2.BORDER_CONSTANT, value=(32, 32, 32))
        what = (
            f"{len(rects)} tiles of {level.tile_wh[0]} x {level.tile_wh[1]}" if number else "the whole frame"
        )
        cv2.putText(panel, f"{what}, at {level.scale:.0%}", (8, 23), FONT, 0.55, WHITE, 1, cv2.LINE_AA)
        panels.append(panel)
    return np.concatenate(panels, axis=0 if width >= height else 1)
