"""A frame, and what a stream asks of the source that it comes from."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tiledet.errors import SourceError

Image = NDArray[np.uint8]  # height x width x 3, BGR, upright

POLL_S = 0.1  # how often a waiting thread asks whether to stop: prompt to a person, and next to no work
JOIN_S = 5.0  # how long closing waits for a thread; a slow model's invoke on a Raspberry Pi ends within it


class Picture:
    """A frame's pixels. A decoder's kind converts them to colour only when `image` is first read."""

    def __init__(self, image: Image, stored: Image | None = None) -> None:
        """If pixels are not square, `image` has the true shape, and `stored` is as it was recorded."""
        self._image, self._stored = image, stored

    @staticmethod
    def of(pixels: "Image | Picture") -> "Picture":
        return pixels if isinstance(pixels, Picture) else Picture(pixels)

    @property
    def image(self) -> Image:
        return self._image

    @property
    def stored(self) -> Image:
        """The pixels in which results give their boxes."""
        return self.image if self._stored is None else self._stored

    @property
    def size_wh(self) -> tuple[int, int]:
        return self._image.shape[1], self._image.shape[0]

    @property
    def stored_wh(self) -> tuple[int, int]:
        return self.size_wh if self._stored is None else (self._stored.shape[1], self._stored.shape[0])

    def shrink_grey(self, size_wh: tuple[int, int]) -> NDArray[np.uint8]:
        """Its brightness, from 0 to 255, sampled bilinearly at this size."""
        import cv2  # the capture process imports this module, and does without OpenCV's memory

        image = self.image if size_wh == self.size_wh else cv2.resize(self.image, size_wh)
        return np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), np.uint8)

    def drop_colours(self) -> None:
        """Free them, if they can be converted again."""

    def rotate(self, degrees: int) -> "Picture":
        if not degrees:
            return self
        stored = None if self._stored is None else rotate_image(self._stored, degrees)
        return Picture(rotate_image(self.image, degrees), stored)


@dataclass(frozen=True, eq=False)
class Frame:
    pixels: Image | Picture
    source: str  # never holds a password
    index: int = 0
    timestamp: Any = 0.0  # seconds into a file, Unix time of a camera's capture, or the caller's own stamp
    clock_s: float = 0.0  # the time that tracking goes by
    opaque: NDArray[np.bool_] | None = None  # height x width, False where a picture holds no data
    resting: bool = False  # a key frame of a source that decodes nothing else for now
    replayed: bool = False  # decoded late and in a burst, as a camera wakes

    @property
    def picture(self) -> Picture:
        return Picture.of(self.pixels)

    @property
    def image(self) -> Image:
        return self.picture.image

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.picture.size_wh

    @property
    def stored_wh(self) -> tuple[int, int]:
        """The size in which results give their boxes."""
        return self.picture.stored_wh

    def rotate(self, degrees: int) -> "Frame":
        """The frame turned clockwise by 0, 90, 180 or 270 degrees."""
        if not degrees:
            return self
        opaque = None if self.opaque is None else np.rot90(self.opaque, -int(degrees) // 90)
        return replace(self, pixels=self.picture.rotate(degrees), opaque=opaque)


class Watcher:
    """What a source asks of its stream before it rests. The stream alone knows which motion is harmless."""

    quiet = False  # nothing moves and no track is in doubt, so the source may rest
    has_scanned = True  # its first frame, which takes a search of every tile
    harmless_share = 0.0  # of the picture, where motion is passed over

    def is_news(self, picture: Picture) -> bool:
        """Whether it differs from the last frame that was taken in, other than harmlessly."""
        return True

    def wait_for_frames(self, count: int, timeout_s: float) -> bool:
        """Whether so many frames have been taken in, in time."""
        return True


class Source:
    """Frames, one after another.

    `stills` are unrelated pictures. A `video` waits for its reader; a `live` source does not, and reconnects.
    """

    name: str
    kind: Literal["stills", "video", "live"]
    may_run_ahead = False  # it is a recording, whose frames are none the worse for waiting
    length: int | None = None  # in frames
    fps: float | None = None
    tags: Mapping[str, str] = MappingProxyType({})  # of a video file, such as its `creation_time`
    pixel_aspect = 1.0  # a pixel's width over its height, in the latest frame's result
    problem: str | None = None  # why a live source has no picture now
    reconnections: int = 0
    dropped_frames: int = 0  # lost before they reached the stream, as when decoding falls behind
    resting: bool = False  # it decodes only key frames for now
    frozen_s: float = 0.0  # how long a camera has been sending the very same picture
    watcher = Watcher()  # set by the stream
    full: bool = False  # set by the stream: it has no use for another frame yet, so none need be made
    stalled: bool = False  # set by the stream: it has had no room for a frame for a second

    def frames(self, stop: threading.Event) -> Iterator[Frame | SourceError]:
        """Run until the end or `stop`. A still that cannot be read gives its error, and the rest follow."""
        raise NotImplementedError


def rotate_image(image: Image, degrees: int) -> Image:
    """The image turned clockwise by 90, 180 or 270 degrees, or itself for 0."""
    if not degrees:
        return image
    import cv2

    turns = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}
    return np.asarray(cv2.rotate(image, turns[degrees]), np.uint8)
