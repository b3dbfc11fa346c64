"""What the daemon says over MQTT, and the one command that it takes. Cameras only ever touch the outbox."""

import itertools
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from paho.mqtt.client import MQTTMessage

from tiledet.daemon.config.tables import MqttConfig
from tiledet.daemon.events import Counts, Event, Tally
from tiledet.daemon.outputs.broker import Broker
from tiledet.daemon.outputs.entities import describe_entities
from tiledet.daemon.outputs.outbox import OFFLINE, ONLINE, Outbox
from tiledet.daemon.outputs.topics import RECENT_ARRIVALS, Topics
from tiledet.errors import TiledetError

log = logging.getLogger(__name__)

ON, OFF = "ON", "OFF"


@dataclass
class Arrival:
    """An object's coming into view or into zones at one moment, which has one picture."""

    number: int
    timestamp: float
    earlier_zones: list[str]
    zones: list[str] = field(default_factory=list)


class Mqtt:
    def __init__(
        self,
        config: MqttConfig,
        node: str,
        cameras: Mapping[str, Sequence[Tally]],
        on_switch: Callable[[str, bool], None] | None = None,
    ) -> None:
        """`on_switch` takes a camera's name and whether it is to be on. It runs on paho's thread."""
        self.topics = topics = Topics(config.topic_prefix, config.node or node, config.discovery_prefix)
        self._config, self._on_switch = config, on_switch
        self._outbox = Outbox()
        self._broker = Broker(config, topics, self._outbox, self._on_message)
        self._commands = {topics.command(camera): camera for camera in cameras if config.commands}
        self._arrival_numbers = {camera: itertools.cycle(RECENT_ARRIVALS) for camera in cameras}
        self._arrivals: dict[str, Arrival] = {}  # the latest of each object that is present, by its id
        self._retained = {camera: frozenset[str]() for camera in cameras}
        self._outbox.set_state({topics.availability(): ONLINE})
        for camera, tallies in cameras.items():
            self.set_counts(camera, None)
            self.set_enabled(camera, True)
            self.set_tallies(camera, tallies)

    @property
    def problem(self) -> str | None:
        return self._broker.problem

    @property
    def lost_events(self) -> int:
        return self._outbox.lost_events

    def start(self) -> None:
        self._broker.start()

    def close(self, timeout_s: float) -> None:
        self._outbox.set_state({self.topics.availability(name): OFFLINE for name in (*self._retained, None)})
        self._broker.close(timeout_s)

    def set_tallies(self, camera: str, tallies: Sequence[Tally]) -> None:
        """Announce the entities of a camera's zones and classes, and remove those that it no longer has."""
        config = self._config
        entities = (
            describe_entities(self.topics, camera, tallies, config.commands) if config.discovery else {}
        )
        before = self._retained[camera]
        self._retained[camera] = frozenset([*entities, *self.topics.list_retained(camera, tallies)])
        self._outbox.set_state(entities)
        # Entities first, so that none is left to read an empty count.
        self._outbox.erase(sorted(before - self._retained[camera], key=lambda t: not t.endswith("/config")))

    def set_counts(self, camera: str, counts: Counts | None) -> None:
        """None for a camera that is blind or off. Its counts then stay: it is unavailable, not empty."""
        state = {self.topics.count(camera, tally): str(count) for tally, count in (counts or {}).items()}
        self._outbox.set_state(
            state | {self.topics.availability(camera): OFFLINE if counts is None else ONLINE}
        )

    def set_enabled(self, camera: str, enabled: bool) -> None:
        self._outbox.set_state({self.topics.detect(camera): ON if enabled else OFF})

    def add_event(self, event: Event) -> None:
        if event.event_type == "arrival":
            self._add_arrival(event)
        elif event.zone is None:
            self._arrivals.pop(event.object_id, None)
        self._outbox.add_event(self.topics.events(event.camera), json.dumps(event.to_dict()))

    def _add_arrival(self, event: Event) -> None:
        """`snapshot` may show the next arrival before a phone has fetched it, so each also gets a number."""
        topics, camera, arrival = self.topics, event.camera, self._arrivals.get(event.object_id)
        if arrival is None or arrival.timestamp != event.timestamp:
            earlier = sorted({*arrival.earlier_zones, *arrival.zones}) if arrival else []
            arrival = Arrival(next(self._arrival_numbers[camera]), event.timestamp, earlier)
            self._arrivals[event.object_id] = arrival
        if event.zone is not None:
            arrival.zones.append(event.zone)
        facts = {
            "object_id": event.object_id,
            "timestamp": event.to_dict()["timestamp"],
            "zones": arrival.zones,
            "earlier_zones": arrival.earlier_zones,
        }
        if event.snapshot:
            self._outbox.set_state(
                {
                    topics.snapshot(camera): event.snapshot,
                    topics.snapshot(camera, arrival.number): event.snapshot,
                    topics.arrival(camera, arrival.number): json.dumps(facts),
                }
            )

    def _on_message(self, message: MQTTMessage) -> None:
        topic = message.topic
        if message.retain:  # so never a command, which would undo the page's switch at each reconnection
            if self.topics.is_ours(topic) and not any(topic in kept for kept in self._retained.values()):
                self._outbox.erase([topic])
        elif topic == self.topics.birth and message.payload == ONLINE.encode():
            self._outbox.resend_state()
        elif topic in self._commands:
            self._switch(self._commands[topic], bytes(message.payload).strip().upper())

    def _switch(self, camera: str, word: bytes) -> None:
        if word not in (ON.encode(), OFF.encode()):
            log.warning("A command for camera %s was ignored: send %s or %s.", camera, ON, OFF)
        elif self._on_switch:
            try:
                self._on_switch(camera, word == ON.encode())
            except (TiledetError, OSError) as error:
                log.warning("Camera %s was not switched. %s", camera, error)
