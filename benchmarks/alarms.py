"""False objects and missed visits on seven real fixed cameras, beside two ByteTrack peers.

python -m benchmarks.alarms [--no-peers] [--each-clip]
"""

import argparse

from benchmarks.common import DATA, REFERENCE, tool
from tiledet import Detector
from tiledet.devices.cpu import usable_cores

SCENES = DATA / "scenes"
ROW = (
    "| {name} | {false_objects} | {false_share}% | {found} of {visits} | {coverage}% | {delay_s} s "
    "| {repeats} | {inferences_per_frame} |"
)


def run_ours(model, confirm):
    with Detector(model, device="cpu", confirm=confirm) as detector:
        for clip in sorted(SCENES.glob("*.mp4")):
            yield from (result.to_dict() for result in detector.stream(clip))


def run_peer(name):
    peers = tool("peers")
    for clip in sorted(SCENES.glob("*.mp4")):
        yield from peers["run"](name, peers["Yolo"](REFERENCE, 0.1, usable_cores()), clip)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--each-clip", action="store_true")
    arguments = parser.parse_args()
    runs = {
        "tiledet, built-in model": run_ours("builtin", True),
        "tiledet, reference model": run_ours(REFERENCE, True),
        "`--no-confirm`, built-in model": run_ours("builtin", False),
        "`--no-confirm`, reference model": run_ours(REFERENCE, False),
    }
    if not arguments.no_peers:
        runs["Whole frame and ByteTrack"] = run_peer("whole+bytetrack")
        runs["SAHI and ByteTrack"] = run_peer("sahi+bytetrack")
    print(
        "| | False objects | Frames with one | Visits found | Coverage | Delay | Repeated ids | Inferences |"
    )
    for name, results in runs.items():
        for clip, figures in tool("alarms")["score"](SCENES, results).items():
            if clip == "all" or arguments.each_clip:
                print(ROW.format(name=name if clip == "all" else clip, **figures), flush=True)
