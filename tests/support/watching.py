"""A stream's judgement of motion, without a model: every look at what moves shows nothing."""

import numpy as np

from tiledet.frames import Watcher
from tiledet.video.motion.change import find_motion, grid_of, make_small_copy
from tiledet.video.motion.harmless import EmptyLooks, is_news


class BlindWatcher(Watcher):
    quiet = True
    _background = None

    def see(self, picture, clock_s):
        if self._background is None:
            self._open = np.ones(grid_of(picture.size_wh)[::-1], bool)
            self._looks, self._clock_s = EmptyLooks.none(self._open.shape), clock_s
        grey, elapsed_s, self._clock_s = make_small_copy(picture), clock_s - self._clock_s, clock_s
        self._background, motion = find_motion(self._background, grey, picture.size_wh, elapsed_s, self._open)
        looked = motion.cells & (not motion.new_scene)
        self._looks = self._looks.fade(elapsed_s).add(looked, ~self._open, clock_s)

    def is_news(self, picture):
        return self._background is None or is_news(picture, self._background, self._open, self._looks)
