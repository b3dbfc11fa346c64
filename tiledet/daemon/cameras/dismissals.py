"""A dismissal as the state file keeps it."""

from functools import cached_property
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from tiledet.boxes import Box, Size
from tiledet.frames import Image
from tiledet.life.snapshots import shrink

LOOK_PX = 32  # a look's longer side: enough to tell two people apart, and blind to noise

Fraction = Annotated[float, Field(ge=0, le=1)]


class StoredDismissal(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    label: str
    box: tuple[Fraction, Fraction, Fraction, Fraction]  # of the picture
    timestamp: float
    look: bytes  # the box's pixels, as a small PNG

    @model_validator(mode="after")
    def _check_look(self) -> "StoredDismissal":
        if not self.look or self.pixels is None:
            raise ValueError("The look is not a picture.")
        return self

    @cached_property
    def pixels(self) -> Any:
        return cv2.imdecode(np.frombuffer(self.look, np.uint8), cv2.IMREAD_COLOR)


def make_dismissal(label: str, pixels: Image, box: Box, size_wh: Size, timestamp: float) -> StoredDismissal:
    """`pixels` are those inside `box`, at any scale."""
    fractions = (np.array(box).reshape(2, 2) / size_wh).clip(0, 1).ravel().tolist()
    width = max(1, round(LOOK_PX * pixels.shape[1] / max(pixels.shape[:2])))
    look = cv2.imencode(".png", shrink(pixels, width))[1].tobytes()
    return StoredDismissal(label=label, box=fractions, timestamp=timestamp, look=look)
