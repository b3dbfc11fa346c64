"""Labelled clips in which one person at a time is painted over, and the verdict on what was followed."""

import functools
import json
from collections import defaultdict
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.common import DATA
from tiledet.boxes import around, centres, iou, share_inside, sizes

LEAD_S, TAIL_S = 2.0, 2.0  # in view before hiding, and after
COVERS = (
    "panel",  # moves with the person, and hides hardly anybody else
    "wall",  # stands over their whole way for that time, so that all behind it come out at once
    "pillar",  # the same, but always there: they walk in behind it and out again
    "gone",  # a panel from which they never come back
)
_MARGIN = 1.25  # of a cover, in the person's sizes: labels are tight
_CLEAR_SHARE = 0.3  # of a person in plain view, at most, is behind a cover or another person, or cut off
_RIGHT_IOU = 0.3


class Clip:
    def __init__(self, name):
        self.name, self._path = name.split("/")[-1], DATA / f"{name}.mp4"
        self.fps = cv2.VideoCapture(str(self._path)).get(cv2.CAP_PROP_FPS)
        self.people = defaultdict(dict)  # boxes, by person and frame
        self._faint = set()  # pairs of those, which the labellers found hardly visible
        labels = json.loads((DATA / f"{name}.json").read_text())
        for person, visit in enumerate(labels.get("visits", ())):
            frames, *sides = np.array(visit["path"]).T
            for frame in range(frames[0], frames[-1] + 1):
                self.people[person][frame] = np.array([np.interp(frame, frames, side) for side in sides])
        frames = {image["id"]: image["frame"] for image in labels.get("images", ())}
        for label in labels.get("annotations", ()):
            (x, y, width, height), frame = label["bbox"], frames[label["image_id"]]
            self.people[label["track_id"]][frame] = np.array([x, y, x + width, y + height])
            if label["iscrowd"]:
                self._faint.add((label["track_id"], frame))

    @functools.cached_property
    def images(self):
        video = cv2.VideoCapture(str(self._path))
        return [video.read()[1] for _ in range(int(video.get(cv2.CAP_PROP_FRAME_COUNT)))]

    def list_others(self, person, frame):
        boxes = [path[frame] for other, path in self.people.items() if other != person and frame in path]
        return np.reshape(boxes, (-1, 4))

    @functools.cache  # noqa: B019 - a clip lasts as long as the run
    def is_in_plain_view(self, person, frame):
        if (box := self.people[person].get(frame)) is None or (person, frame) in self._faint:
            return False
        others, (height, width) = self.list_others(person, frame), self.images[0].shape[:2]
        is_at_rim = min(box[0], box[1], width - box[2], height - box[3]) < 2
        return not is_at_rim and share_inside(box, others[others[:, 3] > box[3]]).sum() < _CLEAR_SHARE


class Trial(NamedTuple):
    clip: Clip
    person: int
    cover: str
    hidden_s: int
    frames: range
    hidden: range  # wholly
    return_frame: int | None  # the first in plain view again
    covers: dict  # rectangles, by frame

    def paint(self, frame):
        image = self.clip.images[frame]
        if frame not in self.covers:
            return image
        x1, y1, x2, y2 = self.covers[frame].round().astype(int).tolist()
        return cv2.rectangle(image.copy(), (x1, y1), (x2, y2), (118, 124, 128), cv2.FILLED)

    def find(self, frame, xyxy):
        """The row that a user would point at before the person hides, or None."""
        if frame > self.frames.start + LEAD_S / 2 * self.clip.fps or not len(xyxy):
            return None
        overlaps = iou(xyxy, self.clip.people[self.person][frame])
        return int(overlaps.argmax()) if overlaps.max() >= 0.5 else None

    def judge(self, frame, box):
        """Whether the box is on the `person`, on `another` or on `nobody`."""
        box, own = np.array(box), self.clip.people[self.person].get(frame, np.zeros(4))
        mine, theirs = iou(box, own), iou(box, self.clip.list_others(self.person, frame)).max(initial=0)
        is_part = share_inside(box, own) > 1 - _CLEAR_SHARE and theirs < 0.5
        if frame not in self.hidden and (mine >= _RIGHT_IOU or is_part):
            return "person"
        return "another" if theirs >= _RIGHT_IOU and theirs > mine else "nobody"


def plan_trial(clip, person, cover, hidden_s, start):
    """The trial that starts on this frame, if the person is in plain view before it and after."""
    path, (lead, length, tail) = (
        clip.people[person],
        (round(s * clip.fps) for s in (LEAD_S, hidden_s, TAIL_S)),
    )
    margin = round(clip.fps) * (cover == "pillar")  # in which they go in, and come out
    hidden = range(start + lead + margin, start + lead + margin + length)
    frames = range(start, min(hidden.stop + margin + tail, len(clip.images)))
    needed = range(start, hidden.start + 1 if cover == "gone" else hidden.stop + margin + round(clip.fps))
    if not all(frame in path for frame in needed):
        return None
    hidden = range(hidden.start, frames.stop) if cover == "gone" else hidden
    covers = {f: around(centres(path[f]), sizes(path[f]) * _MARGIN) for f in hidden if f in path}
    if cover in ("wall", "pillar"):
        boxes = np.array(list(covers.values()))
        hull = np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])
        covers = dict.fromkeys(frames if cover == "pillar" else hidden, hull)

    def is_clear(frame):
        is_covered = frame in covers and share_inside(path[frame], covers[frame]) > _CLEAR_SHARE
        return clip.is_in_plain_view(person, frame) and not is_covered

    if not all(map(is_clear, range(start, start + lead * 3 // 4))):
        return None
    back = next(filter(is_clear, range(hidden.stop, min(hidden.stop + margin + 1, needed.stop))), None)
    if cover != "gone" and (back is None or not all(map(is_clear, range(back, back + round(clip.fps / 2))))):
        return None
    return Trial(clip, person, cover, hidden_s, frames, hidden, back, covers)


def list_trials(clip, person, cover, hidden_s):
    """All that the labels allow, a second apart."""
    starts = range(min(clip.people[person]), max(clip.people[person]), round(clip.fps))
    return list(filter(None, (plan_trial(clip, person, cover, hidden_s, start) for start in starts)))
