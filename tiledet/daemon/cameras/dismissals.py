"""A dismissal as the state file keeps it."""

from functools import cached_property
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from tiledet.boxes import Box, Floats, Size, iou
from tiledet.frames import Image
from tiledet.life.parking import SAME_PLACE_IOU
from tiledet.life.snapshots import shrink
from tiledet.life.visits import name_kind
from tiledet.video.appearance import shows, take_patch

LOOK_PX = 32  # a look's longer side: enough to tell two people apart, and blind to noise

Fraction = Annotated[float, Field(ge=0, le=1)]


class StoredDismissal(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    label: str
    box: tuple[Fraction, Fraction, Fraction, Fraction]  # of the picture
    timestamp: float
    look: bytes  # the box's pixels, as a small PNG
    same_as: str | None = None  # the object id of an earlier visit by which this very thing was dismissed

    @model_validator(mode="after")
    def _check_look(self) -> "StoredDismissal":
        if not self.look or self.pixels is None:
            raise ValueError("The look is not a picture.")
        return self

    @cached_property
    def pixels(self) -> Any:
        return cv2.imdecode(np.frombuffer(self.look, np.uint8), cv2.IMREAD_COLOR)

    def is_same_thing(self, other: "StoredDismissal") -> bool:
        """Whether they are of one kind in one place, and look alike where they overlap."""
        boxes = np.array([self.box, other.box])
        if name_kind(self.label) != name_kind(other.label) or iou(boxes[0], boxes[1]) < SAME_PLACE_IOU:
            return False
        shared = np.array([boxes[:, :2].max(axis=0), boxes[:, 2:].min(axis=0)])
        return shows(other.pixels, other.locate(shared), take_patch(self.pixels, self.locate(shared)))

    def locate(self, corners: Floats) -> Floats:
        """Two corners in the picture, as a box in the look's pixels."""
        first, last = np.reshape(self.box, (2, 2))
        return ((corners - first) / (last - first) * self.pixels.shape[1::-1]).ravel()


def make_dismissal(label: str, pixels: Image, box: Box, size_wh: Size, timestamp: float) -> StoredDismissal:
    """`pixels` are those inside `box`, at any scale."""
    fractions = (np.array(box).reshape(2, 2) / size_wh).clip(0, 1).ravel().tolist()
    width = max(1, round(LOOK_PX * pixels.shape[1] / max(pixels.shape[:2])))
    look = cv2.imencode(".png", shrink(pixels, width))[1].tobytes()
    return StoredDismissal(label=label, box=fractions, timestamp=timestamp, look=look)
