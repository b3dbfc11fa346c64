"""Every arrival and departure reaches its listener once, or the loss is told."""

import time
from dataclasses import replace

import pytest

from tests.conftest import wait_until
from tests.daemon.conftest import make_event
from tests.daemon.outputs.test_mqtt import (  # noqa: F401
    TOPICS,
    full_state,
    no_waiting_for_listeners,
    publishing,
    retained,
)
from tests.support.daemon import Subscriber
from tiledet.daemon.outputs import delivery
from tiledet.daemon.outputs.mqtt import broker as broker_module
from tiledet.daemon.outputs.mqtt import outbox, publisher
from tiledet.daemon.outputs.mqtt.pairing import Pairing

FOR_EVER_S = 3600


def settle(subscriber, mqtt, word="synced"):
    """Whatever was free to go has then been heard, since state is never held back."""
    for turn in range(2):
        mqtt._outbox.set_state({"sync": f"{word}{turn}"})
        subscriber.wait_for("sync", f"{word}{turn}")


def tell_story(subscriber):
    return [
        " ".join(filter(None, (event["object_id"], event["event_type"], event["zone"])))
        for event in subscriber.events()
    ]


def make_story(*lines):
    """From lines such as "cat arrival gate", a moment apart."""
    now = round(time.time()) - 100
    return [
        make_event(now + place, object_id=name, event_type=kind, zone=zone[0] if zone else None)
        for place, (name, kind, *zone) in enumerate(line.split() for line in lines)
    ]


def test_a_frozen_broker_is_noticed_and_each_event_comes_once(broker, monkeypatch):
    monkeypatch.setattr(broker_module, "KEEPALIVE_S", 1)
    events = [make_event() for _ in range(50)]
    with Subscriber(broker) as subscriber, publishing(broker) as mqtt:
        full_state(subscriber)
        settle(subscriber, mqtt, "before")
        broker.freeze()
        with mqtt._outbox._lock:  # so that they are sent together, and get no receipts
            for event in events:
                mqtt.add_event(replace(event, snapshot=None))
        assert "The MQTT broker at 127.0.0.1" in wait_until(lambda: mqtt.problem)
        monkeypatch.setattr(broker_module, "KEEPALIVE_S", 60)
        monkeypatch.setattr(publisher, "RETURN_S", FOR_EVER_S)
        broker.thaw()
        settle(subscriber, mqtt, "back")
        wait_until(lambda: len(subscriber.events() + mqtt._outbox.ledger.list_due()) == 50)  # the echoes came
        mqtt._outbox.hold_events("outage", 0)
        wait_until(lambda: mqtt.problem is None and not mqtt._outbox.ledger.list_due())
        settle(subscriber, mqtt)
    assert subscriber.events() == [event.to_dict() for event in events]


def test_events_wait_for_listeners_to_come_back_after_the_broker(broker, monkeypatch):
    monkeypatch.setattr(publisher, "RETURN_S", FOR_EVER_S)
    with publishing(broker) as mqtt:
        wait_until(lambda: mqtt.problem is None)
        broker.kill()
        wait_until(lambda: mqtt.problem)
        mqtt.add_event(event := make_event())
        broker.start()
        wait_until(lambda: retained(broker).get("tiledet/shed/availability") == b"online")
        with Subscriber(broker) as late:
            settle(late, mqtt)
            assert late.events() == []
            mqtt._outbox.hold_events("outage", 0)
            assert wait_until(late.events) == [event.to_dict()]
        assert (mqtt.lost_events, mqtt.problem) == (0, None)


def test_events_wait_for_a_new_cameras_entities_only(broker, monkeypatch, caplog):
    monkeypatch.setattr(publisher, "DISCOVERY_S", FOR_EVER_S)
    for camera, settings, waits in [
        ("yard", {}, True),
        ("yard", {}, False),
        ("barn", {"discovery": False}, False),
    ]:
        with Subscriber(broker) as subscriber, publishing(broker, camera=camera, **settings) as mqtt:
            mqtt.add_event(make_event(camera=camera, event_type="departure"))
            settle(subscriber, mqtt, f"{camera}{waits}")
            assert len(subscriber.events()) == (not waits)
    assert caplog.text.count("when a listener may not have been ready: 1.") == 1


def test_events_wait_for_a_restart_of_home_assistant_and_what_it_misses_is_told(broker, monkeypatch):
    def say(word):
        subscriber.publish("homeassistant/status", word)
        wait_until(lambda: bool(mqtt._outbox.absentee) == (word == "offline"))

    with Subscriber(broker) as subscriber, publishing(broker) as mqtt:
        full_state(subscriber)
        monkeypatch.setattr(publisher, "RESTART_S", FOR_EVER_S)
        say("offline")
        mqtt.add_event(make_event())
        settle(subscriber, mqtt)
        assert subscriber.events() == []
        say("online")
        wait_until(lambda: subscriber.events() and not mqtt._outbox.ledger.list_due())
        assert mqtt.problem is None

        monkeypatch.setattr(publisher, "RESTART_S", 0)
        say("offline")
        mqtt.add_event(make_event())
        wait_until(lambda: len(subscriber.events()) == 2 and mqtt.lost_events == 1)
        assert mqtt.problem == "Events that Home Assistant missed, as it was offline: 1."


def test_an_outage_loses_old_arrivals_and_says_so_but_keeps_a_departure_that_is_awaited(
    broker, monkeypatch, caplog
):
    before, too_old, leaves = make_story("cat arrival", "dog arrival", "cat departure")
    with publishing(broker) as mqtt:
        mqtt.add_event(before)
        wait_until(lambda: not mqtt._outbox.ledger.list_due())
        broker.kill()
        wait_until(lambda: mqtt.problem)
        monkeypatch.setattr(delivery, "MAX_AGE_S", 0)
        monkeypatch.setattr(publisher, "RETURN_S", FOR_EVER_S)
        mqtt.add_event(too_old)
        mqtt.add_event(leaves)
        wait_until(lambda: "never reached" in caplog.text)
        broker.start()
        with Subscriber(broker) as subscriber:
            full_state(subscriber)
            mqtt._outbox.hold_events("outage", 0)
            assert wait_until(subscriber.events) == [leaves.to_dict()]
        told = f"Events that never reached the MQTT broker at 127.0.0.1:{broker.port}: 1."
        assert (mqtt.problem, mqtt.lost_events) == (told, 1) and told in caplog.text


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_events_that_wait_at_the_end_are_told_of(broker, fault, caplog):
    with publishing(broker, close_s=0.2) as mqtt:
        wait_until(lambda: mqtt.problem is None)
        getattr(broker, fault)()
        with mqtt._outbox._lock:
            for _ in range(3):
                mqtt.add_event(make_event())
    assert f"never reached the MQTT broker at 127.0.0.1:{broker.port}: 3." in caplog.text


STORY = (
    "cat arrival",
    "cat arrival gate",
    "dog arrival",
    "cat departure gate",
    "cat departure",
    "dog arrival gate",
)
ENDING = ("dog departure gate", "dog departure")


@pytest.mark.parametrize("published", [2, 4, 6])
@pytest.mark.parametrize("recorded", [0, 2, 6])
def test_events_pair_up_over_a_restart_whatever_the_disk_or_the_broker_missed(broker, published, recorded):
    """The next run takes up what its disk says is there, and then sees it leave."""
    events = make_story(*STORY, *ENDING)
    on_disk = events[:recorded]
    present = {0: [], 2: on_disk, 6: [events[2], events[5]]}[recorded]
    leaving = {0: [], 2: events[3:5], 6: events[6:]}[recorded]
    with Subscriber(broker) as subscriber:
        with publishing(broker, discovery=False) as mqtt:
            wait_until(lambda: mqtt.problem is None)
            for event in events[:published]:
                mqtt.add_event(event)
        with publishing(broker, discovery=False, recalled=(on_disk, present)) as mqtt:
            for event in leaving:
                mqtt.add_event(event)
            settle(subscriber, mqtt)
        story = tell_story(subscriber)
    arrivals = [line for line in STORY[: max(published, recorded)] if "arrival" in line]
    assert sorted(story) == sorted(arrivals + [line.replace("arrival", "departure") for line in arrivals])
    for name in {line.split()[0] for line in story}:
        own = [line for line in story if line.startswith(name)]
        assert (own[0], own[-1]) == (f"{name} arrival", f"{name} departure")
    assert mqtt.lost_events == 0


@pytest.mark.parametrize("payload", ["{", '{"version": 2, "arrivals": [], "until": {}}'])
def test_pairs_that_cannot_be_read_hold_nothing_up(broker, payload):
    arrival, departure = make_story("cat arrival", "cat departure")
    with Subscriber(broker) as subscriber:
        subscriber.publish(TOPICS.pairing, payload, retain=True)
        subscriber.wait_for(TOPICS.pairing, payload)
        with publishing(broker, recalled=([arrival], [arrival])) as mqtt:
            mqtt.add_event(departure)
            assert wait_until(subscriber.events) == [departure.to_dict()]


def test_version_1_of_the_pairs_is_read():
    stored = """{"version": 1, "until": {"yard": 9.5}, "arrivals": [{"event_type": "arrival",
        "object_id": "cat", "camera": "yard", "zone": null, "label": "cat", "score": 0.8, "box": [1, 2, 3, 4],
        "width": 640, "height": 480, "timestamp": 7.0, "duration_s": 0}]}"""
    [departure] = Pairing.parse(stored.encode()).list_departures(Pairing())
    assert (departure.object_id, departure.timestamp, departure.duration_s) == ("cat", 9.5, 2.5)


def test_the_outbox_is_bounded():
    box = outbox.Outbox(TOPICS, "the broker")
    for number in range(outbox.MAX_EVENTS + 5):
        box.add_event(make_event(object_id=str(number)))
    taken = [message.delivery.content.object_id for message in box.take() if message.delivery]
    assert (taken[0], len(taken), box.ledger.lost) == ("5", outbox.MAX_EVENTS, 5)
