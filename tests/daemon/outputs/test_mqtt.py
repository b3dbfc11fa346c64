import json
import re
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import pytest

from tests.conftest import wait_until
from tests.daemon.conftest import make_event
from tests.support.daemon import Broker, Subscriber
from tests.support.servers import need
from tiledet.daemon.config.tables import MqttConfig
from tiledet.daemon.events import Tally
from tiledet.daemon.outputs.mqtt import outbox, publisher
from tiledet.daemon.outputs.mqtt.entities import describe_entities
from tiledet.daemon.outputs.mqtt.publisher import Mqtt
from tiledet.daemon.outputs.mqtt.topics import RECENT_ARRIVALS, Topics
from tiledet.errors import TiledetError

COUNTS = {Tally(None, None): 2, Tally(None, "person"): 2, Tally("gate", None): 0, Tally("gate", "person"): 0}
STATE = {
    "tiledet/shed/availability": "online",
    "tiledet/shed/yard/availability": "online",
    "tiledet/shed/yard/detect": "ON",
    "tiledet/shed/yard/count": "2",
    "tiledet/shed/yard/count/person": "2",
    "tiledet/shed/yard/zones/gate/count": "0",
    "tiledet/shed/yard/zones/gate/count/person": "0",
}
TOPICS = Topics("tiledet", "shed", "homeassistant")
PASSWORD = "p@ss#w%rd"


@pytest.fixture(autouse=True)
def no_waiting_for_listeners(monkeypatch):
    monkeypatch.setattr(publisher, "RETURN_S", 0)
    monkeypatch.setattr(publisher, "DISCOVERY_S", 0)


@contextmanager
def publishing(broker, node="shed", camera="yard", on_switch=None, close_s=60, recalled=([], []), **settings):
    config = MqttConfig(**{"host": "127.0.0.1", "port": broker.port} | settings)
    mqtt = Mqtt(config, node, on_switch)
    mqtt.set_camera(camera, COUNTS, True)
    mqtt.set_counts(camera, COUNTS)
    mqtt.recall(*recalled)
    mqtt.start()
    try:
        yield mqtt
    finally:
        mqtt.close(close_s)


def full_state(subscriber):
    """Wait for `online`, which must come after everything else."""
    subscriber.wait_for("tiledet/shed/availability", "online")
    return {topic: value for topic, value in subscriber.state.items() if topic.startswith("tiledet/shed/")}


def retained(broker):
    with Subscriber(broker) as late:
        late.publish("end", "end")
        late.wait_for("end", "end")
        return {message.topic: message.payload for message in late.heard if message.retained}


def test_all_state_goes_out_on_connecting_and_when_home_assistant_returns(broker):
    with Subscriber(broker) as subscriber, publishing(broker):
        assert full_state(subscriber) == STATE
        before = subscriber.state
        subscriber.heard.clear()
        subscriber.publish("homeassistant/status", "online")
        assert full_state(subscriber) == STATE
        assert subscriber.state == before | {"homeassistant/status": "online"}
    assert retained(broker)["tiledet/shed/availability"] == b"offline"


def test_a_blind_camera_is_unavailable_and_its_counts_come_before_it_is_back(broker):
    with Subscriber(broker) as subscriber, publishing(broker) as mqtt:
        full_state(subscriber)
        mqtt.set_counts("yard", None)
        subscriber.wait_for("tiledet/shed/yard/availability", "offline")
        assert subscriber.state["tiledet/shed/yard/count"] == "2"
        mqtt.set_counts("yard", dict.fromkeys(COUNTS, 0))
        subscriber.wait_for("tiledet/shed/yard/availability", "online")
        assert subscriber.heard[-1].topic == "tiledet/shed/yard/availability"
        assert subscriber.state["tiledet/shed/yard/count"] == "0"


def test_a_restarted_broker_gets_all_state_again(broker):
    event = make_event()
    with publishing(broker) as mqtt:
        wait_until(lambda: mqtt.problem is None)
        broker.kill()
        wait_until(lambda: mqtt.problem)
        mqtt.add_event(event)
        broker.start()
        wait_until(lambda: retained(broker).get("tiledet/shed/availability") == b"online")
        state = retained(broker)
    assert {topic: state[topic].decode() for topic in STATE} == STATE
    assert state["tiledet/shed/yard/snapshot"] == event.snapshot
    assert "tiledet/shed/yard/events" not in state


def test_each_arrival_of_a_group_keeps_its_picture_and_names_its_zones(broker):
    group = [make_event(snapshot_bytes=100 + number) for number in range(3)]
    at_once = [replace(group[0], zone=zone) for zone in ("path", "lawn")]
    later = replace(group[0], zone="door", timestamp=group[0].timestamp + 1, snapshot=b"later")
    with Subscriber(broker) as subscriber, publishing(broker) as mqtt:
        for event in (*group, *at_once, later):
            mqtt.add_event(event)
        wait_until(lambda: len(subscriber.events()) == 6)
        state = retained(broker)
    for number, event in enumerate((*group, later), 1):
        assert json.loads(state[f"tiledet/shed/yard/arrivals/{number}"]) == {
            "object_id": event.object_id,
            "timestamp": event.timestamp,
            "zones": {1: ["path", "lawn"], 4: ["door"]}.get(number, []),
            "earlier_zones": ["lawn", "path"] if event is later else [],
            "earlier_named_zones": ["lawn", "path"] if event is later else [],
        }
        assert state[f"tiledet/shed/yard/arrivals/{number}/snapshot"] == event.snapshot


def test_a_mover_that_is_named_gets_a_new_picture_and_starts_afresh_in_the_zones(broker):
    mover = make_event(label="mover")
    story = [("arrival", "mover", "lawn"), ("naming", "person", None), ("arrival", "person", "lawn")]
    with Subscriber(broker) as subscriber, publishing(broker) as mqtt:
        for step, (kind, label, zone) in enumerate([*story, story[-1]]):
            mqtt.add_event(replace(mover, event_type=kind, label=label, zone=zone, timestamp=1e9 + step))
        wait_until(lambda: len(subscriber.events()) == 4)
        state = retained(broker)
    facts = [json.loads(state[f"tiledet/shed/yard/arrivals/{number}"]) for number in (1, 2, 3, 4)]
    assert [each["earlier_zones"] for each in facts] == [[], ["lawn"], ["lawn"], ["lawn"]]
    assert [each["earlier_named_zones"] for each in facts] == [[], [], [], ["lawn"]]
    (entity,) = (json.loads(payload) for topic, payload in state.items() if "/event/" in topic)
    assert subscriber.events()[1]["event_type"] in entity["event_types"]


def test_a_renamed_zone_gets_entities_and_its_old_ones_go(broker):
    counts = {tally._replace(zone=tally.zone and "door"): count for tally, count in COUNTS.items()}
    with Subscriber(broker) as subscriber, publishing(broker) as mqtt:
        full_state(subscriber)
        before = {topic for topic in retained(broker) if "gate" in topic}
        mqtt.set_camera("yard", counts, True)
        mqtt.set_counts("yard", counts)
        subscriber.wait_for("tiledet/shed/yard/zones/door/count/person", "0")
        after = retained(broker)
    assert not before & after.keys()
    assert len([topic for topic in after if "door" in topic]) == len(before) == 6


def test_the_switch_takes_only_fresh_commands_and_only_if_allowed(broker, caplog):
    command, switched = "tiledet/shed/yard/detect/set", []

    def switch(camera, enabled):
        switched.append((camera, enabled))
        if enabled:
            raise TiledetError("The disk is full.")
        mqtt.set_camera(camera, COUNTS, enabled)

    with Subscriber(broker) as subscriber:
        with publishing(broker, on_switch=switch):
            full_state(subscriber)
            subscriber.heard.clear()
            subscriber.publish(command, "OFF", retain=True)
            subscriber.publish("homeassistant/status", "online")  # answered after the command was passed over
            full_state(subscriber)
            assert not any("/switch/" in topic for topic in subscriber.state)
        subscriber.wait_for("tiledet/shed/availability", "offline")
        with publishing(broker, on_switch=switch, commands=True) as mqtt:
            full_state(subscriber)
            for word in ("maybe", "ON", "off"):
                subscriber.publish(command, word)
            subscriber.wait_for("tiledet/shed/yard/detect", "OFF")
    assert switched == [("yard", True), ("yard", False)]
    assert "send ON or OFF" in caplog.text
    assert "was not switched. The disk is full." in caplog.text
    [entity] = [json.loads(payload) for topic, payload in subscriber.state.items() if "/switch/" in topic]
    assert entity["command_topic"] == command
    assert entity["availability"] == [{"topic": "tiledet/shed/availability"}]


def test_an_event_goes_before_its_cameras_offline_except_when_old_counts_are_resent():
    def take():
        return [message.topic.rpartition("/")[2] for message in box.take()]

    box = outbox.Outbox(TOPICS, "the broker")
    box.set_state({"blind": "offline", "count": "1", "daemon": "online"})
    box.resend_state()
    assert take() == ["blind", "count", "daemon"]
    box.add_event(make_event())
    box.set_state({"yard": "offline", "count": "2"})
    assert take() == ["count", "events", "pairing", "yard"]


def test_machines_share_a_broker_and_each_erases_only_what_its_old_configuration_left(broker):
    with Subscriber(broker) as subscriber, publishing(broker, node="barn"):
        with publishing(broker, camera="old"):
            full_state(subscriber)
        subscriber.publish("tiledet/shed/users_own", "kept", retain=True)
        subscriber.wait_for("tiledet/barn/availability", "online")
        assert any("old" in topic for topic in retained(broker))
        with publishing(broker):
            wait_until(lambda: not any("old" in topic for topic in retained(broker)))
            wait_until(lambda: retained(broker)["tiledet/shed/availability"] == b"online")
            state = retained(broker)
    assert state["tiledet/barn/availability"] == state["tiledet/barn/yard/availability"] == b"online"
    assert state["tiledet/shed/users_own"] == b"kept"
    ids = [json.loads(payload)["unique_id"] for topic, payload in state.items() if topic.endswith("/config")]
    assert len(set(ids)) == len(ids) == 2 * (3 + len(RECENT_ARRIVALS) + 2 * len(COUNTS))


def test_discovery_is_fixed():
    messages = describe_entities(TOPICS, "yard", [Tally("gate", "person")], commands=False)
    assert {topic.split("/")[1] for topic in messages} == {"image", "event", "sensor", "binary_sensor"}
    topic, payload = list(messages.items())[-1]
    entity = json.loads(payload)
    assert topic == (
        "homeassistant/binary_sensor/tiledet_shed-99396104/yard_zones_gate_count_person-4c775037/config"
    )
    assert entity.pop("origin")["name"] == "tiledet"
    assert entity.pop("device")["identifiers"] == ["tiledet_shed_yard-70646616"]
    assert entity == {
        "name": "Gate person occupancy",
        "unique_id": "tiledet_shed_yard_zones_gate_count_person-442261e0-binary_sensor",
        "device_class": "occupancy",
        "state_topic": "tiledet/shed/yard/zones/gate/count/person",
        "value_template": "{{ 'ON' if value | int > 0 else 'OFF' }}",
        "enabled_by_default": True,
        "availability": [{"topic": "tiledet/shed/availability"}, {"topic": "tiledet/shed/yard/availability"}],
        "availability_mode": "all",
    }


def test_names_stay_text_in_topics():
    name = "a/+/# \u00fc\0"
    assert re.fullmatch(
        r"tiledet/shed/[\w-]+/zones/[\w-]+/count/[\w-]+", TOPICS.count(name, Tally(name, name)), re.A
    )
    for topic, payload in describe_entities(TOPICS, name, [Tally(name, name)], commands=True).items():
        assert re.fullmatch(r"homeassistant/\w+/[\w-]+/[\w-]+/config", topic, re.A)
        assert json.loads(payload)["device"]["name"] == name


@pytest.fixture
def strict_broker(tmp_path):
    """It wants TLS, a client certificate and a password. One self-signed certificate plays every part."""
    need("openssl", "mosquitto_passwd")
    cert, key, users = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "users"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *request.split(), *names, "-out", cert, "-keyout", key], check=True)
    subprocess.run(["mosquitto_passwd", "-b", "-c", users, "me", PASSWORD], check=True)
    settings = (
        f"cafile {cert}\ncertfile {cert}\nkeyfile {key}\nrequire_certificate true\npassword_file {users}"
    )
    with Broker(tmp_path, settings) as broker:
        yield broker, {"tls": True, "ca_file": cert, "cert_file": cert, "key_file": key}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, None),
        (
            {"password": PASSWORD + "x"},
            "refused the connection (Not authorized): check username and password",
        ),
        ({"ca_file": None}, "is not trusted"),
        ({"host": "localhost"}, "is not trusted"),
        ({"tls": False, "ca_file": None, "cert_file": None, "key_file": None}, "port and tls"),
    ],
)
def test_tls_and_passwords(strict_broker, change, expected, caplog):
    broker, tls = strict_broker
    with publishing(broker, **tls | {"username": "me", "password": PASSWORD} | change) as mqtt:
        wait_until(lambda: not (mqtt.problem or "").startswith("Connecting"))
        assert expected in mqtt.problem if expected else mqtt.problem is None
    assert PASSWORD not in caplog.text
