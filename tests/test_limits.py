import pytest

from tests.conftest import SAMPLE
from tiledet import Detector, SettingError
from tiledet.limits import apply_limit

NAMES = ("person", "car", "truck", "dog")


@pytest.mark.parametrize(
    ("limit", "values"),
    [
        (None, [0.3] * 4),
        (0.5, [0.5] * 4),
        ("person=0.5", [0.5, 0.3, 0.3, 0.3]),
        (" 0.2 , Person = 0.5,", [0.5, 0.2, 0.2, 0.2]),
        ({"*": 0.2, "animal": 0.6}, [0.2, 0.2, 0.2, 0.6]),
        ("car=0.7,vehicle=0.4", [0.3, 0.7, 0.4, 0.3]),
    ],
)
def test_a_limit_is_for_all_classes_a_group_or_one(limit, values):
    assert apply_limit("threshold", limit, NAMES, [0.3] * 4) == values


@pytest.mark.parametrize(
    ("setting", "limit", "words"),
    [
        ("threshold", "person=50", "threshold for 'person' must be a score from 0 to 1.*'50'"),
        ("threshold", "0,3", "not '3'"),
        ("threshold", "0.3,0.4", "given twice"),
        ("threshold", {"person": True}, "not True"),
        ("threshold", float("nan"), "not nan"),
        ("threshold", "", "not ''"),
        ("threshold", "persn=0.5", "wrong class.*persn"),
        ("min_size", -1, "smallest size must be a number of pixels.*-1"),
        ("max_size", "car=big", "largest size for 'car'.*'big'"),
    ],
)
def test_a_wrong_limit_is_named(setting, limit, words):
    with pytest.raises(SettingError, match=words):
        apply_limit(setting, limit, NAMES, [0.3] * 4)


def test_sizes_that_leave_nothing_are_refused():
    with pytest.raises(SettingError, match="No person can be at least 50 px and at most 40 px"):
        Detector(min_size="person=50", max_size=40)


def test_limits_only_leave_objects_out():
    def is_kept(found):
        x1, y1, x2, y2 = found.box
        side_px = max(x2 - x1, y2 - y1)
        return {"person": found.score >= 0.5, "vehicle": side_px >= 100, "animal": side_px <= 200}[
            found.label
        ]

    with Detector() as detector:
        everything = list(detector.detect(SAMPLE))
    with Detector(threshold="person=0.5", min_size={"vehicle": 100}, max_size="animal=200") as detector:
        limited = list(detector.detect(SAMPLE))
    assert limited == list(filter(is_kept, everything))
    assert {found.label for found in limited} == {found.label for found in everything if not is_kept(found)}
