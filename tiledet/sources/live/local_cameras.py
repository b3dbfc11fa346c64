"""Cameras on this machine: USB and built-in ones, and Raspberry Pi camera modules."""

import concurrent.futures
import os
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import cv2

from tiledet.errors import SourceError
from tiledet.frames import POLL_S, Image, Picture
from tiledet.settings import SourceOptions
from tiledet.sources import deadlines
from tiledet.sources.decoding.live_decoder import Capture
from tiledet.sources.live import capture_process
from tiledet.sources.live.reconnecting import Camera, Captures
from tiledet.sources.packets import Encoding, Packet
from tiledet.sources.rate_limit import RateLimit

WIDTH, HEIGHT = 1920, 1080  # the drivers' default of 640 x 480 loses small objects
_CLIP_QUALITY = 80  # of JPEG: a clip is encoded again, which hides any finer detail
_USB_READER = f"{__name__}:_read_usb"
_UNOPENED = "it is in use by another program, or is not a camera"


class LocalCamera(Camera):
    def _make_capture(self, image: Image, clock_s: float) -> Capture:
        """These cameras give no packets, so a listener gets JPEGs of the pictures that are searched."""
        if self._options.on_packet:
            payload = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, _CLIP_QUALITY])[1].tobytes()
            encoding = Encoding("mjpeg", rotate=self._options.rotate)
            self._options.on_packet(Packet(payload, True, clock_s, clock_s, encoding))
        return Capture(Picture(image), clock_s)


class UsbCamera(LocalCamera):
    """By number or device path. It has a capture process to itself, since a hung one must be killed."""

    def __init__(self, name: str, options: SourceOptions) -> None:
        super().__init__(name, options)
        self._title = f"camera {name}"

    def _capture(self, stop: threading.Event) -> Captures:
        device = self.name if self.name.startswith("/") else int(self.name)
        if sys.platform == "linux":
            _check_device(Path(device if isinstance(device, str) else f"/dev/video{device}"))
        try:
            with closing(
                self._process.run(_USB_READER, (device, self._options.max_fps), 1, stop)
            ) as messages:
                for message in messages:
                    if message[0] == "picture":
                        yield self._make_capture(*message[1:])
        except SourceError as error:
            if str(error) != _UNOPENED:
                self._process.kill()  # it may still hold the device
            raise


def _check_device(path: Path) -> None:
    """OpenCV does not say why it cannot open one."""
    if not path.exists():
        raise SourceError(f"there is no {path}. Plug it in, or see `ls /dev/video*`")
    if not os.access(path, os.R_OK | os.W_OK):
        raise SourceError(f"permission to use {path} is denied. Join the video group and log in again")


def _read_usb(device: int | str, max_fps: float | None) -> capture_process.Messages:
    """Runs in the capture process."""
    camera = cv2.VideoCapture(device, cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY)
    try:
        if not camera.isOpened():
            raise SourceError(_UNOPENED)
        # USB 2 carries 1080p only as MJPEG. The driver gives the nearest that it has.
        camera.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        camera.set(cv2.CAP_PROP_FRAME_WIDTH, WIDTH)
        camera.set(cv2.CAP_PROP_FRAME_HEIGHT, HEIGHT)
        camera.set(cv2.CAP_PROP_BUFFERSIZE, 2)  # more would only hold older pictures
        yield ("opened",)
        limit = RateLimit(max_fps)
        while camera.grab():
            now_s = time.monotonic()
            if not limit.admits(now_s):
                yield ("skipped",)
            elif (image := camera.retrieve()[1]) is not None:
                yield "picture", image, now_s
        raise SourceError("it gives no pictures. It may be unplugged, or in use by another program")
    finally:
        camera.release()


class PiCamera(LocalCamera):
    """A Raspberry Pi camera module, whose library has deadlines of its own and so needs no child."""

    def __init__(self, name: str, options: SourceOptions) -> None:
        super().__init__(name, options)
        try:
            from picamera2 import Picamera2
        except ImportError:
            raise SourceError(
                "Cannot read picamera2: its package is missing. Run `sudo apt install python3-picamera2`, "
                "and make the virtual environment with --system-site-packages."
            ) from None
        except ValueError as error:  # "numpy.dtype size changed", from a compiled module that it imports
            raise SourceError(
                "Cannot read picamera2: its package was built for another NumPy. "
                "On Raspberry Pi OS Bookworm, run `pip install 'numpy<2'`."
            ) from error
        self._picamera2 = Picamera2

    def _capture(self, stop: threading.Event) -> Captures:
        # Its own error for a missing camera differs between versions, and can be that of a busy one.
        if not self._picamera2.global_camera_info():
            raise SourceError("no camera is connected. See `rpicam-hello --list-cameras`")
        try:
            camera = self._picamera2()
        except (RuntimeError, OSError) as error:
            raise SourceError(f"{str(error).rstrip('.')}. Another program may be using it") from None
        try:
            camera.configure(_configure_whole_view(camera))
            camera.start()
            limit = RateLimit(self._options.max_fps)
            while (image := _wait_for_array(camera, stop)) is not None:
                if limit.admits(now_s := time.monotonic()):
                    yield self._make_capture(image, now_s)
        except (RuntimeError, OSError) as error:
            raise SourceError(str(error).rstrip(".")) from None
        finally:
            with suppress(RuntimeError, OSError):
                camera.cancel_all_and_flush()  # or close() would queue behind a capture that never ends
                camera.close()


def _configure_whole_view(camera: Any) -> Any:
    """Asked for 1080p alone, Camera Module 2 crops it from the middle quarter of its sensor.

    So name the smallest sensor mode that sees the most and has the pixels, and keep that mode's shape.
    """

    def rank(mode: dict[str, Any]) -> tuple[float, bool, int]:
        seen = mode["crop_limits"][2] * mode["crop_limits"][3] / widest
        pixels = mode["size"][0] * mode["size"][1]
        is_enough = pixels >= 0.9 * WIDTH * HEIGHT  # Module 2's binned 1640 x 1232 falls just short
        return min(seen, 0.95), is_enough, -pixels if is_enough else pixels  # binning trims a few rows

    main = {"format": "RGB888", "size": (WIDTH, HEIGHT)}  # libcamera's RGB888 is B, G, R in memory
    modes = [mode for mode in camera.sensor_modes if "crop_limits" in mode]
    if not modes:  # a USB camera, through libcamera
        return camera.create_video_configuration(main)
    widest = max(mode["crop_limits"][2] * mode["crop_limits"][3] for mode in modes)
    width, height = max(modes, key=rank)["size"]
    scale = min(WIDTH / width, 1)
    main["size"] = round(width * scale / 2) * 2, round(height * scale / 2) * 2
    return camera.create_video_configuration(main, raw={"size": (width, height)})


def _wait_for_array(camera: Any, stop: threading.Event) -> Image | None:
    job, timeout_s = camera.capture_array("main", wait=False), deadlines.READ_TIMEOUT_S
    deadline_s = time.monotonic() + timeout_s
    while not stop.is_set():
        with suppress(concurrent.futures.TimeoutError, TimeoutError):  # two types before Python 3.11
            image: Image = camera.wait(job, timeout=POLL_S)
            return image
        if time.monotonic() > deadline_s:
            raise SourceError(f"it sent nothing for {timeout_s:g} s. Check its ribbon cable")
    return None
