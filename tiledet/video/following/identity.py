"""Which sighting is the target, if any clearly is. The target is the first of the figures.

The tracker must give every box an id, and takes the best pairing however close the next one is. Here a pair
is made only when all other explanations together are unlikely: a known stranger, or somebody new.
"""

import numpy as np

from tiledet.boxes import centres, iou, share_inside
from tiledet.video.appearance import measure_unlikeness
from tiledet.video.following.figures import LAST_SIGHTING, Figures, extend_figures, predict_places
from tiledet.video.following.odds import (
    LONGEST_GAP_S,
    find_even_point,
    share_out,
    weigh_looks,
    weigh_places,
    weigh_sizes,
)

UNBROKEN_S = 0.5  # a model misses a person for less. After longer, whoever is there starts a new figure
_SLOWEST_S = 1.1  # between frames, for a figure to be unbroken all the same
# Probabilities. With the last, a return needs no second sighting.
POSSIBLE, _SURE_IN_VIEW, _SURE_TO_RETURN, _SURE_AT_ONCE = 0.1, 0.9, 0.95, 0.995
# The odds that the look alone must give, however well the place fits.
_LOOK_IN_VIEW, _LOOK_SHARED, _LOOK_TO_RETURN, _LOOK_AT_ONCE = 0.1, 1.0, 1.3, 5.0
_SIZE_TO_RETURN = 0.15  # likewise. Half as tall again gives less, after a second or two
# How many turn up in an area of a figure's size squared: sightings that continue nothing, and new people.
_STRAY_SIGHTINGS, _NEWCOMERS, _NEWCOMERS_AT_EDGE = 0.05, 0.005, 0.025
_LOST_WEIGHT = 0.2  # the chance that a lost figure comes out on any one frame
_LOOK_DRIFT = 0.03  # by which a look may be more unlike after each second out of sight
_CLAIM_KEPT = 0.9  # at each sighting, so that one bad view does not make a stranger of the target
_APART_IOU = 0.2  # with more, a box may be a second one on the target
_CROSSING_S, _SHARED = 1.5, 0.3  # how long a stranger may be unseen, and how much of them in the box
_KNOWN_SIGHTINGS = 3  # fewer may be a fluke
_FORGET_S = 8.0
_MOST_FIGURES = 120


def identify(figures: Figures, new: Figures, now_s: float, before_s: float) -> Figures:
    """The figures after this frame's sightings. The target is in view if it was seen at `now_s`."""
    strangers = figures[figures["is_stranger"] & (figures["sightings"] >= _KNOWN_SIGHTINGS)]
    even = find_even_point(figures, measure_unlikeness(strangers["usual_look"], figures["usual_look"][0]))
    since_s = np.clip(before_s, now_s - _SLOWEST_S, now_s - UNBROKEN_S)
    figures = _link(figures, new, since_s, even) if len(new) else figures.copy()
    if figures["seen_s"][0] < now_s:
        figures = _reidentify(figures, strangers, now_s, even)
    unseen_s = now_s - figures["seen_s"]
    if not unseen_s[0]:
        beside = (unseen_s == 0) & (iou(figures["xyxy"], figures["xyxy"][0]) < _APART_IOU)
        figures["is_stranger"][beside], figures["claim"][beside] = True, 0
    unseen_s[0] = 0
    kept = np.flatnonzero(
        unseen_s <= np.where(figures["sightings"] < _KNOWN_SIGHTINGS, UNBROKEN_S, _FORGET_S)
    )
    return figures[kept[np.argsort(unseen_s[kept], kind="stable")[:_MOST_FIGURES]]]


def _link(figures: Figures, new: Figures, since_s: float, even: float) -> Figures:
    """Continue the figures seen since then. A sighting that may be the target's goes to no stranger."""
    looks = weigh_looks(measure_unlikeness(figures["usual_look"][:, None], new["look"]), even)
    # Two people who cross get one box. It teaches nothing, and may go on with either of them.
    gap_s = new["seen_s"][0] - figures["seen_s"]
    is_near = figures["is_stranger"] & (figures["sightings"] >= _KNOWN_SIGHTINGS) & (gap_s < _CROSSING_S)
    is_shared = (share_inside(predict_places(figures, gap_s)[is_near, None], new["xyxy"]) > _SHARED).any(
        axis=0
    )
    # One who turns round or steps into the sun soon looks unusual, but still much as a moment ago.
    lately = weigh_looks(measure_unlikeness(figures["look"][0], new["look"]), even)
    looks[0] = np.maximum(looks[0], lately * (new["is_plain"] & ~is_shared))
    odds = weigh_places(figures, new["born_xy"], new["born_s"]) * weigh_sizes(figures, new) * looks
    in_view = figures["seen_s"] >= since_s
    weights = np.where(in_view, 1, _LOST_WEIGHT) * np.minimum(figures["sightings"] / _KNOWN_SIGHTINGS, 1)
    odds *= weights[:, None] / _STRAY_SIGHTINGS
    chances = share_out(odds)
    may_be_target = figures["born_s"] > figures["seen_s"][0]
    allowed = (odds > 1) & (may_be_target[:, None] | (chances[0] < POSSIBLE))
    allowed[0] = (chances[0] > _SURE_IN_VIEW) & (looks[0] > np.where(is_shared, _LOOK_SHARED, _LOOK_IN_VIEW))
    chances *= allowed & in_view[:, None]
    rows = chances.argmax(axis=0)
    linked = (chances.argmax(axis=1)[rows] == np.arange(len(new))) & (chances.max(axis=0) > POSSIBLE)
    new = new.copy()
    new["is_plain"] &= ~(is_shared & linked & (rows == 0))
    figures = np.concatenate([figures, new[~linked]], dtype=figures.dtype)
    figures[rows[linked]] = extend_figures(figures[rows[linked]], new[linked])
    return figures


def _reidentify(figures: Figures, strangers: Figures, now_s: float, even: float) -> Figures:
    """Give each lost figure the one that has turned up since, if that is clearly the same."""
    is_rival = (figures["sightings"] >= _KNOWN_SIGHTINGS) & (figures["claim"] < POSSIBLE)
    is_rival[0] = True
    lost = np.flatnonzero((figures["seen_s"] < now_s) & is_rival)
    seen = np.flatnonzero((figures["seen_s"] == now_s) & (figures["born_s"] > figures["seen_s"][lost].min()))
    if not len(seen):
        return figures
    earlier, later = figures[lost], figures[seen]
    look = (later["look"] + later["usual_look"]) / 2
    even *= 1 + _LOOK_DRIFT * min(now_s - earlier["seen_s"][0], LONGEST_GAP_S)
    looks, like_strangers = (
        weigh_looks(measure_unlikeness(each["usual_look"][:, None], look), even)
        for each in (earlier, strangers)
    )
    looks /= 1 + like_strangers.sum(axis=0) / (len(strangers) + 2)  # among dark coats, one more says little
    # Where it turned up counts as much as where it has gone since.
    places = weigh_places(earlier, later["born_xy"], later["born_s"])
    places = np.sqrt(places * weigh_places(earlier, centres(later["xyxy"]), later["seen_s"]))
    newcomers = np.where(later["born_cut"], _NEWCOMERS_AT_EDGE, _NEWCOMERS)
    sizes = weigh_sizes(earlier, later)
    odds = places * sizes * looks / newcomers
    chances = share_out(odds * (earlier["seen_s"][:, None] < later["born_s"]))

    sure = (chances > _SURE_TO_RETURN) & (looks > _LOOK_TO_RETURN) & (sizes > _SIZE_TO_RETURN)
    sure[1:] &= later["sightings"] >= _KNOWN_SIGHTINGS
    is_obvious = (chances[0] > _SURE_AT_ONCE) & (looks[0] > _LOOK_AT_ONCE) & later["is_plain"]
    sure[0] &= (later["sightings"] > 1) | is_obvious
    figures["claim"][seen] = np.maximum(chances[0], _CLAIM_KEPT * later["claim"])
    rows, columns = np.nonzero(sure)
    for field in (*LAST_SIGHTING, "look", "size_px", "velocity"):
        figures[field][lost[rows]] = later[field][columns]
    return np.delete(figures, seen[columns])
