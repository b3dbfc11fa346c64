"""Video: speed beside SAHI, the host's time, identities beside ByteTrack, and the cost of 4K.

python -m benchmarks.video [speed] [host] [identities] [size]
"""

import functools
import itertools
import json
import statistics
import sys
import threading
import time
from collections import Counter

import cv2
import lap
import numpy as np

from benchmarks.common import DATA, REFERENCE, run_tiledet, seconds, tool
from tiledet import Detector
from tiledet.boxes import iou, share_inside
from tiledet.cores import usable_cores
from tiledet.devices.interpreter import Interpreter
from tiledet.model.loading import load_model
from tiledet.pipeline.steps import Search
from tiledet.pipeline.video_planner import VideoPlanner
from tiledet.settings import StreamOptions, Tiling
from tiledet.sources.opening import open_source
from tiledet.tiling.masks import Masks

WIDE, PLAZA = DATA / "wide.mp4", DATA / "plaza.mp4"
WIDE_FRAMES, SAHI_FRAMES, ROUNDS = 280, 10, 3


def frames_of(path):
    return open_source(path).frames(threading.Event())


def speed():
    """Ours is the whole process. SAHI does the same on every frame, so a few in each round give its time."""
    peers = tool("peers")
    sahi = peers["run"]("sahi", peers["Yolo"](REFERENCE, 0.1, usable_cores()), WIDE)
    next(sahi)
    Detector(REFERENCE).close()  # `auto` times its engines only once
    jobs = {"SAHI": lambda: list(itertools.islice(sahi, SAHI_FRAMES))}
    for device in ("cpu", "auto"):
        jobs[device] = functools.partial(
            run_tiledet, WIDE, "-m", REFERENCE, "--threshold", 0.1, "--device", device
        )
    rounds = [{name: seconds(job) for name, job in jobs.items()} for _ in range(ROUNDS)]
    sahi_s = statistics.median(each["SAHI"] for each in rounds) * WIDE_FRAMES / SAHI_FRAMES
    for device in ("cpu", "auto"):
        ours_s = statistics.median(each[device] for each in rounds)
        print(
            f"wide.mp4 on {device}: {ours_s:.2f} s, SAHI {sahi_s:.0f} s: {sahi_s / ours_s:.1f} times as fast"
        )


def host():
    """Motion, planning, packing, merging and tracking, on one thread between real invokes."""
    search, network = Search.of(load_model(REFERENCE), Tiling(), "seam", 0.1, None), Interpreter(REFERENCE)
    planner, host_s, invoke_s, objects = VideoPlanner(search, Masks(), StreamOptions()), [], [], []
    for frame in frames_of(WIDE):
        started = time.perf_counter()
        sheets = planner.plan(frame)
        planning_s, looks = time.perf_counter() - started, []
        for sheet in sheets:
            tensor, started = search.prepare(frame.image, sheet), time.perf_counter()
            outputs = network.run(tensor)
            invoke_s.append(time.perf_counter() - started)
            looks.append(search.decode(outputs, sheet))
        started = time.perf_counter()
        objects.append(len(planner.finish(frame, looks)))
        host_s.append(planning_s + time.perf_counter() - started)
    each_s, one_s = statistics.median(host_s), statistics.median(invoke_s)
    print(
        f"Host time at 1080p with {statistics.mean(objects):.0f} objects: {1000 * each_s:.1f} ms a frame, "
        f"{each_s / one_s:.2f} of an invoke ({1000 * one_s:.1f} ms)"
    )


def idf1(tracked):
    """Ristani and others' measure, at IoU 0.5. `tracked` has each frame's boxes and ids."""
    labels = json.loads(PLAZA.with_suffix(".json").read_text())
    frame_of = {image["id"]: image["frame"] for image in labels["images"]}
    agreed, boxes = Counter(), 0
    for frame, (xyxy, ids) in enumerate(tracked):
        here = [box for box in labels["annotations"] if frame_of[box["image_id"]] == frame]
        truth = np.array([[x, y, x + w, y + h] for x, y, w, h in (box["bbox"] for box in here)]).reshape(
            -1, 4
        )
        real = np.array([not box["iscrowd"] for box in here], bool)
        hits = (iou(truth[:, None], xyxy) >= 0.5) & real[:, None]
        ignored = (share_inside(xyxy, truth[~real, None]) >= 0.5).any(axis=0) & ~hits.any(axis=0)
        agreed.update((here[row]["track_id"], ids[column]) for row, column in np.argwhere(hits))
        boxes += real.sum() + (~ignored).sum()
    frames = np.zeros(np.max(list(agreed), axis=0) + 1)
    frames[tuple(zip(*agreed, strict=True))] = list(agreed.values())
    return 200 * -lap.lapjv(-frames, extend_cost=True)[0] / boxes


def identities():
    """Both start a track at the same score. 0.3 is tiledet's default, and 0.7 is ByteTrack's."""
    from trackers import ByteTrackTracker

    with Detector(REFERENCE, device="cpu", threshold=0.1, classes=["person"]) as detector:
        every_tile = [detector.detect(frame.image).to_supervision() for frame in frames_of(PLAZA)]
        for start in (0.1, 0.3, 0.5, 0.7):
            ours = idf1((each.xyxy, each.track_ids) for each in detector.stream(PLAZA, threshold=start))
            tracker = ByteTrackTracker(
                frame_rate=7, track_activation_threshold=start, high_conf_det_threshold=min(start, 0.6)
            )
            tracked = (each[each.tracker_id >= 0] for each in map(tracker.update, every_tile))
            theirs = idf1((each.xyxy, each.tracker_id) for each in tracked)
            print(f"IDF1 on plaza.mp4 from a score of {start}: tiledet {ours:.1f}, ByteTrack {theirs:.1f}")


def size():
    """With the first scan left out and the sweep off."""
    still = next(frames_of(WIDE)).image

    def amid_still_ground(image):
        canvas = np.tile(still, (2, 2, 1))
        canvas[1080:, 1920:] = image
        return canvas

    ways = {
        "1080p": lambda image: image,
        "4K, more ground": amid_still_ground,
        "4K, enlarged": lambda image: cv2.resize(image, (3840, 2160)),
    }
    with Detector(REFERENCE, device="cpu", threshold=0.1) as detector:
        for name, way in ways.items():
            images = (way(frame.image) for frame in itertools.islice(frames_of(WIDE), 100))
            counts = [result.inferences for result in detector.stream(images, sweep_s=1e6)]
            print(f"{name}: {statistics.mean(counts[1:]):.2f} inferences a frame")


if __name__ == "__main__":
    for part in (speed, host, identities, size):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
