"""Which tracks and which motion deserve a crop on this frame, and how soon."""

import numpy as np

from tiledet.boxes import Flags, Floats, Ints, share_inside, sizes, touching
from tiledet.tiling.packing import Crops
from tiledet.tiling.plan import Plan
from tiledet.video.motion.cells import any_within, outline_patches
from tiledet.video.scheduling.crops import crop_motion, crop_objects
from tiledet.video.scheduling.state import FRESH_S, Schedule
from tiledet.video.tracking.tracks import (
    LOST_MISSES,
    STATIONARY_S,
    Tracks,
    is_calm,
    is_creeping,
    is_moving,
    is_scenery,
    is_young,
    predict_boxes,
)

_SMALL_PX = 64  # on the whole frame's sheet. A larger object is found there, and needs no crop
_FAR_PX = 48  # in the frame. A smaller object scores higher when it is enlarged
_WORTH_A_LOOK = 0.3  # weaker still objects are too many to crop, and are left to the sweep
_RECHECK_S = 1.0  # between looks for a lost track, and between second looks in spare room
_SEARCH_S = 3.0  # after this long in vain, a lost track is left to motion and the sweep
_SURE_SCORE = 0.6  # a still thing that scores less gets second looks, as its first one may mislead
_SECOND_LOOK_ZOOM = 1.4  # at another scale a far person scores higher, and a rock that fooled the model lower
_PART_SHARE, _MOST_PARTS = 0.8, 3  # inside the whole. A still smaller thing needs a finer crop of its own
_LIKELY_SCORE = 0.4  # a still thing that scores less is seldom believed
_SCENERY_PATIENCE = 3  # times its age, until scenery is checked again. A likely thing waits only its age
_MOST_UNCHECKED_SWEEPS = 6  # while its pixels stay
_NEWS_URGENCY_S = 60.0  # what has changed goes before any second look at old pixels
_STEADY_FRESH_S = (
    0.14  # that a look serves a steady track. With longer, boxes fit worse and fast cars lose ids
)
_STEADY_SCORE, _STEADY_SIGHTINGS = 0.5, 5  # with less, its place or its speed is in doubt
_STEADY_UNSEEN_S = 0.5  # so long without a sighting, it has only lain at the edge of others' crops


def crop_for_fixed_camera(state: Schedule, tracks: Tracks, expected: Floats, sweep_s: float) -> Crops:
    """Crops round what moves or has changed, and optional ones round what is probably nothing."""
    weather, spans = state.empty_looks.weather, state.spans(expected)
    unseen_s = state.now_s - tracks["looked_s"]
    waiting = state.cell_waiting & ~weather
    lost, is_due = tracks["misses"] >= LOST_MISSES, unseen_s > _RECHECK_S
    in_doubt = (tracks["score"] >= _WORTH_A_LOOK) & (is_young(tracks) | (tracks["misses"] > 0))
    # No tile holds an object on a seam whole, so only a crop can show that it has gone.
    scenery, check_s = is_scenery(tracks), _time_checks(tracks, sweep_s)
    unchecked = (unseen_s > check_s) | (is_due & ~tracks["visible"])
    # The tracks do not yet know of the last frame's looks, and what stands still needs no second.
    is_answered = is_calm(tracks) & state.cell_just_cropped[state.locate(expected)]
    in_doubt, unchecked = in_doubt & ~is_answered, unchecked & ~is_answered
    stirred = any_within(waiting, spans) | (tracks["changed"] & ~any_within(weather, spans))
    busy = ((is_moving(tracks) | in_doubt | stirred) & ~scenery) | unchecked
    missing = (tracks["sightings"] > 2) & (tracks["missed_s"] < _SEARCH_S) & ~tracks["visible"] & ~scenery
    wanted = np.where(lost, missing & is_due, busy)
    # Those that will soon be unchecked come along, or each would cost a sheet of its own.
    is_nearly_due = ~lost & (unseen_s > check_s / 2)
    chosen = wanted | missing | (is_due & (tracks["score"] < _SURE_SCORE)) | is_nearly_due
    zooms = np.where(is_calm(tracks) & (tracks["looks"] % 2 == 1), _SECOND_LOOK_ZOOM, 1)[chosen]
    wholes = _find_wholes(tracks, expected)[chosen]
    of_tracks, track_scales = crop_objects(expected[wholes], tracks["xyxy"][wholes], state.plan, zooms)

    unexplained = state.cell_waiting & ~state.paint(of_tracks[wanted[chosen]])
    patches = [
        outline_patches(unexplained & ~weather, state.cell_wh),
        outline_patches(unexplained & weather, state.cell_wh),
    ]
    of_motion, motion_scales = crop_motion(np.concatenate(patches), state.plan)

    xyxy = np.concatenate([of_tracks, of_motion])
    optional = np.concatenate([~wanted[chosen], np.arange(len(of_motion)) >= len(patches[0])])
    scales = np.concatenate([track_scales, motion_scales])
    # The longer a place has gone without a crop, the more urgent it is.
    urgencies = state.now_s - state.cell_cropped_s[state.locate(xyxy)]
    fresh_s = np.where(
        _are_steady(tracks, expected, state.now_s), _STEADY_FRESH_S, FRESH_S * ~is_young(tracks)
    )
    deferrable = urgencies < np.concatenate([fresh_s[chosen], np.full(len(of_motion), FRESH_S)])
    urgencies += _NEWS_URGENCY_S * any_within(waiting, state.spans(xyxy))
    return Crops(xyxy, scales, urgencies, optional, deferrable)


def crop_faint(faint: Tracks, now_s: float, plan: Plan) -> Crops:
    """An enlarged look, in spare room, at what is small, under the threshold and too slow to show motion.

    Other faint tracks get none: enlarged often enough, leaves and headlights reach the threshold too.
    """
    faint = faint[is_creeping(faint) & (sizes(faint["xyxy"]).max(axis=1) < _FAR_PX)]
    xyxy, scales = crop_objects(predict_boxes(faint, now_s), faint["xyxy"], plan, _SECOND_LOOK_ZOOM)
    return Crops(xyxy, scales, _NEWS_URGENCY_S + faint["score"], np.ones(len(faint), bool))


def _find_wholes(tracks: Tracks, expected: Floats) -> Ints:
    """Each track's own index, or that of a stronger one of which it may be a part that stands still.

    In a crop of its own, the top half of a person would pass for a person at every look.
    """
    part, whole = touching(expected, expected)
    size_px, scores, wholes = sizes(expected).max(axis=1), tracks["score"], np.arange(len(tracks))
    is_part = is_calm(tracks)[part] & (tracks["class_id"][part] == tracks["class_id"][whole])
    is_part &= (scores[part] < scores[whole]) & (size_px[whole] < _MOST_PARTS * size_px[part])
    is_part &= share_inside(expected[part], expected[whole]) > _PART_SHARE
    wholes[part[is_part]] = whole[is_part]
    return wholes


def _time_checks(tracks: Tracks, sweep_s: float) -> Floats:
    """How long each may go unseen while its pixels stay. That grows with its age."""
    age_s = tracks["looked_s"] - tracks["born_s"]
    of_faint = np.maximum(_SCENERY_PATIENCE * age_s * is_scenery(tracks), sweep_s)
    check_s = np.where(tracks["score"] >= _LIKELY_SCORE, np.maximum(age_s, STATIONARY_S), of_faint)
    return np.minimum(check_s, _MOST_UNCHECKED_SWEEPS * sweep_s)


def _are_steady(tracks: Tracks, expected: Floats, now_s: float) -> Flags:
    """Which tracks are well known, and clear of the other movers, with whom they might swap."""
    steady = (tracks["score"] >= _STEADY_SCORE) & (tracks["sightings"] >= _STEADY_SIGHTINGS)
    steady &= (tracks["misses"] == 0) & tracks["visible"] & (now_s - tracks["seen_s"] < _STEADY_UNSEEN_S)
    movers = np.flatnonzero(is_moving(tracks) & (tracks["misses"] == 0))
    own, other = touching(expected, expected[movers])
    steady[own[own != movers[other]]] = False
    return steady


def crop_for_moving_camera(state: Schedule, tracks: Tracks, expected: Floats) -> Crops:
    """Crops round the tracks that are too small for the whole frame's sheet."""
    small = sizes(expected).max(axis=1) * state.plan.levels[0].scale < _SMALL_PX
    tracks = tracks[small]
    xyxy, scales = crop_objects(expected[small], tracks["xyxy"], state.plan)
    urgencies = (state.now_s - tracks["looked_s"]) * (tracks["score"] + 0.1)
    return Crops(xyxy, scales, urgencies, tracks["misses"] >= LOST_MISSES)
