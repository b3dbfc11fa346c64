"""A run's settings: whose they are, and which of them must stay the same for it to be resumed."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

from tiledet.batch.record import to_plain
from tiledet.detector import Detector
from tiledet.errors import SettingError
from tiledet.settings import StreamOptions

_DETECTOR_DEFAULTS = {name: each.default for name, each in inspect.signature(Detector).parameters.items()}
_SOURCE_OPTIONS = (
    "rotate",
    "max_fps",
    "transport",
    "verify_tls",
    "idle_decode",
    "hardware_decode",
    "video_track",
)
_VIDEO_OPTIONS = ("budget", "every_tile", "sweep_s")
# These change no result, or only through the model and its class names, which are compared instead.
_FREE_TO_CHANGE = ("labels", "threads", "transport", "verify_tls", "idle_decode")
# The SHA-256 of each earlier release's built-in model. An upgrade must not cost a run that is half done.
_EARLIER_BUILT_IN = ("7ba4cb3fe7fdf7c9c3b74178c4a5f02b6e81f69fd4677dbfe263855ee84eb344",)  # 0.2.0


class Settings:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self.detector = {name: given[name] for name in given if name in _DETECTOR_DEFAULTS}
        others = {name: given[name] for name in given if name not in _DETECTOR_DEFAULTS}
        options = StreamOptions.parse(others)
        if unknown := others.keys() - {*_SOURCE_OPTIONS, *_VIDEO_OPTIONS}:
            raise SettingError(f"A run has no option {min(unknown)!r}: use Detector.stream for that.")
        self.source = {name: getattr(options, name) for name in _SOURCE_OPTIONS}
        self.video = {name: getattr(options, name) for name in _VIDEO_OPTIONS}
        self.rotate: int = options.rotate

    def describe(self) -> dict[str, Any]:
        """As the record holds them."""
        settings = _DETECTOR_DEFAULTS | self.detector | self.source | self.video
        return {name: value for name, value in settings.items() if name not in (*_FREE_TO_CHANGE, "model")}

    def compare(self, before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
        """Why this run cannot carry on from that one, or None.

        A setting that the earlier release lacked counts as its default, and one that is no more is ignored.
        """
        defaults = json.loads(json.dumps(Settings({}).describe(), default=to_plain))
        before = defaults | {name: before[name] for name in before if name in now or name.startswith("-")}
        if before.get("model") in _EARLIER_BUILT_IN and self.detector.get("model") is None:
            before["model"] = now["model"]
        changes = [_describe_change(name, before.get(name), now.get(name)) for name in {**before, **now}]
        return "; ".join(filter(None, changes)) or None


def _describe_change(name: str, before: Any, now: Any) -> str | None:
    if before == now:
        return None
    if name in ("model", "class names"):
        return f"its {name} differed"
    was, is_now = ("not set" if value is None else value for value in (before, now))
    return f"{name} was {was} and is now {is_now}"
