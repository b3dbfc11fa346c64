import cv2
import numpy as np
import pytest

from tests.conftest import draw_person
from tiledet import Detector
from tiledet.boxes import iou

PEOPLE = np.array([[110, 101, 150, 158], [810, 441, 850, 498]])


@pytest.fixture(scope="module")
def quick():
    with Detector(device="cpu", classes=["person"], threshold=0.15, quick=True) as detector:
        yield detector


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """Two people of 57 px, far apart; and bare ground."""
    folder, ground = tmp_path_factory.mktemp("quick"), np.full((540, 960, 3), 150, np.uint8)
    cv2.imwrite(str(folder / "bare.png"), ground)
    person = cv2.resize(draw_person(), (120, 120), interpolation=cv2.INTER_AREA)
    ground[40:160, 80:200] = ground[380:500, 780:900] = person
    cv2.imwrite(str(folder / "people.png"), ground)
    return folder / "people.png", folder / "bare.png"


def test_it_finds_two_far_people_with_one_more_sheet(quick, paths):
    result = quick.detect(paths[0])
    assert (next(quick.stream(paths[0], quick=False)).inferences, result.inferences) == (9, 2)
    assert (iou(PEOPLE[:, None], result.xyxy).max(axis=1) > 0.5).all()


def test_a_masked_sign_gets_no_closer_look(quick, paths):
    corners = [[(0, 0), (0.3, 0), (0.3, 0.4), (0, 0.4)], [(0.7, 0.6), (1, 0.6), (1, 1), (0.7, 1)]]
    assert next(quick.stream(paths[0], masks=corners)).inferences == 1


def test_a_stream_keeps_its_order_though_some_pictures_take_two_rounds(quick, paths):
    expected = [quick.detect(path).to_dict() for path in paths]
    assert [line["inferences"] for line in expected] == [2, 1]
    assert [result.to_dict() | {"frame": 0} for result in quick.stream(paths * 3)] == expected * 3


def test_a_picture_that_needs_no_tiles_is_still_searched(quick):
    result = quick.detect(draw_person())
    assert (result.inferences, len(result)) == (1, 1)
