"""Windows and their seams, with a perfect model that sees what lies in each."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.batch.conftest import make_result
from tiledet.batch.searching.windows import OVERLAP_PX, WINDOW_PX, join_windows, plan_windows
from tiledet.boxes import clipped, sizes

SIZE = (9000, 9000)
WINDOWS = plan_windows(SIZE)
SEAM = WINDOWS[1][0]


def see(boxes, **labels):
    results = []
    for window in WINDOWS:
        inside = clipped(np.array(boxes, float), np.array(window))
        size_wh = window[2] - window[0], window[3] - window[1]
        results.append(
            make_result(inside - window[:2] * 2, size_wh, **labels)[sizes(inside).min(axis=1) >= 4]
        )
    return results


@given(st.integers(1, 60_000), st.integers(1, 60_000))
def test_windows_cover_the_map_with_their_overlap(width, height):
    windows = plan_windows((width, height))
    for axis, length in enumerate((width, height)):
        starts, ends = np.unique([(window[axis], window[axis + 2]) for window in windows], axis=0).T
        assert (starts[0], ends[-1]) == (0, length) and max(ends - starts) <= WINDOW_PX
        assert set(ends[:-1] - starts[1:]) <= {OVERLAP_PX}


@given(*[st.integers(-300, 600)] * 2, *[st.sampled_from([10, 40, 200, 300, 1500])] * 2)
def test_an_object_of_any_size_anywhere_near_a_seam_has_one_whole_box(x, y, width, height):
    box = [SEAM + x - width / 2, SEAM + y - height / 2, SEAM + x + width / 2, SEAM + y + height / 2]
    joined = join_windows(see([box]), WINDOWS, SIZE, "map")
    assert joined.xyxy.tolist() == [pytest.approx(box, abs=4)]


def test_a_crowd_on_a_seam_keeps_its_number():
    boxes = [[SEAM - 50 + 6 * step, 100, SEAM - 30 + 6 * step, 140] for step in range(60)]
    assert sorted(join_windows(see(boxes), WINDOWS, SIZE, "map").xyxy.tolist()) == boxes


@pytest.mark.parametrize(("class_ids", "count"), [((1, 2), 1), ((0, 1), 2)])
def test_a_car_that_the_next_window_calls_a_truck_is_one_object(class_ids, count):
    box = [[SEAM + 100, 100, SEAM + 130, 120]]
    left, right = (see(box, class_ids=[number]) for number in class_ids)
    assert len(join_windows([left[0], *right[1:]], WINDOWS, SIZE, "map")) == count
