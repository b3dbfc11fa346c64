import threading

import cv2
import pytest

from tests.conftest import SAMPLE
from tiledet import Detector


def our_threads():
    return sorted(thread.name for thread in threading.enumerate() if thread.name.startswith("tiledet"))


def stream_threads():
    return [name for name in our_threads() if not name.startswith("tiledet-cpu")]


@pytest.fixture(scope="module")
def picture():
    return cv2.resize(cv2.imread(str(SAMPLE)), (480, 270), interpolation=cv2.INTER_AREA)


@pytest.fixture
def detector():
    before = our_threads()
    with Detector(device="cpu", tile="none", threshold=0.15) as detector:
        yield detector
    assert our_threads() == before
