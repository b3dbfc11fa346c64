"""Searching what is recorded. benchmarks/history.py times it."""

import itertools
import json
import re
import time
from dataclasses import replace

import pytest

from tests.daemon.conftest import make_event
from tests.daemon.door import MODEL, InProcess
from tiledet.daemon.outputs.history import History, Query

START = round(time.time()) - 86400
VISITS = 400  # with two to four events each, so more than the 500 that a plain request gives


def make_visit(number):
    """Two visits share each moment, as objects of one frame do."""
    at, camera, label = START + number // 2 * 60, ["yard", "a'b"][number % 5 == 0], ["dog", "car"][number % 2]
    arrival = make_event(at, camera=camera, label=label).to_dict()
    leave = {"event_type": "departure", "timestamp": at + 30, "duration_s": 25, "score": 0.9}
    enter = arrival | {"zone": "gate", "timestamp": at + 10}
    return [arrival, *[enter, enter | leave | {"duration_s": 15}] * (number % 3 == 0), arrival | leave]


EVENTS = sorted(itertools.chain(*map(make_visit, range(VISITS))), key=lambda event: event["timestamp"])


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    (day := folder / "recorded/2030-01-01").mkdir(parents=True)
    lines = [json.dumps(event | {"snapshot": None}) for event in EVENTS]
    (day / "tiledet-20300101T000000Z-events-00000000.jsonl").write_text("\n".join([*lines, '{"torn']))
    (folder / "labels.txt").write_text("dog\ncar")
    config = f"""
        detector = {{ model = "{MODEL}", labels = "labels.txt", device = "cpu", threads = 1 }}
        http.listen = "127.0.0.1:0"
        record.directory = "recorded"
        """
    with InProcess(folder, config) as daemon:
        yield daemon


@pytest.mark.parametrize(
    ("query", "is_chosen"),
    [
        ("camera=&zone=&label=&after=&before=", lambda e: True),
        ("camera=a'b", lambda e: e["camera"] == "a'b"),
        ("camera=nope", lambda e: False),
        ("zone=gate&label=car", lambda e: (e["zone"], e["label"]) == ("gate", "car")),
        ("label=animal", lambda e: e["label"] == "dog"),
        ("after={start}&before={end}", lambda e: START < e["timestamp"] < START + 120),
    ],
)
def test_events_are_chosen_from_all_that_is_recorded(daemon, query, is_chosen):
    query = query.format(start=START, end=START + 120)  # here, since a test's name must not follow the clock
    chosen = [*filter(is_chosen, EVENTS)]
    assert daemon.ask(f"/api/events?{query}&limit=1000000").json == chosen
    assert daemon.ask(f"/api/events?{query}").json == chosen[-500:]
    assert daemon.ask(f"/api/events?{query}&limit=1").json == chosen[-1:]


def test_pages_of_events_miss_and_repeat_none_though_they_share_their_times(daemon):
    events, path = [], "/api/events?limit=77"
    while path:
        answer = daemon.ask(path)
        events, path = answer.json + events, re.sub("<(.*)>.*", r"\1", answer.headers.get("Link", ""))
    assert events == EVENTS


def test_pages_of_objects_tell_each_visit_once_newest_first(daemon):
    objects, cursor = [], ""
    while cursor is not None:
        page = daemon.ask(f"/api/objects?zone=gate&limit=33&cursor={cursor}").json
        objects, cursor = objects + page["objects"], page["next"]
    entered = [e["object_id"] for e in EVENTS if (e["zone"], e["event_type"]) == ("gate", "arrival")]
    assert [each["object_id"] for each in objects] == entered[::-1]
    first = objects[-1]
    assert first == daemon.ask(f"/api/objects/{entered[0]}").json
    assert [first[key] for key in ("arrived", "departed", "duration_s", "score")] == [
        START,
        START + 30,
        25,
        0.9,
    ]
    assert first["zones"] == [
        {"name": "gate", "arrived": START + 10, "departed": START + 30, "duration_s": 15}
    ]


@pytest.mark.parametrize(
    "query",
    ["limit=0", "limit=-1", "limit=x", "after=today", "after=nan", "before=1700000000000", "cursor=1"],
)
def test_a_wrong_query_names_its_key(daemon, query):
    answer = daemon.ask(f"/api/events?{query}")
    assert (answer.status, answer.json["error"].split()[0]) == (400, query.partition("=")[0])


def test_the_index_is_bounded():
    history, events = History(10), [make_event(START + second) for second in range(25)]
    for event in events:
        history.add(event)
    assert [each.object_id for each in history.find_events(Query())[0]] == [
        e.object_id for e in events[:14:-1]
    ]


def test_a_mover_that_was_named_later_is_counted_and_found_under_its_class():
    history, named, unnamed = History(), *(make_event(START, label="mover") for _ in range(2))
    for event in (named, unnamed, replace(named, event_type="departure", label="dog", timestamp=START + 9)):
        history.add(event)
    for label, arrival in (("dog", named), ("mover", unnamed)):
        query = Query(labels=[label])
        assert history.count(query, [START, START + 5]) == {(0, ("yard", None, None, None, label)): 1}
        assert [each.object_id for each in history.find_arrivals(query)[0]] == [arrival.object_id]
