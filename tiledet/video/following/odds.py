"""How well one figure continues another, in place, size and look. Distances are in a figure's own sizes."""

import numpy as np

from tiledet.boxes import Floats, centres
from tiledet.video.appearance import guess_spread
from tiledet.video.following.figures import FIRST_LESSONS, Figures, predict_shifts

WALK = 0.8  # a second: 1.4 m for a person of 1.75 m
LONGEST_GAP_S = 6.0  # after which nothing more is guessed of where it went
_JITTER = 0.07  # of a box's centre
_DRIFT, _SWERVE = 0.08, 0.15  # off its course, a second: for anybody, and as a share of its speed
_TURN_SHARE = 0.2  # of those who are out of sight stop, set off or turn
_SIZE_JITTER, _SIZE_DRIFT = 0.1, 0.04  # of a size's logarithm; the second is for each second
_SIZE_RANGE = 0.35  # likewise, among different people in one part of the picture

# Looks differ three times less in grey than in colour, so unlikeness is judged against the scene's own.
_EVEN_SPREADS = 2.0  # of the target's sightings. So unlike, a figure is as likely another as the target
_EVEN_SHARE = 0.6  # the same point, as a share of how unlike the target strangers mostly are
_MOST_EVEN = 0.3  # only other clothes differ by more
_SHARPNESS = 5  # the odds fall by this power of the unlikeness
_BEST_SHARE = 0.3  # of the even point. A closer match tells no more
_ROUNDS = 4


def weigh_places(earlier: Figures, xy: Floats, time_s: Floats) -> Floats:
    """[earlier, places]: the chance of finding each there and then, for an area of its size squared."""
    gap_s, size_px = (time_s - earlier["seen_s"][:, None]).clip(0, LONGEST_GAP_S), earlier["size_px"][:, None]
    way = (xy - centres(earlier["xyxy"])[:, None]) / size_px[..., None]
    speed = np.hypot(*earlier["velocity"].T)[:, None] / size_px
    drift = _DRIFT + WALK / earlier["sightings"][:, None] ** 2  # a young figure's speed is not known
    blur = _JITTER + earlier["doubt_px"][:, None] / size_px + gap_s * drift
    on_course = _spread(
        way - predict_shifts(earlier, gap_s) / size_px[..., None], blur + gap_s * _SWERVE * speed
    )
    turned = _spread(way, blur + gap_s * np.maximum(speed, WALK) / 2)
    return on_course + _TURN_SHARE * (turned - on_course)


def weigh_sizes(earlier: Figures, later: Figures) -> Floats:
    """[earlier, later]: how much likelier that size is for it than for anybody."""
    gap_s = (later["seen_s"] - earlier["seen_s"][:, None]).clip(0, LONGEST_GAP_S)
    expected = earlier["growth"][:, None] * gap_s
    is_cut = earlier["is_cut"][:, None] | later["is_cut"]
    scatter = _SIZE_JITTER * (1 + is_cut) + _SIZE_DRIFT * gap_s + np.abs(expected) / 2
    surprise = (np.log(later["size_px"] / earlier["size_px"][:, None]) - expected) / scatter
    return _SIZE_RANGE / scatter * (1 + surprise**2 / 5) ** -3  # Student's t: a box may lose its legs


def find_even_point(figures: Figures, of_strangers: Floats) -> float:
    """The unlikeness that speaks neither for nor against the target, given that of the strangers."""
    if figures["lessons"][0] <= FIRST_LESSONS:
        return _MOST_EVEN
    least = float(guess_spread(figures["usual_look"][0]))
    even = _EVEN_SPREADS * max(figures["spread"][0], least)
    if count := len(of_strangers):  # many strangers have half of the say
        by_strangers = _EVEN_SHARE * max(float(np.sort(of_strangers)[count // 2]), least)
        even *= (by_strangers / even) ** (count / (2 * count + 2))
    return min(even, _MOST_EVEN)


def weigh_looks(unlikeness: Floats, even: float) -> Floats:
    """How much likelier that look is for the same figure than for somebody unknown."""
    return np.maximum(unlikeness / even, _BEST_SHARE) ** -_SHARPNESS


def share_out(odds: Floats) -> Floats:
    """Each pair's probability, given that no row or column is in two pairs. By belief propagation."""
    free = np.ones_like(odds)
    for _ in range(_ROUNDS):
        claims = odds * free
        offers = odds / (1 + (claims.sum(axis=1, keepdims=True) - claims))
        free = 1 / (1 + (offers.sum(axis=0) - offers))
    return offers / (1 + offers.sum(axis=0))


def _spread(offset_xy: Floats, scatter: Floats) -> Floats:
    """Student's t in a plane, with 4 degrees of freedom."""
    variance = scatter**2
    return (1 + (offset_xy**2).sum(axis=-1) / (4 * variance)) ** -3 / (2 * np.pi * variance)
