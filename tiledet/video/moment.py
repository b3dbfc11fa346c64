"""What the tracks must know of a frame, besides its boxes."""

from dataclasses import dataclass

import numpy as np

from tiledet.boxes import Flags, Floats, Size
from tiledet.frames import Image
from tiledet.video.cells import any_within, cell_spans
from tiledet.video.motion import Motion


@dataclass(frozen=True, eq=False)
class Moment:
    now_s: float
    image: Image
    motion: Motion
    stretch_xy: tuple[float, float] = (1, 1)  # since the last frame, if the resolution changed

    @property
    def frame_wh(self) -> Size:
        return self.image.shape[1], self.image.shape[0]

    def has_changed(self, xyxy: Floats) -> Flags:
        """Whether the picture differs from the last frame's within each box."""
        cells = self.motion.cells
        spans = cell_spans(xyxy, np.array(self.frame_wh) / cells.shape[::-1], cells.shape)
        return any_within(cells, spans) | self.motion.travelling
