"""The fitted weights."""

import numpy as np

from tiledet.video.confirming.measurements import measure
from tiledet.video.confirming.weighing import WEIGHTS
from tiledet.video.tracking.tracks import TRACK, Classes


def test_each_measurement_has_a_weight_that_points_the_way_that_its_name_says():
    names = measure(np.zeros(0, TRACK), 0, Classes(np.zeros(1, int), np.ones(1)))
    assert list(WEIGHTS) == ["bias", *names]
    assert [name for name in names if WEIGHTS[name] <= 0] == ["age", "scenery", "overlap"]
