"""The pictures to train on and those to hold out."""

import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tiledet.datasets import Dataset
from tiledet.datasets.dataset import ANY_CLASS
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

    @property
    def is_empty(self) -> bool:
        return not (len(self.boxes) or self.gaps)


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
    """The pictures to train on, and those held out: by default the data set's own validation pictures."""
    # Ordered by a hash of the name, so that the split depends on neither the seed nor the file's order.
    pictures = sorted(dataset.pictures, key=lambda picture: zlib.crc32(picture.name.encode(errors="replace")))
    count = sum(picture.validation for picture in pictures)
    if hold_out is None and 0 < count < len(pictures):
        pictures.sort(key=lambda picture: not picture.validation)
    else:
        share = HOLD_OUT if hold_out is None else hold_out
        count = round(share * len(pictures)) if 0 < share < 1 else 0
        if not 0 < count < len(pictures):
            raise SettingError(
                f"Cannot hold out {share:.0%} of {len(pictures)} pictures. Give --hold-out a share, such as "
                "0.2, that leaves a picture on each side."
            )
    pictures = [replace(picture, validation=False) for picture in pictures]
    training, held_out = tuple(pictures[count:]), tuple(pictures[:count])
    return replace(dataset, pictures=training), replace(dataset, pictures=held_out)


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
