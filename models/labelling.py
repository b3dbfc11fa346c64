"""Ask the teacher about pictures, and turn what it saw into labels."""

import json
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from models.teacher import Teacher
from tiledet.boxes import iou, share_inside
from tiledet.datasets.dataset import ANY_CLASS, SHARES, Label, LabelledPicture

# Against COCO's own labels of some training pictures, five in six of its people are right from the first
# score, and under the second it finds next to none that it has not found already.
SURE_SCORE, UNSURE_SCORE = 0.88, 0.4
SAME_IOU = 0.55  # it often boxes one object twice, but seldom two objects so alike
PART_SHARE = 0.8  # a doubtful box this far inside an object of its class is a part, which must not be found


def ask_teacher(
    model: Path, pictures: Sequence[LabelledPicture], side_px: int, answers: Path, workers: int
) -> list[NDArray[np.float32]]:
    """What it sees in each picture, in shares of the picture. `answers` keeps them across a stop."""
    answers.parent.mkdir(exist_ok=True)
    answers.touch()
    whole_lines = answers.read_text().split("\n")[:-1]
    known = dict(map(json.loads, whole_lines))
    own = threading.local()

    def look(picture: LabelledPicture) -> tuple[str, list[list[float]]]:
        if not hasattr(own, "teacher"):
            own.teacher = Teacher(model)
        bgr = picture.read()[0]
        rows = own.teacher.label(bgr, side_px).astype(float)
        rows[:, :4] /= np.tile(bgr.shape[1::-1], 2)
        return picture.name, rows.round(4).tolist()

    with answers.open("a", buffering=1) as file, ThreadPoolExecutor(workers) as pool:
        file.truncate(sum(len(line) + 1 for line in whole_lines))
        for name, rows in pool.map(look, [picture for picture in pictures if picture.name not in known]):
            known[name] = rows
            print(json.dumps([name, rows]), file=file)
    return [np.array(known[picture.name], np.float32).reshape(-1, 6) for picture in pictures]


def add_labels(picture: LabelledPicture, seen: NDArray[np.float32], is_trusted: bool) -> LabelledPicture:
    """With what the teacher sees and the labels lack: as objects if it is trusted and sure, else ignored."""
    xyxy = picture.xyxy / np.tile(picture.size_wh or SHARES, 2)
    labels = [Label(*row) for row in zip(xyxy, picture.class_ids, picture.ignored, strict=True)]
    for row in seen[np.argsort(-seen[:, 5])]:
        box, class_id, score = row[:4], int(row[4]), row[5]
        if score < UNSURE_SCORE:
            break
        is_object = is_trusted and score >= SURE_SCORE
        if not any(_repeats(box, class_id, is_object, label) for label in labels):
            labels.append(Label(box, class_id if is_object else ANY_CLASS, not is_object))
    return LabelledPicture.of(picture.name, picture.path, SHARES, labels)


def _repeats(xyxy: NDArray[np.float32], class_id: int, is_object: bool, label: Label) -> bool:
    """A rider and a bicycle may share most of a box, so another class must share nearly all of it."""
    other, is_alike = np.asarray(label.xyxy), label.class_id in (class_id, ANY_CLASS)
    if iou(xyxy, other) >= (SAME_IOU if is_alike or not is_object else PART_SHARE):
        return True
    return bool(label.class_id == class_id and not is_object and share_inside(xyxy, other) >= PART_SHARE)
