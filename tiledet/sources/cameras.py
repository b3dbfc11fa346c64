"""Live sources: every wait has a deadline, and a lost camera is sought again for ever."""

import concurrent.futures
import itertools
import logging
import os
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from numbers import Integral
from pathlib import Path
from typing import Any

from tiledet.errors import SettingError, SourceError
from tiledet.frames import Frame, Image, Source
from tiledet.sources import capture_process
from tiledet.sources.capture_process import Receiver
from tiledet.sources.rate_limit import RateLimit
from tiledet.sources.urls import is_url, redact

__all__ = ["Camera", "Captures", "is_camera", "open_camera", "redact"]

FIRST_RETRY_S = 0.25
LONGEST_RETRY_S = 3.0  # with a wait for a key frame, a camera that is back is seen within 10 s

Captures = Generator[tuple[Image, float], None, None]  # with the monotonic time of capture

log = logging.getLogger(__name__)


def is_camera(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, Integral)
    name = os.fspath(source)
    if isinstance(source, str) and name.isdecimal():
        return not os.path.lexists(name)  # "2024" may be a folder of photographs
    if isinstance(source, str) and (name == "picamera2" or is_url(name)):
        return True
    # An unplugged device has no file to look at. /dev/shm and /dev/fd hold ordinary ones.
    return name.startswith("/dev/") and not name.startswith(("/dev/shm/", "/dev/fd/", "/dev/stdin"))


def open_camera(source: Any, *, transport: str, max_fps: float | None, wait: bool, loop: bool) -> "Camera":
    name = os.fspath(source) if isinstance(source, os.PathLike) else str(source)
    if name.startswith("-"):
        raise SettingError(f"There is no camera {name}: their numbers start at 0.")
    if is_url(name):
        from tiledet.sources.ip_camera import NetworkCamera  # others do without PyAV's start-up time

        return NetworkCamera(name, max_fps, wait, transport=transport, loop=loop)
    return (PiCamera if name == "picamera2" else LocalCamera)(name, max_fps, wait)


class Camera(Source):
    """The reconnecting loop. A subclass gives the pictures of one connection."""

    kind = "live"

    def __init__(self, name: str, max_fps: float | None, wait: bool) -> None:
        self.name = self._title = name
        self.fps = self._max_fps = max_fps
        self._wait = wait

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        indexes, retry_s, has_worked, reported = itertools.count(), FIRST_RETRY_S, False, None
        self.problem = f"Connecting to {self._title}."
        with closing(Receiver(stop)) as child:
            while not stop.is_set():
                try:
                    with closing(self._capture(child, stop)) as captures:
                        for image, clock_s in captures:
                            if reported:
                                self.reconnections += has_worked
                                log.info("%s is sending pictures.", self._title)
                            self.problem, retry_s, has_worked, reported = None, FIRST_RETRY_S, True, None
                            unix_s = time.time() - (time.monotonic() - clock_s)
                            yield Frame(image, self.name, next(indexes), unix_s, clock_s)
                    return
                except SourceError as error:
                    if stop.is_set():
                        return
                    self.problem = f"Cannot read {self._title}: {error}."
                if not (has_worked or self._wait):
                    raise SourceError(self.problem)
                if self.problem != reported:  # once for each cause, not for each attempt
                    log.warning("%s Trying again until it is back.", reported := self.problem)
                stop.wait(retry_s)
                retry_s = min(2 * retry_s, LONGEST_RETRY_S)

    def _capture(self, child: Receiver, stop: threading.Event) -> Captures:
        """Return if there will be no more; raise SourceError, with the reason alone, to be called again."""
        raise NotImplementedError


class LocalCamera(Camera):
    """A USB or built-in camera, by number or device path."""

    def __init__(self, name: str, max_fps: float | None, wait: bool) -> None:
        super().__init__(name, max_fps, wait)
        self._title = f"camera {name}"

    def _capture(self, child: Receiver, stop: threading.Event) -> Captures:
        device = self.name if self.name.startswith("/") else int(self.name)
        if sys.platform == "linux":
            _check_device(Path(device if isinstance(device, str) else f"/dev/video{device}"))
        for message in child.run("pictures", device, self._max_fps):
            if message[0] == "picture":
                yield message[1:]


def _check_device(path: Path) -> None:
    """OpenCV does not say why it cannot open one."""
    if not path.exists():
        raise SourceError(f"there is no {path}. Plug it in, or see `ls /dev/video*`")
    if not os.access(path, os.R_OK | os.W_OK):
        raise SourceError(f"permission to use {path} is denied. Join the video group and log in again")


class PiCamera(Camera):
    """A Raspberry Pi camera module, whose library has deadlines of its own and so needs no child."""

    def __init__(self, name: str, max_fps: float | None, wait: bool) -> None:
        super().__init__(name, max_fps, wait)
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
        self._open = Picamera2

    def _capture(self, child: Receiver, stop: threading.Event) -> Captures:
        try:
            camera = self._open()
        except IndexError:
            raise SourceError("no camera is connected. See `rpicam-hello --list-cameras`") from None
        except (RuntimeError, OSError) as error:
            raise SourceError(f"{str(error).rstrip('.')}. Another program may be using it") from None
        try:
            # libcamera names formats from the other end: its RGB888 is B, G, R in memory.
            camera.configure(camera.create_video_configuration({"format": "RGB888", "size": (1920, 1080)}))
            camera.start()
            limit = RateLimit(self._max_fps)
            while (image := self._next_array(camera, stop)) is not None:
                if limit.admits(time.monotonic()):
                    yield image, time.monotonic()
        except (RuntimeError, OSError) as error:
            raise SourceError(str(error).rstrip(".")) from None
        finally:
            with suppress(RuntimeError, OSError):
                camera.cancel_all_and_flush()  # or close() would queue behind a capture that never ends
                camera.close()

    @staticmethod
    def _next_array(camera: Any, stop: threading.Event) -> Image | None:
        job = camera.capture_array("main", wait=False)
        deadline_s = time.monotonic() + capture_process.READ_TIMEOUT_S
        while not stop.is_set():
            with suppress(concurrent.futures.TimeoutError, TimeoutError):  # two types before Python 3.11
                image: Image = camera.wait(job, timeout=capture_process.POLL_S)
                return image
            if time.monotonic() > deadline_s:
                raise SourceError(
                    f"it sent nothing for {capture_process.READ_TIMEOUT_S:g} s. Check its ribbon cable"
                )
        return None
