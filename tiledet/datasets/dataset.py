"""A data set in memory, whatever its format on disk."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tiledet.boxes import Flags, Floats, Ints
from tiledet.errors import SettingError
from tiledet.frames import Image
from tiledet.sources.pictures.images import read_image

ANY_CLASS = -1  # of a region that is ignored for every class
ASPECT_TOLERANCE = 0.02  # a picture that was scaled after labelling changes its shape only by rounding
SHARES = (1, 1)  # the `size_wh` of labels that are given as shares of the picture


class Label(NamedTuple):
    xyxy: Sequence[float]
    class_id: int
    ignored: bool = False  # neither required nor wrong: COCO's `iscrowd`, VOC's `difficult`


@dataclass(frozen=True, eq=False)
class LabelledPicture:
    name: str  # as the labels give it
    path: Path
    size_wh: tuple[float, float] | None  # the size that `xyxy` refers to, where the labels say
    xyxy: Floats
    class_ids: Ints
    ignored: Flags
    validation: bool = False  # whether the data set itself keeps it from training
    empty_boxes: int = 0  # left out, as they have no area

    @classmethod
    def of(
        cls, name: str, path: Path, size_wh: tuple[float, float] | None, labels: Iterable[Label]
    ) -> "LabelledPicture":
        """A box dragged leftward or upward is put right, and a stray click, with no area, is left out."""
        rows = np.array([[*xyxy, *rest] for xyxy, *rest in labels], float).reshape(-1, 6)
        xyxy = np.sort(rows[:, :4].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        kept = (xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)
        class_ids, ignored = rows[kept, 4].astype(int), rows[kept, 5] > 0
        return cls(name, path, size_wh, xyxy[kept], class_ids, ignored, empty_boxes=int((~kept).sum()))

    def read(self) -> tuple[Image, Floats]:
        """The upright BGR picture, and the boxes in its pixels."""
        image = read_image(self.path)
        height, width = image.shape[:2]
        labelled_wh = self.size_wh or (width, height)
        scale_xy = np.divide((width, height), labelled_wh)
        if self.size_wh != SHARES and abs(scale_xy[0] / scale_xy[1] - 1) > ASPECT_TOLERANCE:
            raise SettingError(
                f"{self.path} is {width} x {height} when upright, but it was labelled as "
                f"{labelled_wh[0]:g} x {labelled_wh[1]:g}. Give the picture that was labelled, or, if the "
                "labelling tool did not turn it upright, remove its EXIF orientation."
            )
        if self.size_wh is None and (self.xyxy[:, :2] >= (width, height)).any():
            raise SettingError(
                f"{self.path} is {width} x {height}, and a box of its labels lies outside that. Give the "
                "picture that was labelled, or add the size at which it was labelled."
            )
        return image, self.xyxy * np.tile(scale_xy, 2)


@dataclass(frozen=True, eq=False)
class Dataset:
    path: Path
    names: tuple[str, ...]  # by class id
    pictures: tuple[LabelledPicture, ...]
    supercategories: Mapping[str, str] = field(default_factory=dict)  # by name
    stray_labels: tuple[Path, ...] = ()  # label files that match no picture

    def count_objects(self) -> Ints:
        """Of each class, less the ignored ones."""
        required = [picture.class_ids[~picture.ignored] for picture in self.pictures]
        return np.bincount(np.concatenate(required), minlength=len(self.names))

    def regroup(self, names: Sequence[str], new_name_of: Mapping[str, str]) -> "Dataset":
        """With the classes `names`. Other objects become background; other ignored regions stay ignored."""
        index_of = {name: index for index, name in enumerate(names)}
        new_ids = np.array(
            [*(index_of.get(new_name_of.get(name, ""), ANY_CLASS) for name in self.names), ANY_CLASS]
        )

        def convert(picture: LabelledPicture) -> LabelledPicture:
            class_ids = new_ids[picture.class_ids]
            kept = (class_ids != ANY_CLASS) | picture.ignored
            return replace(
                picture, xyxy=picture.xyxy[kept], class_ids=class_ids[kept], ignored=picture.ignored[kept]
            )

        return replace(
            self, names=tuple(names), pictures=tuple(map(convert, self.pictures)), supercategories={}
        )


def enclose_turned(xyxy: Sequence[float], degrees: float) -> Sequence[float]:
    """The upright box round one that is turned about its centre, as CVAT's `rotation` says."""
    if not degrees:
        return xyxy
    (x1, y1, x2, y2), angle = xyxy, math.radians(degrees)
    cos, sin, width, height = abs(math.cos(angle)), abs(math.sin(angle)), abs(x2 - x1), abs(y2 - y1)
    across, down = width * cos + height * sin, width * sin + height * cos
    return (x1 + x2 - across) / 2, (y1 + y2 - down) / 2, (x1 + x2 + across) / 2, (y1 + y2 + down) / 2


def require_upright(find: Callable[[str], Any]) -> None:
    """Other tools' angles come in any unit, and turn a box about any point. `find` gives a field's value."""
    for key in ("rotation", "angle"):
        if parse_number(find(key) or 0):
            raise ValueError(
                f"its `{key}` turns a box in a way that tiledet does not know. Export upright boxes"
            )


def parse_number(value: Any) -> float:
    """A number or its text. Tools that follow the locale write a decimal comma."""
    try:
        number = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{value!r} is not a number")
    return number


def parse_size(width: Any, height: Any) -> tuple[float, float] | None:
    """None where the labels leave the size out, or give it as 0 as LabelImg sometimes does."""
    size_wh = parse_number(width or 0), parse_number(height or 0)
    return size_wh if min(size_wh) > 0 else None


def parse_flag(value: Any) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")
