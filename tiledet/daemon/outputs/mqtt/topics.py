"""The names of one daemon's MQTT topics."""

import re
from collections.abc import Iterable

from tiledet.daemon.events import Tally
from tiledet.daemon.names import slug

# Numbers that a camera's arrivals take in turn: a phone fetches its picture before twenty more come.
RECENT_ARRIVALS = range(1, 21)

_COUNT = r"((zones/[\w-]+/)?count|lines/[\w-]+/(left|right))(/[\w-]+)?"
_RETAINED = rf"availability|detect|snapshot|arrivals/\d+(/snapshot)?|{_COUNT}"


class Topics:
    def __init__(self, prefix: str, node: str, discovery_prefix: str) -> None:
        self.node, self.discovery_prefix = node, discovery_prefix
        self.root = root = f"{prefix}/{node}"
        self.node_id = slug(root)
        self.birth = f"{discovery_prefix}/status"  # where Home Assistant says that it is back
        self.pairing = f"{root}/pairing"
        self.events_filter = f"{root}/+/events"
        self.command_filter = f"{root}/+/detect/set"
        self.own_filters = [f"{root}/#", f"{discovery_prefix}/+/{self.node_id}/+/config"]

    def camera(self, camera: str) -> str:
        return f"{self.root}/{slug(camera)}"

    def availability(self, camera: str | None = None) -> str:
        return f"{self.root if camera is None else self.camera(camera)}/availability"

    def events(self, camera: str) -> str:
        return f"{self.camera(camera)}/events"

    def arrival(self, camera: str, number: int) -> str:
        return f"{self.camera(camera)}/arrivals/{number}"

    def snapshot(self, camera: str, number: int | None = None) -> str:
        return f"{self.camera(camera) if number is None else self.arrival(camera, number)}/snapshot"

    def detect(self, camera: str) -> str:
        return f"{self.camera(camera)}/detect"

    def command(self, camera: str) -> str:
        return f"{self.detect(camera)}/set"

    def count(self, camera: str, tally: Tally) -> str:
        zone = "" if tally.zone is None else f"/zones/{slug(tally.zone)}"
        label = "" if tally.label is None else f"/{slug(tally.label)}"
        what = f"{zone}/count" if tally.line is None else f"/lines/{slug(tally.line)}/{tally.direction}"
        return f"{self.camera(camera)}{what}{label}"

    def entity(self, component: str, topic: str) -> str:
        """Where the entity that shows `topic` is announced to Home Assistant."""
        object_id = slug(topic.removeprefix(f"{self.root}/"))
        return f"{self.discovery_prefix}/{component}/{self.node_id}/{object_id}/config"

    def list_retained(self, camera: str, tallies: Iterable[Tally]) -> list[str]:
        return [
            self.availability(camera),
            self.detect(camera),
            *(self.snapshot(camera, number) for number in (None, *RECENT_ARRIVALS)),
            *(self.arrival(camera, number) for number in RECENT_ARRIVALS),
            *(self.count(camera, tally) for tally in tallies),
        ]

    def is_ours(self, topic: str) -> bool:
        """Whether this daemon, with some configuration, could have retained it for a camera."""
        state = rf"{re.escape(self.root)}/[\w-]+/({_RETAINED})"
        entity = rf"{re.escape(self.discovery_prefix)}/\w+/{self.node_id}/[\w-]+/config"
        return bool(re.fullmatch(f"{state}|{entity}", topic))
