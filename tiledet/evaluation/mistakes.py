"""Draw the pictures on which the model did worst."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from tiledet.boxes import Floats, Ints
from tiledet.datasets import Dataset
from tiledet.evaluation.matching import Case, Matches
from tiledet.frames import Image
from tiledet.sources.pictures.images import write_image

MOST_PICTURES = 10  # enough to show a pattern, and few enough to look through
RIGHT, FALSE, MISSED, IGNORED = (80, 255, 80), (70, 70, 255), (0, 230, 255), (170, 170, 170)  # BGR
_FONT = cv2.FONT_HERSHEY_SIMPLEX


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
        hits, wrong = (case.found[_select_rows(each, number)] for each in (right, false))
        lost = _select_rows(missed, number)
        canvas = picture.read()[0]
        unit = max(round(max(canvas.shape) / 1600), 1)  # a big picture is seen shrunk, so its lines grow
        _draw_boxes(canvas, case.xyxy[case.ignored], IGNORED, unit)
        _draw_boxes(canvas, hits.xyxy, RIGHT, unit)
        _draw_boxes(
            canvas, case.xyxy[lost], MISSED, unit, [dataset.names[each] for each in case.class_ids[lost]]
        )
        captions = [
            f"{dataset.names[each]} {score:.2f}"
            for each, score in zip(wrong.class_ids, wrong.scores, strict=True)
        ]
        _draw_boxes(canvas, wrong.xyxy, FALSE, unit, captions)
        legend = {f"{len(hits)} right": RIGHT, f"{len(wrong)} false": FALSE, f"{len(lost)} missed": MISSED}
        paths.append(folder / f"{rank:02}-{picture.path.stem}.jpg")
        write_image(
            paths[-1],
            _add_legend(canvas, legend | ({"ignored": IGNORED} if case.ignored.any() else {}), unit),
        )
    return tuple(paths)


def _select_rows(places: Ints, picture: int) -> Ints:
    return places[places[:, 0] == picture, 1]


def _draw_boxes(
    canvas: Image, xyxy: Floats, colour: tuple[int, int, int], unit: int, captions: Sequence[str] = ()
) -> None:
    for index, (x1, y1, x2, y2) in enumerate(xyxy.round().astype(int).tolist()):
        cv2.rectangle(canvas, (x1 - unit, y1 - unit), (x2 + unit, y2 + unit), colour, unit)
        if captions and x2 - x1 >= 30 * unit:  # on smaller boxes the words would hide the neighbours
            corner = (max(x1, 0) + 2 * unit, max(y1 - 4 * unit, 12 * unit))
            (width, height), depth = cv2.getTextSize(captions[index], _FONT, 0.42 * unit, unit)
            cv2.rectangle(canvas, (corner[0], corner[1] - height, width, height + depth), (0, 0, 0), -1)
            cv2.putText(canvas, captions[index], corner, _FONT, 0.42 * unit, colour, unit, cv2.LINE_AA)


def _add_legend(canvas: Image, legend: dict[str, tuple[int, int, int]], unit: int) -> Image:
    band, left = np.zeros((24 * unit, canvas.shape[1], 3), np.uint8), 6 * unit
    for text, colour in legend.items():
        cv2.putText(band, text, (left, 17 * unit), _FONT, 0.5 * unit, colour, unit, cv2.LINE_AA)
        left += cv2.getTextSize(text, _FONT, 0.5 * unit, unit)[0][0] + 16 * unit
    return np.concatenate([band, canvas])
