"""An option means what its user meant, or is refused in words that name it."""

import dataclasses
import inspect
import typing

import numpy as np
import pytest

from tiledet import Detector, SettingError
from tiledet.settings import StreamKeywords, StreamOptions, Tiling
from tiledet.tiling.plan import plan_tiles


def test_editors_see_every_stream_option_with_its_type():
    assert typing.get_type_hints(StreamKeywords) == typing.get_type_hints(StreamOptions)
    assert typing.get_args(inspect.signature(Detector.stream).parameters["options"].annotation) == (
        StreamKeywords,
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"min_object": np.int64(20)}, {"min_object_px": 20}),
        ({"min_object": np.float32(20)}, {"min_object_px": 20}),
        ({"overlap": "32px"}, {"overlap_px": 32}),
        ({"overlap": np.int64(32)}, {"overlap_px": 32}),
        ({"overlap": "20%"}, {"overlap_px": None, "overlap_share": 0.2}),
        ({"overlap": np.float32(0.2)}, {"overlap_px": None, "overlap_share": 0.2}),
        ({"tile": np.int64(320)}, {"tiles_wh": ((320, 320),)}),
        ({"tile": np.array([[640, 480], [320, 240]])}, {"tiles_wh": ((640, 480), (320, 240))}),
        ({"tile": "1352x900, 500"}, {"tiles_wh": ((1352, 900), (500, 500))}),
        ({"tile": "None"}, {"tiles_wh": ()}),
    ],
)
def test_tiles_are_understood(arguments, expected):
    tiling = Tiling.parse(**dict.fromkeys(["tile", "overlap", "min_object"]) | arguments)
    assert expected.items() <= dataclasses.asdict(tiling).items()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"overlap": "0.5px"}, "whole pixels"),
        ({"overlap": 1.5}, "overlap 1.5"),
        ({"overlap": True}, "overlap True"),
        ({"overlap": -1}, "overlap -1"),
        ({"min_object": True}, "smallest object"),
        ({"min_object": float("nan")}, "smallest object"),
        ({"tile": 8}, "16 px or more"),
        ({"tile": 320, "min_object": 20}, "not both"),
    ],
)
def test_wrong_tiles_are_refused(arguments, words):
    with pytest.raises(SettingError, match=words):
        Tiling.parse(**dict.fromkeys(["tile", "overlap", "min_object"]) | arguments)


@pytest.mark.parametrize("frame_wh", [(1696, 110), (110, 1696), (1920, 1080)])
@pytest.mark.parametrize("overlap", [300, 5000])
def test_an_overlap_that_leaves_no_tile_is_refused(frame_wh, overlap):
    with pytest.raises(SettingError, match=f"overlap of {overlap} px"):
        plan_tiles(frame_wh, (320, 192), Tiling.parse(None, overlap, None))


def test_lists_may_be_generators_arrays_or_one_name():
    triangle = np.array([(0, 0), (1, 0), (1, 1)])
    options = StreamOptions(classes=iter(["person"]), masks=iter([triangle]), budget=np.int64(2))
    assert (options.classes, options.masks) == (("person",), (((0, 0), (1, 0), (1, 1)),))
    assert StreamOptions(classes="person", masks=None) == StreamOptions(classes=["person"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"classes": []}, "`classes` is empty"),
        ({"classes": iter(())}, "`classes` is empty"),
        ({"budget": 0}, "budget"),
        ({"budget": 1.5}, "budget"),
        ({"budget": 2, "every_tile": True}, "not both"),
        ({"sweep_s": 0}, "sweep"),
        ({"max_fps": float("nan")}, "frames a second"),
        ({"masks": [[(0, 0), (9, 0), (9, 9)]]}, "from 0 to 1"),
        ({"masks": [(0, 0), (1, 0), (1, 1)]}, "list of polygons"),
        ({"confirm": "false"}, "`confirm` must be True or False"),
        ({"rotate": 45}, "`rotate`"),
        ({"on_error": "ignore"}, "`on_error` must be a function"),
    ],
)
def test_a_wrong_stream_option_is_refused(options, words):
    with pytest.raises(SettingError, match=words):
        StreamOptions(**options)
