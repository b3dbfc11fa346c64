"""What a controller asks of a feed: its own clock, fresh results, speeds, and word of blindness."""

import asyncio
import threading
import time

import numpy as np
import pytest

from tests.conftest import draw_person, wait_until
from tiledet import Detector, SettingError
from tiledet.pipeline.replay import REPLAY_FRAMES, Replay
from tiledet.pipeline.steps import Search

WALK = [draw_person(5 * step) for step in range(REPLAY_FRAMES + 8)]  # at 10 fps, 50 px a second


def play(detector, pause_s, start_s=0.0, **options):
    results = []
    with detector.feed(results.append, **options) as feed:
        for step, image in enumerate(WALK):
            feed.put(image, time_s=start_s + step / 10)
            if pause_s:
                wait_until(lambda count=step: len(results) > count)
                time.sleep(pause_s)
        wait_until(lambda: feed.status.frames + feed.status.dropped_frames == len(WALK))
    return results


def test_a_log_gives_the_same_tracks_and_speeds_at_any_pace(detector):
    slow, fast = play(detector, 0.01)[-1], play(detector, 0, start_s=1.7e9)[-1]
    assert slow.track_ids.tolist() == fast.track_ids.tolist() and slow.frame == fast.frame == len(WALK) - 1
    assert fast.xyxy == pytest.approx(slow.xyxy, abs=0.01)
    assert fast.velocities == pytest.approx(slow.velocities, abs=0.01)
    assert fast.filter(classes=["person"]).velocities[0] == pytest.approx((50, 0), abs=10)


def test_a_camera_that_empties_its_buffer_is_not_taken_for_a_log():
    replay, early = Replay(), []
    for step in range(60):
        now_s = max(step - 4, 0) / 30
        early.append(replay.is_early(step / 30, now_s))
        replay.note_return(now_s)
    assert not any(early[REPLAY_FRAMES:])


def test_max_fps_goes_by_the_logs_time_even_when_it_starts_again(detector):
    with detector.feed(max_fps=2) as feed:
        for time_s in (5.0, 5.1, 5.5, 0.0, 0.1):
            feed.put(WALK[0], time_s, time_s=time_s)
        assert [next(feed).timestamp for _ in range(3)] == [5.0, 5.5, 0.0]


@pytest.mark.parametrize("time_s", ["12", np.nan, np.inf])
def test_a_time_that_is_no_number_is_refused(detector, time_s):
    with detector.feed() as feed, pytest.raises(SettingError, match="time_s"):
        feed.put(WALK[0], time_s=time_s)


def test_low_latency_goes_on_with_the_newest_frame(detector, monkeypatch):
    started, go_on, prepare = threading.Event(), threading.Event(), Search.prepare
    monkeypatch.setattr(Search, "prepare", lambda *given: (started.set(), go_on.wait(30), prepare(*given))[2])
    with detector.feed(low_latency=True) as feed:
        for step in range(4):
            feed.put(WALK[step], time_s=step / 10)
            assert started.wait(30)
            time.sleep(0.03)  # in which it would start on a second frame
        go_on.set()
        assert [next(feed).frame, next(feed).frame] == [0, 3]


def test_a_feed_is_blind_while_no_frames_come(detector, monkeypatch):
    with detector.feed() as feed:
        for _ in range(2):
            monkeypatch.setattr("tiledet.stream._SILENCE_S", 0.05)
            assert "No frame" in wait_until(lambda: feed.status.problem) and feed.status.blind
            monkeypatch.setattr("tiledet.stream._SILENCE_S", 60)
            feed.put(WALK[0])
            assert not feed.status.blind


def test_async_with_opens_and_closes_a_detector_and_its_feed():
    async def use():
        results = []
        async with Detector(threads=1) as detector, detector.feed(results.append) as feed:
            feed.put(WALK[0], "last")
        with pytest.raises(Exception, match="closed"):
            feed.put(WALK[0])
        return results

    assert [result.timestamp for result in asyncio.run(use())] == ["last"]


def test_the_target_is_the_followed_object_until_it_is_let_go(detector):
    with detector.feed(classes=["person"], low_latency=True) as feed:

        def step(index):
            feed.put(WALK[index], time_s=index / 10)
            return next(feed)

        *_, before = map(step, range(4))
        feed.follow(before.track_ids[0])
        during = [step(index) for index in range(4, 8)]
        feed.follow(None)
        assert before.target is None and step(8).target is None
    assert all(result.target in list(result) for result in during)
    assert {result.target.track_id for result in during} == {before[0].track_id}


def test_a_result_that_was_ready_does_not_give_the_former_target(detector):
    with detector.feed(classes=["person"]) as feed:
        for index in range(4):
            feed.put(WALK[index], time_s=index / 10)
            if result := next(feed):
                feed.follow(result[0].track_id)
        feed.put(WALK[4], time_s=0.4)
        wait_until(lambda: feed.status.frames == 5)
        feed.follow(result[0].track_id + 100)
        assert result.target and next(feed).target is None


@pytest.mark.parametrize("track_id", ["7", 7.5, True, (1, 2)])
def test_following_takes_an_id(detector, track_id):
    with detector.feed() as feed, pytest.raises(SettingError, match="track_id"):
        feed.follow(track_id)
