"""Find small objects in big pictures on small hardware."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tiledet.errors import DeviceError, ModelError, SettingError, SourceError, TiledetError

if TYPE_CHECKING:
    from tiledet.detector import Detector, DeviceHealth
    from tiledet.result import Detection, Event, Presence, Result
    from tiledet.stream import Feed, Status, Stream

__version__ = "0.3.0"
__all__ = [
    "Detection",
    "Detector",
    "DeviceError",
    "DeviceHealth",
    "Event",
    "Feed",
    "ModelError",
    "Presence",
    "Result",
    "SettingError",
    "SourceError",
    "Status",
    "Stream",
    "TiledetError",
]

_MODULE_OF = {
    "Detection": "result",
    "Detector": "detector",
    "DeviceHealth": "detector",
    "Event": "result",
    "Feed": "stream",
    "Presence": "result",
    "Result": "result",
    "Status": "stream",
    "Stream": "stream",
}

logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    # NumPy and OpenCV load on first use, so that `--help` and the Edge TPU's child process start fast.
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
