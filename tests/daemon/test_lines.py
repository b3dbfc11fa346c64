"""Lines and loitering, from the configuration and the API to every output."""

import json
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest

from tests.conftest import wait_until
from tests.daemon.conftest import ODD_NAME
from tests.daemon.door import DOOR, FPS, LEFT, InProcess, configure, draw, film, shape_path, wait_for_story
from tests.support.daemon import Subscriber
from tests.support.servers import http_server
from tiledet.daemon.outputs.mqtt import publisher

DOWN = [[0.5, 0], [0.5, 1]]  # whoever walks down the picture has its right side on their left hand


@pytest.fixture(scope="module")
def passing_clip(tmp_path_factory):
    """A parcel slides from left to right."""
    slide = [(1 / FPS, np.roll(draw("across"), shift, axis=1)) for shift in [-12] * 5 + [*range(-12, 29, 2)]]
    scenes = [(0.5, draw()), *slide, (0.3, slide[-1][1]), (1.5, draw())]
    return film(tmp_path_factory.mktemp("passing") / "passing.mp4", *scenes, options={"bf": "0"})


def list_crossings(daemon, query=""):
    return [event for event in daemon.ask(f"/api/events?{query}").json if event["event_type"] == "crossing"]


def test_a_crossing_reaches_every_output_and_outlasts_a_restart(tmp_path, passing_clip, broker, monkeypatch):
    monkeypatch.setattr(publisher, "DISCOVERY_S", 0)
    alerts = []

    class Phone(BaseHTTPRequestHandler):
        def do_POST(self):
            alerts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    lines = f'lines.sill.points = {DOWN}\nlines.gulls = {{ points = {DOWN}, classes = ["Möwe"] }}'
    with Subscriber(broker) as heard, http_server(Phone) as phone:
        outputs = f"""
            mqtt = {{ host = "127.0.0.1", port = {broker.port}, node = "shed" }}
            record.directory = "recorded"
            notify = {{ urls = ["{phone.replace("http", "json")}"], lines = ["sill"] }}"""
        config = configure(passing_clip, outputs, lines)
        with InProcess(tmp_path, config) as daemon:
            wait_until(lambda: list_crossings(daemon), 60)
            camera = daemon.send("PUT", f"{DOOR}/detect", {"enabled": False}).json
            crossings, total = list_crossings(daemon), camera["lines"][0]["crossings"]["left"]
            assert [(e["line"], e["direction"], e["zone"]) for e in crossings] == [
                ("sill", "left", None)
            ] * total
            assert daemon.metric("tiledet_crossings_total") == total
            assert (
                daemon.metric("tiledet_crossings_total", line="sill", direction="left", label="parcel")
                == total
            )
            assert daemon.metric("tiledet_events_total", event_type="crossing") == 0
            assert sum(row["count"] for row in daemon.ask("/api/counts?line=sill").json["counts"]) == total
            wait_until(lambda: crossings[-1] in heard.events())
            for topic, count in (("sill/left", total), ("sill/left/parcel", total), ("sill/right", 0)):
                heard.wait_for(f"tiledet/shed/door/lines/{topic}", str(count))
            entities = [json.loads(text) for topic, text in heard.state.items() if topic.endswith("/config")]
            counter = next(each for each in entities if each["name"] == "Sill all left")
            assert counter["state_class"] == "total_increasing"
            assert counter["state_topic"] == "tiledet/shed/door/lines/sill/left"
            assert wait_until(lambda: alerts)[0]["title"] == "Parcel at door, sill"

        with InProcess(tmp_path, config) as daemon:
            assert list_crossings(daemon) == crossings
            visit = daemon.ask(f"/api/objects/{crossings[0]['object_id']}").json
            assert visit["crossings"] == [
                {key: crossings[0][key] for key in ("line", "direction", "timestamp")}
            ]
            daemon.send("DELETE", f"{DOOR}/lines/sill")
            heard.wait_for("tiledet/shed/door/lines/sill/left", "")
            wait_until(lambda: not any("lines/sill" in text for text in heard.state.values()))
            assert not any("sill" in sample.labels.values() for sample in daemon.samples())
            assert "waits for a line 'sill'" in daemon.ask("/healthz").json["problems"][0]


def test_a_line_is_in_force_at_once_is_exported_and_keeps_its_past_when_renamed(tmp_path, passing_clip):
    with InProcess(tmp_path, configure(passing_clip)) as daemon:
        assert daemon.send("PUT", f"{DOOR}/lines/sill", {"points": DOWN[::-1]}).status == 200
        first = wait_until(lambda: list_crossings(daemon), 60)[0]
        assert first["direction"] == "right"
        daemon.send("PUT", f"{shape_path('lines', ODD_NAME)}?from=sill", {"points": DOWN[::-1]})
        assert daemon.ask("/api/counts").json["counts"][-1]["line"] == ODD_NAME
        assert first in list_crossings(daemon, "line=sill")
        assert all(list(each["counts"]) == ["Möwe", "parcel"] for each in daemon.cameras().values())
    with InProcess(tmp_path, configure(passing_clip)) as daemon:
        exported = daemon.ask(f"{DOOR}/shapes.toml").body.decode()
    with InProcess(tmp_path, configure(passing_clip, camera=exported)) as daemon:
        (line,) = daemon.cameras()["door"]["lines"]
    assert (line["name"], line["points"], line["origin"]) == (ODD_NAME, DOWN[::-1], "config")


def test_an_object_arrives_in_a_zone_only_after_its_wait(tmp_path, parcel_clip):
    zones = f"zones.long = {{ points = {LEFT}, after_s = 3600 }}"
    with InProcess(tmp_path, configure(parcel_clip, camera=zones)) as daemon:
        (arrival,) = wait_for_story(daemon, "arrival")
        camera = daemon.send("PUT", f"{DOOR}/zones/short", {"points": LEFT, "after_s": 1.5}).json
        assert [zone["after_s"] for zone in camera["zones"]] == [3600, 1.5]
        _, loitering = wait_for_story(daemon, "arrival", "arrival short")
    assert loitering["timestamp"] - arrival["timestamp"] > 1.4
