"""What a controller gets: how soon after `put`, and how true the metres are.

python -m benchmarks.control [latency] [ground]
"""

import itertools
import math
import time

import cv2
import numpy as np

from benchmarks.common import ROOT, run_parts, seconds
from examples.make_sample_video import FPS, PERSON, cut_out, draw_frames
from tiledet import Detector

MATRIX = np.array([[900.0, 0, 640], [0, 900, 360], [0, 0, 1]])
PERSON_M = 1.75


def measure_latency(_):
    """The sample's 720p walker at one inference a frame, in turns with bare invokes on the same device."""
    frames = list(draw_frames())
    for is_following in (False, True):
        with Detector(classes=["person"], threads=1) as detector:
            (device,), times_s = detector._pool.devices, []
            tensor = detector._model.encode(cv2.resize(frames[0], detector.input_size))
            with detector.feed(budget=1, low_latency=True) as feed:
                for index, frame in enumerate(frames):
                    started = time.perf_counter()
                    feed.put(frame, time_s=index / FPS)
                    result = next(feed)
                    latency_s = time.perf_counter() - started
                    if result.inferences:
                        times_s.append((latency_s, seconds(lambda: device.run(0, tensor))))  # noqa: B023
                    if is_following and result and not result.target:
                        feed.follow(result[0].track_id)
        latency_ms, invoke_ms = 1000 * np.median(times_s, axis=0)
        print(
            f"{device.name}, {'with' if is_following else 'without'} a target: {latency_ms:.1f} ms to the "
            f"result, {invoke_ms:.1f} ms a bare invoke: {latency_ms / invoke_ms:.2f}x"
        )


def render(ground, figure, place_m, height_m, pitch):
    """The figure as an upright board, whose foot is so far forward and to the left."""
    (rows, columns), (forward_m, left_m) = figure.shape[:2], place_m
    corners = np.float32([[0, 0], [columns, 0], [columns, rows], [0, rows]])
    board = (corners - (columns / 2, rows)) * PERSON_M / rows + (-left_m, height_m)
    pixels = cv2.projectPoints(
        np.c_[board, [forward_m] * 4], np.array([pitch, 0, 0]), np.zeros(3), MATRIX, None
    )[0]
    placed = cv2.warpPerspective(
        figure, cv2.getPerspectiveTransform(corners, np.float32(pixels)), (1280, 720)
    )
    alpha = placed[..., 3] / np.float32(255)
    return cv2.blendLinear(np.ascontiguousarray(placed[..., :3]), ground, alpha, 1 - alpha)


def measure_ground(_):
    figure = cut_out(cv2.imread(str(ROOT / "docs/sample.jpg")), PERSON, 200)
    ground, errors = np.full((720, 1280, 3), 150, np.uint8), []
    mountings, places_m = [(1.2, 0.0), (2.5, math.radians(12))], [(5, 0), (7, 2), (10, -3), (15, 4), (20, -1)]
    with Detector(classes=["person"]) as detector:
        for mounting, place_m in itertools.product(mountings, places_m):
            points = detector.detect(render(ground, figure, place_m, *mounting)).ground_points(
                MATRIX, *mounting
            )
            errors.append(math.dist(points[0], place_m) / math.hypot(*place_m) if len(points) else math.inf)
    print(f"From 5 to 20 m, off by {np.median(errors):.1%} at the median and {max(errors):.1%} at the worst")


if __name__ == "__main__":
    run_parts(__doc__, {"latency": measure_latency, "ground": measure_ground})
