"""Speed on 1080p stills beside bare invokes and the peers, taking turns in one run.

python -m benchmarks.stills
"""

import statistics
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from benchmarks.common import DATA, REFERENCE, seconds, tool
from tiledet import Detector
from tiledet.boxes import Boxes
from tiledet.devices.cpu import usable_cores
from tiledet.devices.interpreter import Interpreter
from tiledet.model.loading import load_model
from tiledet.settings import Tiling
from tiledet.tiling.merge import merge, number_families
from tiledet.tiling.plan import plan_tiles
from tiledet.tiling.sightings import Sightings

ROUNDS, PICTURES = 5, 6


def side_by_side():
    paths, cores, peers = sorted((DATA / "near").iterdir())[:PICTURES], usable_cores(), tool("peers")
    networks = [Interpreter(REFERENCE) for _ in range(cores)]
    tensor = load_model(REFERENCE).encode(cv2.imread(str(paths[0]))[:320, :320])
    with Detector(REFERENCE, device="cpu", threshold=0.1) as detector, ThreadPoolExecutor(cores) as threads:
        sheets = sum(result.inferences for result in detector.stream(paths))

        def peer(name):
            detect = peers["PEERS"][name](peers["Yolo"](REFERENCE, 0.1, cores))
            return lambda: [detect(cv2.imread(str(path))[..., ::-1].copy()) for path in paths]

        def invokes(network):
            for _ in range(sheets // cores):
                network.run(tensor)

        jobs = {
            "tiledet": lambda: list(detector.stream(paths)),
            "bare invokes of as many tiles": lambda: list(threads.map(invokes, networks)),
            "SAHI": peer("sahi"),
            "supervision": peer("supervision"),
        }
        rounds = [{name: seconds(job) for name, job in jobs.items()} for _ in range(ROUNDS)]
    print(f"{cores} cores, {sheets / PICTURES:.0f} inferences a picture, median of {ROUNDS} rounds")
    for name in jobs:
        each_s = statistics.median(times[name] for times in rounds) / PICTURES
        ratio = statistics.median(times[name] / times["tiledet"] for times in rounds)
        print(f"  {name:30} {1000 * each_s:5.0f} ms a picture; tiledet runs at {ratio:.2f} times its rate")


def merging(count, frame_wh):
    """Boxes of 10 to 60 px, spread over the finest tiles."""
    rng = np.random.default_rng(0)
    tiles = plan_tiles(frame_wh, (320, 320), Tiling()).levels[-1]
    regions = np.float32([sheet[0].region for sheet in tiles.sheets])
    views = rng.integers(0, len(regions), count)
    corners = rng.uniform(regions[views, :2], regions[views, 2:] - 10)
    xyxy = np.c_[corners, np.minimum(corners + rng.uniform(10, 60, (count, 2)), regions[views, 2:])]
    boxes = Boxes(np.float32(xyxy), np.float32(rng.uniform(0.1, 1, count)), rng.integers(0, 2, count))
    sightings = Sightings.of(boxes, views, regions, np.full(len(regions), tiles.scale, np.float32))
    took_s = min(
        seconds(lambda: merge(sightings, frame_wh, number_families(["person", "car"]))) for _ in range(3)
    )
    print(f"Merging {count:6,} boxes on {frame_wh[0]} x {frame_wh[1]}: {1000 * took_s:.0f} ms")


if __name__ == "__main__":
    side_by_side()
    merging(5_000, (1920, 1080))
    merging(20_000, (3840, 2160))
    merging(80_000, (7680, 4320))
    merging(20_000, (1920, 1080))
