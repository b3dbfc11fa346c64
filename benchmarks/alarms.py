"""False objects and missed visits on fifteen real fixed cameras, beside two ByteTrack peers.

python -m benchmarks.alarms [builtin] [reference] [no-confirm] [peers] [--each-clip]

Each camera is run with the weights that `benchmarks.weighing` fitted without it.
"""

import argparse
import json
from pathlib import Path
from unittest.mock import patch

from benchmarks.common import DATA, REFERENCE, tool
from benchmarks.weighing.footage import CAMERAS
from tiledet import Detector
from tiledet.cores import usable_cores
from tiledet.video.confirming.weighing import WEIGHTS

LEFT_OUT_PATH = Path(__file__).with_name("weighing") / "left_out.json"
HEAD = "| | False objects | Frames with one | Visits found | Coverage | Delay | Repeated ids | Inferences |"
ROW = (
    "| {name} | {false_objects} | {false_share}% | {found} of {visits} | {coverage}% | {delay_s} s "
    "| {repeats} | {inferences_per_frame} |"
)


def run_ours(model, confirm=True, cameras=CAMERAS):
    left_out = json.loads(LEFT_OUT_PATH.read_text())
    with Detector(model, device="openvino", confirm=confirm) as detector:
        for camera in cameras:
            with patch.dict(WEIGHTS, left_out[camera]):
                yield from (result.to_dict() for result in detector.stream(CAMERAS[camera]))


def run_peer(name):
    peers = tool("peers")
    for clip in CAMERAS.values():
        yield from peers["run"](name, peers["Yolo"](REFERENCE, 0.1, usable_cores()), clip)


if __name__ == "__main__":
    parts = {
        "builtin": {"tiledet, built-in model": run_ours("builtin")},
        "reference": {"tiledet, reference model": run_ours(REFERENCE)},
        "no-confirm": {
            "`--no-confirm`, built-in model": run_ours("builtin", False),
            "`--no-confirm`, reference model": run_ours(REFERENCE, False),
        },
        "peers": {
            "Whole frame and ByteTrack": run_peer("whole+bytetrack"),
            "SAHI and ByteTrack": run_peer("sahi+bytetrack"),
        },
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--each-clip", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)!r}: choose from {', '.join(parts)}")
    print(HEAD)
    for name, results in (run for part in arguments.parts or parts for run in parts[part].items()):
        for clip, figures in tool("alarms")["score"](DATA / "scenes", results, DATA / "cameras").items():
            if clip == "all" or arguments.each_clip:
                print(ROW.format(name=name if clip == "all" else clip, **figures), flush=True)
