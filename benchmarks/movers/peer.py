"""The usual answer: OpenCV's MOG2, a size filter, and ids by the nearest blob."""

import itertools
from typing import NamedTuple

import cv2
import numpy as np

from tiledet.boxes import around, centres, sizes
from tiledet.video.movers.trails import LEAST_BOX_PX

VARIANCES = (16, 64, 256, 576, 1024)  # `varThreshold`, whose default is the first
LEAST_AREAS = (1, 4, 9, 25, 64)
REACHES_PX, LEAST_FRAMES = (20, 80), (1, 3, 5, 8)
MOST_SHARE = 0.05  # of the picture. A larger blob is a change of light


class Setting(NamedTuple):
    variance: int
    least_area: int
    reach_px: int
    least_frames: int  # for which a blob is followed before it is reported


def find_blobs(clip, variance):
    """For each frame, rows of x1, y1, x2, y2 and area."""
    subtractor = cv2.createBackgroundSubtractorMOG2(varThreshold=variance, detectShadows=False)
    for image in clip.read():
        mask = cv2.morphologyEx(subtractor.apply(image), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        stats = cv2.connectedComponentsWithStats(mask)[2][1:]
        stats = stats[stats[:, 4] < MOST_SHARE * mask.size]
        xyxy = np.c_[stats[:, :2], stats[:, :2] + stats[:, 2:4]]
        yield np.c_[around(centres(xyxy), np.maximum(sizes(xyxy), LEAST_BOX_PX)), stats[:, 4]]


def link(frames, least_area, reach_px):
    """Each frame's boxes, ids and ages. Two blobs are one if each is the other's nearest."""
    before_xy, ids, ages, numbers = np.zeros((0, 2)), [], [], itertools.count(1)
    for blobs in frames:
        xyxy, links = blobs[blobs[:, 4] >= least_area, :4], {}
        xy = centres(xyxy)
        if len(xy) and len(before_xy):
            gaps = np.hypot(*(xy[:, None] - before_xy).T).T
            nearest, back = gaps.argmin(axis=1), gaps.argmin(axis=0)
            links = {
                new: old for new, old in enumerate(nearest) if back[old] == new and gaps[new, old] < reach_px
            }
        ids = [ids[links[new]] if new in links else next(numbers) for new in range(len(xy))]
        before_xy, ages = xy, [ages[links[new]] + 1 if new in links else 1 for new in range(len(xy))]
        yield xyxy.tolist(), ids, ages


def report(linked, least_frames):
    """As the scorer takes them."""
    for frame, (boxes, ids, ages) in enumerate(linked):
        found = zip(boxes, ids, ages, strict=True)
        detections = [
            {"label": "mover", "box": box, "track_id": n} for box, n, age in found if age >= least_frames
        ]
        yield {"frame": frame, "inferences": 0, "detections": detections}


def run(clip, setting):
    linked = link(find_blobs(clip, setting.variance), setting.least_area, setting.reach_px)
    return list(report(linked, setting.least_frames))


def run_every_setting(clip):
    for variance in VARIANCES:
        frames = list(find_blobs(clip, variance))
        for least_area, reach_px in itertools.product(LEAST_AREAS, REACHES_PX):
            linked = list(link(frames, least_area, reach_px))
            for least_frames in LEAST_FRAMES:
                yield (
                    Setting(variance, least_area, reach_px, least_frames),
                    list(report(linked, least_frames)),
                )
