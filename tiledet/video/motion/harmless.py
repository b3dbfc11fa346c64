"""Motion is harmless where looking at it keeps showing nothing: a clock, a flag or a tree."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from tiledet.boxes import Flags, Floats
from tiledet.frames import Picture
from tiledet.video.motion.change import Background, find_motion, make_small_copy

_WEATHER_LOOKS = 3  # in vain, after which a place's motion gets only spare room
_REPEATED_LOOKS = 1.1  # in vain, and not for the first time in a minute: a clock's slow digits wake no camera
_LOOK_EVERY_S = 0.5  # closer looks count as one, or whatever passed unrecognised would leave weather
_FORGET_S = 30.0  # empty looks fade over this long, so that a place is watched again when the wind drops


@dataclass(frozen=True, eq=False)
class EmptyLooks:
    """For each cell of motion."""

    counts: Floats
    counted_s: Floats  # when the last was counted

    @staticmethod
    def none(grid_shape: tuple[int, ...]) -> "EmptyLooks":
        return EmptyLooks(np.zeros(grid_shape, np.float32), np.full(grid_shape, -np.inf))

    @property
    def weather(self) -> Flags:
        """Where motion is not worth an inference."""
        return self.counts >= _WEATHER_LOOKS

    @property
    def harmless(self) -> Flags:
        """Where motion is not worth keeping a camera awake."""
        return self.counts >= _REPEATED_LOOKS

    def fade(self, elapsed_s: float) -> "EmptyLooks":
        return replace(self, counts=self.counts * np.float32(np.exp(-elapsed_s / _FORGET_S)))

    def add(self, looked: Flags, found: Flags, now_s: float) -> "EmptyLooks":
        """Motion was `looked` at in some cells. Those in which something was `found` start again."""
        counted = looked & (self.counted_s <= now_s - _LOOK_EVERY_S)
        counts = np.minimum(self.counts + counted, 2 * _WEATHER_LOOKS) * ~found
        return EmptyLooks(counts, np.where(counted, now_s, self.counted_s))


def stirs(cells: Flags) -> bool:
    """A lone cell is a key frame's flicker, unless its crop starts a track."""
    return int(np.count_nonzero(cells)) > 1


def is_news(picture: Picture, background: Background, open_cells: Flags, looks: EmptyLooks) -> bool:
    """Whether a key frame differs from the background, but for where one more empty look excuses it."""
    grey = make_small_copy(picture)
    if grey.shape != background.last.shape:
        return True
    motion = find_motion(background, grey, picture.size_wh, 0, open_cells)[1]
    excused = cv2.dilate((looks.counts + 1 >= _REPEATED_LOOKS).view(np.uint8), np.ones((3, 3), np.uint8))
    return motion.new_scene or motion.camera is not None or stirs(motion.cells & (excused == 0))
