"""The result of an evaluation."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tiledet.evaluation.matching import Matches


@dataclass(frozen=True, kw_only=True)
class Figures:
    """Shares run from 0 to 100, and are None where there is nothing to measure."""

    ap50: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    objects: int
    missed: int
    false_boxes: int
    best_threshold: float | None
    best_f1: float | None


@dataclass(frozen=True, kw_only=True)
class Evaluation(Figures):
    """The figures of all classes together: `ap50` is the mean over the classes, and the rest pool them."""

    pictures: int
    counted_from: float | None  # the least score that precision and recall count; None with a given threshold
    inferences_per_picture: float
    classes: Mapping[str, Figures]
    sizes: Mapping[str, Figures]
    unmatched_classes: tuple[str, ...]  # in the labels but not in the model, and so not scored
    whole_frame: Figures | None = None  # of one inference a picture, with no tiles
    mistake_pictures: tuple[Path, ...] = ()
    unreadable_pictures: tuple[Path, ...] = ()  # left out of every figure, with their labels
    unmatched_labels: tuple[Path, ...] = ()  # label files that match no picture

    def to_dict(self) -> dict[str, Any]:
        """The content of `--json`."""
        lists = ("unmatched_classes", "mistake_pictures", "unreadable_pictures", "unmatched_labels")
        return asdict(self) | {name: list(map(str, getattr(self, name))) for name in lists}


def measure(matches: Matches, threshold: float) -> Figures:
    """AP50 and the best threshold come from every box, and the rest from those that reach `threshold`."""
    right = matches.right[matches.scores >= threshold]
    hits, objects, best = int(right.sum()), len(matches.object_scores), matches.find_best_threshold()
    return Figures(
        ap50=None if matches.ap50 is None else round(matches.ap50, 1),
        precision=round(100 * hits / len(right), 1) if len(right) else None,
        recall=round(100 * hits / objects, 1) if objects else None,
        f1=round(matches.measure_f1(threshold), 1) if objects else None,
        objects=objects,
        missed=objects - hits,
        false_boxes=len(right) - hits,
        best_threshold=best,
        best_f1=None if best is None else round(matches.measure_f1(best), 1),
    )
