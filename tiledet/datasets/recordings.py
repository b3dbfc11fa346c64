"""Which pictures of a data set are frames of one recording. Names suggest it, and the pixels must agree."""

import logging
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from tiledet.boxes import Floats
from tiledet.datasets.dataset import LabelledPicture

_THUMBNAIL_PX = 24  # coarse enough to see the scene, and not who is in it
_BLUR_PX = 4  # what is smoother than this, such as sky over ground, most pictures share
# Of 500,000 pairs of unrelated photographs, 0.7% correlated above the first, and none above the second.
_NEIGHBOURS_ALIKE, _ANY_ALIKE = 0.3, 0.8
_FLAT = 8  # grey levels, within which JPEG keeps a bar of one colour
_BLOCK = 512  # pictures that are compared with all others at once

_EXPORTED = re.compile(r"(_(jpe?g|png))?\.rf\.[0-9a-f]+$|^[0-9a-f]{8}-")  # by Roboflow and Label Studio
_NUMBERED = re.compile(r"(.*?)(\d+)\D*")
_VIDEO_WORD = re.compile(r"(?<![a-z])(frames?|videos?|clips?|mp4|mov|avi|mkv)(?![a-z])")

log = logging.getLogger(__name__)


def hash_name(picture: LabelledPicture) -> int:
    """An order that depends on neither a seed nor the order in the label file."""
    return zlib.crc32(picture.name.encode(errors="replace"))


def choose_held_out(pictures: Sequence[LabelledPicture], count: int) -> set[LabelledPicture]:
    """About `count` pictures, in whole recordings. Every class keeps some of its objects for training."""
    groups = sorted(group_by_recording(pictures), key=lambda group: min(map(hash_name, group)))
    held: list[LabelledPicture] = []
    left = _count_classes(pictures)

    def take(group: list[LabelledPicture], most: float) -> None:
        if len(held) + len(group) <= most and all(
            left[each] > n for each, n in _count_classes(group).items()
        ):
            held.extend(group)
            left.subtract(_count_classes(group))

    for group in groups:
        if len(held) < count:
            take(group, min(1.5 * count, len(pictures) - 1))
    for group in sorted(groups, key=len):  # all are long: the shortest, even if it is half of the pictures
        if 2 * len(held) < count and group[0] not in held:
            take(group, max(1.5 * count, len(held) + (len(pictures) + 1) // 2))
    if 2 * len(held) >= count and len(held) < len(pictures):
        return set(held)
    longest = max(groups, key=len)
    if len(longest) == 1:  # each has a class of its own
        return set(sorted(pictures, key=hash_name)[:count])
    log.warning(
        "No whole recording can be spared, so the end of that of %s is held out. The figures will flatter "
        "the model: judge it on another recording.",
        longest[0].path,
    )
    return set(longest[-min(count, len(longest) - 1) :])


def tell_of_neighbours(pictures: Sequence[LabelledPicture]) -> None:
    """A data set's own split is obeyed, but labelling tools deal a video's frames out at random."""
    mixed = [group for group in group_by_recording(pictures) if not all(each.validation for each in group)]
    if shared := [each for group in mixed for each in group if each.validation]:
        log.warning(
            "Held-out pictures that seem to share a recording with training pictures: %d, such as %s. They "
            "flatter the figures. With --hold-out 0.1, whole recordings are held out instead.",
            len(shared),
            shared[0].path,
        )


def _count_classes(pictures: Sequence[LabelledPicture]) -> Counter[int]:
    return Counter(class_id for each in pictures for class_id in each.class_ids[~each.ignored].tolist())


def group_by_recording(pictures: Sequence[LabelledPicture]) -> list[list[LabelledPicture]]:
    """Each group is in the order of its names. A photograph is a group of its own.

    Names that differ in their last number are a series, like a video's frames or a camera's photographs.
    """
    pictures = sorted(pictures, key=_read_name)
    thumbnails = np.array([_make_thumbnail(picture) for picture in pictures])
    group_of = np.arange(len(pictures))

    def join(members: Sequence[int] | np.ndarray) -> None:
        if len(groups := np.unique(group_of[members])) > 1:
            group_of[np.isin(group_of, groups)] = groups[0]

    follows = np.append(False, (thumbnails[1:] * thumbnails[:-1]).sum(axis=1) > _NEIGHBOURS_ALIKE)
    series = defaultdict(list)
    for index, picture in enumerate(pictures):
        series[_read_name(picture)[:2]].append(index)
    for (folder, prefix), members in series.items():
        # Most frames of a video look like the one before, though a quick pan may part some.
        if _VIDEO_WORD.search(prefix or Path(folder).name) or 2 * follows[members[1:]].sum() >= len(members):
            join(members)
        for index in members:
            if follows[index] and (index != members[0] or len(members) == 1):  # as where a name is a date
                join([index - 1, index])
    for start in range(0, len(pictures), _BLOCK):
        for row in thumbnails[start : start + _BLOCK] @ thumbnails.T > _ANY_ALIKE:
            join(np.flatnonzero(row))
    groups = defaultdict(list)
    for group, picture in zip(group_of.tolist(), pictures, strict=True):
        groups[group].append(picture)
    return list(groups.values())


def _read_name(picture: LabelledPicture) -> tuple[str, str, int, str]:
    """Its folder, and its name before the last number; that number; and the name, to settle ties."""
    stem = _EXPORTED.sub("", picture.path.stem.lower())
    numbered = _NUMBERED.fullmatch(stem)
    prefix, number = (numbered[1], int(numbered[2])) if numbered else (stem, 0)
    return picture.path.parent.as_posix().lower(), prefix, number, picture.name


def _make_thumbnail(picture: LabelledPicture) -> Floats:
    """Its detail, of length 1, so that the product of two is their correlation."""
    grey = cv2.cvtColor(picture.read()[0], cv2.COLOR_BGR2GRAY)
    rows, columns = (np.ptp(grey, axis=axis) > _FLAT for axis in (1, 0))
    if rows.any() and columns.any():
        grey = grey[rows][:, columns]  # the bars of a letterbox would make all pictures alike
    small = cv2.resize(grey, (_THUMBNAIL_PX, _THUMBNAIL_PX), interpolation=cv2.INTER_AREA).astype(np.float32)
    detail = (small - cv2.GaussianBlur(small, (0, 0), _BLUR_PX)).ravel()
    return np.asarray(detail / max(float(np.linalg.norm(detail)), 1e-3), np.float32)
