"""OpenVINO beside LiteRT: the whole command's speed on 1080p stills, and how well their boxes agree.

python -m benchmarks.engines [speed] [agreement] [--pictures N]

The agreement only counts, so it needs no idle machine.
"""

import statistics

import numpy as np

from benchmarks.common import SHARED, list_pictures, run_parts, run_tiledet, seconds
from tiledet import Detector, ModelError
from tiledet.boxes import iou

ROUNDS = 2
CONFIDENT, REPORTED, SAME_IOU = 0.5, 0.3, 0.5
ANCHORS = {
    "yolofastest_320": "12,18 37,49 52,132 115,73 119,199 242,238",
    "yolofastest_face_grey_320": "25,32 36,49 53,74 66,94 81,120 102,155",
}


def measure_speed(most):
    """From the start of the process to its end, in turns."""
    pictures = list_pictures("near", most)
    rounds = [
        [seconds(lambda d=device: run_tiledet(*pictures, "--device", d)) for device in ("cpu", "openvino")]
        for _ in range(ROUNDS)
    ]
    for litert_s, openvino_s in rounds:
        print(f"cpu {litert_s:.2f} s, openvino {openvino_s:.2f} s")
    gain = statistics.median(litert_s / openvino_s for litert_s, openvino_s in rounds)
    print(f"{gain:.2f} times as fast on {len(pictures)} pictures")


def detect_all(model, device, pictures, tile):
    anchors = model and ANCHORS.get(model.stem)
    with Detector(model, device=device, anchors=anchors, threshold=REPORTED, tile=tile) as detector:
        return list(detector.stream(pictures))


def find_matches(mine, theirs):
    """For each confident box of mine, whether they report the same object."""
    same = (iou(mine.xyxy[:, None], theirs.xyxy) >= SAME_IOU) & (mine.class_ids[:, None] == theirs.class_ids)
    return same.any(1)[mine.scores >= CONFIDENT]


def measure_agreement(most):
    everyday, aerial = list_pictures("everyday", most), list_pictures("aerial", most or 10)
    trials = [(None, aerial, None), (None, everyday, None)]
    trials += [(model, everyday, "none") for model in sorted(SHARED.glob("models/[do]*/*.tflite"))]
    for model, pictures, tile in trials:
        name = f"{model.stem if model else 'builtin'} on {pictures[0].parent.name}"
        try:
            both = [detect_all(model, device, pictures, tile) for device in ("openvino", "cpu")]
        except ModelError as error:
            print(f"{name:42} refused: {error}", flush=True)
            continue
        pairs = [*zip(*both, strict=True), *zip(*both[::-1], strict=True)]
        matches = np.concatenate([find_matches(*pair) for pair in pairs])
        share = matches.mean() if len(matches) else np.nan
        print(f"{name:42} {matches.sum()} of {len(matches)} confident boxes, {share:.1%}", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, {"speed": measure_speed, "agreement": measure_agreement})
