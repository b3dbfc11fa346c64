"""A run's settings: whose they are, and which of them must stay the same for it to be resumed."""

import inspect
import json
from collections.abc import Mapping, Sequence
from typing import Any

from tiledet.batch.record import to_plain
from tiledet.detector import Detector
from tiledet.errors import SettingError
from tiledet.frames import Source
from tiledet.labels import UNUSED, select_classes
from tiledet.life.shapes import make_lines, make_zones
from tiledet.model.catalogue import BUILTIN_NAME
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
_VIDEO_OPTIONS = ("budget", "every_tile", "sweep_s", "lines", "zones")
# These change a result by rounding at most, or through the model and its class names, which are compared.
_FREE_TO_CHANGE = ("labels", "device", "threads", "transport", "verify_tls")
# A record says whether its model was the built-in one, but for those of 0.2.0, which have only its SHA-256.
_BUILT_IN_OF_0_2_0 = "7ba4cb3fe7fdf7c9c3b74178c4a5f02b6e81f69fd4677dbfe263855ee84eb344"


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
        self._is_built_in = self.detector.get("model") in (None, BUILTIN_NAME)
        self.make_shapes(None)
        self.video |= {kind: dict(self.video[kind] or {}) for kind in ("lines", "zones")}
        for name in self.lines.keys() & self.zones.keys():
            raise SettingError(f"A line and a zone are both named {name!r}: give each its own name.")

    def make_shapes(self, names: Sequence[str] | None) -> None:
        """They are checked at once, and their classes when the model's `names` are known."""
        self.lines = {line.name: line for line in make_lines(self.video["lines"], names)}
        self.zones = {zone.name: zone for zone in make_zones(self.video["zones"], names)}

    def choose_stream_options(self, source: Source) -> dict[str, Any]:
        """A link may prove to be a picture, in which nothing crosses a line."""
        return self.video | ({"lines": {}, "zones": {}} if source.kind == "stills" else {})

    def list_labels(self, names: Sequence[str]) -> list[str]:
        """Those that may be reported."""
        wanted = (
            select_classes(names, classes) if (classes := self.detector.get("classes")) else range(len(names))
        )
        return [names[index] for index in wanted if names[index] != UNUSED]

    def describe(self) -> dict[str, Any]:
        """As the record holds them."""
        settings = _DETECTOR_DEFAULTS | self.detector | self.source | self.video
        settings["built-in"] = self._is_built_in
        return {name: value for name, value in settings.items() if name not in (*_FREE_TO_CHANGE, "model")}

    def compare(self, before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
        """Why this run cannot carry on from that one, or None.

        A setting that the earlier release lacked counts as its default, and one that is no more is ignored.
        A new built-in model may follow an old one, as an upgrade must not cost a run that is half done.
        """
        was_built_in = before.get("built-in", before.get("model") == _BUILT_IN_OF_0_2_0)
        defaults = json.loads(json.dumps(Settings({}).describe(), default=to_plain))
        defaults["idle_decode"] = now["idle_decode"]  # which had no effect on the files of 0.2.0
        before = defaults | {name: before[name] for name in before if name in now or name.startswith("-")}
        before["built-in"] = self._is_built_in  # otherwise the checksum decides
        if was_built_in and self._is_built_in:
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
