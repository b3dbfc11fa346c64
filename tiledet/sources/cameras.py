"""Which sources are cameras, and of which kind."""

import os
from numbers import Integral
from typing import Any

from tiledet.errors import SettingError
from tiledet.settings import SourceOptions
from tiledet.sources.live.capture_process import CaptureProcess
from tiledet.sources.live.reconnecting import Camera
from tiledet.sources.urls import is_url, split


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


def open_camera(source: Any, options: SourceOptions, process: CaptureProcess | None = None) -> Camera:
    """A network camera is read by `process`, or else by the one that all share."""
    # Imported here, so that stills do without PyAV's start-up time.
    from tiledet.sources.live.ip_camera import NetworkCamera
    from tiledet.sources.live.local_cameras import PiCamera, UsbCamera
    from tiledet.sources.onvif.camera import OnvifCamera

    name = os.fspath(source) if isinstance(source, os.PathLike) else str(source)
    if name.startswith("-"):
        raise SettingError(f"There is no camera {name}: their numbers start at 0.")
    if is_url(name):
        return (OnvifCamera if split(name).scheme == "onvif" else NetworkCamera)(name, options, process)
    return (PiCamera if name == "picamera2" else UsbCamera)(name, options)
