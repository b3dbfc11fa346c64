"""Counts for each interval, tables for spreadsheets, and shapes that have been renamed."""

import csv
import io
import json
import time
from datetime import datetime
from urllib.parse import quote

import pytest

from tests.conftest import wait_until
from tests.daemon.conftest import make_event
from tests.daemon.door import DOOR, LEFT, InProcess, configure
from tests.support.servers import free_port
from tiledet.daemon.web.routes import history as history_routes
from tiledet.daemon.web.routes.counts import list_edges

HOUR = 3600
START = int(datetime.fromtimestamp(time.time() - 2 * 86400).replace(hour=6, minute=0, second=0).timestamp())
FORMULA, LINE = "=1+1", '@a,"b" ü'


def make_visit(at, label, *ways, zone=None):
    arrival = make_event(at, camera="door", label=label).to_dict()
    crossing = arrival | {"event_type": "crossing", "line": LINE}
    leave = {"event_type": "departure", "timestamp": at + 30, "duration_s": 25}
    enter = arrival | {"zone": zone, "timestamp": at + 10}
    crossings = [crossing | {"direction": way, "timestamp": at + 1 + n} for n, way in enumerate(ways)]
    return [arrival, *crossings, *[enter, enter | leave | {"duration_s": 15}] * bool(zone), arrival | leave]


EVENTS = [
    *make_visit(START, "dog", "left", zone="step"),
    *make_visit(START + 60, "dog", "left", "right"),
    *make_visit(START + 2 * HOUR - 1, "dog", "right"),  # which crosses on the stroke of the hour
    *make_visit(START + 2 * HOUR + 60, FORMULA, zone="step"),
]
MORNING = f"after={START - 0.001}&before={START + 3 * HOUR}"


def start(folder):
    (day := folder / "recorded/2030-01-01").mkdir(parents=True, exist_ok=True)
    (day / "tiledet-20300101T000000Z-events-00000000.jsonl").write_text("\n".join(map(json.dumps, EVENTS)))
    source, zone = f"rtsp://127.0.0.1:{free_port()}/", f"zones.step.points = {LEFT}"
    return InProcess(folder, configure(source, 'record.directory = "recorded"', zone))


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with start(tmp_path_factory.mktemp("counts")) as daemon:
        yield daemon


def tabulate(daemon, query):
    table = {}
    for row in daemon.ask(f"/api/counts?{query}").json["counts"]:
        table.setdefault((row["direction"] or row["zone"], row["label"]), []).append(row["count"])
    return table


def read_csv(answer):
    assert answer.headers["Content-Type"].startswith("text/csv") and answer.body.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(answer.body.decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (
            "label=dog",
            {
                (None, "dog"): [2, 1, 0],
                ("step", "dog"): [1, 0, 0],
                ("left", "dog"): [2, 0, 0],
                ("right", "dog"): [1, 0, 1],
            },
        ),
        ("zone=step", {("step", "dog"): [1, 0, 0], ("step", FORMULA): [0, 0, 1]}),
        (f"line={quote(LINE)}&interval=7200", {("left", "dog"): [2, 0], ("right", "dog"): [1, 1]}),
        ("camera=nope", {}),
    ],
)
def test_each_interval_has_its_counts_though_it_is_empty(daemon, query, expected):
    assert tabulate(daemon, f"{MORNING}&{query}") == expected


def test_hours_run_from_the_first_event_until_now_however_wide_the_question(daemon):
    for query in ("", f"after={START - 1000 * HOUR}&before={START + 1000 * HOUR}"):
        rows = daemon.ask(f"/api/counts?zone=step&{query}").json["counts"]
        assert (rows[0]["start"], rows[0]["end"]) == (START, START + HOUR)
        assert rows[-1]["start"] <= time.time() < rows[-1]["end"] + 60
        assert sum(row["count"] for row in rows) == 2
    assert daemon.ask(f"/api/counts?before={START - HOUR}").json["counts"] == []


def test_the_counts_say_for_how_long_the_camera_watched_also_after_a_restart(tmp_path):
    with start(tmp_path) as daemon:
        for timestamp in range(START, START + HOUR + 601, 60):
            daemon.hub.history.coverage.note_frame("door", timestamp)
    with start(tmp_path) as daemon:
        rows = read_csv(daemon.ask(f"/api/counts?{MORNING}&zone=step&label=dog&format=csv"))
        assert [(row["count"], row["watched_s"]) for row in rows] == [("1", "3600"), ("0", "600"), ("0", "0")]
        assert list(daemon.ask(f"/api/counts?{MORNING}&zone=no").json["watched_s"]["door"].values())[1] == 600


def test_a_camera_that_is_off_is_not_watching(tmp_path, parcel_clip):
    with InProcess(tmp_path, configure(parcel_clip)) as daemon:
        for enabled in (True, False, True):
            daemon.send("PUT", f"{DOOR}/detect", {"enabled": enabled})
            wait_until(lambda enabled=enabled: daemon.cameras()["door"]["available"] == enabled)
        wait_until(lambda: len(daemon.hub.history.coverage.spans.get("door", ())) >= 2)


def test_a_frozen_camera_is_not_watching(tmp_path, parcel_clip, monkeypatch):
    monkeypatch.setattr("tiledet.daemon.cameras.camera.FROZEN_S", 0)
    with InProcess(tmp_path, configure(parcel_clip)) as daemon:
        wait_until(lambda: daemon.cameras()["door"]["frozen"])
        spans = list(daemon.hub.history.coverage.spans["door"])
        daemon.wait_for_frames("door")
        assert daemon.hub.history.coverage.spans["door"] == spans


def test_a_day_runs_from_midnight_to_midnight_when_the_clocks_change(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        since, until = (datetime(2031, 3, day, 12).timestamp() for day in (29, 31))
        edges = list_edges(None, since, until, 86400)
        days = [str(datetime.fromtimestamp(edge))[5:] for edge in edges]
    time.tzset()
    assert days == ["03-29 00:00:00", "03-30 00:00:00", "03-31 00:00:00", "04-01 00:00:00"]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("interval=0", "interval is"),
        ("interval=hour", "interval is"),
        ("interval=1", "longer interval"),
        ("format=xls", "json or csv"),
        ("after=today", "Unix time"),
    ],
)
def test_a_wrong_question_is_explained(daemon, query, words):
    answer = daemon.ask(f"/api/counts?{query}")
    assert answer.status == 400 and words in answer.json["error"]


def test_the_table_of_counts_has_the_same_rows_with_names_as_text(daemon):
    rows = read_csv(daemon.ask(f"/api/counts?{MORNING}", headers={"Accept": "text/csv"}))
    assert [(datetime.fromisoformat(row["start"]).timestamp(), int(row["count"])) for row in rows] == [
        (row["start"], row["count"]) for row in daemon.ask(f"/api/counts?{MORNING}").json["counts"]
    ]
    assert {row["label"] for row in rows} == {"dog", f"'{FORMULA}"}
    assert {row["line"] for row in rows} == {"", f"'{LINE}"}


def test_the_table_of_visits_has_them_all_with_their_crossings_and_stays(daemon, monkeypatch):
    monkeypatch.setattr(history_routes, "MAX_OBJECTS", 3)
    rows = read_csv(daemon.ask("/api/objects?format=csv"))
    assert [(row["label"], row[f"line {LINE}"], row["zone step"]) for row in rows] == [
        (f"'{FORMULA}", "", "15.0"),
        ("dog", "right", ""),
        ("dog", "", ""),
        ("dog", "left", "15.0"),
    ]
    assert datetime.fromisoformat(rows[-1]["arrived"]).timestamp() == START
    assert read_csv(daemon.ask("/api/objects?format=csv&limit=2")) == rows[:2]
    assert read_csv(daemon.ask(f"/api/objects?format=csv&line={quote(LINE)}")) == rows[1:]


def test_a_renamed_zone_keeps_its_past_and_a_new_one_of_its_old_name_has_none(tmp_path):
    def list_stays(zone):
        visits = daemon.ask(f"/api/objects?zone={zone}").json["objects"]
        return [stay["name"] for visit in visits for stay in visit["zones"]]

    with start(tmp_path) as daemon:
        for path in ("mat?from=step", "porch?from=mat"):
            assert daemon.send("PUT", f"{DOOR}/zones/{path}", {"points": LEFT}).status == 200
        assert list_stays("porch") == list_stays("step") == ["porch"] * 2
        daemon.send("PUT", f"{DOOR}/zones/step", {"points": LEFT})
    with start(tmp_path) as daemon:
        assert (list_stays("porch"), list_stays("step")) == (["porch"] * 2, [])
        assert [event["zone"] for event in daemon.ask("/api/events?zone=porch").json] == ["step"] * 4
        assert tabulate(daemon, f"{MORNING}&zone=porch&label=dog") == {("porch", "dog"): [1, 0, 0]}
