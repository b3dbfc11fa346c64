"""Turning the frames of a camera that is mounted on its side or upside down."""

import threading
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

import cv2
import numpy as np

from tiledet.errors import SettingError, SourceError
from tiledet.frames import Frame, Image, Source

_TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


def check_rotate(degrees: Any) -> int:
    if degrees not in (0, *_TURNS):
        raise SettingError(f"rotate is {degrees!r}; it must be 0, 90, 180 or 270 degrees clockwise.")
    return int(degrees)


def turn_image(image: Image, degrees: int) -> Image:
    """Turn clockwise."""
    return cast(Image, cv2.rotate(image, _TURNS[degrees])) if degrees else image


def turn_frame(frame: Frame, degrees: int) -> Frame:
    if not degrees:
        return frame
    arrays = {name: value for name, value in vars(frame).items() if isinstance(value, np.ndarray)}
    turned: dict[str, Any] = {
        name: turn_image(array.view(np.uint8), degrees).view(array.dtype) for name, array in arrays.items()
    }
    return replace(frame, **turned)


class TurnedSource(Source):
    """The base of tiledet's own sources, so that every kind obeys `rotate`."""

    rotate = 0

    def frames(self, stop: threading.Event) -> Generator[Frame | SourceError, None, None]:
        with closing(self._read(stop)) as items:
            for item in items:
                yield turn_frame(item, self.rotate) if isinstance(item, Frame) else item

    def _read(self, stop: threading.Event) -> Generator[Frame | SourceError, None, None]:
        raise NotImplementedError
