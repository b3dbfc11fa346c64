"""What the tracks must know of a frame, besides its boxes."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tiledet.boxes import Flags, Floats, Size, stretch
from tiledet.frames import Image, Picture
from tiledet.video.motion.cells import any_within, cell_spans
from tiledet.video.motion.change import Motion

_GREY_PX = 1000  # the grey copy shrinks to about this, so that a 16 px object in 1080p keeps 8 px,
_MOST_SHRINK = 4  # and in any larger frame 4 px


@dataclass(frozen=True, eq=False)
class Moment:
    now_s: float
    pixels: Image | Picture
    motion: Motion
    stretch_xy: tuple[float, float] = (1, 1)  # since the last frame, if the resolution changed

    @property
    def frame_wh(self) -> Size:
        return Picture.of(self.pixels).size_wh

    @property
    def image(self) -> Image:
        """In colour, which the frame may not have been converted to yet."""
        return Picture.of(self.pixels).image

    @cached_property
    def grey(self) -> Any:
        """The copy from which patches are taken."""
        shrink = min(math.ceil(max(self.frame_wh) / _GREY_PX), _MOST_SHRINK, *self.frame_wh)
        width, height = (round(side / shrink) for side in self.frame_wh)
        return Picture.of(self.pixels).shrink_grey((width, height))

    def to_grey(self, xyxy: Floats) -> Floats:
        return stretch(xyxy, self.frame_wh, self.grey.shape[::-1])

    def has_changed(self, xyxy: Floats) -> Flags:
        """Whether the picture differs from the last frame's within each box."""
        cells = self.motion.cells
        spans = cell_spans(xyxy, np.array(self.frame_wh) / cells.shape[::-1], cells.shape)
        return any_within(cells, spans) | self.motion.travelling
