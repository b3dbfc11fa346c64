"""Made-up specks before a made-up camera. None of this is painted as the clips of the fit are."""

import cv2
import numpy as np

from tests.video.camera import MODEL, ScriptedCamera, make_ground
from tiledet.pipeline.steps import Search
from tiledet.pipeline.video_planner import VideoPlanner
from tiledet.settings import StreamOptions, Tiling
from tiledet.tiling.masks import Masks

SIZE_WH = (400, 240)
LAWN = make_ground(size_wh=SIZE_WH)
_SHIFT = 4  # bits of a coordinate's fraction


def make_sky(size_wh=SIZE_WH):
    column = np.linspace(150, 200, size_wh[1]).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(column[:, None, None], (*size_wh[::-1], 3)))


def add_disc(image, x, y, size_px=6, grey=60):
    """In place. Its smooth outline adds about a pixel, which is allowed for."""
    centre = [round((each - 0.5) * 2**_SHIFT) for each in (x, y)]
    cv2.circle(image, centre, round((size_px - 1) / 2 * 2**_SHIFT), (grey,) * 3, -1, cv2.LINE_AA, _SHIFT)
    return image


def fly(time_s):
    """A bird's place, on a gentle curve."""
    return 30 + 70 * time_s, 120 + 40 * np.sin(0.8 * time_s)


class MoverCamera(ScriptedCamera):
    """With a little noise, and a model that sees only the `Thing`s that it is told of."""

    def __init__(self, fps=5, noise=1.5, threshold=None, movers=True, **options):
        self.search = Search.of(MODEL, Tiling(), "seam", None, None).with_movers().narrow(threshold, None)
        chosen = StreamOptions(movers=movers, **options)
        self.planner, self.now_s = VideoPlanner(self.search, Masks(chosen.masks), chosen), 0.0
        self.fps, self.noise = fps, noise
        cv2.setRNGSeed(0)

    def film(self, seconds, paint, list_things=lambda time_s: ()):
        """`paint` gives the picture at each time, counted from this call."""
        times_s = np.arange(round(seconds * self.fps)) / self.fps
        return [
            self.see(*list_things(t), on=paint(t), after_s=1 / self.fps, light=self._add_noise)
            for t in times_s
        ]

    def _add_noise(self, image):
        noise = cv2.randn(np.empty(image.shape[:2], np.int16), 0, self.noise)
        return cv2.add(image, cv2.merge([noise] * 3), dtype=cv2.CV_8U)
