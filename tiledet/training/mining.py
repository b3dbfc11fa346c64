"""Hard negatives: find what the model takes for an object where there is none."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import iou
from tiledet.detector import Detector
from tiledet.result import Result
from tiledet.training.pictures import Picture

LEAST_SCORE = 0.15  # half the default threshold: boxes this near it cross it on some frame of a video
INFERENCES_PER_ROUND = 250  # about a twentieth of the work of the steps between two rounds
MOST_PER_PICTURE = 6  # or a few busy pictures would crowd out the rest
MOST_OBJECTS = 2  # in a busier picture, a box with no label is often an object that the labeller missed
EMPTY_PREFERENCE = 5  # empty pictures are searched this much more often, as every box in them is false


def mine_false_boxes(
    detector: Detector,
    pictures: Sequence[Picture],
    known: NDArray[np.float32],
    rng: np.random.Generator,
    inferences: int = INFERENCES_PER_ROUND,
) -> NDArray[np.float32]:
    """`known`, with the false boxes of some pictures found afresh, through tiledet's own tiling.

    Rows are x1, y1, x2, y2, score and the picture's index.
    """
    quiet = [
        index for index, each in enumerate(pictures) if each.is_complete and len(each.boxes) <= MOST_OBJECTS
    ]
    if not quiet:
        return known
    weights = np.array(
        [pictures[i].weight * (EMPTY_PREFERENCE if pictures[i].is_empty else 1) for i in quiet]
    )
    for index in rng.choice(quiet, len(quiet), replace=False, p=weights / weights.sum()):
        found = detector.detect(pictures[index].rgb, color="rgb")
        rows = np.column_stack([found.xyxy, found.scores, np.full(len(found), index)])
        rows = rows[find_false(found, pictures[index])][:MOST_PER_PICTURE]
        known = np.concatenate([known[known[:, 5] != index], rows], dtype=np.float32)
        if (inferences := inferences - found.inferences) <= 0:
            break
    return known


def find_false(found: Result, picture: Picture) -> NDArray[np.bool_]:
    """Which boxes are surely false: off every label, of a class the picture lacks, and in no gap."""
    is_on_label = iou(found.xyxy[:, None], picture.boxes[:, :4]).any(axis=1)
    false = ~is_on_label & ~np.isin(found.class_ids, picture.boxes[:, 4])
    for gap in picture.gaps:
        false &= (found.class_ids != gap.class_id) | (found.scores < gap.believed_from)
    return np.asarray(false)
