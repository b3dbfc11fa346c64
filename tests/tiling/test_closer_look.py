from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiledet.boxes import Boxes, areas, around, iou, share_inside, sizes
from tiledet.settings import Tiling
from tiledet.tiling.closer_look import plan_closer_look
from tiledet.tiling.plan import plan_tiles

PLAN = plan_tiles((1920, 1080), (320, 320), Tiling())


def glimpse(centres_xy, size_px=20, score=0.2):
    xyxy = around(np.float32(centres_xy).reshape(-1, 2), np.float32([size_px, size_px]))
    return Boxes(xyxy, np.full(len(xyxy), score, np.float32), np.zeros(len(xyxy), np.intp))


def are_shown(boxes, sheets):
    regions = np.array([placement.region for sheet in sheets for placement in sheet])
    return (share_inside(boxes.xyxy[:, None], regions) > 0.99).any(axis=1)


def test_signs_in_a_dozen_tiles_share_three_sheets():
    signs = glimpse([(x, y) for x in range(200, 1900, 320) for y in (170, 900)])
    sheets = plan_closer_look(signs, PLAN)
    assert len(sheets) == 3 and are_shown(signs, sheets).all()


@pytest.mark.parametrize(
    "signs",
    [glimpse([]), glimpse([500, 500], score=0.05), glimpse([500, 500], size_px=300, score=0.9)],
    ids=["none", "too faint", "already clear"],
)
def test_nothing_worth_a_look_costs_nothing(signs):
    assert plan_closer_look(signs, PLAN) == []


def test_a_faint_sign_rides_along_with_a_clear_one():
    signs = Boxes.joined([glimpse([200, 200]), glimpse([1500, 900], score=0.05)])
    assert are_shown(signs, plan_closer_look(signs, PLAN)).all()


def test_a_smaller_object_is_enlarged_more():
    ((person, car),) = plan_closer_look(Boxes.joined([glimpse([200, 200]), glimpse([900, 900], 70)]), PLAN)
    assert areas(np.array(person.region)) < areas(np.array(car.region)) / 2


@given(st.integers(1, 20), st.integers(0, 99), st.sampled_from([(1920, 1080), (6000, 4000), (1700, 40)]))
def test_each_of_a_few_signs_is_shown_in_its_true_shape(count, seed, frame_wh):
    plan = plan_tiles(frame_wh, (320, 192), Tiling())
    count = min(count, 4 + len(plan.levels[-1].sheets) // 7 * 4)  # more would be a crowd
    signs = glimpse(np.random.default_rng(seed).uniform(10, np.subtract(frame_wh, 10), (count, 2)))
    sheets = plan_closer_look(signs, plan)
    assert are_shown(signs, sheets).all()
    regions, on_sheet = np.concatenate(sheets).transpose(1, 0, 2)
    assert regions.min() >= 0 and (regions <= frame_wh * 2).all() and (on_sheet <= (320, 192) * 2).all()
    for sheet in sheets:
        cells = np.array([placement.on_sheet for placement in sheet])
        assert np.count_nonzero(iou(cells[:, None], cells)) == len(cells)
    assert np.allclose(*(sizes(on_sheet) / sizes(regions)).T, rtol=0.03)


def test_signs_everywhere_cost_half_of_the_finest_tiles():
    signs = glimpse(np.mgrid[20:1900:70, 20:1060:70].reshape(2, -1).T)
    assert len(plan_closer_look(signs, PLAN)) == len(PLAN.levels[-1].sheets) // 2


def test_a_small_picture_gets_those_of_its_own_tiles_that_hold_signs():
    plan = plan_tiles((800, 600), (320, 320), Tiling())
    signs = Boxes.joined([glimpse([750, 550]), glimpse([(40, 40), (90, 90)]), glimpse([750, 40], score=0.05)])
    first, *_, last = plan.levels[-1].sheets
    assert plan_closer_look(signs, plan) == [first, last]
    assert plan_closer_look(glimpse([]), plan) == []
    all_masked = replace(plan, levels=(plan.levels[0], replace(plan.levels[1], sheets=())))
    assert plan_closer_look(signs, all_masked) == []
