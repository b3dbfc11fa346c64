"""Things of which the owner has said "That is nothing". Each is known by its place and its look.

A mask would hide a real visitor who stands there too. A visitor changes the pixels, and so is reported.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from tiledet.boxes import Flags, Floats, Size, around, centres, clipped, iou, sizes
from tiledet.daemon.events import Box
from tiledet.frames import Image
from tiledet.result import Result

SAME_PLACE_IOU = 0.3  # a false box wanders; a cat in front of a false car overlaps it by less
SAME_LOOK = 0.85  # a correlation. An empty place scores over 0.95 from day to day of a clip; see the manual
LOOK_PX = 32  # a look's longer side: enough to tell two people apart, and blind to noise
SHIFT_PX = 4  # of a look, by which the camera may have swayed
FLAT_LEVELS = 2.0  # of 255. Pixels that differ by less are the same, though too plain to correlate
PASSING_S = 1.0  # for which a dismissed track stays hidden while a visitor or a shadow crosses it

Fraction = Annotated[float, Field(ge=0, le=1)]


class Dismissal(BaseModel):
    """Its fields are stored."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    label: str
    box: tuple[Fraction, Fraction, Fraction, Fraction]  # of the picture
    timestamp: float
    look: bytes  # the box's pixels, as a small grey PNG

    @model_validator(mode="after")
    def _check_look(self) -> "Dismissal":
        if not self.look or self.pixels is None:
            raise ValueError("The look is not a picture.")
        return self

    @cached_property
    def pixels(self) -> Any:
        return cv2.imdecode(np.frombuffer(self.look, np.uint8), cv2.IMREAD_GRAYSCALE)


def make_dismissal(label: str, pixels: Image, box: Box, size_wh: Size, timestamp: float) -> Dismissal:
    """`pixels` are those inside `box`, at any scale."""
    look = _shrink_to_grey(pixels, np.array(pixels.shape[1::-1]) * min(1, LOOK_PX / max(pixels.shape[:2])))
    fractions = (np.array(box).reshape(2, 2) / size_wh).clip(0, 1).ravel().tolist()
    return Dismissal(
        label=label, box=fractions, timestamp=timestamp, look=cv2.imencode(".png", look)[1].tobytes()
    )


def measure_resemblance(dismissal: Dismissal, image: Image) -> float:
    """How much its place looks as it did, up to 1, whatever the brightness and contrast."""
    frame, look = np.array([0, 0, *image.shape[1::-1]]), dismissal.pixels
    look_wh, box = np.array(look.shape[::-1]), np.array(dismissal.box) * np.tile(frame[2:], 2)
    scale_xy = look_wh / np.maximum(sizes(box), 1)
    window = clipped(around(centres(box), (look_wh + 2 * SHIFT_PX) / scale_xy), frame).round().astype(int)
    now = image[window[1] : window[3], window[0] : window[2]]
    if not now.size:
        return 0.0
    now = _shrink_to_grey(now, np.maximum(sizes(window) * scale_xy, look_wh))
    # The blur forgives a shift of half a pixel, and the compression of the picture that the look came from.
    now, look = (np.asarray(cv2.GaussianBlur(each, (3, 3), 0)) for each in (now, look))
    if cv2.matchTemplate(now, look, cv2.TM_SQDIFF).min() < FLAT_LEVELS**2 * look.size:
        return 1.0
    # OpenCV finds a look of one colour in every picture.
    return float(cv2.matchTemplate(now, look, cv2.TM_CCOEFF_NORMED).max()) if np.ptp(look) else 0.0


class Dismissed:
    """One camera's dismissals, at work on its results."""

    def __init__(self, dismissals: Iterable[Dismissal] = ()) -> None:
        self._dismissals = list(dismissals)
        self._boxes = np.array([each.box for each in self._dismissals]).reshape(-1, 4)
        self._recognised_at: dict[int, float] = {}  # by track

    def __bool__(self) -> bool:
        return bool(self._dismissals)

    def recognise(self, xyxy: Floats, image: Image) -> Flags:
        """Which boxes are in a dismissed thing's place, while that looks as it did."""
        near = self._find_near(xyxy, (image.shape[1], image.shape[0]))
        for index in np.flatnonzero(near.any(axis=0)):
            near[:, index] &= measure_resemblance(self._dismissals[index], image) >= SAME_LOOK
        return np.asarray(near.any(axis=1))

    def hide(self, result: Result, now_s: float) -> Flags:
        """Which of a frame's detections are not to be reported."""
        if not self or result.image is None or result.track_ids is None:
            return np.zeros(len(result), bool)
        recent = {track: at for track, at in self._recognised_at.items() if now_s - at <= PASSING_S}
        recognised = result.track_ids[self.recognise(result.xyxy, result.image)]
        self._recognised_at = recent | dict.fromkeys(recognised.tolist(), now_s)
        in_place = self._find_near(result.xyxy, (result.width, result.height)).any(axis=1)
        return in_place & np.isin(result.track_ids, list(self._recognised_at))

    def _find_near(self, xyxy: Floats, size_wh: Size) -> Flags:
        """A row for each box, and a column for each dismissal."""
        return iou(xyxy[:, None], self._boxes * (size_wh * 2)) >= SAME_PLACE_IOU


def _shrink_to_grey(image: Image, size_wh: Floats) -> Image:
    width, height = np.maximum(size_wh.round(), 1).astype(int).tolist()
    small = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.cvtColor(small, cv2.COLOR_BGR2GRAY))
