"""Label recorded tracks as the scorer would, and fit a logistic regression to what their mistakes cost."""

from typing import NamedTuple

import numpy as np

from benchmarks.common import tool
from tiledet.boxes import Boxes, clipped, iou, share_inside
from tiledet.settings import THRESHOLD
from tiledet.video.confirming.measurements import measure
from tiledet.video.tracking.objects import is_present
from tiledet.video.tracking.pairing import are_parts
from tiledet.video.tracking.tracks import MOST_CLASS_LEAD, TRACK, Classes, is_candidate, predict_boxes

ALARMS = tool("alarms")
FALSE, RIGHT, ALLOWED, PART = range(4)

# What a mistake costs, where missing a whole visit costs 1.
FALSE_COST = 4.0  # a false object, however briefly it is reported
PART_COST = 0.7  # a second box on a real thing, which may become a second id
ALLOWED_COST = 0.5  # missing what a clip allows but does not ask for, which is mostly a parked car
STILLS_SHARE = 0.25  # of each cost, in a still picture: a few of those hold hundreds of objects
STEADY_SCORE = 0.4  # a promise that binds the fit: what stands alone and keeps scoring this is reported
RIDGE = 0.3


class Rows(NamedTuple):
    """One for each track in each frame in which it could be reported."""

    values: np.ndarray  # a column for the bias, and one for each measurement
    is_real: np.ndarray
    costs: np.ndarray  # of getting it wrong. A false track's rows each have the whole track's
    tracks: np.ndarray
    cameras: np.ndarray

    def select(self, chosen):
        return Rows(*(column[chosen] for column in self))


def measure_steady():
    """Of such a thing at its second look, and once it has stood for a minute."""
    tracks = np.zeros(2, TRACK)
    tracks["xyxy"] = [(0, 0, 9, 9), (10, 0, 19, 9)]
    tracks["mean_score"] = STEADY_SCORE
    tracks["hit_rate"], tracks["looks"], tracks["born_s"] = 1, (2, 20), (59.6, 0)
    tracks["class_lead"] = 2 * STEADY_SCORE, MOST_CLASS_LEAD
    return {"bias": np.ones(2)} | measure(tracks, 60, Classes(np.zeros(1, int), np.full(1, THRESHOLD)))


NAMES = list(measure_steady())


def judge(labels, frame, xyxy, groups, strengths):
    """What each box is, and its visit's length in frames. Of two on one visit, the stronger is right."""
    verdicts, lengths = np.full(len(xyxy), FALSE), np.ones(len(xyxy))

    def compare(overlap, regions):
        boxes = np.reshape([box for _, box in regions], (-1, 4))
        return overlap(xyxy[:, None], boxes) * (
            groups[:, None] == np.array([name for name, _ in regions], str)
        )

    visits = ALARMS["visits_at"](labels, frame)
    spans = ((each, each.get("frames", (0, frame))) for each in labels["allowed"])
    allowed = [(each["label"], each["box"]) for each, (first, last) in spans if first <= frame <= last]
    overlaps = compare(iou, visits.values())
    verdicts[(compare(share_inside, visits.values()) >= 0.5).any(axis=1)] = PART
    verdicts[(compare(share_inside, allowed) >= 0.5).any(axis=1)] = ALLOWED
    merits = (overlaps >= 0.3) * (overlaps + strengths[:, None])
    while merits.any():
        box, visit = np.unravel_index(merits.argmax(), merits.shape)
        path = labels["visits"][list(visits)[visit]]["path"]
        verdicts[box], lengths[box] = RIGHT, path[-1][0] - path[0][0] + 1
        merits[box] = merits[:, visit] = 0
    return verdicts, lengths


def list_rows(clip, steps, search):
    groups = np.array([ALARMS["GROUP"].get(name, "") for name in search.model.names])
    frames = [(np.zeros((0, len(NAMES) - 1)), *np.zeros((4, 0), int))]
    for frame, (now_s, frame_wh, _, tracks, ids) in enumerate(steps):
        rows = is_candidate(tracks, search.classes) & is_present(tracks, now_s) & ~tracks["exempt"]
        if (rows := rows & (groups[tracks["class_id"]] != "")).any():
            values = np.transpose(list(measure(tracks, now_s, search.classes).values()))[rows]
            tracks = tracks[rows]
            xyxy = clipped(predict_boxes(tracks, now_s), np.array([0, 0, *frame_wh]))
            strengths = tracks["score"] * tracks["sightings"].clip(0, 4) / 4
            judged = judge(clip.labels, frame, xyxy, groups[tracks["class_id"]], strengths)
            boxes = Boxes(xyxy, strengths, tracks["class_id"])
            frames.append((values, ids[rows], *judged, are_parts(boxes, boxes, search.families)))
    values, ids, verdicts, lengths, is_part = map(np.concatenate, zip(*frames, strict=True))
    counts, is_wrong = np.bincount(ids)[ids], np.isin(verdicts, (FALSE, PART))
    is_false, is_spare = (
        rows & (2 * np.bincount(ids, rows)[ids] > counts) for rows in (verdicts == FALSE, is_wrong)
    )
    costs = np.select(
        [verdicts == RIGHT, (verdicts == ALLOWED) & (is_part == 0), is_false, is_spare],
        [1 / lengths, ALLOWED_COST / counts, FALSE_COST, PART_COST],
    )
    costs *= STILLS_SHARE if clip.camera == "stills" else 1
    rows = Rows(np.c_[np.ones(len(ids)), values], ~is_wrong, costs, ids, np.full(len(ids), clip.camera))
    return rows.select(costs > 0)


def join_rows(parts):
    firsts = np.cumsum([0, *(part.tracks.max(initial=0) + 1 for part in parts)])
    parts = [part._replace(tracks=part.tracks + first) for part, first in zip(parts, firsts, strict=False)]
    return Rows(*map(np.concatenate, zip(*parts, strict=True)))


def share_costs(rows, log_odds):
    """One believed frame makes a false object, so a false track's cost lies mostly on its likeliest rows."""
    odds = np.exp(log_odds.clip(-20, 20)) * ~rows.is_real
    shares = odds / np.bincount(rows.tracks, odds)[rows.tracks].clip(1e-12)
    return rows.costs * np.where(rows.is_real, 1, shares)


def measure_loss(rows, log_odds):
    return share_costs(rows, log_odds) @ (np.logaddexp(0, log_odds) - rows.is_real * log_odds)


def solve(rows, steady=None, steps=10):
    """Newton's method. The log odds are 0 where reporting a track costs as much as leaving it out.

    A track with the measurements `steady`, or with any row of them, must come out as reported.
    """
    values = rows.values
    weights, ridge = np.zeros(values.shape[1]), np.eye(values.shape[1]) * RIDGE
    for _ in range(steps):
        log_odds = values @ weights
        costs, beliefs = share_costs(rows, log_odds), 1 / (1 + np.exp(-log_odds))
        inverse = np.linalg.inv((values.T * costs * beliefs * (1 - beliefs)) @ values + ridge)
        weights -= inverse @ (values.T @ (costs * (beliefs - rows.is_real)) + ridge @ weights)
        for each in () if steady is None else np.atleast_2d(steady):
            weights += inverse @ each * max(0.02 - each @ weights, 0) / (each @ inverse @ each)
    return weights


def fit(rows, without=None):
    used = np.array([name != without for name in NAMES])
    steady = np.transpose(list(measure_steady().values()))[:, used]
    return np.eye(len(NAMES))[:, used] @ solve(rows._replace(values=rows.values[:, used]), steady)


def fit_leaving_out(rows, without=None):
    """For each camera, the weights that are fitted on the others, and in all their loss on it."""
    fits = {
        name: fit(rows.select(rows.cameras != name), without) for name in np.unique(rows.cameras).tolist()
    }
    left_out = ((rows.select(rows.cameras == name), fits[name]) for name in fits if name != "stills")
    return fits, sum(measure_loss(own, own.values @ weights) for own, weights in left_out)


def name_weights(weights, names=NAMES):
    """As the product takes them: with the point of equal cost at the default threshold."""
    named = dict(zip(names, weights.tolist(), strict=True))
    named["bias"] += np.log(THRESHOLD / (1 - THRESHOLD))
    return {name: round(float(weight), 3) for name, weight in named.items()}
