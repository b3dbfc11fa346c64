"""USB cameras and picamera2, both simulated."""

import concurrent.futures
import os
import sys
import threading
import types
from contextlib import closing
from typing import ClassVar

import numpy as np
import pytest

from tests.conftest import wait_until
from tests.sources.test_cameras import (  # noqa: F401
    first_frames,
    nothing_is_left_or_printed,
    pytestmark,
    watching,
)
from tests.sources.test_images import BGR, RGB
from tiledet import SourceError
from tiledet.sources import deadlines
from tiledet.sources.opening import open_source


@pytest.mark.parametrize("source", [63, "63", np.int64(63), "/dev/video63"])
def test_an_absent_local_camera(source):
    with pytest.raises(SourceError, match="there is no /dev/video63"):
        first_frames(source)


def test_a_device_that_is_no_camera_is_refused_without_opencvs_noise():
    with pytest.raises(SourceError, match="is not a camera"):
        first_frames(os.devnull)


SIMULATED_USB_CAMERA = """
import time, cv2, numpy

class VideoCapture:
    '''Gives three pictures of the size asked for, and then hangs.'''
    def __init__(self, device, backend): self.settings, self.count = {}, 0
    def isOpened(self): return True
    def set(self, key, value): self.settings[key] = value
    def release(self): pass
    def grab(self):
        self.count += 1
        time.sleep(0 if self.count <= 3 else 3600)
        return True
    def retrieve(self):
        shape = self.settings[cv2.CAP_PROP_FRAME_HEIGHT], self.settings[cv2.CAP_PROP_FRAME_WIDTH], 3
        return True, numpy.full(shape, self.count, "uint8")

cv2.VideoCapture = VideoCapture
"""


def test_a_simulated_usb_camera_that_hangs_is_opened_again(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SIMULATED_USB_CAMERA)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(deadlines, "READ_TIMEOUT_S", 60)
    with closing(open_source(os.devnull).frames(threading.Event())) as coming:
        frames = [next(coming), next(coming)]
        monkeypatch.setattr(deadlines, "READ_TIMEOUT_S", 0.1)  # for the wait after the third
        frames += [next(coming), next(coming)]
    assert [frame.image[0, 0, 0] for frame in frames] == [1, 2, 3, 1]
    assert frames[0].image.shape == (1080, 1920, 3)


class Picamera2:
    """Simulated from the library's documented interface. Each one gives two pictures and then hangs."""

    # The manual's formats, with their bytes in memory.
    ARRAYS: ClassVar = {"RGB888": BGR, "BGR888": RGB, "XBGR8888": np.dstack([RGB, RGB[..., 0]])}
    opened: ClassVar = []
    connected: ClassVar = [{"Model": "imx219"}]
    # Camera Module 2's, from the manual. Its 1080p mode is cut from the middle of the sensor.
    sensor_modes: ClassVar = [
        {"size": (640, 480), "crop_limits": (1000, 752, 1280, 960)},
        {"size": (1640, 1232), "crop_limits": (0, 0, 3280, 2464)},
        {"size": (1920, 1080), "crop_limits": (680, 692, 1920, 1080)},
        {"size": (3280, 2464), "crop_limits": (0, 0, 3280, 2464)},
    ]

    @classmethod
    def global_camera_info(cls):
        return cls.connected

    def __init__(self):
        if self.opened and self.opened[-1].is_open:
            raise RuntimeError("Camera __init__ sequence did not complete.")
        self.is_open, self.started, self.pictures_left, self.pending = True, False, 2, False
        self.opened.append(self)

    def create_video_configuration(self, main=(), raw=()):
        main = {"format": "XBGR8888", "size": (1280, 720)} | dict(main)
        return {"main": main, "raw": {"size": main["size"]} | dict(raw)}

    def configure(self, config):
        self.format, self.config = config["main"]["format"], config

    def start(self):
        self.started = True

    def capture_array(self, name="main", wait=None):
        assert self.started and wait is False, "this would wait for ever"
        job = concurrent.futures.Future()
        self.pictures_left -= 1
        self.pending = self.pictures_left < 0
        if not self.pending:
            job.set_result(self.ARRAYS[self.format].copy())
        return job

    def wait(self, job, timeout=None):
        return job.result(timeout)

    def cancel_all_and_flush(self):
        self.pending = False

    def close(self):
        assert not self.pending, "this would wait for ever"
        self.is_open = False


@pytest.fixture
def picamera2(monkeypatch):
    module = types.SimpleNamespace(Picamera2=Picamera2)
    monkeypatch.setitem(sys.modules, "picamera2", module)
    monkeypatch.setattr(Picamera2, "opened", [])
    return module


def test_simulated_picamera2_has_its_channels_right_and_is_opened_again_after_a_hang(picamera2, monkeypatch):
    monkeypatch.setattr(deadlines, "READ_TIMEOUT_S", 0.1)
    frames = first_frames("picamera2", 3, color="rgb")
    assert [np.array_equal(frame.image, BGR) for frame in frames] == [True] * 3
    assert [camera.is_open for camera in Picamera2.opened] == [False, False]


@pytest.mark.parametrize(
    ("modes", "raw_wh", "main_wh"),
    [
        (Picamera2.sensor_modes, (1640, 1232), (1640, 1232)),
        (
            [
                {"size": (1536, 864), "crop_limits": (768, 432, 3072, 1728)},
                {"size": (2304, 1296), "crop_limits": (0, 0, 4608, 2592)},
                {"size": (4608, 2592), "crop_limits": (0, 0, 4608, 2592)},
            ],
            (2304, 1296),
            (1920, 1080),
        ),
        ([{"size": (1280, 720), "format": "MJPEG"}], (1920, 1080), (1920, 1080)),
    ],
    ids=["Camera Module 2", "Camera Module 3", "USB"],
)
def test_simulated_picamera2_shows_its_whole_sensor(picamera2, monkeypatch, modes, raw_wh, main_wh):
    monkeypatch.setattr(Picamera2, "sensor_modes", modes)
    first_frames("picamera2")
    config = Picamera2.opened[0].config
    assert (config["raw"]["size"], config["main"]["size"]) == (raw_wh, main_wh)


def test_simulated_picamera2_stops_in_mid_hang(picamera2, monkeypatch):
    monkeypatch.setattr(deadlines, "READ_TIMEOUT_S", 3600)
    with watching(open_source("picamera2")):
        wait_until(lambda: Picamera2.opened and Picamera2.opened[0].pending)
    assert not Picamera2.opened[0].is_open


def test_picamera2_that_is_busy_absent_or_not_installed(picamera2, monkeypatch):
    Picamera2()
    with pytest.raises(SourceError, match="Another program"):
        first_frames("picamera2")
    monkeypatch.setattr(Picamera2, "connected", [])
    with pytest.raises(SourceError, match="no camera is connected") as caught:
        first_frames("picamera2")
    assert "Another program" not in str(caught.value)
    monkeypatch.setitem(sys.modules, "picamera2", None)
    with pytest.raises(SourceError, match="apt install python3-picamera2"):
        open_source("picamera2")


def test_picamera2_beside_a_numpy_that_it_was_not_built_for(tmp_path, monkeypatch):
    (tmp_path / "picamera2.py").write_text("raise ValueError('numpy.dtype size changed')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SourceError, match="numpy<2"):
        open_source("picamera2")
