"""Each case is a scene that tiling is known to get wrong."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiledet.boxes import Boxes, areas, clipped, iou
from tiledet.settings import MERGES, Tiling
from tiledet.tiling.merge import merge, number_families, suppress
from tiledet.tiling.plan import plan_tiles
from tiledet.tiling.seam_merge import mark_down_parts
from tiledet.tiling.sightings import Sightings

NAMES = ("person", "bicycle", "car", "truck", "bus")
FRAME = (1000, 600)
WHOLE, LEFT, RIGHT = (0, 0, *FRAME), (0, 0, 320, 320), (288, 0, 608, 320)


def view(region, *rows):
    """What one tile saw, as rows of label, score and box."""
    boxes = Boxes(
        np.float32([row[2] for row in rows]).reshape(-1, 4),
        np.float32([row[1] for row in rows]),
        np.array([NAMES.index(row[0]) for row in rows], int),
    )
    scale = 320 / max(region[2] - region[0], region[3] - region[1])
    return Sightings.of(boxes, np.zeros(len(rows), int), np.float32([region]), np.float32([scale]))


def merged(*views, method="seam", threshold=0.3):
    boxes = merge(Sightings.joined(views), FRAME, number_families(NAMES), method).boxes
    rows = zip(boxes.class_ids, boxes.scores.tolist(), boxes.xyxy.round().astype(int).tolist(), strict=True)
    return [(NAMES[number], round(score, 2), tuple(box)) for number, score, box in rows if score >= threshold]


def tiled(box, overlap, with_whole=False):
    """Every 320 px tile sees its part of the object."""
    plan = plan_tiles(FRAME, (320, 320), Tiling.parse(320, overlap, None))
    regions = [sheet[0].region for sheet in plan.sheets[0 if with_whole else 1 :]]
    parts = clipped(np.array(box), np.array(regions))
    return [
        view(region, ("car", 0.9, part)) for region, part in zip(regions, parts, strict=True) if areas(part)
    ]


def random_views(seed, least_score=0.1):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, (900, 500), (25, 2))
    objects = np.c_[corners, corners + rng.uniform(10, 250, (25, 2))]
    views = []
    for sheet in plan_tiles(FRAME, (320, 320), Tiling()).sheets:
        parts = clipped(objects + rng.normal(0, 3, objects.shape), np.array(sheet[0].region))
        rows = [
            (rng.choice(NAMES), rng.integers(1, 40) / 40 - 0.01, part) for part in parts[areas(parts) > 0]
        ]
        views.append(view(sheet[0].region, *[row for row in rows if row[1] >= least_score]))
    return views


@given(
    st.integers(5, 560),
    st.integers(5, 190),
    st.sampled_from([30, 120, 400]),
    st.sampled_from([0, 32]),
    st.booleans(),
)
def test_one_box_for_an_object_wherever_the_seams_fall(x, y, side, overlap, with_whole):
    box = (x, y, x + side, y + side)
    ((_, _, found),) = merged(*tiled(box, overlap, with_whole))
    assert iou(np.array(found), np.array(box)) > 0.95


def test_a_big_object_that_no_tile_saw_whole_is_joined_at_full_score():
    assert merged(*tiled((100, 100, 900, 500), 32)) == [("car", 0.9, (100, 100, 900, 500))]


def test_a_confident_fragment_does_not_delete_the_whole():
    found = merged(
        view(WHOLE, ("bus", 0.5, (100, 50, 700, 500))), view(LEFT, ("bus", 0.99, (100, 50, 320, 320)))
    )
    assert found == [("bus", 0.5, (100, 50, 700, 500))]


def test_a_child_in_front_of_an_adult_is_kept():
    adult, child = ("person", 0.9, (100, 20, 220, 300)), ("person", 0.8, (130, 170, 190, 295))
    assert [box for *_, box in merged(view(WHOLE, adult), view(LEFT, adult, child))] == [adult[2], child[2]]


def test_a_confident_child_is_kept_even_where_the_adult_outgrows_the_tile():
    adult, child = ("person", 0.9, (80, 20, 280, 580)), ("person", 0.9, (130, 170, 190, 295))
    assert [box for *_, box in merged(view(WHOLE, adult), view(LEFT, child))] == [adult[2], child[2]]


def test_a_sleeve_taken_for_a_person_is_marked_down():
    adult, sleeve = ("person", 0.9, (80, 20, 280, 580)), ("person", 0.55, (90, 170, 130, 260))
    assert merged(view(WHOLE, adult), view(LEFT, sleeve)) == [adult]


@pytest.mark.parametrize("label", ["bicycle", "car"])
def test_another_vehicle_seen_whole_in_front_of_a_bus_keeps_its_score(label):
    bus, before = ("bus", 0.9, (100, 50, 700, 500)), (label, 0.54, (150, 230, 210, 290))
    assert merged(view(WHOLE, bus), view(LEFT, before)) == [bus, before]


def test_two_people_in_one_tile_stay_two_although_the_whole_frame_saw_one():
    pair = [("person", 0.7, (100, 100, 130, 150)), ("person", 0.6, (112, 100, 142, 150))]
    assert len(merged(view(WHOLE, ("person", 0.8, (103, 100, 139, 150))), view(LEFT, *pair))) == 2


def test_neighbours_on_a_seam_are_not_joined():
    left = view(LEFT, ("car", 0.9, (250, 20, 320, 60)), ("car", 0.9, (250, 62, 320, 100)))
    right = view(RIGHT, ("car", 0.9, (288, 20, 360, 60)), ("car", 0.9, (288, 62, 380, 100)))
    assert [box for *_, box in merged(left, right)] == [(250, 20, 360, 60), (250, 62, 380, 100)]


def test_one_vehicle_is_not_a_car_a_truck_and_a_bus():
    rows = [
        ("car", 0.7, (50, 50, 200, 150)),
        ("truck", 0.6, (52, 45, 204, 150)),
        ("bus", 0.4, (48, 50, 198, 155)),
    ]
    assert [label for label, *_ in merged(view(LEFT, *rows))] == ["car"]


def test_a_rider_and_a_bicycle_both_survive():
    rows = [("person", 0.8, (100, 50, 160, 190)), ("bicycle", 0.7, (95, 85, 165, 210))]
    assert merged(view(LEFT, *rows)) == rows


def test_the_frames_own_edge_cuts_nothing():
    row = ("person", 0.8, (0, 0, 30, 60))
    assert merged(view(LEFT, row)) == [row]


@pytest.mark.parametrize("method", MERGES)
def test_a_score_does_not_depend_on_how_many_tiles_saw_it(method):
    row = ("person", 0.7, (296, 100, 312, 140))
    assert merged(view(LEFT, row), method=method) == [row]
    assert merged(view(LEFT, row), view(RIGHT, row), view(WHOLE, row), method=method) == [row]


@pytest.mark.parametrize("method", MERGES)
def test_nothing_seen_is_nothing_found(method):
    assert merged(view(LEFT), method=method) == merged(method=method) == []


@given(st.integers(0, 10**6), st.sampled_from(["seam", "nms"]))
def test_the_order_of_the_tiles_does_not_matter(seed, method):
    views = random_views(seed)
    shuffled = [views[index] for index in np.random.default_rng(seed).permutation(len(views))]
    assert merged(*shuffled, method=method, threshold=0) == merged(*views, method=method, threshold=0)


@given(st.integers(0, 10**6))
def test_a_lower_threshold_only_adds_boxes(seed):
    strict = merged(*random_views(seed), threshold=0.1)
    assert set(strict) <= set(merged(*random_views(seed, least_score=0.01), threshold=0.01))


@pytest.mark.parametrize("count", [50, 3000])
def test_plain_nms_agrees_with_ensemble_boxes(count):
    from ensemble_boxes import nms

    rng = np.random.default_rng(count)
    corners = rng.uniform(0, 0.8, (count, 2))
    boxes = Boxes(
        np.c_[corners, corners + rng.uniform(0.05, 0.2, (count, 2))],
        rng.random(count),
        rng.integers(0, 3, count),
    )
    _, expected, _ = nms([boxes.xyxy], [boxes.scores], [boxes.class_ids], iou_thr=0.5)
    assert sorted(boxes.scores[suppress(boxes)]) == sorted(expected)


def test_a_slice_of_a_bus_is_no_car_but_a_passenger_is_a_person():
    bus = ("bus", 0.9, (100, 50, 700, 500))
    seen = merge(
        view(LEFT, ("car", 0.9, (150, 200, 320, 300)), ("person", 0.9, (290, 90, 320, 150))),
        FRAME,
        number_families(NAMES),
    )
    wholes = view(WHOLE, bus).boxes
    marked = mark_down_parts(seen, wholes, number_families(NAMES))
    assert [NAMES[number] for number in marked.boxes.class_ids[marked.is_part]] == ["car"]
