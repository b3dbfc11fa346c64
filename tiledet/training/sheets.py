"""Training inputs that look like tiledet's own: tiles, shrunken frames, cut objects and packed sheets."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from tiledet.boxes import Ints
from tiledet.labels import group_of
from tiledet.training.augment import change_camera, vary_daylight
from tiledet.training.overlays import add_overlay
from tiledet.training.pictures import IGNORE, Picture

GREY = 114  # what the pipeline fills a sheet with
LEAST_SIDE_PX = 3  # a thinner object is lost in the first layers
OBJECT_SHARE = 0.3  # with this much in view, a cut object must be found
BACKGROUND_SHARE = 0.12  # with less than this, it must not: a sleeve is no person
FOCUSED_SHARE = 0.88  # of crops lie round an object; a random one of a big picture would seldom hold any
FALSE_BOX_SHARE = 0.13  # of crops, once there are false boxes enough not to be learned by heart
ENOUGH_FALSE_BOXES = 65
FAR_SHARE = 0.15  # of crops shrink their object toward FAR_PX, as distance and the coarse tiles do
FAR_PX = 12
ENLARGED_SHARE = 0.15  # of crops are made small and then enlarged, as tiledet's closer looks are
ENLARGEMENTS = (1.4, 3.0)

Numbers = NDArray[np.float32]


class Sheet(NamedTuple):
    rgb: NDArray[np.uint8]
    boxes: Numbers  # x1, y1, x2, y2, class
    gaps: Numbers  # x1, y1, x2, y2 and the fields of a Gap
    empty_xyxy: Numbers  # writing, and the crops of pictures that hold nothing


class Sampler:
    def __init__(self, pictures: Sequence[Picture], names: Sequence[str], night: bool) -> None:
        self.pictures, self.night = pictures, night
        self._vehicle_ids = [index for index, name in enumerate(names) if group_of(name) == "vehicle"]
        self.false_boxes = np.zeros((0, 6), np.float32)  # x1, y1, x2, y2, score, index of the picture
        self._totals = np.cumsum([picture.weight * weigh_by_objects(picture) for picture in pictures])

    def make_batch(self, seed: Sequence[int], count: int, size_px: int) -> tuple[torch.Tensor, list[Sheet]]:
        """Some sheets' pixels as one tensor, and the sheets."""
        rng = np.random.default_rng(seed)
        sheets = [self._make_sheet(rng, size_px) for _ in range(count)]
        return torch.from_numpy(np.stack([sheet.rgb for sheet in sheets])), sheets

    def _make_sheet(self, rng: Generator, size_px: int) -> Sheet:
        rgb, boxes, gaps, empty = np.full((size_px, size_px, 3), GREY, np.uint8), [], [], []
        for x, y, width, height in _split_sheet(rng, size_px):
            picture, focus_xyxy = self._choose(rng)
            crop, found, written_xyxy = self._render_crop(rng, picture, focus_xyxy, np.array([width, height]))
            right, bottom = x + crop.shape[1], y + crop.shape[0]
            rgb[y:bottom, x:right] = crop
            boxes.append(found + np.array([x, y, x, y, 0], np.float32))
            gaps += [[x, y, right, bottom, *gap] for gap in picture.gaps]
            empty += (written_xyxy + np.array([x, y, x, y])).tolist()
            if picture.is_empty:
                empty.append([x, y, right, bottom])
        return Sheet(
            rgb,
            np.concatenate(boxes),
            np.array(gaps, np.float32).reshape(-1, 6),
            np.array(empty, np.float32).reshape(-1, 4),
        )

    def _render_crop(
        self, rng: Generator, picture: Picture, focus_xyxy: Numbers | None, cell_wh: Ints
    ) -> tuple[NDArray[np.uint8], Numbers, Numbers]:
        """A crop as some camera would give it, its boxes and those of writing. Enlarging shows the noise."""
        enlargement = rng.uniform(*ENLARGEMENTS) if rng.random() < ENLARGED_SHARE else 1
        is_far = rng.random() < (0.5 if enlargement > 1 else FAR_SHARE)
        crop, boxes = _crop(rng, picture, focus_xyxy, np.ceil(cell_wh / enlargement).astype(int), is_far)
        if self.night:
            crop = change_camera(rng, crop, boxes[np.isin(boxes[:, 4], self._vehicle_ids), :4])
            crop, written_xyxy = add_overlay(rng, crop, boxes[boxes[:, 4] != IGNORE, :4])
        else:
            crop, written_xyxy = vary_daylight(rng, crop), boxes[:0, :4]
        small_wh = np.array(crop.shape[1::-1])
        size_wh = np.minimum(small_wh * enlargement, cell_wh).astype(int)
        scale = np.tile(size_wh / small_wh, 2).astype(np.float32)
        boxes[:, :4] *= scale
        return np.asarray(cv2.resize(crop, size_wh.tolist()), np.uint8), boxes, written_xyxy * scale

    def _choose(self, rng: Generator) -> tuple[Picture, Numbers | None]:
        """A picture, and mostly the box to crop round: an object, or something once taken for one."""
        if rng.random() < FALSE_BOX_SHARE * min(len(self.false_boxes) / ENOUGH_FALSE_BOXES, 1):
            false_box = self.false_boxes[_draw_index(rng, self.false_boxes[:, 4].cumsum())]
            return self.pictures[int(false_box[5])], false_box[:4]
        picture = self.pictures[_draw_index(rng, self._totals)]
        objects = picture.boxes[picture.boxes[:, 4] != IGNORE]
        if len(objects) and rng.random() < FOCUSED_SHARE:
            return picture, objects[rng.integers(len(objects)), :4]
        return picture, None


def weigh_by_objects(picture: Picture) -> float:
    """A crowded picture holds more to learn, though not in proportion."""
    return float(max((picture.boxes[:, 4] != IGNORE).sum(), 0.5) ** 0.55)


def _draw_index(rng: Generator, totals: NDArray[np.floating]) -> int:
    """By the running totals of some weights."""
    return int(np.searchsorted(totals, rng.random() * totals[-1]))


def _split_sheet(rng: Generator, size_px: int) -> list[list[int]]:
    """The x, y, width and height of each crop, from splitting the largest again and again."""
    count = rng.choice([1, 2, 3, 4, 8, 14], p=[0.2, 0.2, 0.2, 0.26, 0.09, 0.05])
    gutter = int(rng.integers(2, 10)) if count > 4 or rng.random() < 0.3 else 0
    cells = [[0, 0, size_px, size_px]]
    while len(cells) < count:
        cell = max(cells, key=lambda cell: cell[2] * cell[3])
        if min(cell[2:]) < 4 * gutter:  # a smaller one would lose a part to the gutter
            break
        axis = int(cell[3] * rng.uniform(0.7, 1.3) > cell[2])
        cut, rest = int(cell[2 + axis] * rng.uniform(0.35, 0.65)), cell.copy()
        cell[2 + axis] = cut
        rest[axis] += cut + gutter
        rest[2 + axis] -= cut + gutter
        cells.append(rest)
    return cells


def _choose_zoom(rng: Generator, object_wh: Numbers, cell_wh: Ints, picture_wh: Ints, is_far: bool) -> float:
    fills = (cell_wh / picture_wh).max() * 0.9
    if is_far:
        return float(max(fills, min(FAR_PX * rng.uniform(1, 2.3) / object_wh.max(), 1)))
    if rng.random() < 0.06:  # a fine tile inside a near object
        return rng.uniform(1.3, 3.0)
    low = max(fills, min(np.clip(14 / object_wh.max(), 0.5, 0.9), 96 / object_wh.max()))
    high = max(low * 1.25, min(1.5, 1.15 * (cell_wh / object_wh).min()))
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _crop(
    rng: Generator, picture: Picture, focus_xyxy: Numbers | None, cell_wh: Ints, is_far: bool
) -> tuple[NDArray[np.uint8], Numbers]:
    """A window on the picture, and the boxes in it. A small picture gives a smaller crop."""
    rgb, boxes, picture_wh = picture.rgb, picture.boxes, np.array(picture.rgb.shape[1::-1])
    if focus_xyxy is None:  # anywhere, at any scale from native tiles to the whole picture
        centre, object_wh = rng.random(2) * picture_wh, np.full(2, rng.choice([24, 300]))
    else:
        centre, object_wh = (focus_xyxy[:2] + focus_xyxy[2:]) / 2, focus_xyxy[2:] - focus_xyxy[:2]
    stretch = np.exp(rng.uniform(-0.12, 0.12) * np.array([1, -1]))
    zoom = _choose_zoom(rng, object_wh, cell_wh, picture_wh, is_far) * stretch
    window_wh = np.clip(cell_wh / zoom, 1, picture_wh).astype(int)
    play = np.maximum((window_wh - object_wh) / 2, window_wh * 0.15)
    corner = centre - window_wh / 2 + rng.uniform(-play, play)
    x, y = corner = np.clip(corner, 0, picture_wh - window_wh).astype(int)
    size_wh = np.clip(np.ceil(window_wh * zoom), 1, cell_wh).astype(int)
    method = cv2.INTER_AREA if zoom.max() < rng.choice([0.4, 1]) else cv2.INTER_LINEAR
    crop = cv2.resize(rgb[y : y + window_wh[1], x : x + window_wh[0]], size_wh, interpolation=method)
    xyxy = (boxes[:, :4] - np.tile(corner, 2)) * np.tile(size_wh / window_wh, 2)
    if rng.random() < 0.5:
        crop, xyxy[:, [0, 2]] = cv2.flip(crop, 1), size_wh[0] - xyxy[:, [2, 0]]
    return np.asarray(crop, np.uint8), _clip_to_view(xyxy, boxes[:, 4], size_wh)


def _clip_to_view(xyxy: Numbers, classes: Numbers, size_wh: Numbers) -> Numbers:
    clipped = xyxy.clip(0, np.tile(size_wh, 2))
    sides = clipped[:, 2:] - clipped[:, :2]
    share = sides.prod(1) / (xyxy[:, 2:] - xyxy[:, :2]).prod(1)
    kept = np.where(classes == IGNORE, share > 0, share >= BACKGROUND_SHARE)
    is_tiny = (sides.min(1) < LEAST_SIDE_PX) | (sides.max(1) < 2 * LEAST_SIDE_PX)
    classes = np.where((share < OBJECT_SHARE) | is_tiny, IGNORE, classes)
    return np.asarray(np.column_stack([clipped, classes])[kept], np.float32)
