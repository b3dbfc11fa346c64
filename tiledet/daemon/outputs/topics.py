"""The MQTT topics of one daemon, and the messages from which Home Assistant makes entities of them."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from tiledet import __version__
from tiledet.daemon.events import EventType, Tally
from tiledet.daemon.names import slug

# Of a model with more classes than this, Home Assistant begins with only the totals and `person` enabled.
MAX_ENABLED_LABELS = 16


@dataclass(frozen=True)
class Topics:
    prefix: str
    node: str
    discovery_prefix: str

    @property
    def root(self) -> str:
        return f"{self.prefix}/{self.node}"

    @property
    def node_id(self) -> str:
        return slug(self.root)

    @property
    def birth(self) -> str:
        """Where Home Assistant says that it is back."""
        return f"{self.discovery_prefix}/status"

    @property
    def own_filters(self) -> list[str]:
        return [f"{self.root}/#", f"{self.discovery_prefix}/+/{self.node_id}/+/config"]

    def is_ours(self, topic: str) -> bool:
        """Whether this daemon, with some configuration, could have published there."""
        state = rf"{re.escape(self.root)}/[\w-]+/(availability|snapshot|(zones/[\w-]+/)?count(/[\w-]+)?)"
        entity = rf"{re.escape(self.discovery_prefix)}/\w+/{self.node_id}/[\w-]+/config"
        return bool(re.fullmatch(f"{state}|{entity}", topic))

    def availability(self, camera: str | None = None) -> str:
        return f"{self.root}/availability" if camera is None else f"{self._of(camera)}/availability"

    def events(self, camera: str) -> str:
        return f"{self._of(camera)}/events"

    def snapshot(self, camera: str) -> str:
        return f"{self._of(camera)}/snapshot"

    def count(self, camera: str, tally: Tally) -> str:
        zone = "" if tally.zone is None else f"/zones/{slug(tally.zone)}"
        label = "" if tally.label is None else f"/{slug(tally.label)}"
        return f"{self._of(camera)}{zone}/count{label}"

    def discovery(self, camera: str, tallies: Sequence[Tally]) -> dict[str, str]:
        """Each entity's configuration, by its topic. A camera is a device."""
        common = {
            "availability": [{"topic": self.availability()}, {"topic": self.availability(camera)}],
            "availability_mode": "all",
            "device": {
                "identifiers": [slug(self._of(camera))],
                "name": camera,
                "manufacturer": "tiledet",
                "model": f"Camera on {self.node}",
                "sw_version": __version__,
            },
            "origin": {"name": "tiledet", "sw_version": __version__},
        }
        messages = {}
        for component, topic, fields in self._entities(camera, tallies):
            object_id = slug(topic.removeprefix(f"{self.root}/"))
            entity = fields | common | {"unique_id": f"{slug(topic)}-{component}"}
            messages[f"{self.discovery_prefix}/{component}/{self.node_id}/{object_id}/config"] = json.dumps(
                entity
            )
        return messages

    def _entities(self, camera: str, tallies: Sequence[Tally]) -> Iterator[tuple[str, str, dict[str, Any]]]:
        topic = self.snapshot(camera)
        yield "image", topic, {"name": "Last arrival", "image_topic": topic, "content_type": "image/jpeg"}
        topic = self.events(camera)
        yield "event", topic, {"name": "Events", "state_topic": topic, "event_types": get_args(EventType)}
        few = len({tally.label for tally in tallies}) <= MAX_ENABLED_LABELS
        for tally in tallies:
            topic = self.count(camera, tally)
            name = " ".join(filter(None, (tally.zone, tally.label or "all")))
            name = name[0].upper() + name[1:]
            state = {"state_topic": topic, "enabled_by_default": few or tally.label in (None, "person")}
            occupied = {
                "device_class": "occupancy",
                "value_template": "{{ 'ON' if value | int > 0 else 'OFF' }}",
            }
            yield "sensor", topic, {"name": f"{name} count", "state_class": "measurement", **state}
            yield "binary_sensor", topic, {"name": f"{name} occupancy", **occupied, **state}

    def _of(self, camera: str) -> str:
        return f"{self.root}/{slug(camera)}"
