import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
SAMPLE = ROOT / "docs/sample.jpg"

# A shell starts background jobs deaf to Ctrl-C, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests away from the user's own models, and off the network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEDET_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TILEDET_ENGINE", "litert")  # or results would depend on which engine is faster here
        patch.setenv("TILEDET_MIRROR", "http://127.0.0.1:9")
        yield


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "models").is_dir():
        pytest.skip("needs the third-party models and labelled data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def reference_model(shared):
    return shared / "models/detectors/yolov8n_320.tflite"


@pytest.fixture(scope="session")
def bus(shared):
    return shared / "models/bus.jpg"


def draw_person(left=80):
    """The sample's photographer on grey, 160 pixels high, with the middle of his box at about `left` + 55."""
    image = np.full((320, 320, 3), 150, np.uint8)
    image[140:316, left : left + 160] = cv2.resize(cv2.imread(str(SAMPLE))[:376, 866:1208], (160, 176))
    return image


def tiledet(*arguments, env=None, **options):
    """Run the command line as a user does."""
    command = [sys.executable, "-m", "tiledet", *map(str, arguments)]
    environment = os.environ | (env or {})
    return subprocess.run(command, capture_output=True, text=True, timeout=200, env=environment, **options)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def wait_until(condition, timeout_s=30):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.02)
    return value
