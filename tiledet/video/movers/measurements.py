"""What speaks for or against a trail being a body. The fit decides what each measurement is worth."""

import math
from typing import Any

import cv2
import numpy as np

from tiledet.boxes import Flags, Floats, Ints, Size, centres, iou, sizes
from tiledet.video.movers.trails import AVERAGED, Trails, measure_sizes_px
from tiledet.video.tracking.tracks import Tracks, is_moving, predict_boxes

SAME_THING_IOU = 0.25  # of a trail and a named object: change outlines a body less well than the model
# These shape the measurements; the fit decides what each is worth.
_MOST_STRIDES, _MOST_CLARITY = 16, 2.5  # beyond which nothing is more alive. The second is a logarithm
_WALKING_SIZES = 2.0  # a second
_POOL_WIDTHS_PX = (8, 16)  # of the ground. In less, any body is all slope, and half sheer
_POOL_EDGES = (3.5, 7.0)  # a speck's width over its edge's: a torch's pool has the one, a body the other
_POOL_SHEERNESSES = (0.2, 0.4)  # through fur no more shows by chance, and through a shadow no less
_BULKS_PX = (20, 150)  # the model would know most bodies that are larger than the first
_ESCORT_SHARES = (0.25, 0.6)  # two that pass by chance keep pace for less than the first
_CLUTTER_CELLS = 32  # along the picture's longer side
_CLUTTER_S = 15.0  # a place stays suspect for so long after the wind drops
_NEAR_SIZES, _NEAR_S = 5.0, 0.6  # within so many sizes, or the way of so long, other specks crowd a trail
_SMOOTH_SWERVE = 0.25  # a bird or a flake swerves less, and specks linked by chance mostly more
_FALLING_SHARE = 0.6  # of a flake's way is downwards, at least
_SHOWER_KEPT = 0.9  # at each look, so that a flake that is blown aside is still one
_FEW = 2  # so many may fall at once, and be birds coming down
_ESCORT_SIZES = 3.0  # of a named object, as far as its shadow reaches


def start_clutter(frame_wh: Size) -> Floats:
    return np.zeros([math.ceil(_CLUTTER_CELLS * side / max(frame_wh)) for side in frame_wh[::-1]], np.float32)


def add_clutter(clutter: Floats, ended: Trails, frame_wh: Size, elapsed_s: float, watched_s: float) -> Floats:
    """For each part of the picture, how many trails a second come to nothing there: leaves, water, rain."""
    counts = np.zeros_like(clutter)
    np.add.at(counts, _locate(ended["xyxy"], frame_wh, clutter), 1)
    gain = elapsed_s / min(max(watched_s, elapsed_s), _CLUTTER_S)
    nearby: Any = cv2.boxFilter(counts, -1, (3, 3), normalize=False)
    return clutter + min(gain, 1) * (nearby / elapsed_s - clutter)


def gather_evidence(trails: Trails, clutter: Floats, named: Tracks, now_s: float, frame_wh: Size) -> Trails:
    """With this frame's look counted. `named` are the objects that the model knows. Changes `trails`."""
    is_seen, speck, xyxy = trails["seen_s"] == now_s, trails["speck"], trails["xyxy"]
    trails["looks"] += 1
    trails["misses"] = (trails["misses"] + 1) * ~is_seen
    trails["visible"] = trails["misses"] <= 1
    escort = _measure_escort(trails, named[is_moving(named)], now_s)
    gain = is_seen / trails["sightings"].clip(1, AVERAGED)
    for name, values in {
        "clarity": np.log(speck["clarity"]),
        "sharpness": speck["sharpness"].clip(0, 1),
        "sheerness": speck["sheerness"],
        "clutter": np.log1p(clutter[_locate(xyxy, frame_wh, clutter)]),
        "crowding": np.log1p(_count_neighbours(trails)),
    }.items():
        trails[name] += gain * (values - trails[name])
    trails["escort"] += is_seen / (trails["sightings"] - 1).clip(1, AVERAGED) * (escort - trails["escort"])
    trails["shower"] = np.maximum(trails["shower"] * _SHOWER_KEPT, _measure_shower(trails))
    return trails


def measure(trails: Trails) -> dict[str, Floats]:
    size_px, clarity = measure_sizes_px(trails["xyxy"]), np.log(trails["speck"]["clarity"])
    haste = np.log1p(np.hypot(*trails["stride_xy"].T) / size_px / _WALKING_SIZES)
    return {
        # Its path. Chance links a few specks that lie far apart, but not many, and not smoothly.
        "strides": np.log(trails["strides"].clip(1, _MOST_STRIDES)),
        "straightness": np.hypot(*trails["heading_xy"].T),
        "swerving": trails["swerving"] * np.minimum(haste, 1),  # a slow animal stops and starts
        # Its body.
        "clarity": np.minimum(trails["clarity"], clarity).clip(0, _MOST_CLARITY) * (trails["misses"] == 0),
        "sheerness": np.sqrt(trails["sheerness"]),
        "pooling": _measure_pooling(trails),
        "bulk": np.log(size_px.clip(*_BULKS_PX) / _BULKS_PX[0]),
        # Its surroundings.
        "clutter": trails["clutter"],
        "crowding": trails["crowding"],
        "shower": np.sqrt(trails["shower"]),
        "escort": np.interp(trails["escort"], _ESCORT_SHARES, (0, 1)),
    }


def _measure_pooling(trails: Trails) -> Floats:
    """1 for a patch of light or shade: wide enough to tell, and all slope or with the ground showing."""
    width = np.sqrt(trails["speck"]["mass"])
    is_slope = np.interp(trails["sharpness"] * width, _POOL_EDGES, (1, 0))
    is_sheer = np.interp(trails["sheerness"], _POOL_SHEERNESSES, (0, 1))
    return np.maximum(is_slope, is_sheer) * np.interp(width, _POOL_WIDTHS_PX, (0, 1))


def _locate(xyxy: Floats, frame_wh: Size, clutter: Floats) -> tuple[Ints, Ints]:
    cells_wh = np.array(clutter.shape[::-1])
    column, row = (centres(xyxy) / frame_wh * cells_wh).astype(int).clip(0, cells_wh - 1).T
    return row, column


def _are_smooth(trails: Trails) -> Flags:
    return (trails["strides"] > 1) & (trails["swerving"] < _SMOOTH_SWERVE)


def _count_neighbours(trails: Trails) -> Floats:
    """The specks nearby that go nowhere, each as far as it is as strong. A flock is no crowd."""
    others = np.flatnonzero((trails["misses"] == 0) & ~_are_smooth(trails))
    (x, y), way_px = centres(trails["xyxy"]).T, _NEAR_S * np.hypot(*trails["velocity"].T)
    reach_px = np.maximum(_NEAR_SIZES * measure_sizes_px(trails["xyxy"]), way_px)[:, None]
    trail, other = np.nonzero(
        (np.abs(x[:, None] - x[others]) < reach_px) & (np.abs(y[:, None] - y[others]) < reach_px)
    )
    strengths, other = np.abs(trails["speck"]["mass"] * trails["speck"]["contrast"]), others[other]
    shares = np.minimum(strengths[other] / strengths[trail], 1) * (trail != other)
    return np.bincount(trail, shares, len(trails)).astype(float)


def _measure_shower(trails: Trails) -> Floats:
    """For one that falls, how many others do: each snowflake alone looks like a bird."""
    falls = trails["heading_xy"][:, 1] > _FALLING_SHARE * np.hypot(*trails["heading_xy"].T)
    count = np.count_nonzero(falls & _are_smooth(trails))
    return falls * math.log(max(count / _FEW, 1))


def _measure_escort(trails: Trails, named: Tracks, now_s: float) -> Floats:
    """How well each keeps pace with a named object nearby."""
    theirs, own = predict_boxes(named, now_s), trails["xyxy"][:, None]
    gap_xy = np.maximum(theirs[:, :2] - own[..., 2:], own[..., :2] - theirs[:, 2:]).clip(0)
    gaps = gap_xy.max(axis=2) / sizes(theirs).max(axis=1).clip(1)
    gaps[iou(own, theirs) > SAME_THING_IOU] = np.inf
    # Water mirrors the way up and down, and a window the way across.
    own_xy, their_xy = np.abs(trails["velocity"])[:, None], np.abs(named["velocity"])
    discord = np.abs(own_xy - their_xy).sum(axis=2) / (own_xy + their_xy).sum(axis=2).clip(1e-3)
    escort = (2 - 2 * gaps / _ESCORT_SIZES).clip(0, 1) * (1 - 2 * discord).clip(0)
    return escort.max(axis=1, initial=0)
