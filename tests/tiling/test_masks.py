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


def test_only_wholly_masked_tiles_are_dropped_even_where_masks_overlap():
    plan = plan_tiles(FRAME, (320, 320), Tiling.parse(250, 0, None))
    left = [(0, 0), (0.51, 0), (0.51, 1), (0, 1)]
    visible = Masks([left, LOWER_LEFT]).visible(plan)
    assert sorted({sheet[0].region[0] for sheet in visible.levels[-1].sheets}) == [500, 750]
    assert len(visible.sheets) == 5 and Masks().visible(plan) == plan
    assert Masks([left]).open_ground((4, 1)).tolist() == [[False, False, False, True]]
