import numpy as np
import pytest

from tests.video.camera import ScriptedCamera, Thing
from tiledet.boxes import centres, iou, share_inside, sizes
from tiledet.settings import MAX_ZOOM, Tiling
from tiledet.tiling.focus import plan_focus
from tiledet.tiling.plan import plan_tiles

PLAN = plan_tiles((1920, 1080), (320, 320), Tiling())
FULL_SCALE = max(PLAN.levels[-1].scale, 1)


def measure_scales(placement):
    return sizes(np.array(placement.on_sheet)) / sizes(np.array(placement.region))


@pytest.mark.parametrize(("side_px", "scale"), [(20, MAX_ZOOM), (100, 1.6)])
def test_a_small_rectangle_is_enlarged_and_has_the_whole_frame_beside_it(side_px, scale):
    box = np.array([900, 500, 900 + side_px, 500 + side_px], float)
    ((close, whole),) = plan_focus(box, PLAN)
    assert measure_scales(close) == pytest.approx([scale] * 2, rel=0.03)
    assert centres(np.array(close.region)) == pytest.approx(centres(box), abs=1)
    assert side_px * scale + 20 < sizes(np.array(close.on_sheet)).min() < side_px * scale + 30
    assert whole.region == (0, 0, 1920, 1080) and max(whole.on_sheet) == 320
    assert np.divide(*measure_scales(whole)) == pytest.approx(1, abs=0.02)
    assert iou(np.array(close.on_sheet), np.array(whole.on_sheet)) == 0


def test_a_rectangle_that_fills_the_sheet_has_it_alone():
    ((close,),) = plan_focus(np.array([100, 100, 390, 390], float), PLAN)
    assert measure_scales(close) == pytest.approx([FULL_SCALE] * 2, rel=0.02)


def test_a_large_rectangle_is_shown_whole_and_then_in_tiles_of_full_detail():
    box = np.array([1000, 400, 1700, 900], float)
    (whole,), *tiles = plan_focus(box, PLAN)
    assert whole.region == tuple(box) and len(tiles) == 6
    regions = np.array([tile.region for (tile,) in tiles])
    assert (share_inside(regions, box) == 1).all() and regions.max(axis=0)[2:].tolist() == [1700, 900]
    assert all(measure_scales(tile).min() >= FULL_SCALE - 0.01 for (tile,) in tiles)


def test_a_rectangle_beyond_the_frame_costs_nothing():
    assert plan_focus(np.array([2000, 0, 2100, 50], float), PLAN) == []


def test_the_tiles_of_a_large_rectangle_take_turns_unless_a_near_object_fills_it():
    def list_searched(*things):
        camera = ScriptedCamera(budget=1)
        camera.planner.look_at((200, 20, 700, 520))
        return {tuple(result.regions[0]) for result in camera.watch(2, *things)[3:]}

    assert len(list_searched()) == 5
    assert list_searched(Thing("person", 0.8, 380, 70, 150, 400)) == {(200, 20, 700, 520)}
