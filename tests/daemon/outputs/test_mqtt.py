import json
import re
import subprocess
from contextlib import contextmanager

import pytest

from tests.conftest import wait_until
from tests.daemon.conftest import make_event
from tests.support.daemon import Broker, Subscriber
from tests.support.servers import need
from tiledet.daemon.config.tables import MqttConfig
from tiledet.daemon.events import Tally
from tiledet.daemon.outputs import mqtt as mqtt_module
from tiledet.daemon.outputs import outbox
from tiledet.daemon.outputs.mqtt import Mqtt
from tiledet.daemon.outputs.topics import Topics

COUNTS = {Tally(None, None): 2, Tally(None, "person"): 2, Tally("gate", None): 0, Tally("gate", "person"): 0}
STATE = {
    "tiledet/shed/availability": "online",
    "tiledet/shed/yard/availability": "online",
    "tiledet/shed/yard/count": "2",
    "tiledet/shed/yard/count/person": "2",
    "tiledet/shed/yard/zones/gate/count": "0",
    "tiledet/shed/yard/zones/gate/count/person": "0",
}
PASSWORD = "p@ss#w%rd"


@contextmanager
def publishing(broker, node="shed", camera="yard", **settings):
    config = MqttConfig(**{"host": "127.0.0.1", "port": broker.port} | settings)
    mqtt = Mqtt(config, node, {camera: list(COUNTS)})
    mqtt.set_counts(camera, COUNTS)
    mqtt.start()
    try:
        yield mqtt
    finally:
        mqtt.close(60)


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


def test_a_frozen_broker_is_noticed_and_no_event_is_lost(broker, monkeypatch):
    monkeypatch.setattr(mqtt_module, "KEEPALIVE_S", 1)
    events = [make_event(snapshot_bytes=100_000 + number) for number in range(50)]
    with Subscriber(broker) as subscriber, publishing(broker) as mqtt:
        full_state(subscriber)
        broker.freeze()
        for event in events:
            mqtt.add_event(event)
        assert "The MQTT broker at 127.0.0.1" in wait_until(lambda: mqtt.problem)
        broker.thaw()
        wait_until(lambda: {e["object_id"] for e in subscriber.events()} == {e.object_id for e in events})
        wait_until(lambda: mqtt.problem is None)
        assert full_state(subscriber).items() >= STATE.items()


def test_the_outbox_is_bounded_in_number_and_age(monkeypatch):
    box = outbox.Outbox()
    for number in range(outbox.MAX_EVENTS + 5):
        box.add_event("events", str(number))
        box.set_state({"count": str(number)})
    taken = box.take()
    assert [message.payload for message in taken[:2]] == [str(outbox.MAX_EVENTS + 4), "5"]
    assert (len(taken), box.lost_events) == (outbox.MAX_EVENTS + 1, 5)
    box.put_back(taken)
    monkeypatch.setattr(outbox, "MAX_EVENT_AGE_S", -1)
    assert box.take() == []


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
    assert len(set(ids)) == len(ids) == 2 * (2 + 2 * len(COUNTS))


def test_discovery_is_fixed():
    messages = Topics("tiledet", "shed", "homeassistant").discovery("yard", [Tally("gate", "person")])
    assert [topic.split("/")[1] for topic in messages] == ["image", "event", "sensor", "binary_sensor"]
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
    topics, name = Topics("tiledet", "shed", "homeassistant"), "a/+/# \u00fc\0"
    assert re.fullmatch(
        r"tiledet/shed/[\w-]+/zones/[\w-]+/count/[\w-]+", topics.count(name, Tally(name, name)), re.A
    )
    for topic, payload in topics.discovery(name, [Tally(name, name)]).items():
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
