"""Draw the pictures on which the model did worst."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tiledet.boxes import Ints
from tiledet.datasets import Dataset
from tiledet.drawing import Row, draw_detections
from tiledet.evaluation.matching import Case, Matches
from tiledet.sources.pictures.images import write_image

MOST_PICTURES = 10  # enough to show a pattern, and few enough to look through
_COLOURS = {"false": 5, "missed": 4, "right": 0, "ignored": 12}  # of the palette: red, yellow, green, grey


def draw_worst(
    folder: Path, dataset: Dataset, cases: Sequence[Case], matches: Matches, threshold: float
) -> tuple[Path, ...]:
    """Write the pictures with the most false boxes and missed objects, worst first."""
    reported = matches.scores >= threshold
    right, false = matches.found_at[reported & matches.right], matches.found_at[reported & ~matches.right]
    missed = matches.objects_at[matches.object_scores < threshold]
    counts = np.bincount(np.concatenate([false[:, 0], missed[:, 0]]), minlength=len(cases))
    worst = [number for number in np.argsort(-counts, kind="stable")[:MOST_PICTURES] if counts[number]]
    paths = []
    for rank, number in enumerate(worst, 1):
        picture, case = dataset.pictures[number], cases[number]
        rows: list[Row] = []
        for verdict, places in (("false", false), ("missed", missed), ("right", right)):
            boxes = case if verdict == "missed" else case.found
            for row in _select_rows(places, number):
                label = f"{verdict} {dataset.names[boxes.class_ids[row]]}"
                score = case.found.scores[row] if verdict == "false" else None
                rows.append((label, _COLOURS[verdict], score, boxes.xyxy[row], None, 0))
        rows += [("ignored", _COLOURS["ignored"], None, box, None, 0) for box in case.xyxy[case.ignored]]
        paths.append(folder / f"{rank:02}-{picture.path.stem}.jpg")
        write_image(paths[-1], draw_detections(picture.read()[0], rows))
    return tuple(paths)


def _select_rows(places: Ints, picture: int) -> Ints:
    return places[places[:, 0] == picture, 1]
