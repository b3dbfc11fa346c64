"""The option as users meet it, with a real model: the tiny one that takes a red square for a parcel."""

import json
from unittest.mock import patch

import cv2
import numpy as np
import pytest

from tests.conftest import ROOT, SAMPLE, json_lines, tiledet, wait_until
from tests.daemon.door import DOOR, FPS, MODEL, RIGHT, InProcess, configure, draw, film
from tests.daemon.outputs.test_alerts import phone
from tests.support.daemon import Broker, Subscriber
from tests.video.specks import add_disc
from tiledet import Detector
from tiledet.batch import Outputs, search_files
from tiledet.daemon.outputs.mqtt import publisher
from tiledet.errors import SettingError
from tiledet.video.movers.objects import WEIGHTS

YARD = np.full((64, 128, 3), 60, np.uint8)


def draw_visitor(x, is_parcel):
    if not is_parcel:
        return add_disc(YARD.copy(), x, 40, 8, 130)
    image = YARD.copy()
    image[32:48, x - 8 : x + 8] = draw("across")[32:48, 16:32]
    return image


def film_visitor(folder, parcel_from_x):
    scenes = [(1 / FPS, draw_visitor(min(x, parcel_from_x), x >= parcel_from_x)) for x in range(10, 118, 2)]
    return film(folder / "yard.mp4", (0.6, YARD), *scenes, (1.5, YARD), options={"bf": "0"})


@pytest.fixture(scope="module")
def speck(tmp_path_factory):
    return film_visitor(tmp_path_factory.mktemp("speck"), 1000)


@pytest.fixture(scope="module")
def parcel(tmp_path_factory):
    """It is a speck until it is well into the right half, and there it stops."""
    return film_visitor(tmp_path_factory.mktemp("parcel"), 88)


@pytest.fixture(scope="module")
def detector():
    with Detector(MODEL, device="cpu", threads=1) as opened:
        yield opened


def tell(detector, clip, **options):
    with detector.stream(clip, **options) as stream:
        return [(e.event_type, e.zone, e.label, e.object_id) for result in stream for e in result.events]


def test_a_mover_arrives_enters_zones_and_departs_only_with_the_option(detector, speck):
    assert tell(detector, speck) == []
    assert tell(detector, speck, movers=True, zones={"far": RIGHT}) == [
        ("arrival", None, "mover", "1"),
        ("arrival", "far", "mover", "1"),
        ("departure", "far", "mover", "1"),
        ("departure", None, "mover", "1"),
    ]


def test_a_mover_that_the_model_names_does_not_arrive_again(detector, parcel):
    assert tell(detector, parcel, movers=True) == [
        ("arrival", None, "mover", "1"),
        ("departure", None, "parcel", "1"),
    ]


@pytest.mark.parametrize(
    ("options", "is_found"),
    [
        ({"classes": ["mover"]}, True),
        ({"classes": ["parcel"]}, False),
        ({"min_size": 14}, False),
        ({"min_size": {"*": 14, "mover": 4}}, True),
        ({"max_size": {"mover": 5}}, False),
        ({"threshold": {"mover": 1}}, False),
        ({"confirm": False}, True),
    ],
)
def test_classes_and_limits_take_a_mover_like_any_object(detector, speck, options, is_found):
    assert bool(tell(detector, speck, movers=True, **options)) == is_found


def test_a_stream_that_asks_for_movers_gets_them_under_its_detectors_limits(speck):
    with Detector(MODEL, device="cpu", classes=["parcel"]) as detector:
        assert tell(detector, speck, movers=True) and "mover" not in detector.names
    with Detector(MODEL, device="cpu", min_size=14) as detector:
        assert not tell(detector, speck, movers=True)
    with Detector(MODEL, device="cpu", movers=True) as detector:
        assert tell(detector, speck) and not tell(detector, speck, movers=False)


def test_the_label_needs_the_option_and_the_option_needs_video(detector):
    with pytest.raises(SettingError, match="needs the option `movers`"):
        Detector(MODEL, device="cpu", classes=["mover"])
    with pytest.raises(SettingError, match="still picture"):
        detector.stream(SAMPLE, movers=True)
    with (
        Detector(MODEL, device="cpu", movers=True) as own,
        pytest.raises(SettingError, match="still picture"),
    ):
        own.detect(YARD)
    with pytest.raises(SettingError, match="still picture"):
        search_files(SAMPLE, model=MODEL, movers=True)


def test_a_file_that_would_rest_on_its_key_frames_still_gives_its_mover(detector, tmp_path):
    scenes = [(1 / FPS, add_disc(YARD.copy(), x, 40, 3, 130)) for x in range(4, 124, 6)]
    clip = film(tmp_path / "rest.mp4", (12.3, YARD), *scenes, (4, YARD), options={"g": "30", "bf": "0"})
    assert len(tell(detector, clip, movers=True, idle_decode="keyframes")) == 2


def test_the_command_line_reports_draws_and_crops_a_mover(speck, tmp_path):
    run = tiledet(speck, "-m", MODEL, "--movers", "--json", "--crops", "crops", "-o", "out.mp4", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert {(d["label"], d["track_id"]) for line in json_lines(run.stdout) for d in line["detections"]} == {
        ("mover", 1)
    }
    assert cv2.imread(str(tmp_path / "crops/mover/yard_1.jpg")).max() > 110
    video = cv2.VideoCapture(str(tmp_path / "out.mp4"))
    video.set(cv2.CAP_PROP_POS_FRAMES, 40)
    assert np.ptp(video.read()[1][30:50, 65:90], axis=2).max() > 60  # a coloured outline in a grey picture


def test_a_resumed_run_recalls_its_movers_and_does_not_carry_on_without_the_option(speck, tmp_path):
    table, settings = tmp_path / "table.csv", {"model": MODEL, "device": "cpu", "resume": True}
    for _ in range(2):
        assert search_files(speck, Outputs(csv=table), movers=True, **settings).counts == {"mover": 1}
        assert ",mover," in table.read_text()
    with pytest.raises(SettingError, match="movers was True and is now False"):
        search_files(speck, Outputs(csv=table), **settings)


def test_a_cameras_mover_is_counted_and_alerts_as_what_it_proves_to_be(parcel, tmp_path, monkeypatch):
    monkeypatch.setattr(publisher, "DISCOVERY_S", 0)
    with Broker(tmp_path) as broker, Subscriber(broker) as heard, phone() as service:
        outputs = f"""
            mqtt = {{ host = "127.0.0.1", port = {broker.port}, node = "shed" }}
            notify = {{ urls = ["{service.url}"], classes = ["parcel"] }}"""
        camera = f'movers = true\nzones.far = {{ points = {RIGHT}, classes = ["mover"] }}'
        with InProcess(tmp_path, configure(parcel, outputs, camera)) as daemon:

            def find_named_mover():
                arrivals = daemon.ask("/api/events?label=mover").json
                visits = daemon.ask("/api/objects?label=parcel").json["objects"]
                return [
                    v
                    for v in visits
                    if v["departed"] and v["object_id"] in {e["object_id"] for e in arrivals}
                ]

            assert wait_until(find_named_mover, 60)[0]["label"] == "parcel"
            daemon.send("PUT", f"{DOOR}/detect", {"enabled": False})
            assert wait_until(lambda: service.got)[0]["title"] == "Parcel at door"
            assert wait_until(lambda: [event for event in heard.events() if event["label"] == "mover"])
            naming = wait_until(lambda: [e for e in heard.events() if e["event_type"] == "naming"])[0]
            assert (naming["label"], naming["zone"]) == ("parcel", None)
            assert "naming" not in {event["event_type"] for event in daemon.ask("/api/events").json}
            names = {
                json.loads(text)["name"] for topic, text in heard.state.items() if topic.endswith("/config")
            }
            assert {"Mover count", "Mover occupancy", "Far mover count"} <= names


def test_the_real_specks_are_found_with_weights_that_were_fitted_without_them(shared):
    from benchmarks.common import tool

    left_out, results = json.loads((ROOT / "benchmarks/movers/left_out.json").read_text()), []
    with Detector(device="cpu", movers=True) as detector:
        for clip in (shared / "data/specks").glob("*.mp4"):
            with patch.dict(WEIGHTS, left_out[clip.stem]):
                results += [result.to_dict() for result in detector.stream(clip)]
    figures = tool("alarms")["score"](shared / "data/specks", results)["all"]
    assert figures["found"] >= 8 and figures["false_objects"] <= 1, figures
