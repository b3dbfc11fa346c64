"""How busy simulated Corals are kept on 1080p stills, through Google's real driver.

python -m benchmarks.coral [MILLISECONDS ...]

The model is a stock YOLOv8n at 320, as the real compiler left it. The devices are the tests' mock: each takes
the given time from a request's first byte, and answers with what the CPU computed for a tile of such a
picture. All else is real, from reading each JPEG to merging its boxes. The times come from the mock's log.
"""

import itertools
import os
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import PIL.Image

from benchmarks.common import DATA, SHARED
from tests.devices.edgetpu.real_driver import RealDriver, record_answers
from tiledet import Detector
from tiledet.devices.edgetpu import host
from tiledet.devices.edgetpu.program import Program

COMPILED = SHARED / "models/compiled/yolov8n_320_odd_scale_edgetpu.tflite"
SOURCE = SHARED / "models/detectors/yolov8n_320_odd_scale.tflite"
PUBLISHED_MS = (22.2, 16.7)  # by Ultralytics, for this network on a Raspberry Pi 5, at each USB clock
SECONDS = 2.5


def measure(pictures, answers, count, invoke_ms, rearranged):
    """The mean time from one invoke to the next on a device, in milliseconds."""
    as_it_is = mock.patch.object(Program, "of", lambda m, _: Program(m.path, m.graph.inputs[0], m.content))
    with tempfile.TemporaryDirectory() as root, nullcontext() if rearranged else as_it_is:
        driver, host.SYS, host.DEV = RealDriver(root), Path(root, "sys"), Path(root, "dev")
        os.environ.update(driver.env)
        corals = [driver.plug(port + 1, COMPILED, True, invoke_ms, answers) for port in range(count)]
        with Detector(COMPILED, device="edgetpu") as detector:
            results = detector.stream(itertools.cycle(pictures))
            next(results)
            start = time.monotonic()
            while (end := time.monotonic()) - start < SECONDS:
                next(results)
        times = [[at for at, _ in coral.events("invoke") if start < at < end] for coral in corals]
    return 1000 * np.mean([np.diff(each).mean() for each in times])


if __name__ == "__main__":
    pictures = [path for path in sorted((DATA / "aerial").iterdir()) if PIL.Image.open(path).width == 1920]
    first = cv2.imread(str(pictures[0]))
    tiles = [first[y : y + 320, x : x + 320] for y in range(0, 760, 320) for x in range(0, 1920, 320)]
    answers = record_answers(COMPILED, SOURCE, tiles)
    for invoke_ms in map(float, sys.argv[1:] or PUBLISHED_MS):
        for count, rearranged in ((1, False), (1, True), (2, True)):
            period_ms = measure(pictures, answers, count, invoke_ms, rearranged)
            print(
                f"Simulated, {invoke_ms:g} ms, {count} x {'tiledet' if rearranged else 'plain file':10}: "
                f"{invoke_ms / period_ms:.1%} busy; the host adds {period_ms - invoke_ms:.2f} ms",
                flush=True,
            )
