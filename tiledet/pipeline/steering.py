"""What other threads ask of a running stream, kept until its next frame is planned."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from tiledet.boxes import Floats, Size, areas, clipped, stretch
from tiledet.frames import Frame
from tiledet.pipeline.pursuit import find_object
from tiledet.result import Result
from tiledet.tiling.masks import Masks


class Steerable(Protocol):
    def set_masks(self, masks: Masks) -> None: ...

    def look_at(self, xyxy: Floats | None) -> None: ...


@dataclass
class _Choice:
    """A call of `follow`."""

    track_id: int | None
    first_frame: float = math.inf  # that was planned after it


class Steering:
    """Any thread may assign `masks` and `box`, and `follow`. Planners hear of it through the worker alone."""

    def __init__(self) -> None:
        self.masks: Masks | None = None
        self.box: Floats | None = None
        self.used = False  # `look_at` or `follow` has been called
        self._applied_masks: Masks | None = None
        self._choice = _Choice(None, 0)

    @property
    def is_following(self) -> bool:
        return self._choice.track_id is not None

    def follow(self, track_id: int | None) -> None:
        self.used = True
        if track_id != self._choice.track_id:  # a caller may repeat its choice on every frame
            self._choice = _Choice(track_id)

    def apply(self, planner: Steerable, frame: Frame, follow: Callable[[int | None], None]) -> None:
        if (masks := self.masks) is not None and masks is not self._applied_masks:
            planner.set_masks(masks)
            self._applied_masks = masks
        if self.used:
            box = None if (asked := self.box) is None else clip_to_frame(asked, frame.stored_wh)
            planner.look_at(None if box is None else stretch(box, frame.stored_wh, frame.size_wh))
        if (choice := self._choice).first_frame == math.inf:
            choice.first_frame = frame.index
            follow(choice.track_id)

    def correct(self, result: Result) -> Result:
        """A frame that was under way when the choice changed must not give the former target."""
        choice = self._choice
        if result.frame >= choice.first_frame or not self.used:
            return result
        return replace(result, target=find_object(result, choice.track_id))


def clip_to_frame(box: Floats, frame_wh: Size) -> Floats | None:
    """The part of the box that is in the frame, if any."""
    inside = clipped(box, np.array([0, 0, *frame_wh], np.float32))
    return inside if areas(inside) > 0 else None
