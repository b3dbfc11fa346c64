"""Specks from frame to frame. A trail is a track that is paired by distance: a bird outflies its own box."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import (
    Flags,
    Floats,
    Ints,
    Size,
    areas,
    around,
    centres,
    clipped,
    share_inside,
    sizes,
    touching,
)
from tiledet.video.movers.specks import SPECK, Specks
from tiledet.video.tracking.pairing import assign
from tiledet.video.tracking.tracks import COAST_S, TRACK, is_stationary, predict_boxes

LEAST_BOX_PX = 6  # a smaller box could not be seen in a drawing, and would lose its speck between frames
STRIDE_SIZES = 0.4  # a shorter way may be its outline trembling
_MOST_TRAILS = 400  # the oldest. Only weather makes more
_MOST_SPEED_SIZES, _MOST_SPEED_FRAMES = 50.0, 0.75  # a second: a crow's, and across the picture
_GATE_SIGMAS = 3.5
_SIZE_DOUBT, _WAY_DOUBT = 0.4, 0.3  # how far from its expected place it is found, as shares of these
_MISS_DOUBT = 0.6  # more sizes for each miss, since it may have stopped or turned
_MASS_DOUBT, _CONTRAST_DOUBT = 0.6, 0.5  # and how much they change, as logarithms: wings open and close
_MOST_UNLIKENESS, _FLIP_UNLIKENESS = 6.0, 3.0  # the second, for a bird that is dark on sky and pale on trees
_BOLT_UNLIKENESS = 1.5  # at most, for a speck far from a trail's place: the trail's body may only be hidden
_PLAIN_CLARITY = 0.8  # as a logarithm: over twice its place's limit
_FAINT_LOST_S = 0.5  # for which any other trail is waited for
_PATIENCE = 0.75  # of the time for which it was followed, at most
AVERAGED = 8  # sightings or strides, over which evidence is averaged
_SURE_SIGHTINGS = 5  # after which more give a trail no stronger claim

TRAIL = np.dtype(
    [
        *TRACK.descr,
        ("speck", SPECK),  # its last
        ("strides", int),
        ("close_look_s", float),  # when the model is next shown it
        # Evidence, which `measurements` gathers and explains.
        ("clarity", float),
        ("sharpness", float),
        ("sheerness", float),
        ("swerving", float),
        ("stride_xy", float, 2),
        ("heading_xy", float, 2),
        ("clutter", float),
        ("crowding", float),
        ("escort", float),
        ("shower", float),
    ]
)
Trails = NDArray[Any]  # of TRAIL


def measure_sizes_px(xyxy: Floats) -> Floats:
    return np.sqrt(areas(xyxy))


def has_travelled(trails: Trails) -> Flags:
    """Which have left their own place, and not in one jump. Only these can be movers."""
    return (trails["travel"] >= 1) & (trails["strides"] >= 2)


def is_plain(trails: Trails) -> Flags:
    """Which are believed, or have travelled and stood well out of the noise. These may pause or hide."""
    return trails["believed"] | (has_travelled(trails) & (trails["clarity"] > _PLAIN_CLARITY))


def pair_up(trails: Trails, specks: Specks, now_s: float, frame_px: int) -> tuple[Ints, Ints]:
    """The likeliest pairing, by place, size and contrast."""
    expected_xy, size_px = centres(predict_boxes(trails, now_s)), sizes(trails["xyxy"]).max(axis=1)
    gap_s, plain, misses = np.minimum(now_s - trails["seen_s"], COAST_S), is_plain(trails), trails["misses"]
    way_px, is_new = np.hypot(*trails["velocity"].T) * gap_s, trails["sightings"] == 1
    near_px = (_SIZE_DOUBT + _MISS_DOUBT * np.minimum(misses, 2) * plain) * size_px + _WAY_DOUBT * way_px
    # A new trail may have any speed, and so may an animal that bolts from its rest.
    may_dash = is_new | (plain & (misses == 0) & (way_px < _SIZE_DOUBT * size_px))
    dash_px = np.minimum(_MOST_SPEED_SIZES * size_px, _MOST_SPEED_FRAMES * frame_px) * gap_s / _GATE_SIGMAS
    far_px = np.maximum(near_px, dash_px * may_dash)

    trail, speck = touching(around(expected_xy, 2 * _GATE_SIGMAS * far_px[:, None]), specks["xyxy"])
    off_px = np.hypot(*(centres(specks["xyxy"])[speck] - expected_xy[trail]).T)
    is_dash = is_new[trail] | (off_px > _GATE_SIGMAS * near_px[trail])
    doubt_px = np.where(is_dash, far_px[trail], near_px[trail])
    growth = specks["mass"][speck] / trails["speck"]["mass"][trail]
    fading = specks["contrast"][speck] / trails["speck"]["contrast"][trail]
    unlikeness = ((np.log(growth) / _MASS_DOUBT) ** 2 + (np.log(np.abs(fading)) / _CONTRAST_DOUBT) ** 2) / 2
    unlikeness += (fading < 0) * np.where(plain, _FLIP_UNLIKENESS, _MOST_UNLIKENESS)[trail]
    most = np.where(is_dash & plain[trail], _BOLT_UNLIKENESS, _MOST_UNLIKENESS)
    fits = (off_px < _GATE_SIGMAS * doubt_px) & (unlikeness < most)

    # The logarithm of a pair's likelihood, with long tails. An old and clear trail has the better claim.
    claims = np.minimum(trails["sightings"], _SURE_SIGHTINGS) / 2 + 2 * trails["clarity"]
    merit = claims[trail] - 2 * np.log(doubt_px) - 3 * np.log1p((off_px / doubt_px / 2) ** 2) - unlikeness
    trail, speck, merit = trail[fits], speck[fits], merit[fits]
    won = (np.bincount(trail)[trail] == 1) & (np.bincount(speck)[speck] == 1)
    if (contested := ~won).any():
        won[contested] = assign(trail[contested], speck[contested], np.exp(merit[contested] / 2))
    return trail[won], speck[won]


def extend(trails: Trails, specks: Specks, now_s: float) -> Trails:
    """Each trail with its speck. Changes `trails`."""
    xyxy, size_px = _to_boxes(specks), measure_sizes_px(trails["xyxy"])
    step_xy = centres(xyxy) - centres(trails["xyxy"])
    # A slow body's steps are mostly its outline trembling, so they are averaged for longer.
    gain = np.where(
        trails["sightings"] == 1, 1, np.interp(np.hypot(*step_xy.T) / size_px, (0, 1), (0.4, 0.9))
    )
    trails["velocity"] += gain[:, None] * (step_xy / (now_s - trails["seen_s"])[:, None] - trails["velocity"])
    strode = np.hypot(*(centres(xyxy) - centres(trails["rest_xyxy"])).T) > STRIDE_SIZES * size_px
    trails[strode] = _add_strides(trails[strode], xyxy[strode], now_s)
    # In its larger size, or a pool of light would travel by spreading.
    larger_px = np.maximum(measure_sizes_px(xyxy), measure_sizes_px(trails["born_xyxy"]))
    way_px = np.hypot(*(centres(xyxy) - centres(trails["born_xyxy"])).T)
    trails["travel"] = np.maximum(trails["travel"], way_px / larger_px)
    trails["xyxy"], trails["speck"], trails["seen_s"], trails["placed_s"] = xyxy, specks, now_s, now_s
    trails["sightings"] += 1
    trails["velocity"][is_stationary(trails)] = 0
    return trails


def start_trails(specks: Specks, others: Trails, now_s: float) -> Trails:
    """A speck that lies on a trail under way is a piece of that."""
    xyxy, wholes = _to_boxes(specks), others["xyxy"][has_travelled(others) & (others["seen_s"] == now_s)]
    is_piece = (share_inside(xyxy[:, None], wholes) > 0.5).any(axis=1)
    kept = np.flatnonzero(~is_piece)[: max(_MOST_TRAILS - len(others), 0)]
    new = np.zeros(len(kept), TRAIL)
    new["speck"] = specks[kept]
    new["xyxy"] = new["rest_xyxy"] = new["born_xyxy"] = xyxy[kept]
    new["seen_s"] = new["placed_s"] = new["rest_s"] = new["born_s"] = now_s
    new["sightings"] = 1
    return new


def have_ended(trails: Trails, now_s: float, frame_wh: Size, lost_s: float) -> Flags:
    """A trail that is missed is waited for, since an animal may pass behind a stone."""
    followed_s, gone_s = trails["seen_s"] - trails["born_s"], now_s - trails["seen_s"]
    most_s = np.where(is_plain(trails), lost_s, _FAINT_LOST_S)
    has_left = areas(clipped(predict_boxes(trails, now_s), np.array([0, 0, *frame_wh]))) == 0
    return has_left | (gone_s > np.minimum(followed_s * _PATIENCE, most_s))


def _add_strides(trails: Trails, xyxy: Floats, now_s: float) -> Trails:
    """A path is judged stride by stride, so that neither a pause nor the frame rate changes it."""
    way_xy, last_xy, count = (
        centres(xyxy) - centres(trails["rest_xyxy"]),
        trails["stride_xy"],
        trails["strides"],
    )
    stride_xy, heading_xy = (
        way_xy / (now_s - trails["rest_s"])[:, None],
        way_xy / np.hypot(*way_xy.T)[:, None],
    )
    swerve = np.hypot(*(stride_xy - last_xy).T) / (np.hypot(*stride_xy.T) + np.hypot(*last_xy.T))
    trails["swerving"] += (count > 0) * (swerve - trails["swerving"]) / count.clip(1, AVERAGED)
    trails["heading_xy"] += (heading_xy - trails["heading_xy"]) / (count + 1).clip(1, AVERAGED)[:, None]
    trails["stride_xy"], trails["rest_xyxy"], trails["rest_s"] = stride_xy, xyxy, now_s
    trails["strides"] += 1
    return trails


def _to_boxes(specks: Specks) -> Floats:
    return around(centres(specks["xyxy"]), np.maximum(sizes(specks["xyxy"]), LEAST_BOX_PX))
