"""What the daemon says over MQTT, and the one command that it takes. Cameras only ever touch the outbox."""

import itertools
import json
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from paho.mqtt.client import MQTTMessage, topic_matches_sub

from tiledet.daemon.config.tables import MqttConfig
from tiledet.daemon.events import Counts, Event, Tally
from tiledet.daemon.outputs.mqtt.broker import Broker
from tiledet.daemon.outputs.mqtt.entities import describe_entities
from tiledet.daemon.outputs.mqtt.outbox import OFFLINE, ONLINE, Outbox
from tiledet.daemon.outputs.mqtt.pairing import Pairing
from tiledet.daemon.outputs.mqtt.topics import RECENT_ARRIVALS, Topics
from tiledet.errors import TiledetError
from tiledet.labels import MOVER

log = logging.getLogger(__name__)

ON, OFF = "ON", "OFF"

# How long events wait for listeners, since the broker keeps none for them.
RETURN_S = 16.0  # after an outage: Home Assistant tries again every 10 s, and Node-RED every 15
DISCOVERY_S = 5.0  # for Home Assistant to make entities: 2 s on a PC, and it waits as long itself
RESTART_S = 120.0  # for a Home Assistant that has gone offline, at most

HOME_ASSISTANT = "Home Assistant"


@dataclass
class Arrival:
    """An object's coming into view or into zones, or its naming, at one moment. It has one picture."""

    number: int
    timestamp: float
    is_named: bool  # it is no mover
    earlier_zones: list[str] = field(default_factory=list)
    earlier_named_zones: list[str] = field(default_factory=list)
    zones: list[str] = field(default_factory=list)


class Mqtt:
    def __init__(self, config: MqttConfig, node: str, on_switch: Callable[[str, bool], None]) -> None:
        """`on_switch` takes a camera's name and whether it is to be on. It runs on paho's thread."""
        self.topics = topics = Topics(config.topic_prefix, config.node or node, config.discovery_prefix)
        self._config, self._on_switch = config, on_switch
        self._outbox = Outbox(topics, f"the MQTT broker at {config.address}")
        self._broker = Broker(config, topics, self._outbox, self._on_message, self._on_ready)
        self._unannounced: set[str] = set()  # the topics of entities that the broker has not retained
        self._recalled: tuple[list[Event], Pairing] | None = [], Pairing()
        self._commands: dict[str, str] = {}  # cameras, by topic
        self._arrival_numbers: dict[str, Iterator[int]] = {}
        self._arrivals: dict[str, Arrival] = {}  # the latest of each object that is present, by its id
        self._retained: dict[str, frozenset[str]] = {}
        self._outbox.set_state({topics.availability(): ONLINE})

    @property
    def problem(self) -> str | None:
        return " ".join(filter(None, (self._broker.trouble.problem, self._outbox.ledger.problem))) or None

    @property
    def lost_events(self) -> int:
        return self._outbox.ledger.lost

    def recall(self, recent: Sequence[Event], of_the_present: Iterable[Event]) -> None:
        """The last events on the disk, and all those of objects that have not left. Both are oldest first."""
        self._recalled = list(recent), Pairing(of_the_present)

    def start(self) -> None:
        self._broker.start()

    def close(self, timeout_s: float) -> None:
        self._outbox.set_state({self.topics.availability(name): OFFLINE for name in (*self._retained, None)})
        self._broker.close(timeout_s)

    def remove_camera(self, camera: str) -> None:
        self._erase(self._retained.pop(camera))

    def set_camera(self, camera: str, tallies: Collection[Tally], enabled: bool) -> None:
        """Announce the entities of a camera's shapes and classes, and remove those that it no longer has."""
        config, topics = self._config, self.topics
        if camera not in self._retained:
            self._arrival_numbers[camera] = itertools.cycle(RECENT_ARRIVALS)
            self.set_counts(camera, None)
            if config.discovery:
                self._unannounced.add(topics.entity("event", topics.events(camera)))
            if config.commands:
                self._commands[topics.command(camera)] = camera
        entities = describe_entities(topics, camera, tallies, config.commands) if config.discovery else {}
        before = self._retained.get(camera, frozenset())
        self._retained[camera] = frozenset([*entities, *topics.list_retained(camera, tallies)])
        self._outbox.set_state({topics.detect(camera): ON if enabled else OFF} | entities)
        self._erase(before - self._retained[camera])

    def _erase(self, topics: Iterable[str]) -> None:
        """Entities first, so that none is left to read an empty count."""
        self._outbox.erase(sorted(topics, key=lambda topic: not topic.endswith("/config")))

    def set_counts(self, camera: str, counts: Counts | None) -> None:
        """None for a camera that is blind or off. Its counts then stay: it is unavailable, not empty."""
        state = {self.topics.count(camera, tally): str(count) for tally, count in (counts or {}).items()}
        self._outbox.set_state(
            state | {self.topics.availability(camera): OFFLINE if counts is None else ONLINE}
        )

    def add_event(self, event: Event) -> None:
        if event.event_type in ("arrival", "naming"):
            self._add_arrival(event)
        elif event.event_type == "departure" and event.zone is None:
            self._arrivals.pop(event.object_id, None)
        self._outbox.add_event(event)

    def _add_arrival(self, event: Event) -> None:
        """`snapshot` may show the next arrival before a phone has fetched it, so each also gets a number."""
        topics, camera, arrival = self.topics, event.camera, self._arrivals.get(event.object_id)
        if arrival is None or arrival.timestamp != event.timestamp:
            before = arrival
            arrival = Arrival(next(self._arrival_numbers[camera]), event.timestamp, event.label != MOVER)
            self._arrivals[event.object_id] = arrival
            if before:
                arrival.earlier_zones = sorted({*before.earlier_zones, *before.zones})
            if before and before.is_named:
                arrival.earlier_named_zones = sorted({*before.earlier_named_zones, *before.zones})
        if event.zone is not None:
            arrival.zones.append(event.zone)
        facts = {
            "object_id": event.object_id,
            "timestamp": event.to_dict()["timestamp"],
            "zones": arrival.zones,
            "earlier_zones": arrival.earlier_zones,
            "earlier_named_zones": arrival.earlier_named_zones,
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
        topic, payload = message.topic, bytes(message.payload)
        if message.retain:  # so never a command, which would undo the page's switch at each reconnection
            self._read_retained(topic, payload)
        elif topic_matches_sub(self.topics.events_filter, topic):
            self._outbox.hear_echo(payload)
        elif not self._broker.connected.is_set():
            return  # some brokers have kept it from before
        elif topic == self.topics.birth and payload in (ONLINE.encode(), OFFLINE.encode()):
            self._follow_home_assistant(payload == ONLINE.encode())
        elif topic in self._commands:
            self._switch(self._commands[topic], payload.strip().upper())

    def _read_retained(self, topic: str, payload: bytes) -> None:
        self._unannounced.discard(topic)
        if topic == self.topics.pairing and self._recalled and (told := Pairing.parse(payload)):
            self._outbox.take_up(told, *self._recalled)
            self._recalled = None
        elif self.topics.is_ours(topic) and not any(topic in kept for kept in [*self._retained.values()]):
            self._outbox.erase([topic])

    def _on_ready(self, was_away: bool) -> None:
        self._recalled = self._outbox.absentee = None  # its return may have gone unheard
        self._outbox.hold_events("outage", RETURN_S * was_away)
        self._outbox.hold_events(HOME_ASSISTANT, DISCOVERY_S * bool(self._unannounced))

    def _follow_home_assistant(self, is_online: bool) -> None:
        if self._config.discovery:
            self._outbox.hold_events(HOME_ASSISTANT, DISCOVERY_S if is_online else RESTART_S)
            self._outbox.absentee = None if is_online else HOME_ASSISTANT
        if is_online:
            self._outbox.resend_state()

    def _switch(self, camera: str, word: bytes) -> None:
        if word not in (ON.encode(), OFF.encode()):
            log.warning("A command for camera %s was ignored: send %s or %s.", camera, ON, OFF)
        else:
            try:
                self._on_switch(camera, word == ON.encode())
            except TiledetError as error:
                log.warning("Camera %s was not switched. %s", camera, error)
