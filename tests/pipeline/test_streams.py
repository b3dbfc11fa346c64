"""The library as a robot's program uses it. These run the built-in model, and need no other files."""

import asyncio
import gc
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from tests.conftest import SAMPLE, wait_until
from tests.pipeline.conftest import our_threads, stream_threads
from tiledet import Detector, DeviceError, SettingError, SourceError
from tiledet.frames import Frame, Source
from tiledet.model.loading import Model
from tiledet.pipeline.worker import RESULTS_HELD


def panning(picture, count):
    return (np.roll(picture, 3 * step, axis=1) for step in range(count))


def test_a_path_bytes_and_arrays_in_either_order_agree(detector):
    bgr = cv2.imread(str(SAMPLE))
    expected = list(detector.detect(SAMPLE))
    assert expected
    assert list(detector.detect(SAMPLE.read_bytes())) == expected
    assert list(detector.detect(bgr[..., ::-1], color="rgb")) == list(detector.detect(bgr))


def test_one_detector_serves_several_threads(detector, picture):
    images = list(panning(picture, 8))
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(detector.detect, images))
    assert [list(result) for result in together] == [list(detector.detect(image)) for image in images]


def test_a_file_gives_every_frame_in_order_whatever_the_timing(picture):
    def run(threads, pause_s):
        def frames():
            for step in range(12):
                time.sleep(pause_s)
                image = cv2.resize(picture, (640, 360))
                image[200:300, 10 * step : 10 * step + 200] = picture[150:250, 100:300]
                yield image

        with Detector(device="cpu", threads=threads, threshold=0.15) as detector:
            return [(result.to_dict(), result.regions.tolist()) for result in detector.stream(frames())]

    hurried = run(2, 0)
    assert [line["frame"] for line, _ in hurried] == list(range(12))
    assert any(line["detections"] for line, _ in hurried)
    assert run(1, 0.15) == hurried


def test_a_generator_may_wait_for_its_last_frames_result(detector, picture):
    answered = threading.Semaphore(1)

    def simulator():
        for image in panning(picture, 4):
            assert answered.acquire(timeout=30)
            yield image

    assert [answered.release() or result.frame for result in detector.stream(simulator())] == [0, 1, 2, 3]


def test_a_file_is_read_only_a_little_ahead_of_a_slow_consumer(detector, picture):
    read = []
    with detector.stream(read.append(1) or picture for _ in itertools.count()) as stream:
        wait_until(lambda: stream.status.frames >= 5)
        time.sleep(0.3)
        assert len(read) < 12
        assert next(stream).frame == 0


@pytest.mark.parametrize(("size_wh", "ahead"), [((64, 48), 8), ((3840, 2160), 2), ((6000, 4000), 1)])
def test_a_recording_is_decoded_further_ahead_the_smaller_its_frames(detector, size_wh, ahead):
    class Recording(Source):
        name, kind, may_run_ahead, read = "recording", "video", True, 0

        def frames(self, stop):
            image = np.zeros((*size_wh[::-1], 3), np.uint8)
            while not stop.is_set():
                self.read += 1
                yield Frame(image, self.name, self.read - 1)

    source = Recording()
    held = RESULTS_HELD + 2  # one result and one frame wait for room
    with detector.stream(source):
        wait_until(lambda: source.read >= held + ahead)
        time.sleep(0.1)
        assert source.read <= held + ahead + 1  # and another may be on the devices


def test_breaking_out_of_the_loop_frees_everything(detector, picture):
    for _ in detector.stream(itertools.repeat(picture)):
        break
    assert stream_threads() == []


def test_a_callback_gets_every_frame_of_a_file(detector, picture):
    frames = []
    with detector.stream(panning(picture, 8), on_result=lambda result: frames.append(result.frame)) as stream:
        assert stream.wait(60)
    assert frames == list(range(8))


def test_an_error_in_a_callback_reaches_the_caller(detector, picture):
    with (
        pytest.raises(ZeroDivisionError),
        detector.stream(itertools.repeat(picture), on_result=lambda _: 1 / 0),
    ):
        wait_until(lambda: not stream_threads())
    with pytest.raises(ZeroDivisionError), detector.feed(on_result=lambda _: 1 / 0) as feed:
        wait_until(lambda: feed.put(picture))


def test_a_stream_that_has_died_says_so_before_its_block_ends(detector, picture, caplog):
    stream = detector.stream(itertools.repeat(picture), on_result=lambda _: 1 / 0)
    wait_until(lambda: stream.status.blind and "has stopped" in caplog.text)
    assert stream.status.problem.startswith("ZeroDivisionError")
    with pytest.raises(ZeroDivisionError):
        stream.close()


def test_waiting_with_nobody_to_take_the_results_is_refused(detector, picture):
    with detector.stream(itertools.repeat(picture)) as stream, pytest.raises(SettingError, match="on_result"):
        stream.wait()


def test_an_unused_feed_takes_no_share_of_the_devices(detector, picture):
    with detector.feed(), detector.feed() as used:
        used.put(picture)
        next(used)
        assert detector._share() == 1


def test_a_callback_may_close_its_own_stream(detector, picture):
    frames = []
    feed = detector.feed(on_result=lambda result: (frames.append(result.frame), feed.close()))
    feed.put(picture)
    assert feed.wait(30) and frames == [0]
    with pytest.raises(SourceError, match="closed"):
        feed.put(picture)


def test_an_error_in_a_worker_reaches_the_caller(detector, picture, monkeypatch):
    monkeypatch.setattr(Model, "decode", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        detector.detect(picture)
    with pytest.raises(ZeroDivisionError):
        list(detector.stream(panning(picture, 3)))


def test_an_error_in_the_source_comes_after_its_good_frames(detector, picture):
    frames = []
    with pytest.raises(SourceError):
        frames.extend(result.frame for result in detector.stream([picture, picture, picture, None]))
    assert frames == [0, 1, 2]


def test_unreadable_stills_can_be_passed_over(detector, tmp_path):
    errors = []
    results = list(detector.stream([SAMPLE, tmp_path / "absent.jpg", SAMPLE], on_error=errors.append))
    assert len(results) == 2 and "absent.jpg" in str(errors[0])


@pytest.mark.parametrize("stamp", [None, 0, "noon", (12, 500), object()])
def test_a_feed_returns_the_stamp_untouched_and_copies_the_buffer(detector, picture, stamp):
    results, buffer = [], picture.copy()
    with detector.feed(on_result=results.append, with_images=True) as feed:
        feed.put(buffer, timestamp=stamp)
        buffer[:] = 0
    (result,) = results
    assert result.timestamp is stamp
    assert (result.image == picture).all()
    assert '"timestamp"' in result.to_json()


def test_a_slow_consumer_loses_old_results_with_a_count_and_never_stalls_capture(detector, picture):
    release, frames = threading.Event(), []
    with detector.feed(on_result=lambda result: release.wait(60) and frames.append(result.frame)) as feed:
        puts = itertools.count(1)
        wait_until(lambda: (feed.put(picture), next(puts), feed.status.dropped_results >= 3)[-1])
        release.set()
    status, put = feed.status, next(puts) - 1
    assert frames == sorted(set(frames)) and frames[-1] == put - 1
    assert len(frames) + status.dropped_results + status.dropped_frames == put


def test_async_for_gives_every_frame_and_cancelling_frees_everything(detector, picture):
    async def consume(source, frames):
        async for result in detector.stream(source):
            frames.append(result.frame)

    async def main():
        finite, endless = [], []
        await consume(panning(picture, 5), finite)
        task = asyncio.create_task(consume(itertools.repeat(picture), endless))
        while not endless:
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        assert stream_threads() == []
        async for _ in detector.stream(itertools.repeat(picture)):
            break
        await asyncio.to_thread(wait_until, lambda: not stream_threads())
        return finite

    assert asyncio.run(main()) == list(range(5))


def test_closing_the_detector_ends_its_streams_and_refuses_more(picture):
    before = our_threads()
    with Detector(device="cpu", threads=1) as detector:
        assert len(our_threads()) == len(before) + 1
        detector.stream(itertools.repeat(picture))
        detector.feed()
    assert our_threads() == before
    with pytest.raises(DeviceError, match="closed"):
        detector.detect(picture)
    with pytest.raises(DeviceError, match="closed"):
        detector.feed()


def test_a_forgotten_detector_lets_go_of_its_threads(picture):
    before = our_threads()
    assert len(list(Detector(device="cpu", tile="none").stream([picture] * 3))) == 3
    wait_until(lambda: gc.collect() is not None and our_threads() == before)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"threshold": 30}, "from 0 to 1"),
        ({"classes": ["persn"]}, "person"),
        ({"classes": []}, "empty"),
        ({"merge": "union"}, "choose from seam"),
        ({"threads": 0}, "1 or more"),
    ],
)
def test_a_wrong_setting_is_explained_and_leaves_no_thread(options, words):
    before = our_threads()
    with pytest.raises(SettingError, match=words):
        Detector(device="cpu", **options)
    assert our_threads() == before


def test_a_mistyped_option_is_named_and_is_still_a_type_error(detector):
    with pytest.raises(SettingError, match=r"'treshold'\. Did you mean 'threshold'") as caught:
        detector.feed(treshold=0.5)
    assert isinstance(caught.value, TypeError)


def test_a_dropped_stream_or_feed_stops(detector, picture):
    next(detector.stream(itertools.repeat(picture)))
    detector.feed().put(picture)
    wait_until(lambda: not stream_threads())


def test_a_dropped_stream_goes_on_for_its_callback_and_a_dropped_feed_finishes(detector, picture):
    frames = []
    detector.stream(panning(picture, 3), on_result=lambda result: frames.append(result.frame))
    wait_until(lambda: not stream_threads())
    detector.feed(on_result=lambda result: frames.append(result.timestamp)).put(picture, "last")
    wait_until(lambda: not stream_threads())
    assert frames == [0, 1, 2, "last"]


def test_closing_the_detector_raises_an_error_that_nobody_has_seen(picture):
    detector = Detector(device="cpu", tile="none", threads=1)
    detector.stream([picture], on_result=lambda _: 1 / 0)
    wait_until(lambda: not stream_threads())
    with pytest.raises(ZeroDivisionError):
        detector.close()


@pytest.mark.parametrize(
    "ask",
    [
        lambda stream, own: asyncio.to_thread(stream.get, 1),
        lambda stream, own: asyncio.to_thread(lambda: stream.get(1)),
        lambda stream, own: asyncio.get_running_loop().run_in_executor(own, stream.get, 1),
    ],
    ids=["directly", "through a function", "on an executor"],
)
def test_get_ends_when_awaited_and_still_raises_stop_iteration_elsewhere(detector, picture, ask):
    stream, frames = detector.stream([picture]), []

    async def poll():
        with ThreadPoolExecutor(2) as own:
            while True:
                if (result := await ask(stream, own)) is not None:
                    frames.append(result.frame)

    with pytest.raises(RuntimeError, match=r"has ended|StopIteration"):
        asyncio.run(asyncio.wait_for(poll(), 60))
    assert frames == [0]
    with pytest.raises(StopIteration):
        stream.get(1)
    with ThreadPoolExecutor() as threads, pytest.raises(StopIteration):
        threads.submit(stream.get, 1).result(60)


def test_a_detector_tells_its_input_size_plan_and_health():
    with Detector(device="cpu", threads=2, tile=320, overlap=0) as detector:
        assert detector.input_size == (320, 320)
        assert len(detector.plan(640, 320).sheets) == 3
        assert detector.detect(np.zeros((320, 640), np.uint8)).inferences == 3
        (cpu,) = detector.health
    assert (cpu.name, cpu.problem, cpu.restarts, cpu.lanes) == ("cpu", None, 0, 2)
    assert cpu.inferences_per_s > 0


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_picture_on_its_side_is_turned_first(detector, picture, degrees):
    on_its_side, upright = np.rot90(picture, degrees // 90), detector.detect(picture)
    result = detector.detect(on_its_side, rotate=degrees)
    assert list(result) == list(upright)
    assert (result.draw(on_its_side, rotate=degrees) == upright.draw(picture)).all()
    with detector.feed(rotate=degrees, with_images=True) as feed:
        feed.put(on_its_side)
        assert (next(feed).image == picture).all()
