"""What a running stream can be told: where to look, and what to ignore."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from tests.conftest import SAMPLE, draw_person
from tiledet import Detector, SettingError
from tiledet.boxes import iou, share_inside

WALKER = cv2.imread(str(SAMPLE))[993:1073, 1860:]
FAR_BOX = np.array([711, 310, 733, 359])  # of the person in `far_scene`


@pytest.fixture(scope="module")
def tiled():
    with Detector(device="cpu", classes=["person"], confirm=False) as detector:
        yield detector


def far_scene(shift=0, with_person=True):
    """Blotchy ground that slides past, as from a moving camera, and a clear person 49 px high."""
    blotches = np.random.default_rng(0).integers(120, 180, (27, 48), np.uint8)
    image = np.dstack([np.roll(cv2.resize(blotches, (960, 540)), shift, axis=1)] * 3)
    if with_person:
        image[295:375, 686:746] = WALKER
    return image


def looked_first_at(result, box):
    """In full detail: no more of the frame than a sheet has pixels."""
    region = result.regions[0]
    return share_inside(np.array(box), region) == 1 and (region[2:] - region[:2]).max() <= 320


def test_a_far_person_is_seen_in_every_frame_at_one_inference(tiled):
    with tiled.stream((far_scene(20 * step) for step in range(8)), budget=1) as stream:
        next(stream)
        stream.look_at(FAR_BOX)
        results = list(stream)[-2:]  # frames that were already planned come first
    for result in results:
        assert result.inferences == 1 and looked_first_at(result, FAR_BOX)
        assert iou(result.xyxy[result.ages_s == 0], FAR_BOX).max() > 0.5


def test_a_feed_obeys_from_the_next_frame_until_it_is_let_go(tiled):
    with tiled.feed(budget=1) as feed, ThreadPoolExecutor(1) as other_thread:

        def step(box):
            other_thread.submit(feed.look_at, box).result()
            feed.put(far_scene())
            return next(feed)

        assert looked_first_at(step((10, 10, 50, 50)), (10, 10, 50, 50))
        overhanging = step((900, 500, 2000, 2000))
        assert looked_first_at(overhanging, (900, 500, 960, 540))
        assert (overhanging.regions <= (960, 540, 960, 540)).all()
        assert overhanging.regions[0].tolist() not in step(None).regions.tolist()


def test_a_steered_file_answers_each_result_in_the_very_next_frame(tiled):
    boxes = [(100 * step, 50, 100 * step + 40, 90) for step in range(4)]
    with tiled.stream(itertools.repeat(far_scene()), budget=1) as stream:
        stream.look_at(None)
        for _ in range(8):  # more than can have been read ahead
            next(stream)
        for box in boxes:
            stream.look_at(box)
            assert looked_first_at(next(stream), box)


def test_a_file_that_is_steered_before_its_loop_obeys_from_its_first_frame(tiled, monkeypatch):
    monkeypatch.setattr("tiledet.pipeline.worker._HEAD_START_S", 60)
    read = threading.Event()
    frames = (read.set() or far_scene() for _ in range(2))
    with tiled.stream(frames, budget=1) as stream:
        assert read.wait(30)
        time.sleep(0.1)  # in which it would plan the frame
        stream.look_at(FAR_BOX)
        assert [looked_first_at(result, FAR_BOX) for result in stream] == [True, True]


@pytest.mark.parametrize("pan_px", [0, 20])
def test_a_far_person_who_steps_into_the_rectangle_is_confirmed_at_once(pan_px):
    def frames():
        for step in range(9):
            yield far_scene(pan_px * step, with_person=step >= 5)

    with (
        Detector(device="cpu", classes=["person"]) as detector,
        detector.stream(frames(), budget=1) as stream,
    ):
        stream.look_at(FAR_BOX + np.array([-30, -20, 30, 20]))
        ids = [result.track_ids[iou(result.xyxy, FAR_BOX) > 0.5].tolist() for result in stream]
    assert not any(ids[:5]) and ids[6] and ids[6] == ids[7] == ids[8]


def test_stills_are_steered_too(tmp_path):
    cv2.imwrite(str(tmp_path / "far.jpg"), far_scene())
    with Detector(tile="none", threads=1) as detector, detector.stream([tmp_path / "far.jpg"] * 9) as stream:
        stream.look_at(FAR_BOX)
        *_, last = stream
    assert last.inferences == 2 and looked_first_at(last, FAR_BOX) and len(last)


@pytest.mark.parametrize(
    ("box", "words"),
    [
        ((10, 10, 10, 50), "empty"),
        ((50, 10, 10, 50), "empty"),
        ((0, 0, float("nan"), 5), "empty"),
        ((1, 2, 3), "four numbers"),
        ("1234", "four numbers"),
        ((-50, -50, 0, 0), "outside the frame"),
        ((480, 0, 500, 20), "outside the frame"),
    ],
)
def test_a_box_with_nothing_in_it_is_refused(detector, picture, box, words):
    with detector.feed() as feed, pytest.raises(SettingError, match=words):
        feed.put(picture)
        feed.look_at(box)


def test_masks_change_while_it_runs(tiled):
    with tiled.feed() as feed:
        counts = []
        for masks in ([], [[(0, 0.5), (1, 0.5), (1, 1), (0, 1)]], []):
            feed.set_masks(masks)
            feed.put(draw_person())
            counts.append(len(next(feed)))
    assert counts == [1, 0, 1]


@pytest.mark.parametrize("step", [25, 80])
def test_light_that_changes_inside_a_mask_costs_nothing(tiled, step):
    def frames():
        for index in range(24):
            image = far_scene()[:, :640].copy()
            image[:324] -= np.uint8(step * (index // 4 % 2))
            yield image

    top = [(0, 0), (1, 0), (1, 0.6), (0, 0.6)]
    _, *later = (result.inferences for result in tiled.stream(frames(), masks=[top], sweep_s=600))
    assert sum(later) == 0


def test_a_live_sources_first_result_has_seen_every_tile():
    with Detector(device="cpu", threads=1) as detector, detector.feed() as feed:
        feed.put(far_scene())
        assert next(feed).inferences == len(detector.plan(960, 540).sheets) > 1
