"""Which boxes are right, and the average precision, both by pycocotools."""

import io
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tiledet.boxes import Boxes, Flags, Floats, Ints
from tiledet.datasets.dataset import ANY_CLASS
from tiledet.errors import SettingError

try:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval
except ImportError:
    raise SettingError("Scoring needs an extra package: pip install pycocotools") from None

LEAST_IOU = 0.5  # the 50 of AP50
SIZES = ("small", "medium", "large")  # COCO's, which part at areas of 32 x 32 and 96 x 96 pixels


class Case(NamedTuple):
    """One picture's labels and what the model found in it, with the same class ids."""

    xyxy: Floats
    class_ids: Ints
    ignored: Flags
    found: Boxes


@dataclass(frozen=True)
class Matches:
    """The outcome for some classes and sizes. Boxes that fall in ignored regions are left out."""

    ap50: float | None  # 0 to 100; None with no objects
    scores: Floats  # of each box found
    right: Flags
    found_at: Ints  # each box's picture, and its row there
    object_scores: Floats  # of the box that found each object, or -1
    objects_at: Ints

    @staticmethod
    def join(parts: Sequence["Matches"]) -> "Matches":
        """Pool the boxes, and take the mean AP50."""
        ap50s = [part.ap50 for part in parts if part.ap50 is not None]
        arrays = ("scores", "right", "found_at", "object_scores", "objects_at")
        pooled = (np.concatenate([getattr(part, name) for part in parts]) for name in arrays)
        return Matches(float(np.mean(ap50s)) if ap50s else None, *pooled)

    def measure_f1(self, threshold: float) -> float:
        right = self.right[self.scores >= threshold]
        return 200 * int(right.sum()) / max(len(right) + len(self.object_scores), 1)

    def find_best_threshold(self) -> float | None:
        """The middle of the thresholds within a point of the best F1, which is steadier than the peak."""
        if not self.right.any():
            return None
        thresholds = np.arange(np.floor(100 * self.scores.min()), 100) / 100
        f1 = np.array([self.measure_f1(threshold) for threshold in thresholds])
        near_best = thresholds[f1 >= f1.max(initial=0) - 1]
        return float(near_best[len(near_best) // 2]) if len(near_best) else 1.0


def match(cases: Sequence[Case], classes: int) -> dict[str, list[Matches]]:
    """For "all" and for each size, the matches of each class."""
    objects, found = [], []
    for number, case in enumerate(cases):
        for row, (xyxy, class_id, ignored) in enumerate(
            zip(case.xyxy, case.class_ids, case.ignored, strict=True)
        ):
            for each in range(classes) if class_id == ANY_CLASS else [class_id]:
                objects.append(_describe(xyxy, each, number, row) | {"iscrowd": int(ignored)})
        boxes = zip(case.found.xyxy, case.found.class_ids, case.found.scores.tolist(), strict=True)
        found += [
            _describe(xyxy, each, number, row) | {"score": score}
            for row, (xyxy, each, score) in enumerate(boxes)
        ]
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress
        scorer = COCOeval(_index(objects, len(cases), classes), _index(found, len(cases), classes), "bbox")
        scorer.params.iouThrs = np.array([LEAST_IOU])
        scorer.params.maxDets = [sys.maxsize]  # COCO's 100 a picture are too few for a car park
        scorer.evaluate()
        scorer.accumulate()
    shape = (classes, 1 + len(SIZES), len(cases))
    outcomes = np.array(scorer.evalImgs, object).reshape(shape)
    return {
        size: [
            _collect(
                scorer.eval["precision"][0, :, class_id, index, 0], outcomes[class_id, index], objects, found
            )
            for class_id in range(classes)
        ]
        for index, size in enumerate(("all", *SIZES))
    }


def _describe(xyxy: Floats, class_id: int, picture: int, row: int) -> dict[str, Any]:
    x1, y1, x2, y2 = xyxy.tolist()
    bbox, area = [x1, y1, x2 - x1, y2 - y1], (x2 - x1) * (y2 - y1)
    return {
        "image_id": picture,
        "category_id": int(class_id),
        "bbox": bbox,
        "area": area,
        "at": (picture, row),
    }


def _index(annotations: list[dict[str, Any]], pictures: int, classes: int) -> Any:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in range(pictures)],
        "categories": [{"id": number} for number in range(classes)],
        # From 1, since pycocotools takes a match with id 0 for no match.
        "annotations": [annotation | {"id": number} for number, annotation in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco


def _collect(precisions: Floats, outcomes: Any, objects: list[Any], found: list[Any]) -> Matches:
    boxes, wanted = [], []
    for each in filter(None, outcomes):
        for number, partner, ignored in zip(
            each["dtIds"], each["dtMatches"][0], each["dtIgnore"][0], strict=True
        ):
            if not ignored:
                boxes.append((found[number - 1]["score"], partner > 0, *found[number - 1]["at"]))
        for number, partner, ignored in zip(
            each["gtIds"], each["gtMatches"][0], each["gtIgnore"], strict=True
        ):
            if not ignored:
                wanted.append(
                    (found[int(partner) - 1]["score"] if partner else -1, *objects[number - 1]["at"])
                )
    box_rows, object_rows = np.array(boxes, float).reshape(-1, 4), np.array(wanted, float).reshape(-1, 3)
    ap50 = 100 * float(precisions.mean()) if wanted else None
    return Matches(
        ap50,
        box_rows[:, 0],
        box_rows[:, 1] > 0,
        box_rows[:, 2:].astype(int),
        object_rows[:, 0],
        object_rows[:, 1:].astype(int),
    )
