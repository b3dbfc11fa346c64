"""The discovery messages from which Home Assistant makes a device of each camera, with its entities."""

import json
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, get_args

from tiledet import __version__
from tiledet.daemon.events import EventType, Tally
from tiledet.daemon.names import slug
from tiledet.daemon.outputs.mqtt.topics import RECENT_ARRIVALS, Topics

# Of a model with more classes than this, Home Assistant begins with only the totals and `person` enabled.
MAX_ENABLED_LABELS = 16
OCCUPIED = "{{ 'ON' if value | int > 0 else 'OFF' }}"


class Entity(NamedTuple):
    component: str
    topic: str  # which it shows, and from which its ids are made
    name: str
    fields: dict[str, Any]


def describe_entities(
    topics: Topics, camera: str, tallies: Collection[Tally], commands: bool
) -> dict[str, str]:
    """Each entity's configuration, by the topic that announces it."""
    common = {
        "availability": [{"topic": topics.availability()}, {"topic": topics.availability(camera)}],
        "availability_mode": "all",
        "device": {
            "identifiers": [slug(topics.camera(camera))],
            "name": camera,
            "manufacturer": "tiledet",
            "model": f"Camera on {topics.node}",
            "sw_version": __version__,
        },
        "origin": {"name": "tiledet", "sw_version": __version__},
    }
    entities = (
        *_make_arrivals(topics, camera),
        _make_switch(topics, camera, commands),
        *_make_counts(topics, camera, tallies),
    )
    return {
        topics.entity(component, topic): json.dumps(
            {"name": name, "unique_id": f"{slug(topic)}-{component}"} | common | fields
        )
        for component, topic, name, fields in entities
    }


def _make_arrivals(topics: Topics, camera: str) -> Iterator[Entity]:
    topic = topics.events(camera)
    # Events may have waited, and a phone may ask for a picture, after the camera has gone.
    lasting: dict[str, Any] = {"availability": [{"topic": topics.availability()}]}
    yield Entity(
        "event", topic, "Events", lasting | {"state_topic": topic, "event_types": get_args(EventType)}
    )
    topic = topics.snapshot(camera)
    yield Entity("image", topic, "Last arrival", {"image_topic": topic, "content_type": "image/jpeg"})
    for number in RECENT_ARRIVALS:
        topic = topics.snapshot(camera, number)
        fields = {
            "image_topic": topic,
            "content_type": "image/jpeg",
            "json_attributes_topic": topics.arrival(camera, number),
            "entity_category": "diagnostic",  # which keeps it off dashboards
        }
        yield Entity("image", topic, f"Arrival {number}", lasting | fields)


def _make_switch(topics: Topics, camera: str, commands: bool) -> Entity:
    """It stays available while its camera is not, and so tells one that is off from one that is blind."""
    topic = topics.detect(camera)
    fields = {"state_topic": topic, "availability": [{"topic": topics.availability()}]}
    if commands:
        return Entity(
            "switch", topic, "Detection", fields | {"command_topic": topics.command(camera), "qos": 1}
        )
    return Entity("binary_sensor", topic, "Detection", fields)


def _make_counts(topics: Topics, camera: str, tallies: Collection[Tally]) -> Iterator[Entity]:
    few = len({tally.label for tally in tallies}) <= MAX_ENABLED_LABELS
    for tally in tallies:
        topic = topics.count(camera, tally)
        name = " ".join(filter(None, (tally.zone, tally.line, tally.label or "all")))
        name = name[0].upper() + name[1:]
        state = {"state_topic": topic, "enabled_by_default": few or tally.label in (None, "person")}
        if tally.line is not None:  # Home Assistant takes a fall to 0 for a restart, and sums on
            yield Entity(
                "sensor", topic, f"{name} {tally.direction}", state | {"state_class": "total_increasing"}
            )
            continue
        yield Entity("sensor", topic, f"{name} count", state | {"state_class": "measurement"})
        occupancy = state | {"device_class": "occupancy", "value_template": OCCUPIED}
        yield Entity("binary_sensor", topic, f"{name} occupancy", occupancy)
