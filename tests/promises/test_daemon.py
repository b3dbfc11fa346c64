"""The second promise, for the daemon's changes and clips: what `write_daemon.py` had a release store."""

import json
import shutil

import pytest

from tests.conftest import wait_until
from tests.daemon.door import InProcess
from tests.promises.write_daemon import FOLDER, describe_changes, set_scene


@pytest.fixture(params=sorted(FOLDER.iterdir()), ids=lambda folder: folder.name)
def stored(request):
    return request.param


def start(stored, folder, parcels):
    shutil.copytree(stored, folder, dirs_exist_ok=True)
    set_scene(folder, parcels)
    return InProcess(folder, (stored / "tiledet.toml").read_text())


def list_files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("recordings/*/*")}


def test_changes_hold_and_events_pictures_and_shared_clips_are_served_as_they_were(stored, tmp_path):
    served, files = json.loads((stored / "served.json").read_text()), list_files(stored)
    events = served.pop("events")
    assert {".jpg", ".mp4", ".link"} <= {path.suffix for path in files}
    with start(stored, tmp_path, [False] * 3) as daemon:
        assert describe_changes(daemon) == served
        now = wait_until(lambda: len(now := daemon.ask("/api/events").json) > len(events) and now)
        assert [{key: event[key] for key in events[0]} for event in now[: len(events)]] == events
        for path, content in files.items():
            object_id, *at_ms = path.stem.removeprefix("tiledet-").split(".")
            route = f"/api/objects/{object_id}"
            if path.suffix == ".jpg":
                query = f"?at={int(at_ms[0]) / 1000}" if at_ms else ""
                assert daemon.ask(f"{route}/snapshot.jpg{query}").body == content
            elif path.suffix in (".mp4", ".link"):
                clip = (
                    content
                    if path.suffix == ".mp4"
                    else files[path.with_name(f"tiledet-{content.decode()}.mp4")]
                )
                assert daemon.ask(route).json["clip"] and daemon.ask(f"{route}/clip.mp4").body == clip
                assert daemon.ask(f"{route}/clip.mp4", headers={"Range": "bytes=9-"}).body == clip[9:]
        wait_until(lambda: all(visit["departed"] for visit in daemon.ask("/api/objects").json["objects"]))
    assert files.items() <= list_files(tmp_path).items()


def test_what_was_in_view_stays_under_its_id_and_what_was_dismissed_stays_away(stored, tmp_path):
    present = json.loads((stored / "recordings/tiledet-present.json").read_text())
    expected = {visit["object_id"] for visit in present["cameras"]["door"]["visits"]}
    with start(stored, tmp_path, [True] * 3) as daemon:
        daemon.wait_for_frames("door", 40)
        visits = daemon.ask("/api/objects").json["objects"]
    assert (len(visits), len(expected)) == (3, 2)
    assert {visit["object_id"] for visit in visits if visit["departed"] is None} == expected
