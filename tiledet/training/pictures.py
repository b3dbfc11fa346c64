"""The pictures to train on and those to hold out."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledet.datasets import Dataset, LabelledPicture
from tiledet.datasets.dataset import ANY_CLASS
from tiledet.datasets.recordings import choose_held_out, hash_name, tell_of_neighbours
from tiledet.errors import SettingError
from tiledet.evaluation.run import Progress

IGNORE = -1  # the class of a region that is neither object nor background
HOLD_OUT = 0.1  # enough to calibrate on, at little cost to a small data set


class Gap(NamedTuple):
    """A class that may be in a picture with no box."""

    class_id: int
    believed_from: float  # the score from which the model is not contradicted; 0 never contradicts it


class Picture(NamedTuple):
    rgb: NDArray[np.uint8]
    boxes: NDArray[np.float32]  # x1, y1, x2, y2, class
    gaps: tuple[Gap, ...] = ()
    weight: float = 1.0  # how often it is shown, beside others with as many objects
    is_complete: bool = True  # whether a box that is off every label may be mined as false

    @property
    def is_empty(self) -> bool:
        return not ((self.boxes[:, 4] != IGNORE).any() or self.gaps)


def choose_classes(dataset: Dataset, classes: Sequence[str] | None, learn_crowds: bool) -> Dataset:
    """A class takes in every category that has it as name or supercategory. By default, all with objects."""
    names = list(dict.fromkeys(classes or dataset.names))
    by_supercategory = {name: wider for name, wider in dataset.supercategories.items() if wider in names}
    chosen = dataset.regroup(names, by_supercategory | {name: name for name in names})
    if learn_crowds:
        pictures = (replace(each, ignored=each.class_ids == ANY_CLASS) for each in chosen.pictures)
        chosen = replace(chosen, pictures=tuple(pictures))
    present = [name for name, count in zip(names, chosen.count_objects(), strict=True) if count]
    if not present and not classes:
        raise SettingError(f"{dataset.path} has no boxes to learn from. Label some objects first.")
    if classes and (missing := [name for name in names if name not in present]):
        raise SettingError(
            f"{dataset.path} has no boxes of {', '.join(missing)}. Choose others with --classes, from "
            f"{', '.join(dataset.names)}."
        )
    return chosen.regroup(present, {name: name for name in present})


def split_dataset(dataset: Dataset, hold_out: float | None) -> tuple[Dataset, Dataset]:
    """The pictures to train on, and those held out: the data set's own choice, or else whole recordings."""
    if held_out := _find_own_split(dataset, hold_out):
        tell_of_neighbours(dataset.pictures)
    else:
        held_out = choose_held_out(dataset.pictures, _count_held_out(dataset, hold_out))
    return _divide(dataset, held_out)


def split_by_name(dataset: Dataset, hold_out: float | None, trained: int) -> tuple[Dataset, Dataset]:
    """The split of a checkpoint that does not hold out by recording, and has `trained` training pictures.

    Its release knew fewer ways to mark validation pictures, and left those out or took them for any others.
    """
    unmarked = tuple(replace(each, validation=False) for each in dataset.pictures)
    others = tuple(each for each in dataset.pictures if not each.validation)
    splits = []
    for each in (replace(dataset, pictures=pictures) for pictures in (dataset.pictures, unmarked, others)):
        by_hash = sorted(each.pictures, key=hash_name)
        held_out = _find_own_split(each, hold_out) or set(by_hash[: _count_held_out(each, hold_out)])
        splits.append(_divide(each, held_out))
        if len(splits[-1][0].pictures) == trained:
            return splits[-1]
    return splits[0]


def _find_own_split(dataset: Dataset, hold_out: float | None) -> set[LabelledPicture]:
    own = {picture for picture in dataset.pictures if picture.validation}
    return own if hold_out is None and len(own) < len(dataset.pictures) else set()


def _count_held_out(dataset: Dataset, hold_out: float | None) -> int:
    share, total = HOLD_OUT if hold_out is None else hold_out, len(dataset.pictures)
    if not (0 < share < 1 and 0 < round(share * total) < total):
        raise SettingError(
            f"Cannot hold out {share:.0%} of {total} pictures. Give --hold-out a share, such as 0.2, that "
            "leaves a picture on each side."
        )
    return round(share * total)


def _divide(dataset: Dataset, held_out: set[LabelledPicture]) -> tuple[Dataset, Dataset]:
    sides: tuple[list[LabelledPicture], list[LabelledPicture]] = [], []
    for picture in sorted(dataset.pictures, key=hash_name):
        sides[picture in held_out].append(replace(picture, validation=False))
    return replace(dataset, pictures=tuple(sides[0])), replace(dataset, pictures=tuple(sides[1]))


def decode_pictures(dataset: Dataset, folder: Path, progress: Progress | None = None) -> list[Picture]:
    """Decode each picture once, into a nameless file in `folder`, so that they need not all fit in memory."""
    places, boxes = [], []
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            for picture in dataset.pictures:
                image, xyxy = picture.read()
                places.append((file.tell(), image.shape))
                file.write(cv2.cvtColor(image, cv2.COLOR_BGR2RGB).data)
                classes = np.where(picture.ignored, IGNORE, picture.class_ids)
                boxes.append(np.column_stack([xyxy, classes]).astype(np.float32))
                if progress:
                    progress("Reading pictures", len(places), len(dataset.pictures))
            file.flush()
            pixels = np.memmap(file, mode="r")
    except OSError as error:
        raise SettingError(
            f"Cannot keep the decoded pictures in {folder}: {error.strerror}. They take 3 bytes a pixel "
            "while training runs. Put the model on another disk with -o, or shrink the pictures."
        ) from None
    return [
        Picture(np.ndarray(shape, np.uint8, pixels, start), rows)
        for (start, shape), rows in zip(places, boxes, strict=True)
    ]
