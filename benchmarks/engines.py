"""OpenVINO beside LiteRT and `auto`: the command's speed on 1080p stills, and how well their boxes agree.

python -m benchmarks.engines [speed] [agreement] [--pictures N]

The agreement only counts, so it needs no idle machine.
"""

from pathlib import Path

import numpy as np

from benchmarks.common import REFERENCE, SHARED, list_pictures, run_parts, run_tiledet
from tiledet import Detector, ModelError
from tiledet.boxes import iou

ROUNDS, PICTURES = 2, 9
DEVICES = ("cpu", "openvino", "auto")
MODELS = ("builtin", REFERENCE, SHARED / "models/detectors/yolox_nano_320.tflite")
CONFIDENT, REPORTED, SAME_IOU = 0.5, 0.3, 0.5
ANCHORS = {
    "yolofastest_320": "12,18 37,49 52,132 115,73 119,199 242,238",
    "yolofastest_face_grey_320": "25,32 36,49 53,74 66,94 81,120 102,155",
}


def measure_speed(most):
    """From the start of the process to its last result, in turns. `auto` has made its choice before."""
    pictures = list_pictures("near", most or PICTURES)
    for model in MODELS:
        with Detector(model) as detector:
            (chosen,) = detector.devices
        rounds = [
            {device: run_tiledet(*pictures, "-m", model, "--device", device) for device in DEVICES}
            for _ in range(ROUNDS)
        ]
        times_s = {device: min(each[device].line_times_s[-1] for each in rounds) for device in DEVICES}
        figures = (
            f"{name} {times_s[name]:.2f} s and {max(run.line_sizes_mb):.0f} MB"
            for name, run in rounds[0].items()
        )
        ratio = times_s["auto"] / min(times_s["cpu"], times_s["openvino"])
        print(
            f"{Path(model).stem}: {', '.join(figures)}. auto takes {chosen}: {ratio:.2f} of the faster",
            flush=True,
        )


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
