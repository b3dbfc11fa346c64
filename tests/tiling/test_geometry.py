import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiledet import SettingError
from tiledet.boxes import Boxes, areas, clipped, iou, touching
from tiledet.settings import Tiling
from tiledet.tiling.packing import Crops, pack
from tiledet.tiling.plan import plan_tiles
from tiledet.tiling.sheets import MAX_SHEET_BOXES, PADDING, Placement, compose, locate

SQUARE = (320, 320)
frames = st.tuples(st.integers(1, 3000), st.integers(1, 3000))
sheets = st.sampled_from([SQUARE, (320, 224), (192, 192), (640, 640)])
seeds = st.integers(0, 2**32 - 1)


def planned(frame_wh, sheet_wh=SQUARE, tile=None, overlap=None, min_object=None):
    return plan_tiles(frame_wh, sheet_wh, Tiling.parse(tile, overlap, min_object))


def random_rects(rng, count, frame_wh, longest):
    corners = rng.uniform(-20, frame_wh, (count, 2))
    return np.c_[corners, corners + rng.uniform(4, longest, (count, 2))]


def boxes_of(xyxy):
    return Boxes(np.float32(xyxy), np.full(len(xyxy), 0.9, np.float32), np.zeros(len(xyxy), int))


@pytest.mark.parametrize(
    ("frame_wh", "options", "counts"),
    [
        ((1920, 1080), {}, [1, 2, 24]),
        ((1080, 1920), {}, [1, 2, 24]),  # portrait costs the same
        ((3840, 2160), {}, [1, 2, 15, 91]),
        ((640, 480), {}, [1, 6]),
        ((200, 100), {}, [1]),  # smaller than the model
        ((321, 321), {}, [1]),  # one pixel over: tiles would show nothing new
        ((1, 1), {}, [1]),
        ((1920, 1080), {"tile": "none"}, [1]),
        ((1920, 1080), {"tile": 320, "overlap": "20%"}, [1, 32]),
        ((1920, 1080), {"tile": 320, "overlap": 0.2}, [1, 32]),  # SAHI's way to say it
        ((1920, 1080), {"tile": "320", "overlap": 0}, [1, 24]),
        ((321, 320), {"tile": 320}, [1, 2]),
        (
            (1352, 900),
            {"tile": "1352x900,500x500,250x250", "overlap": 15},
            [1, 6, 24],
        ),  # the first is the frame
        ((1920, 1080), {"tile": [(960, 540), 5000], "overlap": "0"}, [1, 4]),
        ((1920, 1080), {"min_object": 100}, [1]),
        ((1920, 1080), {"min_object": 50}, [1, 2]),
    ],
)
def test_tiles_in_each_level(frame_wh, options, counts):
    assert [len(level.sheets) for level in planned(frame_wh, **options).levels] == counts


@given(frames, sheets, st.sampled_from([None, 0, 40, "30%"]), st.sampled_from([None, 10, 40]))
def test_every_level_covers_every_pixel_and_stays_on_its_sheet(frame_wh, sheet_wh, overlap, min_object):
    for level in planned(frame_wh, sheet_wh, overlap=overlap, min_object=min_object).levels:
        covered = np.zeros(frame_wh[::-1], bool)
        for ((x1, y1, x2, y2), (left, top, right, bottom)), *_ in level.sheets:
            covered[y1:y2, x1:x2] = True
            assert 0 <= x1 < x2 <= frame_wh[0] and 0 <= y1 < y2 <= frame_wh[1]
            assert 0 <= left < right <= sheet_wh[0] and 0 <= top < bottom <= sheet_wh[1]
            assert abs((right - left) - (x2 - x1) * level.scale) <= 1  # never squashed
            assert abs((bottom - top) - (y2 - y1) * level.scale) <= 1
        assert covered.all()


def test_tiles_grow_no_faster_than_the_pixels():
    assert len(planned((7680, 4320)).sheets) <= 17.5 * len(planned((1920, 1080)).sheets)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tile": "big"}, "not understood"),
        ({"tile": "320,"}, "not understood"),
        ({"tile": 0}, "16 px or more"),
        ({"tile": 16, "overlap": "80%"}, "over the limit"),
        ({"tile": 100, "overlap": 100}, "leaves nothing"),
        ({"overlap": "-5"}, "not understood"),
        ({"overlap": "100%"}, "up to 90%"),
        ({"min_object": float("nan")}, "above 0"),
        ({"min_object": 20, "tile": 320}, "not both"),
    ],
)
def test_a_wrong_plan_is_explained(options, words):
    with pytest.raises(SettingError, match=words):
        planned((1920, 1080), **options)


def test_asking_for_more_than_the_pixels_hold_says_so(caplog):
    with caplog.at_level(logging.WARNING):
        plan = planned((1920, 1080), min_object=3)
    assert "too few pixels" in caplog.text
    assert plan.smallest_object_px == pytest.approx(8, abs=1)


@given(seeds, st.integers(0, 400))
def test_touching_finds_just_the_overlapping_pairs(seed, count):
    rng = np.random.default_rng(seed)
    a, b = random_rects(rng, count, (900, 500), 60), random_rects(rng, 300, (900, 500), 400)
    expected = np.argwhere(areas(clipped(a[:, None], b)) > 0).tolist()
    assert sorted(np.stack(touching(a, b), axis=1).tolist()) == expected


@given(st.tuples(st.integers(200, 1500), st.integers(200, 1500)), sheets, seeds)
def test_a_box_survives_the_trip_to_a_sheet_and_back(frame_wh, sheet_wh, seed):
    tiles = planned(frame_wh, sheet_wh).sheets
    sheet = tiles[seed % len(tiles)]
    x1, y1, x2, y2 = sheet[0].region
    box = [x1 + (x2 - x1) // 5, y1 + (y2 - y1) // 4, x1 + (x2 - x1) // 2, y1 + 3 * (y2 - y1) // 4]
    image = np.zeros((*frame_wh[::-1], 3), np.uint8)
    image[box[1] : box[3], box[0] : box[2]] = 255
    y, x = np.nonzero(compose(image, sheet, sheet_wh)[..., 0] > 128)
    back = locate(boxes_of([[x.min(), y.min(), x.max() + 1, y.max() + 1]]), sheet)
    np.testing.assert_allclose(back.boxes.xyxy[0], box, atol=1 / back.scales[0] + 0.01)


def test_a_box_belongs_to_one_placement_and_never_spans_two():
    sheet = (
        Placement((1000, 500, 1100, 600), (0, 0, 100, 100)),
        Placement((0, 0, 50, 50), (104, 0, 204, 100)),
    )
    found = locate(
        boxes_of([[80, 10, 103, 50], [124, 60, 144, 80], [60, 52, 150, 58], [250, 250, 300, 300]]), sheet
    )
    assert sorted(found.boxes.xyxy.tolist()) == [[10, 30, 20, 40], [1080, 510, 1100, 550]]
    assert (compose(np.zeros((700, 1200, 3), np.uint8), sheet, SQUARE)[:, 100:104] == PADDING).all()


def test_the_cap_on_a_sheets_boxes_is_reported(caplog):
    corners = np.mgrid[:320:8, :320:8].reshape(2, -1).T
    found = locate(boxes_of(np.c_[corners, corners + 6]), planned(SQUARE).sheets[0])
    assert len(found.boxes) == MAX_SHEET_BOXES
    assert "1600 boxes" in caplog.text


@given(seeds, st.integers(1, 60), st.sampled_from([60, 200, 900]), sheets, st.sampled_from([1, 3, 10_000]))
def test_packed_crops_never_overlap_or_leave_their_sheet(seed, count, longest, sheet_wh, most):
    rng = np.random.default_rng(seed)
    xyxy = random_rects(rng, count, (1900, 1060), longest) + 20
    crops = Crops(xyxy, rng.uniform(0.2, 1, count), rng.random(count), rng.random(count) < 0.2)
    packed = pack(crops, (1920, 1080), sheet_wh, most)
    assert len(packed) <= most
    covered = np.zeros((1080, 1920), bool)
    for sheet in packed:
        regions, slots = np.array(sheet).transpose(1, 0, 2)
        assert (slots >= 0).all() and (slots[:, 2:] <= sheet_wh).all() and (areas(slots) > 0).all()
        assert (regions >= 0).all() and (regions[:, 2:] <= (1920, 1080)).all()
        assert np.count_nonzero(iou(slots[:, None], slots)) == len(slots)
        for x1, y1, x2, y2 in regions:
            covered[y1:y2, x1:x2] = True
    if most == 10_000:
        assert all(
            covered[y1:y2, x1:x2].all() for x1, y1, x2, y2 in np.rint(xyxy[~crops.optional]).astype(int)
        )


def test_a_dozen_small_crops_share_one_sheet_and_the_urgent_come_first():
    def row(count):
        corners = np.stack([np.arange(count) * 100.0, np.zeros(count)], axis=1)
        return Crops(
            np.c_[corners, corners + np.array([60, 100])],
            np.ones(count),
            np.arange(count),
            np.zeros(count, bool),
        )

    assert [len(sheet) for sheet in pack(row(12), (9000, 200), SQUARE, 5)] == [12]
    (sheet,) = pack(row(60), (9000, 200), SQUARE, 1)
    assert {placement.region[0] // 100 for placement in sheet} == set(range(60 - len(sheet), 60))


def pack_all(xyxy, scale=1.0):
    count = len(xyxy)
    crops = Crops(np.array(xyxy, float), np.full(count, scale), np.ones(count), np.zeros(count, bool))
    return [placement for sheet in pack(crops, (1920, 1080), SQUARE, 9) for placement in sheet]


def test_overlapping_crops_become_one_and_grow_into_spare_room():
    (both,) = pack_all([(1000, 600, 1200, 800), (1020, 620, 1220, 820)], scale=0.5)
    assert both == ((1000, 600, 1220, 820), (0, 0, 132, 132))


def test_a_long_crop_is_split_into_as_few_overlapping_parts_as_will_do():
    parts = pack_all([(1000, 600, 1800, 680)])
    assert sorted(part.region[::2] for part in parts) == [(1000, 1320), (1240, 1560), (1480, 1800)]
