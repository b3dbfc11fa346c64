import numpy as np
import pytest

from tiledet.settings import Tiling
from tiledet.tiling.masks import Masks
from tiledet.tiling.plan import plan_tiles

FRAME = (1000, 500)
LOWER_LEFT = [(0, 0.5), (0.5, 0.5), (0.5, 0.995), (0, 0.995)]
ROUND_A_BUSH = [(0.7, 0.2), (0.8, 0.2), (0.8, 0.4), (0.7, 0.4)]


@pytest.mark.parametrize(
    ("box", "is_hidden"),
    [
        ((100, 200, 130, 270), True),  # its feet are on the mask
        ((100, 170, 130, 240), False),
        ((100, 400, 130, 500), True),  # its feet are below the picture
        ((480, 300, 560, 400), False),
        ((700, 110, 800, 220), True),  # the mask fits it
        ((650, 50, 850, 400), False),  # a larger visitor passes the bush
    ],
)
def test_a_mask_hides_what_stands_on_it_or_fits_it(box, is_hidden):
    assert Masks([LOWER_LEFT, ROUND_A_BUSH]).hide(np.array([box], float), FRAME).tolist() == [is_hidden]


def rectangle(x1, y1, x2, y2):
    return [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]


@pytest.mark.parametrize("frame_wh", [(640, 480), (20_000, 15_000)])
@pytest.mark.parametrize(
    ("polygons", "is_hidden"),
    [
        pytest.param([rectangle(102, 102, 198, 157)], True, id="snug, inside its box"),
        pytest.param([[(150, 100), (200, 130), (150, 158), (100, 130)]], True, id="four taps round it"),
        pytest.param([rectangle(90, 90, 210, 170)], True, id="loose"),
        pytest.param([rectangle(0, 0, 640, 151)], True, id="a strip over 85%"),
        pytest.param([rectangle(0, 0, 640, 136)], True, id="over 60%"),
        pytest.param([rectangle(0, 0, 640, 124)], False, id="over 40%"),
        pytest.param([rectangle(0, 0, 140, 480), rectangle(160, 0, 640, 480)], True, id="two that add up"),
        pytest.param([rectangle(0, 0, 140, 480)] * 2, False, id="two over the same part"),
        pytest.param([[(0, 0), (640, 0), (0, 185)]], True, id="a slope"),
        pytest.param([[(0, 0), (640, 0), (640, 480), (620, 20)]], False, id="round it, but not over it"),
        pytest.param([rectangle(140, 120, 160, 140)], False, id="a small thing behind it"),
    ],
)
def test_a_mask_hides_what_lies_mostly_under_it(polygons, is_hidden, frame_wh):
    masks = Masks([np.divide(polygon, frame_wh) for polygon in polygons])
    assert masks.hide(np.array([(100, 100, 200, 160)], np.float32), frame_wh).tolist() == [is_hidden]


def test_only_wholly_masked_tiles_are_dropped_even_where_masks_overlap():
    plan = plan_tiles(FRAME, (320, 320), Tiling.parse(250, 0, None))
    left = [(0, 0), (0.51, 0), (0.51, 1), (0, 1)]
    visible = Masks([left, LOWER_LEFT]).visible(plan)
    assert sorted({sheet[0].region[0] for sheet in visible.levels[-1].sheets}) == [500, 750]
    assert len(visible.sheets) == 5 and Masks().visible(plan) == plan
    assert Masks([left]).open_ground((4, 1)).tolist() == [[False, False, False, True]]
