"""Things of which the owner has said "That is nothing". Each is known by its place and its look.

A mask would hide a real visitor who stands there too. A visitor changes the pixels, and so is reported.
Leaves and tarpaulins change them too, but they come from nowhere else, keep their colours and never settle.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from tiledet.boxes import Flags, Floats, Size, around, centres, clipped, iou, sizes
from tiledet.daemon.events import Box
from tiledet.daemon.snapshots import cut_out
from tiledet.frames import Image
from tiledet.result import Result

SAME_PLACE_IOU = 0.3  # a false box wanders; a cat in front of a false car overlaps it by less
SAME_LOOK = 0.85  # a correlation. A still thing scores over 0.95, and 19 of 20 visitors under 0.8
SAME_COLOURS = 0.8  # an overlap of histograms, which swaying leaves seldom fall under
COLOUR_LEVELS = 8  # for each channel: a look's thousand pixels would not fill more
LOOK_PX = 32  # a look's longer side: enough to tell two people apart, and blind to noise
SHIFT_PX = 4  # of a look, by which the camera may have swayed
FLAT_LEVELS = 2.0  # of 255. Pixels that differ by less are the same, though too plain to correlate
PASSING_S = 1.0  # for which a dismissed track stays hidden while a visitor or a shadow crosses it
SETTLED_S = 3.0  # a new look that holds for this long is no gust of wind
FOLLOW_S = 30.0  # between looks at the place: shadows move less in this time, and visitors more

Fraction = Annotated[float, Field(ge=0, le=1)]


class Dismissal(BaseModel):
    """Its fields are stored."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    label: str
    box: tuple[Fraction, Fraction, Fraction, Fraction]  # of the picture
    timestamp: float
    look: bytes  # the box's pixels, as a small PNG

    @model_validator(mode="after")
    def _check_look(self) -> "Dismissal":
        if not self.look or self.pixels is None:
            raise ValueError("The look is not a picture.")
        return self

    @cached_property
    def pixels(self) -> Any:
        return cv2.imdecode(np.frombuffer(self.look, np.uint8), cv2.IMREAD_COLOR)


def make_dismissal(label: str, pixels: Image, box: Box, size_wh: Size, timestamp: float) -> Dismissal:
    """`pixels` are those inside `box`, at any scale."""
    fractions = (np.array(box).reshape(2, 2) / size_wh).clip(0, 1).ravel().tolist()
    look = cv2.imencode(".png", _make_look(pixels))[1].tobytes()
    return Dismissal(label=label, box=fractions, timestamp=timestamp, look=look)


def measure_resemblance(look: Image, box: Floats, image: Image) -> float:
    """How much the box has this look, up to 1, whatever the brightness and contrast."""
    frame, look_wh = np.array([0, 0, *image.shape[1::-1]]), np.array(look.shape[1::-1])
    scale_xy = look_wh / np.maximum(sizes(box), 1)
    window = clipped(around(centres(box), (look_wh + 2 * SHIFT_PX) / scale_xy), frame).round().astype(int)
    now = image[window[1] : window[3], window[0] : window[2]]
    if not now.size:
        return 0.0
    now = _resize(now, np.maximum(sizes(window) * scale_xy, look_wh))
    # The blur forgives a shift of half a pixel, and the compression of the picture that the look came from.
    found, sought = (
        cv2.GaussianBlur(cv2.cvtColor(each, cv2.COLOR_BGR2GRAY), (3, 3), 0) for each in (now, look)
    )
    if cv2.matchTemplate(found, sought, cv2.TM_SQDIFF).min() < FLAT_LEVELS**2 * sought.size:
        return 1.0
    # OpenCV finds a look of one colour in every picture.
    return float(cv2.matchTemplate(found, sought, cv2.TM_CCOEFF_NORMED).max()) if np.ptp(sought) else 0.0


def measure_shared_colours(first: Image, second: Image) -> float:
    """From 0 to 1, wherever in each picture the colours lie."""
    a, b = (
        cv2.calcHist([each], [0, 1, 2], None, [COLOUR_LEVELS] * 3, [0, 256] * 3) for each in (first, second)
    )
    return float(np.sqrt(a / a.sum() * b / b.sum()).sum())


class _Place:
    """One dismissal, and how its place has looked since."""

    def __init__(self, dismissal: Dismissal) -> None:
        self._fractions = np.array(dismissal.box)
        self._looks: list[Image] = [dismissal.pixels]  # and the latest that grew out of it
        self._followed_at = -math.inf
        self._strange: tuple[Image, float] | None = None  # a look that is not the thing's, and since when

    def locate(self, image: Image) -> Floats:
        return self._fractions * (image.shape[1::-1] * 2)

    def shows_the_thing(self, image: Image) -> bool:
        return any(self._has_look(look, image) for look in reversed(self._looks))

    def has_colours(self, image: Image, box: Box) -> bool:
        now = _make_look(cut_out(image, box))
        return any(measure_shared_colours(look, now) >= SAME_COLOURS for look in self._looks)

    def follow_light(self, image: Image, now_s: float) -> None:
        """A rock at noon is unlike the rock at dawn, but like the rock of half a minute ago."""
        if now_s - self._followed_at >= FOLLOW_S:
            self._followed_at = now_s
            if self.shows_the_thing(image):
                self._looks[1:] = [self._take_look(image)]

    def has_settled(self, image: Image, now_s: float) -> bool:
        """Ask on each frame on which it does not show the thing, and `unsettle` it on the others."""
        if self._strange is None or not self._has_look(self._strange[0], image):
            self._strange = (self._take_look(image), now_s)
        return now_s - self._strange[1] >= SETTLED_S

    def unsettle(self) -> None:
        self._strange = None

    def _has_look(self, look: Image, image: Image) -> bool:
        return measure_resemblance(look, self.locate(image), image) >= SAME_LOOK

    def _take_look(self, image: Image) -> Image:
        return _make_look(cut_out(image, tuple(self.locate(image))))


class Dismissed:
    """One camera's dismissals, at work on its results."""

    def __init__(self) -> None:
        self._places: dict[str, _Place] = {}
        self._recognised_at: dict[int, float] = {}  # by track
        self._reported: set[int] = set()  # tracks of the last frame that came from elsewhere, or settled

    def __bool__(self) -> bool:
        return bool(self._places)

    def update(self, dismissals: Mapping[str, Dismissal]) -> None:
        """Those that stay keep what has been learnt of their places."""
        if dismissals.keys() - self._places.keys():
            self._reported.clear()  # the new thing's track is among them
        self._places = {key: self._places.get(key) or _Place(each) for key, each in dismissals.items()}

    def recognise(self, xyxy: Floats, image: Image) -> bool:
        """Whether this box is in a dismissed thing's place, while that looks as it did."""
        return any(
            iou(xyxy, place.locate(image)) >= SAME_PLACE_IOU and place.shows_the_thing(image)
            for place in self._places.values()
        )

    def hide(self, result: Result, now_s: float) -> Flags:
        """Which of a frame's detections are not to be reported."""
        hidden, image = np.zeros(len(result), bool), result.image
        if not self or image is None or result.track_ids is None:
            return hidden
        tracks, places = result.track_ids.tolist(), self._places.values()
        self._recognised_at = {t: at for t, at in self._recognised_at.items() if now_s - at <= PASSING_S}
        near = iou(np.array([place.locate(image) for place in places])[:, None], result.xyxy)
        for place, is_near in zip(places, near >= SAME_PLACE_IOU, strict=True):
            place.follow_light(image, now_s)
            if not is_near.any() or place.shows_the_thing(image):
                place.unsettle()
                hidden |= is_near
                self._recognised_at |= dict.fromkeys(result.track_ids[is_near].tolist(), now_s)
            elif not place.has_settled(image, now_s):
                for index in np.flatnonzero(is_near):
                    if tracks[index] not in self._reported and place.has_colours(image, result.xyxy[index]):
                        self._recognised_at[tracks[index]] = now_s
                    hidden[index] |= tracks[index] in self._recognised_at
        self._reported = set(result.track_ids[~hidden].tolist())
        return hidden


def _make_look(pixels: Image) -> Image:
    return _resize(pixels, np.array(pixels.shape[1::-1]) * min(1, LOOK_PX / max(pixels.shape[:2])))


def _resize(image: Image, size_wh: Floats) -> Image:
    width, height = np.maximum(size_wh.round(), 1).astype(int).tolist()
    return np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA))
