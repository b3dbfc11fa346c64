"""The whole daemon between a real camera, a real broker and a simulated Coral, each of which fails."""

import os
import shutil
import signal
import time

import psutil
import pytest

from tests.conftest import json_lines, wait_until
from tests.daemon.conftest import make_event
from tests.daemon.door import LEFT, InProcess, configure, draw, film, tell_story
from tests.support.daemon import Daemon, Subscriber
from tests.support.servers import RtspCamera, make_clip
from tiledet.daemon.outputs.archive import Archive

PASSWORD = "p@ss#w%41rd/"
YARD = "tiledet/shed/yard"
RECORD, STEP = 'record.directory = "recorded"', f"zones.step.points = {LEFT}"


@pytest.fixture
def subscriber(broker):
    with Subscriber(broker) as listening:
        yield listening


@pytest.fixture
def shed(tmp_path, broker, small_model):
    def shed(source, more="", model=small_model, device="cpu", leave_after_s=60):
        config = f"""
            detector = {{ model = "{model}", device = "{device}", tile = "none", classes = ["person"] }}
            http.listen = "127.0.0.1:0"
            mqtt = {{ host = "127.0.0.1", port = {broker.port}, node = "shed" }}
            record.directory = "recorded"
            {more}
            [cameras.yard]
            source = "{source}"
            max_fps = 4
            leave_after_s = {leave_after_s}"""
        return Daemon(tmp_path, config, {"PASSWORD": PASSWORD})

    return shed


@pytest.fixture(scope="module")
def killed_at_an_arrival(tmp_path_factory, parcel_clip):
    """The folder of a daemon that had recorded an arrival, but not yet what is present."""
    folder = tmp_path_factory.mktemp("killed")
    with Daemon(folder, configure(parcel_clip, RECORD, STEP)) as daemon:
        wait_until(lambda: any('"step"' in log.read_text() for log in folder.glob("recorded/*/*.jsonl")))
        daemon.kill()
    return folder


def wait_for_people(subscriber):
    subscriber.wait_for(f"{YARD}/availability", "online")
    wait_until(lambda: int(subscriber.state[f"{YARD}/count/person"]) >= 2)


def assert_nobody_left(subscriber):
    counts = [int(message.payload) for message in subscriber.heard if message.topic == f"{YARD}/count"]
    assert counts == sorted(counts) and counts[0] > 0  # not even at the start is the yard called empty
    assert {event["event_type"] for event in subscriber.events()} == {"arrival"}


def test_a_camera_that_freezes_dies_and_changes_size(shed, subscriber, tmp_path, bus_clip, empty_clip):
    larger = make_clip(tmp_path / "larger.mp4", bus_clip, options=["-vf", "scale=480:640"])
    everywhere = "[[0, 0], [1, 0], [1, 1], [0, 1]]"
    other = f'cameras.other = {{ source = "{empty_clip}", max_fps = 2, masks.all.points = {everywhere} }}'
    with (
        RtspCamera(bus_clip, tmp_path, password=PASSWORD) as camera,
        shed(f"rtsp://viewer:${{PASSWORD}}@{camera.address}/camera", other) as daemon,
    ):
        wait_for_people(subscriber)
        for fail, mend in ((camera.freeze, camera.thaw), (camera.kill, lambda: camera.start(larger))):
            fail()
            subscriber.wait_for(f"{YARD}/availability", "offline")
            assert daemon.ask("/api/cameras/yard/latest").status == 503
            daemon.wait_for_frames("other", 1)
            mend()
            wait_for_people(subscriber)
        daemon.wait_for_frames("yard", 6)
        assert daemon.cameras()["yard"]["width"] == 480
        assert daemon.cameras()["other"]["inferences"] == 0  # it is all masked
        assert daemon.metric("tiledet_reconnections_total", camera="yard") >= 2
        assert_nobody_left(subscriber)

        camera.freeze()
        children = psutil.Process(daemon.process.pid).children()
        assert daemon.stop() == 0
    assert not any(child.is_running() for child in children)
    assert "p@ss" not in daemon.log
    assert "p%40ss" not in daemon.log
    assert "Traceback" not in daemon.log


def test_a_simulated_coral_that_is_killed_frozen_and_unplugged(
    shed, subscriber, bus, bus_clip, stand_in, compiled_model
):
    coral = stand_in.plug()
    with shed(bus_clip, model=compiled_model, device="edgetpu") as daemon:
        wait_for_people(subscriber)
        for restarts, number in enumerate((signal.SIGKILL, signal.SIGSTOP), 1):
            os.kill(coral.pid, number)
            wait_until(lambda restarts=restarts: daemon.metric("tiledet_device_restarts_total") >= restarts)
            daemon.wait_for_frames("yard")
        wait_for_people(subscriber)
        coral.unplug()
        subscriber.wait_for(f"{YARD}/availability", "offline")
        assert daemon.ask("/healthz").json["status"] == "blind"
        assert daemon.metric("tiledet_device_up") == 0
        coral.replug()
        wait_for_people(subscriber)
        assert daemon.ask("/api/detect", bus.read_bytes()).json["detections"]
        assert_nobody_left(subscriber)


def test_nobody_arrives_twice_over_restarts_of_the_broker_and_the_daemon(
    shed, subscriber, broker, tmp_path, bus_clip, empty_clip
):
    with shed(bus_clip) as daemon:
        wait_for_people(subscriber)
        broker.freeze()
        daemon.wait_for_frames("yard")
        broker.kill()
        wait_until(lambda: daemon.metric("tiledet_output_up", output="mqtt") == 0)
        subscriber.heard.clear()
        broker.start()
        wait_for_people(subscriber)
        daemon.wait_for_frames("yard", 4)
        arrivals = daemon.ask("/api/events").json
    subscriber.wait_for("tiledet/shed/availability", "offline")

    with shed(bus_clip) as daemon:
        daemon.wait_for_frames("yard", 6)
        assert daemon.ask("/api/events").json == arrivals
        assert daemon.ask(f"/api/objects/{arrivals[0]['object_id']}/snapshot.jpg").status == 200
        subscriber.wait_for("tiledet/shed/availability", "online")
        daemon.kill()
    subscriber.wait_for("tiledet/shed/availability", "offline")  # the last will

    with shed(empty_clip, leave_after_s=0.5):
        subscriber.wait_for(f"{YARD}/count", "0")
    recorded = [line for path in tmp_path.glob("recorded/*/*.jsonl") for line in json_lines(path.read_text())]
    expected = [(event["object_id"], kind) for event in arrivals for kind in ("arrival", "departure")]
    assert sorted((line["object_id"], line["event_type"]) for line in recorded) == sorted(expected)


@pytest.mark.parametrize(("name", "parcel"), [("door", None), ("door", "across"), ("renamed", "across")])
def test_an_arrival_just_before_a_kill_gets_one_departure(tmp_path, killed_at_an_arrival, name, parcel):
    shutil.copytree(killed_at_an_arrival / "recorded", tmp_path / "recorded")
    config = configure(film(tmp_path / "after.mp4", (1, draw(parcel))), RECORD, STEP, name)
    with InProcess(tmp_path, config) as daemon:
        wait_until(lambda: daemon.cameras()[name]["state"] == "watching")
        daemon.send("PUT", f"/api/cameras/{name}/masks/all", {"points": LEFT})
    with InProcess(tmp_path, config) as daemon:
        visit = ["arrival", "arrival step", "departure step", "departure"]
        assert tell_story(daemon) == visit * (2 if name == "renamed" else 1)


def test_a_visit_that_was_left_open_long_ago_is_not_said_to_end_today(tmp_path, parcel_clip):
    arrival = make_event(round(time.time()) - 20 * 86400, camera="door")
    (tmp_path / "recorded").mkdir()
    Archive(tmp_path / "recorded", 1e9, 1e9).append([arrival.to_dict()])
    with InProcess(tmp_path, configure(parcel_clip, RECORD)) as daemon:
        visit = daemon.ask(f"/api/objects/{arrival.object_id}").json
    assert (visit["departed"], visit["duration_s"]) == (arrival.timestamp, 0)
