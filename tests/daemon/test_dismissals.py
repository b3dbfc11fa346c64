"""Saying "That is nothing" to a running daemon."""

import pytest

from tests.conftest import wait_until
from tests.daemon.door import DOOR, InProcess, configure, draw, film, tell_story, wait_for_story


def test_a_thing_in_view_is_dismissed_for_good_until_that_is_undone(tmp_path, parcel_clip):
    config = configure(parcel_clip, 'record.directory = "recorded"')
    with InProcess(tmp_path, config) as daemon:
        path = f"/api/objects/{wait_for_story(daemon, 'arrival')[0]['object_id']}"
        dismissal = daemon.send("POST", f"{path}/dismiss").json
        assert daemon.send("POST", f"{path}/dismiss").json == dismissal
        assert dismissal["points"][0] == pytest.approx([0.25, 0.5], abs=0.02)
        assert daemon.cameras()["door"]["counts"]["parcel"] == 0
    with InProcess(tmp_path, config) as daemon:
        daemon.wait_for_frames("door", 10)
        assert tell_story(daemon) == ["arrival", "departure"]
        assert daemon.ask(f"{DOOR}/latest").json["detections"] == []
        assert daemon.ask("/api/dismissals").json == [dismissal] and daemon.ask(path).json["dismissed"]
        assert [daemon.send("DELETE", f"{path}/dismiss").status for _ in range(2)] == [200, 404]
        wait_for_story(daemon, "arrival", "departure", "arrival")


def test_a_thing_is_dismissed_by_its_recorded_picture_and_another_in_its_place_arrives(tmp_path, parcel_clip):
    record = 'record.directory = "recorded"'
    with InProcess(tmp_path, configure(parcel_clip, record)) as daemon:
        object_id = wait_for_story(daemon, "arrival")[0]["object_id"]
    with InProcess(tmp_path, configure(parcel_clip, record, name="renamed")) as daemon:
        assert daemon.send("POST", f"/api/objects/{object_id}/dismiss").status == 409
        daemon.send("PUT", "/api/cameras/renamed/detect", {"enabled": False})

    def list_arrivals():
        events = daemon.ask("/api/events?camera=door").json
        return [each["object_id"] for each in events if each["event_type"] == "arrival"]

    with InProcess(tmp_path, configure(film(tmp_path / "empty.mp4", (1, draw())), record)) as daemon:
        assert daemon.send("POST", f"/api/objects/{object_id}/dismiss").status == 200
    with InProcess(tmp_path, configure(parcel_clip, record)) as daemon:
        daemon.wait_for_frames("door", 10)
        assert list_arrivals() == [object_id]
    with InProcess(tmp_path, configure(film(tmp_path / "other.mp4", (1, draw("down"))), record)) as daemon:
        wait_until(lambda: len(list_arrivals()) == 2)


def test_one_thing_is_one_dismissal_by_however_many_visits_and_another_in_its_place_is_not(tmp_path):
    clip = film(tmp_path / "door.mp4", (1, draw()))

    def visit(parcel):
        """It stays until it has been seen, however long that takes."""
        daemon.send("PUT", f"{DOOR}/detect", {"enabled": False})
        wait_until(lambda: daemon.hub.cameras["door"].pace.stream is None)
        film(tmp_path / "next.mp4", (1, draw(parcel))).replace(clip)
        daemon.send("PUT", f"{DOOR}/detect", {"enabled": True})
        wait_until(lambda: daemon.cameras()["door"]["counts"] == {"Möwe": 0, "parcel": int(bool(parcel))})
        return daemon.ask("/api/objects").json["objects"][0]["object_id"]

    with InProcess(tmp_path, configure(clip)) as daemon:
        daemon.wait_for_frames("door", 1)
        first, second, other = [*map(visit, ("across", None, "across", None, "down", None))][::2]
        answers = [
            daemon.send("POST", f"/api/objects/{each}/dismiss").json for each in (first, second, other)
        ]
        assert [each["object_id"] for each in answers] == [first, first, other]
        assert daemon.ask("/api/dismissals").json == [answers[2], answers[0]]
        assert daemon.ask(f"/api/objects/{second}").json["dismissed"]
        daemon.send("DELETE", f"/api/objects/{second}/dismiss")
        assert [each["dismissed"] for each in daemon.ask("/api/objects").json["objects"]] == [
            True,
            False,
            False,
        ]
