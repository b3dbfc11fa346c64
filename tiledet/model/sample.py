"""A real picture for trying an engine on, and how well two engines agree on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Boxes, Size, iou
from tiledet.model.loading import Model

SAMPLE = Path(__file__).with_name("sample.jpg")  # people, cars and bison from docs/sample.jpg

# What one engine or file is sure of, the other must see faintly. Rounding moves scores by far less.
SURE, FAINT = 0.4, 0.15
SAME_IOU = 0.5  # the overlap at which AP50 takes two boxes for one object
_MOST_BOXES = 300  # of each engine, so that a broken one cannot make the comparison slow
# Rounding alone, over a dozen YOLO exports, lost no box, moved scores by up to 0.07 and outputs by up to 0.2.
# Overflowing kernels lost 7% of the built-in model's boxes and moved its outputs by 0.95.
_LEAST_SHARE, _MOST_SCORE_SHIFT, _MOST_ERROR = 0.97, 0.1, 0.35


@dataclass(frozen=True)
class Agreement:
    boxes: int  # that either engine is sure of, before duplicates are removed
    matched: int  # those of them that the other sees too
    score_shift: float  # the mean difference in their scores
    error: float | None  # of the worst output: the root mean square difference, as a share of its spread

    @property
    def good(self) -> bool:
        same_boxes = self.matched >= _LEAST_SHARE * self.boxes and self.score_shift <= _MOST_SCORE_SHIFT
        return same_boxes and (self.error or 0) <= _MOST_ERROR

    def __str__(self) -> str:
        boxes = f"{self.matched} of {self.boxes} confident boxes agree"
        scores = f", their scores differ by {self.score_shift:.3f}" if self.matched else ""
        outputs = "" if self.error is None else f", the outputs differ by {self.error:.0%} of their spread"
        return boxes + scores + outputs


def read_sample(size_wh: Size) -> Any:
    picture: Any = cv2.imdecode(np.fromfile(SAMPLE, np.uint8), cv2.IMREAD_COLOR)
    return cv2.resize(picture, size_wh, interpolation=cv2.INTER_AREA)


def encode_sample(model: Model) -> NDArray[Any]:
    return model.encode(read_sample(model.size_wh))


def compare_outputs(
    model: Model, outputs: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]], on: Model | None = None
) -> Agreement:
    """`expected` is the reference engine's answer to the same picture, with `on` if that is another file."""
    reference = on or model
    found, wanted = model.decode(outputs, FAINT), reference.decode(expected, FAINT)
    scores = np.concatenate([_pair_scores(found, wanted), _pair_scores(wanted, found)])
    matched = scores[scores[:, 1] > 0]
    shift = float(np.abs(matched[:, 0] - matched[:, 1]).mean()) if len(matched) else 0.0
    # Lists of boxes come in any order, and another file may order its outputs differently.
    comparable = reference is model and model.head.kind not in ("ssd", "end-to-end")
    error = max(map(_measure_error, outputs, expected)) if comparable else None
    return Agreement(len(scores), len(matched), shift, error)


def _pair_scores(mine: Boxes, theirs: Boxes) -> NDArray[Any]:
    """For each sure box of `mine`: the best score of that object in `mine`, and in `theirs` or else 0."""
    best_first = mine[np.argsort(-mine.scores)[:_MOST_BOXES]]
    sure = best_first[best_first.scores >= SURE]

    def best(among: Boxes) -> NDArray[Any]:
        same = iou(sure.xyxy[:, None], among.xyxy) >= SAME_IOU
        return (among.scores * (same & (sure.class_ids[:, None] == among.class_ids))).max(1, initial=0)

    return np.stack([best(mine), best(theirs)], axis=1)


def _measure_error(output: NDArray[Any], expected: NDArray[Any]) -> float:
    difference = output.astype(np.float32) - expected
    return float(np.nan_to_num(np.sqrt(np.mean(difference**2)) / max(expected.std(), 1e-6), nan=np.inf))
