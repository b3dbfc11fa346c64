"""A figure is an unbroken run of sightings: of the target, or of somebody who might be taken for it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Floats, Ints, Size, are_cut, centres, doubled, share_inside, sizes
from tiledet.video.appearance import LOOK_LENGTH, guess_spread, measure_unlikeness

FIGURE = np.dtype(
    [
        ("born_xy", float, 2),  # places are carried along with the camera
        ("born_s", float),
        ("born_cut", bool),
        ("sightings", int),
        ("is_stranger", bool),  # it has been seen beside the target
        ("claim", float),  # the probability, lately, that it is the lost target
        # Of its last sighting.
        ("xyxy", float, 4),
        ("seen_s", float),
        ("is_cut", bool),  # by the frame's edge, so that its box tells little of its size
        ("is_plain", bool),  # nobody else is in its box
        ("doubt_px", float),  # of that place, from the camera's moves since
        # Of its last few.
        ("look", np.float32, LOOK_LENGTH),
        ("velocity", float, 2),  # pixels a second, the camera's motion aside
        ("size_px", float),  # of its longer side
        ("growth", float),  # of that size's logarithm, a second
        # Learned while it is in plain view.
        ("lessons", int),
        ("usual_look", np.float32, LOOK_LENGTH),
        ("spread", float),  # how unlike the usual look its sightings are
    ]
)
Figures = NDArray[Any]  # of FIGURE
LAST_SIGHTING = ["xyxy", "seen_s", "is_cut", "is_plain", "doubt_px"]

FIRST_LESSONS = 3  # are taken in any view. Until then, a figure's spread is not known
_PLAIN_SHARE = 0.2  # of a box. A neighbour who overlaps less stays out of the middle, where the look is taken
_ODD_SPREADS = 1.3  # a sighting that is more unlike teaches less: something is in front
# How long each average remembers.
_LOOK_S = 0.3  # half a stride
_SIZE_S = 0.5
_SPEED_S = 1.0  # two strides, and more than it takes to pass behind an edge, where a box slows down
_USUAL_S = 2.0  # soon enough for a person who turns, or steps into the shade
_COURSE_S = 8.0  # for about so long, a walker keeps their course


def start_figures(xyxy: Floats, looks: Floats, now_s: float, frame_wh: Size) -> Figures:
    """The figure that each sighting would start, if it belonged to no other."""
    new = np.zeros(len(xyxy), FIGURE)
    new["xyxy"], new["born_xy"], new["size_px"] = xyxy, centres(xyxy), sizes(xyxy).max(axis=1).clip(1)
    new["seen_s"] = new["born_s"] = now_s
    new["look"] = new["usual_look"] = looks
    new["sightings"] = new["lessons"] = 1
    new["is_cut"] = new["born_cut"] = are_cut(xyxy, frame_wh).any(axis=1)
    new["is_plain"] = share_inside(xyxy[:, None], xyxy).sum(axis=1) < 1 + _PLAIN_SHARE
    return new


def extend_figures(figures: Figures, new: Figures) -> Figures:
    """Each figure with the sighting in the same row."""
    figures, gap_s = figures.copy(), np.maximum(new["seen_s"] - figures["seen_s"], 1e-3)
    figures["sightings"] += 1
    speed = (centres(new["xyxy"]) - centres(figures["xyxy"])) / gap_s[:, None]
    span_s = np.maximum(np.minimum(new["seen_s"] - figures["born_s"], _SPEED_S), gap_s)
    figures["velocity"] += (gap_s / span_s)[:, None] * (speed - figures["velocity"])
    figures["look"] += _gain(gap_s, _LOOK_S, figures["sightings"])[:, None] * (new["look"] - figures["look"])
    grown = _gain(gap_s, _SIZE_S, figures["sightings"]) * np.log(new["size_px"] / figures["size_px"])
    figures["size_px"] *= np.exp(grown)
    figures["growth"] += np.minimum(gap_s / _USUAL_S, 1) * (grown / gap_s - figures["growth"])

    unlikeness = measure_unlikeness(new["look"], figures["usual_look"])
    usual = _ODD_SPREADS * np.maximum(figures["spread"], guess_spread(figures["usual_look"]))
    usualness = (usual / np.maximum(unlikeness, usual)) ** 2
    trust = np.where(figures["lessons"] <= FIRST_LESSONS, 1, new["is_plain"] * usualness)
    figures["spread"] += trust * _gain(gap_s, _USUAL_S, figures["lessons"]) * (unlikeness - figures["spread"])
    figures["lessons"] += trust > 0
    gain = trust * _gain(gap_s, _USUAL_S, figures["lessons"])
    figures["usual_look"] += gain[:, None] * (new["look"] - figures["usual_look"])
    figures[LAST_SIGHTING] = new[LAST_SIGHTING]
    return figures


def predict_shifts(figures: Figures, gap_s: Floats) -> Floats:
    """[figures, times, 2]: how far each has gone after these times out of sight, if it keeps its course."""
    return figures["velocity"][:, None] * (-_COURSE_S * np.expm1(-gap_s / _COURSE_S))[..., None]


def predict_places(figures: Figures, gap_s: Floats) -> Floats:
    """Each one's box after its own time out of sight."""
    return figures["xyxy"] + doubled(predict_shifts(figures, gap_s[:, None])[:, 0])


def move_figures(figures: Figures, shift_xy: Floats, doubt_px: float) -> Figures:
    """Where the camera's move has put them."""
    figures = figures.copy()
    figures["xyxy"] += doubled(shift_xy)
    figures["born_xy"] += shift_xy
    figures["doubt_px"] += doubt_px
    return figures


def stretch_figures(figures: Figures, stretch_xy: Floats) -> Figures:
    """In a picture of another resolution."""
    figures = figures.copy()
    figures["xyxy"] *= doubled(stretch_xy)
    figures["born_xy"] *= stretch_xy
    figures["velocity"] *= stretch_xy
    figures["size_px"] *= stretch_xy[1]
    return figures


def _gain(gap_s: Floats, memory_s: float, count: Ints) -> Floats:
    """Of an average that is plain at first, and then forgets."""
    return np.maximum(-np.expm1(-gap_s / memory_s), 1 / count)
