"""What other threads ask of a running stream, kept until its next frame is planned."""

from typing import Protocol

import numpy as np

from tiledet.boxes import Floats, Size, areas, clipped, stretch
from tiledet.frames import Frame
from tiledet.tiling.masks import Masks


class Steerable(Protocol):
    def set_masks(self, masks: Masks) -> None: ...

    def look_at(self, xyxy: Floats | None) -> None: ...


class Steering:
    """Any thread may assign `masks` and `box`. Only the worker calls `apply`, so planners need no lock."""

    def __init__(self) -> None:
        self.masks: Masks | None = None
        self.box: Floats | None = None
        self.used = False  # `look_at` has been called
        self._applied_masks: Masks | None = None

    def apply(self, planner: Steerable, frame: Frame) -> None:
        if (masks := self.masks) is not None and masks is not self._applied_masks:
            planner.set_masks(masks)
            self._applied_masks = masks
        if self.used:
            box = None if (asked := self.box) is None else clip_to_frame(asked, frame.stored_wh)
            planner.look_at(None if box is None else stretch(box, frame.stored_wh, frame.size_wh))


def clip_to_frame(box: Floats, frame_wh: Size) -> Floats | None:
    """The part of the box that is in the frame, if any."""
    inside = clipped(box, np.array([0, 0, *frame_wh], np.float32))
    return inside if areas(inside) > 0 else None
