"""The second promise: what a release has stored opens whole."""

import json
import pickle
import re
import shutil
from pathlib import Path

import pytest

from tests.conftest import tiledet, wait_until
from tests.promises.scenario import PARCEL_XYXY, draw_door, film_door
from tests.support.daemon import Daemon
from tiledet import Detector
from tiledet.model import catalogue

CONFIGURATIONS = [
    path for name in ("minimal.toml", "full.toml") for path in sorted(Path(__file__).parent.rglob(name))
]


def read_json(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize("path", CONFIGURATIONS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_configuration_passes_the_check(path):
    secrets = dict.fromkeys(re.findall(r"\$\{(\w+)\}", path.read_text()), "0123456789abcdef")
    run = tiledet("serve", path, "--check", env=secrets)
    assert run.returncode == 0, run.stderr


def test_recorded_events_are_served_and_what_was_in_view_gets_its_departures(release, tmp_path):
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    film_door(tmp_path, with_parcel=False)
    (log,) = release.glob("recordings/*/*.jsonl")
    arrivals = [json.loads(line) for line in log.read_text().splitlines()]
    picture = (release / "recordings" / arrivals[0]["snapshot"]).read_bytes()
    with Daemon(tmp_path, (release / "door.toml").read_text()) as daemon:
        events = wait_until(lambda: len(events := daemon.ask("/api/events").json) >= 4 and events, 60)
        assert daemon.ask(f"/api/objects/{arrivals[0]['object_id']}/snapshot.jpg").body == picture
    for arrival, served in zip(arrivals, events[:2], strict=True):
        assert {key: served[key] for key in arrival if key != "snapshot"} | {
            "snapshot": arrival["snapshot"]
        } == arrival
    assert {
        (event["event_type"], event["object_id"], event["zone"], event["label"]) for event in events[2:]
    } == {("departure", arrivals[0]["object_id"], zone, "parcel") for zone in (None, "step")}
    assert all(event["box"] == list(PARCEL_XYXY) for event in events)
    assert (tmp_path / log.relative_to(release)).read_bytes() == log.read_bytes()


def test_a_trained_model_keeps_its_names_and_finds_its_object(release):
    with Detector(release / "trained.tflite", threads=1) as detector:
        (found,) = detector.detect(draw_door())
        assert detector.names == ("Möwe", "parcel")
    assert found.label == "parcel" and found.score > 0.9 and found.box == pytest.approx(PARCEL_XYXY, abs=0.5)


def test_a_prepared_model_gives_the_same_boxes_with_no_option(release):
    with Detector(
        release / "prepared.tflite", tile="none", merge="nms", threshold=0.05, threads=1
    ) as detector:
        found = detector.detect(draw_door())
        assert detector.names == ("gull", "seal")
    for before in read_json(release / "prepared.json")["detections"][:3]:
        same = (
            before["label"],
            pytest.approx(before["score"], abs=0.02),
            pytest.approx(before["box"], abs=1),
        )
        assert same in [(each.label, each.score, list(each.box)) for each in found]


def test_the_cache_has_each_model_where_it_was(release):
    root = catalogue.cache_folder().parent
    for name, files in read_json(release / "cache.json").items():
        entry = catalogue.find(name)
        assert {entry.folder / file.name: file.digest for file in entry.files} == {
            root / path: digest for path, digest in files.items()
        }


def test_a_cached_model_runs_with_no_download(release, shared, bus, tmp_path, monkeypatch):
    (path,) = map(Path, read_json(release / "cache.json")["yolox-nano-320"])
    (tmp_path / path).parent.mkdir(parents=True)
    shutil.copy(shared / "models/detectors/yolox_nano_320.tflite", tmp_path / path)
    monkeypatch.setenv("TILEDET_CACHE", str(tmp_path))
    with Detector("yolox-nano-320", device="cpu", tile="none", threads=1) as detector:
        assert len(detector.detect(bus).filter(classes=["person"])) >= 2


def test_a_pickled_result_loads_whole_and_immutable(release):
    result = pickle.loads((release / "result.pickle").read_bytes())
    assert (
        result.to_dict() == read_json(release / "result.json") and len(result.filter(classes=["parcel"])) == 1
    )
    assert (result.image == draw_door()).all() and result.regions.tolist() == [[0, 0, 64, 64]]
    assert not result.xyxy.flags.writeable
