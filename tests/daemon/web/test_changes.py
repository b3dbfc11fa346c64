"""Zones, masks and the off switch, changed over HTTP while the daemon runs."""

import json
import threading
from contextlib import suppress
from http.client import HTTPException

import pytest

from tests.conftest import wait_until
from tests.daemon.conftest import ODD_NAME, make_event
from tests.daemon.door import DOOR, LEFT, RIGHT, InProcess, configure, shape_path, tell_story, wait_for_story
from tests.support.daemon import Daemon, Subscriber
from tiledet.daemon.cameras.state import MAX_SHAPES, choose_state_path

STEP = f"zones.step.points = {LEFT}"
OBJECT = f"/api/objects/{make_event().object_id}"
CHANGES = [
    ("PUT", f"{DOOR}/zones/new", {"points": LEFT}),
    ("PUT", f"{DOOR}/masks/new", {"points": LEFT}),
    ("DELETE", f"{DOOR}/zones/step", None),
    ("DELETE", f"{DOOR}/masks/new", None),
    ("PUT", f"{DOOR}/detect", {"enabled": False}),
    ("POST", f"{OBJECT}/dismiss", None),
    ("DELETE", f"{OBJECT}/dismiss", None),
]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, parcel_clip):
    """For changes that are refused."""
    with InProcess(tmp_path_factory.mktemp("refused"), configure(parcel_clip, camera=STEP)) as daemon:
        yield daemon


def list_shapes(daemon, kind="zones"):
    return {shape["name"]: (shape["points"], shape["origin"]) for shape in daemon.cameras()["door"][kind]}


def mqtt_table(broker):
    return f'mqtt = {{ host = "127.0.0.1", port = {broker.port}, node = "shed", commands = true }}'


def test_a_zone_is_in_force_at_once_and_reaches_the_broker(tmp_path, parcel_clip, broker):
    def list_entities(zone):
        return [payload for topic, payload in heard.state.items() if "/config" in topic and zone in payload]

    with (
        Subscriber(broker) as heard,
        InProcess(tmp_path, configure(parcel_clip, mqtt_table(broker))) as daemon,
    ):
        wait_for_story(daemon, "arrival")
        assert daemon.send("PUT", f"{DOOR}/zones/step", {"points": LEFT}).status == 200
        heard.wait_for("tiledet/shed/door/zones/step/count", "1")
        assert list_entities("step")
        assert daemon.send("PUT", f"{DOOR}/zones/mat?from=step", {"points": LEFT}).status == 200
        heard.wait_for("tiledet/shed/door/zones/mat/count", "1")
        wait_until(lambda: not list_entities("step"))
        assert daemon.send("PUT", f"{DOOR}/zones/mat", {"points": RIGHT}).status == 200
        heard.wait_for("tiledet/shed/door/zones/mat/count", "0")
        assert daemon.send("DELETE", f"{DOOR}/zones/mat").json["zones"] == []
        heard.wait_for("tiledet/shed/door/zones/mat/count", "")
        wait_for_story(daemon, "arrival", "arrival step", "departure step", "arrival mat", "departure mat")
        assert not any("mat" in sample.labels.values() for sample in daemon.samples())


def test_a_mask_ends_a_visit_at_once_and_hides_it_until_it_is_deleted(tmp_path, parcel_clip):
    with InProcess(tmp_path, configure(parcel_clip)) as daemon:
        wait_for_story(daemon, "arrival")
        assert daemon.send("PUT", f"{DOOR}/masks/pot", {"points": LEFT}).json["counts"]["parcel"] == 0
        daemon.wait_for_frames("door", 5)
        assert tell_story(daemon) == ["arrival", "departure"]
        assert daemon.ask(f"{DOOR}/latest").json["detections"] == []
        daemon.send("DELETE", f"{DOOR}/masks/pot")
        wait_for_story(daemon, "arrival", "departure", "arrival")


def test_edits_outlast_a_restart_until_the_toml_says_something_newer(tmp_path, parcel_clip):
    config = configure(parcel_clip, camera=f"{STEP}\nzones.kept.points = {LEFT}\nmasks.old.points = {RIGHT}")
    with InProcess(tmp_path, config) as daemon:
        daemon.send("PUT", f"{DOOR}/zones/step", {"points": RIGHT})
        daemon.send("PUT", shape_path("zones", ODD_NAME), {"points": LEFT, "classes": ["Möwe"]})
        daemon.send("DELETE", f"{DOOR}/masks/old")
    assert daemon.path.read_text() == config
    assert json.loads((tmp_path / "tiledet.state.json").read_text())["version"] == 1

    edited = {"step": (RIGHT, "edited"), "kept": (LEFT, "config"), ODD_NAME: (LEFT, "page")}
    with InProcess(tmp_path, config) as daemon:
        assert (list_shapes(daemon), list_shapes(daemon, "masks")) == (edited, {})
        exported = daemon.ask(f"{DOOR}/shapes.toml").body.decode()
    with InProcess(tmp_path, configure(parcel_clip, camera=exported)) as daemon:
        assert list_shapes(daemon) == {name: (points, "config") for name, (points, _) in edited.items()}
        assert daemon.cameras()["door"]["zones"][-1]["classes"] == ["Möwe"]
    with InProcess(tmp_path, config) as daemon:  # the edits have lapsed, and do not come back
        assert list_shapes(daemon) == {"step": (LEFT, "config"), "kept": (LEFT, "config")}


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("zones/a", {}, 400, "points: This is required"),
        ("zones/a", [LEFT], 400, "JSON object"),
        ("zones/a", b"{points", 400, "JSON object"),
        ("zones/a", b'{"points": [[0, 0], [1, 0], [NaN, 1]]}', 400, "finite"),
        ("zones/a", {"points": LEFT[:2]}, 400, "three or more"),
        ("zones/a", {"points": [[0, 0], [0.5, 0.5], [1, 1]]}, 400, "not in a line"),
        ("zones/a", {"points": [[0, 0], [64, 0], [64, 64]]}, 400, "not in pixels"),
        ("zones/step", {"points": [[0, 0], [1, 1], [1, 0], [0, 1]]}, 400, "crosses itself"),
        ("zones/a", {"points": LEFT * 51}, 400, "the limit is 200"),
        ("zones/a", {"pionts": LEFT}, 400, "Did you mean points?"),
        ("zones/a", {"points": LEFT, "classes": ["parcle"]}, 400, "no class 'parcle'"),
        ("zones/a", {"points": LEFT, "classes": ["parcel"] * 101}, 400, "up to 100 classes"),
        ("masks/a", {"points": LEFT, "classes": ["parcel"]}, 400, "Unknown key"),
        ("zones/Step", {"points": LEFT}, 400, "too alike"),
        ("zones/a%0Ab", {"points": LEFT}, 400, "printable"),
        ("zones/" + "a" * 65, {"points": LEFT}, 400, "1 to 64"),
        ("zones/a?from=nope", {"points": LEFT}, 404, "no zone"),
        pytest.param("zones/a", {"points": LEFT * 5000}, 413, "64 KiB", id="huge"),
        ("zones/a", {"points": LEFT, "after_s": -1}, 400, "after_s: This should be greater"),
        ("lines/a", {"points": LEFT}, 400, "two different points"),
        ("lines/a", {"points": [[0.5, 0.5], [0.5, 0.5]]}, 400, "two different points"),
        ("lines/a", {"points": [[0, 32], [64, 32]]}, 400, "not in pixels"),
        ("lines/a", {"points": LEFT[:2], "after_s": 1}, 400, "Unknown key"),
        ("lines/a", {"points": LEFT[:2], "classes": ["parcle"]}, 400, "no class 'parcle'"),
        ("detect", {"enabled": "false"}, 400, '{"enabled": false}'),
        ("detect", {}, 400, '{"enabled": false}'),
    ],
)
def test_a_wrong_change_is_explained_and_changes_nothing(daemon, path, body, status, words):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    answer = daemon.ask(f"{DOOR}/{path}", body, method="PUT")
    assert answer.status == status
    assert words in answer.json["error"]
    assert (list_shapes(daemon), list_shapes(daemon, "masks")) == ({"step": (LEFT, "config")}, {})
    assert not daemon.hub.state_file.path.exists()


def test_the_number_of_zones_is_limited_but_the_last_can_be_redrawn_and_renamed(tmp_path, parcel_clip):
    zones = "\n".join(f"zones.z{number}.points = {RIGHT}" for number in range(MAX_SHAPES))
    with InProcess(tmp_path, configure(parcel_clip, camera=zones)) as daemon:
        paths = ("new", "z0", "new?from=z0", "z1?from=z2")
        statuses = [daemon.send("PUT", f"{DOOR}/zones/{path}", {"points": LEFT}).status for path in paths]
    assert statuses == [400, 200, 200, 409]


def test_off_costs_nothing_never_looks_empty_and_outlasts_a_restart(tmp_path, parcel_clip, broker):
    config = configure(parcel_clip, f'{mqtt_table(broker)}\nrecord.directory = "recorded"')
    with Subscriber(broker) as heard:
        with InProcess(tmp_path, config) as daemon:
            heard.wait_for("tiledet/shed/door/count", "1")
            camera = daemon.send("PUT", f"{DOOR}/detect", {"enabled": False}).json
            assert (camera["state"], camera["available"], camera["counts"]) == ("off", False, None)
            heard.wait_for("tiledet/shed/door/availability", "offline")
            wait_until(lambda: daemon.hub.cameras["door"].pace.stream is None)
            assert "switched off" in daemon.ask(f"{DOOR}/snapshot.jpg").json["error"]
            assert (daemon.ask("/healthz").status, daemon.ask("/healthz").json["off"]) == (200, ["door"])
        with InProcess(tmp_path, config) as daemon:
            heard.wait_for("tiledet/shed/availability", "online")
            assert daemon.cameras()["door"]["state"] == "off"
            assert daemon.metric("tiledet_camera_enabled") == daemon.metric("tiledet_frames_total") == 0
            daemon.send("PUT", f"{DOOR}/detect", {"enabled": True})
            heard.wait_for("tiledet/shed/door/availability", "online")
            assert tell_story(daemon) == ["arrival"]
        assert {each.payload for each in heard.heard if each.topic == "tiledet/shed/door/count"} == {b"1"}


@pytest.mark.parametrize(
    ("keys", "refused", "accepted"),
    [
        ("", [], [None]),
        ('http.token = "look"', [None, "look"], []),
        ("http.allow_without_token = true", [None, "any"], []),
        ('http.token = "look"\nhttp.admin_token = "boss"', [None, "look", "bos"], ["boss"]),
        ('http.allow_without_token = true\nhttp.admin_token = "boss"', [None, "look"], ["boss"]),
        ('http.admin_token = "boss"', [None], ["boss"]),
    ],
)
def test_who_may_change_things(tmp_path, parcel_clip, keys, refused, accepted):
    other_sites = [{"Origin": "http://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]

    def try_all(token, headers):
        headers = headers | ({"Authorization": f"Bearer {token}"} if token else {})
        return [
            daemon.ask(path, json.dumps(body).encode(), headers, how).status for how, path, body in CHANGES
        ]

    with InProcess(tmp_path, configure(parcel_clip, keys, STEP)) as daemon:
        for token, headers in [*((t, {}) for t in refused), *((t, h) for t in accepted for h in other_sites)]:
            assert try_all(token, headers) == [403] * len(CHANGES)
        assert not daemon.hub.state_file.path.exists()
        for token in accepted:
            assert try_all(token, {"Origin": daemon.url}) == [200] * 5 + [404] * 2


def test_a_full_disk_refuses_an_edit_and_keeps_the_earlier_ones(tmp_path, parcel_clip):
    with InProcess(tmp_path, configure(parcel_clip)) as daemon:
        daemon.send("PUT", f"{DOOR}/zones/saved", {"points": LEFT})
        (tmp_path / "tiledet.state.json.part").symlink_to("/dev/full")
        answer = daemon.send("PUT", f"{DOOR}/zones/lost", {"points": LEFT})
        assert answer.status == 507 and "the disk is full" in answer.json["error"]
        assert list(list_shapes(daemon)) == ["saved"]
    with InProcess(tmp_path, configure(parcel_clip)) as daemon:
        assert list(list_shapes(daemon)) == ["saved"]


def test_a_kill_amid_edits_loses_none_that_was_answered(tmp_path, parcel_clip):
    answered = []

    def edit():
        with suppress(OSError, HTTPException):
            while True:
                corner = [(len(answered) + 1) / 10_000, 1]
                daemon.send("PUT", f"{DOOR}/zones/step", {"points": [[0, 0], [1, 0], corner]})
                answered.append(corner[0])

    with Daemon(tmp_path, configure(parcel_clip)) as daemon:
        (editor := threading.Thread(target=edit)).start()
        wait_until(lambda: len(answered) > 10)
        daemon.kill()
        editor.join()
    with InProcess(tmp_path, configure(parcel_clip)) as daemon:
        assert list_shapes(daemon)["step"][0][2][0] >= answered[-1]


@pytest.mark.parametrize("content", ['{"version": 1, "camer', '{"version": 2}'])
def test_a_state_file_that_cannot_be_read_is_told_and_set_aside(tmp_path, parcel_clip, content):
    (tmp_path / "tiledet.state.json").write_text(content)
    with InProcess(tmp_path, configure(parcel_clip)) as daemon:
        assert "are not in force" in daemon.ask("/healthz").json["problems"][-1]
        daemon.send("PUT", f"{DOOR}/zones/step", {"points": LEFT})
        wait_until(lambda: daemon.ask("/healthz").status == 200)
    assert (tmp_path / "tiledet.state.unreadable").read_text() == content


def test_version_1_of_the_state_file_still_loads(tmp_path, parcel_clip):
    look = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK-kcQAAAABJRU5ErkJggg=="
    door = {
        "enabled": False,
        "zones": {"step": {"replaces": {"points": LEFT}}, "mat": {"shape": {"points": RIGHT}}},
        "dismissals": {"id": {"label": "parcel", "box": [0, 0, 0.5, 0.5], "timestamp": 1.5, "look": look}},
    }
    (tmp_path / "tiledet.state.json").write_text(json.dumps({"version": 1, "cameras": {"door": door}}))
    with InProcess(tmp_path, configure(parcel_clip, camera=STEP)) as daemon:
        assert (daemon.cameras()["door"]["state"], list_shapes(daemon)) == ("off", {"mat": (RIGHT, "page")})
        assert [each["object_id"] for each in daemon.ask("/api/dismissals").json] == ["id"]


def test_the_state_file_goes_where_the_daemon_may_write(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "own"))
    config, for_systemd = tmp_path / "shed.toml", {"STATE_DIRECTORY": "/var/lib/tiledet"}
    assert choose_state_path(config, {}) == tmp_path / "shed.state.json"
    assert str(choose_state_path(config, for_systemd)) == "/var/lib/tiledet/shed.state.json"
    first, second = (choose_state_path(tmp_path / name / "shed.toml", {}) for name in ("not", "writable"))
    assert first != second and first.parent == tmp_path / "own/tiledet"


def test_alerts_for_a_zone_that_has_been_renamed_are_a_problem(tmp_path, parcel_clip):
    notify = 'notify = { urls = ["json://127.0.0.1:9"], zones = ["gate"] }'
    with InProcess(tmp_path, configure(parcel_clip, notify, f"zones.gate.points = {RIGHT}")) as daemon:
        wait_until(lambda: daemon.ask("/healthz").status == 200)
        daemon.send("PUT", f"{DOOR}/zones/porch?from=gate", {"points": RIGHT})
        assert daemon.ask("/healthz").json["problems"][0].startswith("[notify] waits for a zone 'gate'")
