"""Events as a user of the library gets them, from a real model that takes a red square for a parcel."""

import asyncio
import pickle
import queue

import pytest

from tests.conftest import wait_until
from tests.daemon.door import LEFT, MODEL, RIGHT, draw, film
from tests.life.yard import assert_paired, tell_story
from tiledet import Detector, SettingError
from tiledet.frames import Frame
from tiledet.pipeline.watch import WatchClock

ZONES = {"step": LEFT, "mat": RIGHT}
VISIT = ["arrival", "arrival step", "departure step", "departure"]
SCENES = [(1, draw()), (2, draw("across")), (8, draw()), (2, draw("down"))]


@pytest.fixture(scope="module")
def detector():
    with Detector(MODEL, device="cpu", threads=1) as detector:
        yield detector


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return film(tmp_path_factory.mktemp("door") / "door.mp4", *SCENES)


def list_events(results):
    return [event for result in results for event in result.events]


def test_a_file_tells_each_visit_and_its_last_frame_has_the_departures(detector, clip):
    stream = detector.stream(clip, zones=ZONES, with_snapshots=True)
    results = list(stream)
    events = list_events(results)
    assert len(results) == 130 and tell_story(events) == VISIT * 2 and stream.last_events == ()
    assert_paired(events)
    assert all(event.frame == result.frame for result in results for event in result.events)
    assert tell_story(results[-1].events) == VISIT[2:] and events[0].snapshot.startswith(b"\xff\xd8")
    assert events[3].timestamp - events[0].timestamp - events[3].duration_s == pytest.approx(5, abs=0.11)
    arrival = results[events[0].frame]
    assert arrival[0].track_id == arrival.present[0].track_id == events[0].track_id
    assert (
        arrival.present[0].zones == ("step",) and pickle.loads(pickle.dumps(arrival)).events == arrival.events
    )
    assert arrival.filter(classes=["parcel"], threshold=1).events == arrival.events
    assert arrival.filter(classes=["Möwe"]).events == arrival.filter(classes=["Möwe"]).present == ()


def test_a_loop_a_callback_and_an_event_loop_get_the_same_events(detector, clip):
    async def gather():
        return [result async for result in detector.stream(clip, zones=ZONES)]

    called = []
    detector.stream(clip, called.append, zones=ZONES).wait()
    assert (
        list_events(called)
        == list_events(asyncio.run(gather()))
        == list_events(detector.stream(clip, zones=ZONES))
    )


def test_leaving_early_leaves_no_arrival_without_its_departure(detector, clip):
    stream = detector.stream(clip, zones=ZONES)
    assert stream.last_events == ()
    first = next(result for result in stream if result.events)
    stream.close()
    assert tell_story(first.events + stream.last_events) == VISIT


@pytest.mark.parametrize("make", [list, iter])
def test_arrays_end_with_their_departures(detector, make):
    stream = detector.stream(make([draw("across")] * 10), zones=ZONES)
    events = list_events(stream)
    assert tell_story([*events, *stream.last_events]) == VISIT
    assert make is iter or not stream.last_events


def test_a_feed_keeps_the_events_of_results_that_were_dropped(detector):
    with detector.feed(zones=ZONES) as feed:
        wait_until(lambda: feed.put(draw("across")) or feed.status.dropped_results > 20)
        result = feed.get(30)
    assert tell_story(result.events + feed.last_events) == VISIT and result.events[0].frame < result.frame


def test_new_zones_and_masks_take_effect_on_a_running_feed(detector):
    results, events = queue.Queue(), []

    def wait_for(story):
        wait_until(
            lambda: (
                feed.put(draw("across"))
                or events.extend(results.get(timeout=30).events)
                or len(events) >= len(story)
            )
        )
        assert tell_story(events) == story

    with detector.feed(results.put, leave_after_s=600) as feed:
        wait_for(VISIT[:1])
        feed.set_zones(ZONES)
        wait_for(VISIT[:2])
        feed.set_masks([LEFT])
        wait_for(VISIT)
    assert feed.last_events == ()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"zones": [LEFT]}, "names with their corners"),
        ({"zones": {"": LEFT}}, "names with their corners"),
        ({"zones": {"gate": [(0, 0), (640, 0), (640, 480)]}}, "'gate'.*Divide pixels"),
        ({"zones": {"gate": LEFT[:2]}}, "three or more"),
        ({"zones": {"gate": None}}, "three or more"),
        ({"zones": {"gate": [(0.1, 0.1), (0.3, 0.3), (0.7, 0.7)]}}, "no area"),
        ({"zones": {str(number): LEFT for number in range(1001)}}, "up to 1000"),
        ({"leave_after_s": 0}, "leave_after_s"),
        ({"arrive_after_s": float("nan")}, "arrive_after_s"),
    ],
)
def test_wrong_options_are_refused(detector, options, words):
    with pytest.raises(SettingError, match=words):
        detector.feed(**options)


def test_stills_have_no_events_and_refuse_zones(detector, tmp_path):
    assert detector.detect(draw("across")).events == ()
    with pytest.raises(SettingError, match="still pictures"):
        detector.stream([tmp_path / "door.png"], zones=ZONES)


@pytest.mark.parametrize(
    ("is_live", "resting", "times_s", "watched_s"),
    [
        pytest.param(True, False, [0, 0.25, 60.25, 60.5], [0, 0.25, 1.25, 0.25], id="a stall"),
        pytest.param(True, False, [0, 10, 20], [0, 1, 10], id="a slow camera"),
        pytest.param(True, True, [0, 0.25, 20.25], [0, 0.25, 20], id="a resting camera"),
        pytest.param(True, True, [0, None, 20, 21], [0, 0, 1], id="blind"),
        pytest.param(False, False, [0, 7200, 5, 6], [0, 7200, 0, 1], id="a recording"),
    ],
)
def test_only_time_that_was_watched_counts(is_live, resting, times_s, watched_s):
    clock = WatchClock(is_live)
    ticks = [
        clock.interrupt() if at is None else clock.tick(Frame(None, "", clock_s=at, resting=resting))
        for at in times_s
    ]
    assert [each for each in ticks if each is not None] == watched_s
