"""Record the trails of labelled clips, and fit the weights that believe them. No model is run."""

import functools
import itertools
import json
import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.recfunctions import repack_fields

from benchmarks.common import DATA
from benchmarks.movers.painting import ALARMS, list_painted
from benchmarks.weighing.fitting import Rows, join_rows, name_weights, solve
from benchmarks.weighing.footage import Clip, list_cameras, read_video
from tiledet.boxes import centres, iou, share_inside
from tiledet.settings import LEAVE_AFTER_S
from tiledet.tiling.masks import Masks
from tiledet.video.moment import Moment
from tiledet.video.movers.measurements import measure
from tiledet.video.movers.trails import TRAIL, has_travelled
from tiledet.video.movers.update import Memory, advance, take_grey
from tiledet.video.tracking.tracks import TRACK, predict_boxes

SPECKS = {path.stem: path for path in sorted((DATA / "specks").glob("*.mp4"))}
LEFT_OUT_PATH = Path(__file__).with_name("left_out.json")
NAMES = ["bias", *measure(np.zeros(0, TRAIL))]
KEPT = [name for name in TRAIL.names if name not in TRACK.names] + ["xyxy", "misses"]
FALSE, EXCUSED, PART = -1, -2, -3
MOST_FRAMES = 450  # of a clip
STEPS = 16  # of Newton's method
HOPELESS = -10  # log odds, below which a false row changes no fit

# What a mistake costs, where missing the whole of a made-up body costs 1.
FALSE_COST = 0.7  # a false mover, however briefly it is reported
PART_COST = 0.2  # a piece of a named object, which mostly lies on its box and so is not reported
REAL_COST = 3.0  # missing a real speck, of which there are few
NAMED_COST = 0.1  # missing a visitor that the model would name, but another model might not
# Promises that bind the fit: however good its path, a named object's escort or a pool of light is no mover.
FLAWLESS = {"bias": 1, "strides": np.log(16), "straightness": 1, "swerving": 0.1, "clarity": 2.5}
NEVER = [FLAWLESS | {"escort": 1}, FLAWLESS | {"pooling": 1, "bulk": 0.3, "sheerness": 0.3}]


def list_specks():
    for name, path in SPECKS.items():
        labels = json.loads(path.with_suffix(".json").read_text())
        for visit in labels["visits"]:
            visit["is_nameless"] = True
        yield Clip(name, name, labels, functools.partial(read_video, path))


def list_clips():
    for turn, clip in enumerate([*list_cameras(), *list_specks()]):
        yield clip
        yield from list_painted(clip, turn)


def list_named(clip, frame):
    """The tracks that a perfect model would have."""
    now, before = (ALARMS["visits_at"](clip.labels, each) for each in (frame, frame - 2))
    numbers = [number for number in now if not clip.labels["visits"][number].get("is_nameless")]
    named = np.zeros(len(numbers), TRACK)
    for track, number in zip(named, numbers, strict=True):
        track["xyxy"] = now[number][1]
        track["velocity"] = (
            (centres(track["xyxy"]) - centres(np.array(before.get(number, now[number])[1]))) * clip.fps / 2
        )
    named["placed_s"] = frame / clip.fps
    return named


class Recording(NamedTuple):
    """A row for each trail that has travelled, in each frame."""

    trails: np.ndarray
    numbers: np.ndarray  # of the trails
    verdicts: np.ndarray  # the number of the visit that it is, or one of the three above


def judge(labels, frame, xyxy):
    visits = ALARMS["visits_at"](labels, frame)
    spans = ((each["box"], each.get("frames", (0, frame))) for each in labels["allowed"])
    allowed = [box for box, (first, last) in spans if first <= frame <= last]
    boxes = np.reshape([box for _, box in visits.values()] + allowed, (-1, 4))
    is_named = [not labels["visits"][number].get("is_nameless") for number in visits] + [False] * len(allowed)
    is_inside = share_inside(xyxy[:, None], boxes) >= 0.5
    verdicts = np.select(
        [(is_inside & np.array(is_named, bool)).any(1), is_inside.any(1)], [PART, EXCUSED], FALSE
    )
    for number, overlaps in zip(visits, iou(xyxy, boxes[:, None]), strict=False):
        if overlaps.max() >= 0.3:
            verdicts[overlaps.argmax()] = number
    return verdicts


def record(clip):
    memory, count, rows = None, 0, [(np.zeros(0, TRAIL)[KEPT], *np.zeros((2, 0), int))]
    for frame, image in enumerate(itertools.islice(clip.read(), MOST_FRAMES)):
        now_s = frame / clip.fps
        grey = take_grey(Moment(now_s, image, None))
        if memory is None:
            memory = Memory.start(grey, image.shape[1::-1], now_s)
            continue
        memory = advance(
            memory, grey, now_s, list_named(clip, frame), Masks(), LEAVE_AFTER_S, is_shaking=True
        )
        chosen, numbers = has_travelled(memory.trails) & memory.trails["visible"], memory.trails["object_id"]
        new = np.flatnonzero(chosen & (numbers == 0))
        numbers[new], count = count + 1 + np.arange(len(new)), count + len(new)
        if len(trails := memory.trails[chosen]):
            rows.append(
                (trails[KEPT], numbers[chosen], judge(clip.labels, frame, predict_boxes(trails, now_s)))
            )
    trails, *others = map(np.concatenate, zip(*rows, strict=True))
    return Recording(repack_fields(trails), *others)


def list_rows(clip, recording):
    trails, numbers, verdicts = recording
    measurements, is_wrong = measure(trails), np.isin(verdicts, (FALSE, PART))
    is_false, is_spare = (
        rows & (2 * np.bincount(numbers, rows) > np.bincount(numbers))[numbers]
        for rows in (verdicts == FALSE, is_wrong)
    )
    visits = clip.labels["visits"]
    is_named = np.array([not visit.get("is_nameless") for visit in visits] + [False] * 3)[verdicts]
    lengths = np.array([visit["path"][-1][0] - visit["path"][0][0] + 1 for visit in visits] + [np.inf] * 3)
    worth = np.where(is_named, NAMED_COST, REAL_COST if clip.name in SPECKS else 1) / lengths[verdicts]
    # Were the named visitors nameless, they would have no named company either.
    worth[is_named & (trails["escort"] > 0.1)] = 0
    costs = np.select([is_false, is_spare], [FALSE_COST, PART_COST], worth)
    values = np.transpose([np.ones(len(trails)), *measurements.values()])
    return Rows(values, ~is_wrong, costs, numbers, np.full(len(trails), clip.camera)).select(costs > 0)


def fit_all(cache: Path, track_again=False):
    """The weights, and for each camera those that are fitted without it, painted or not."""
    parts = []
    for clip in list_clips():
        if track_again or not (path := cache / f"{clip.name}.pickle").exists():
            (path := cache / f"{clip.name}.pickle").write_bytes(pickle.dumps(record(clip)))
        parts.append(list_rows(clip, pickle.loads(path.read_bytes())))
    rows = join_rows(parts)
    promises = -np.array([[each.get(name, 0) for name in NAMES] for each in NEVER])
    weights = solve(rows, promises, STEPS)
    rows = rows.select(rows.is_real | (rows.values @ weights > HOPELESS))
    cameras = np.unique(rows.cameras).tolist()
    left_out = {name: solve(rows.select(rows.cameras != name), promises, STEPS) for name in cameras}
    return name_weights(weights, NAMES), {name: name_weights(each, NAMES) for name, each in left_out.items()}
