"""Run a model over a clip once, and keep its tracks. The weights change no track, so any can be tried."""

import functools
import hashlib
import pickle
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.recfunctions import repack_fields

from benchmarks.weighing.footage import CAMERAS
from tiledet.devices.openvino import load_engines
from tiledet.frames import Frame
from tiledet.model.loading import load_model
from tiledet.pipeline.steps import Search
from tiledet.pipeline.video_planner import VideoPlanner
from tiledet.settings import StreamOptions, Tiling
from tiledet.sources.opening import open_source
from tiledet.tiling.masks import Masks
from tiledet.tiling.sightings import Sightings
from tiledet.video.confirming.weighing import confirm
from tiledet.video.tracking.objects import name_objects, report_objects


class Step(NamedTuple):
    now_s: float
    frame_wh: tuple[int, int]
    inferences: int
    tracks: np.ndarray
    ids: np.ndarray  # of the tracks, rising


class Model:
    def __init__(self, path, threshold=None):
        self.path, self.search = path, Search.of(load_model(path), Tiling(), "seam", threshold, None)
        self.key = hashlib.sha256(path.read_bytes()).hexdigest()[:12]

    @functools.cached_property
    def run(self):
        return load_engines(self.search.model, 1)[0]


class Recorder(VideoPlanner):
    """The product's planner, with each track's number where its object's id would be."""

    def __init__(self, search):
        super().__init__(search, Masks(), StreamOptions(confirm=False))
        self.steps = []

    def finish(self, frame, looks):
        moment = self._unfinished.popleft()
        if moment.motion.is_idle:
            tracks = self._tracks_before = self._tracks
        else:
            seen = self._search.merge(Sightings.joined(looks), frame.size_wh)
            tracks = self._tracks = self._track(seen, moment)
        new = np.flatnonzero(tracks["object_id"] == 0)
        tracks["object_id"][new], self._next_id = (
            self._next_id + np.arange(len(new)),
            self._next_id + len(new),
        )
        kept = repack_fields(tracks[[name for name in tracks.dtype.names if name != "patch"]])
        self.steps.append(Step(moment.now_s, frame.size_wh, len(looks), kept, kept["object_id"].copy()))


def read_frames(clip):
    """A real camera's come from the product's own decoder, so that its figures are those of a real run."""
    if clip.name in CAMERAS:
        return open_source(CAMERAS[clip.name]).frames(threading.Event())
    return (Frame(image, clip.name, n, clock_s=n / clip.fps) for n, image in enumerate(clip.read()))


def record(model, clip, cache: Path, track_again=False):
    """The clip's steps. The sightings of each sheet are kept too, so tracking again costs few inferences."""
    path, search = cache / f"{model.key}-{clip.name}.pickle", model.search
    sightings, steps = pickle.loads(path.read_bytes()) if path.exists() else ({}, None)
    if steps is None or track_again:
        recorder = Recorder(search)
        for number, frame in enumerate(read_frames(clip)):
            sheets = recorder.plan(frame)
            for sheet in (sheet for sheet in sheets if (number, sheet) not in sightings):
                outputs = model.run(search.prepare(frame.image, sheet))
                sightings[number, sheet] = search.decode(outputs, sheet)
            recorder.finish(frame, [sightings[number, sheet] for sheet in sheets])
        path.write_bytes(pickle.dumps((sightings, steps := recorder.steps)))
    return steps


def replay(steps, search, weights):
    """What the product would report with these weights, as its JSON has it."""
    before, before_ids, next_id = steps[0].tracks[:0], [], 1
    for number, (now_s, frame_wh, inferences, tracks, ids) in enumerate(steps):
        tracks = tracks.copy()
        tracks["object_id"] = 0
        kept = before[np.isin(before_ids, ids)]  # new tracks come last
        for field in ("believed", "object_id"):
            tracks[field][: len(kept)] = kept[field]
        tracks = confirm(tracks, now_s, search.classes, weights)
        (before, next_id), before_ids = name_objects(tracks, now_s, frame_wh, search.families, next_id), ids
        found, object_ids, _ = report_objects(before, now_s, frame_wh, search.thresholds)
        columns = (object_ids.tolist(), found.class_ids.tolist(), found.xyxy.tolist(), found.scores.tolist())
        detections = [
            {"track_id": track_id, "label": search.model.names[class_id], "box": box, "score": score}
            for track_id, class_id, box, score in zip(*columns, strict=True)
        ]
        yield {"frame": number, "inferences": inferences, "detections": detections}
