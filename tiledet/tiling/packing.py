"""Many small crops on few sheets. The Edge TPU has a batch size of 1, so this is its only batching."""

import bisect
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tiledet.boxes import Flags, Floats, Size, clipped, touching
from tiledet.tiling.sheets import Placement, Sheet

GUTTER_PX = 4  # of grey between crops, so that a model does not join two into one object
MARGIN_PX = 12  # round an object, on the sheet. A model needs some surroundings to tell where it ends
LEAST_CROP_PX = 56  # in less, a model takes the gutters for the object's outline
FILL = 0.85  # how much of a sheet a packing usually manages to use
LEAST_ZOOM = 0.8  # crops shrink this far to save a sheet; further, and the smallest objects are lost
MOST_ZOOM = 1.2  # and grow this far into spare room, which is better spent on optional crops after that
_ZOOM_STEP = 0.88  # at most five tries from the one to the other
_OVERLAP_SHARE = 0.2  # of the parts of a crop that is too large for a sheet, as between tiles
_JOINED_SHARE = 1.1  # of the room of two crops. One is worth a little more, as it cuts nothing between them
_LEAST_SPACE_PX = 24  # no crop fits a narrower space, and keeping it slows the search


class _Space(NamedTuple):
    sheet: int
    left: int
    top: int
    width: int
    height: int


@dataclass(frozen=True, eq=False)
class Crops:
    """Rectangles of the frame that deserve a look."""

    xyxy: Floats
    scales: Floats  # sheet pixels to a frame pixel
    urgencies: Floats
    optional: Flags  # these only take room that is left over
    deferrable: Flags | None = None  # these open no sheet, but others shrink to make room for them

    @property
    def may_wait(self) -> Flags:
        return self.optional if self.deferrable is None else self.optional | self.deferrable


def join_crops(*parts: Crops) -> Crops:
    rows = ((part.xyxy, part.scales, part.urgencies, part.optional, part.may_wait) for part in parts)
    return Crops(*map(np.concatenate, zip(*rows, strict=True)))


class _Crop(NamedTuple):
    """There are few, and each is handled by itself, which plain numbers do faster than arrays."""

    x1: int
    y1: int
    x2: int
    y2: int
    scale: float
    urgency: float

    @property
    def area(self) -> float:
        """On the sheet."""
        return ((self.x2 - self.x1) * self.scale + GUTTER_PX) * ((self.y2 - self.y1) * self.scale + GUTTER_PX)


def pack(crops: Crops, frame_wh: Size, sheet_wh: Size, most_sheets: int) -> list[Sheet]:
    """Place the crops on as few sheets as will do, the most urgent first if not all fit."""
    if most_sheets < 1 or crops.may_wait.all():
        return []
    xyxy = clipped(np.rint(crops.xyxy), np.array([0, 0, *frame_wh])).astype(int)
    needed: list[_Crop] = []
    deferrable: list[_Crop] = []
    extras: list[_Crop] = []
    columns = (xyxy, crops.scales, crops.urgencies, crops.optional, crops.may_wait)
    for (x1, y1, x2, y2), scale, urgency, optional, waits in zip(
        *(each.tolist() for each in columns), strict=True
    ):
        if x1 < x2 and y1 < y2:
            kind = extras if optional else deferrable if waits else needed
            kind.extend(_split(_Crop(x1, y1, x2, y2, scale, urgency), sheet_wh))
    packer, needed = None, _join_overlapping(needed, sheet_wh)
    if deferrable:
        room = min(math.ceil(_count_sheets(needed, sheet_wh) * LEAST_ZOOM**2), most_sheets)
        packer = _pack_tightly(_join_overlapping(needed + deferrable, sheet_wh), sheet_wh, room)
    if packer is None:
        packer = _pack_tightly(needed, sheet_wh, most_sheets, 1 if deferrable else MOST_ZOOM)
        packer = packer or _Packer(sheet_wh).place(_sort_by_urgency(needed), LEAST_ZOOM, most_sheets)
        packer.place(_sort_by_urgency(deferrable), 1, len(packer.sheets))
    packer.place(_sort_by_urgency(extras), 1, len(packer.sheets))
    return [tuple(sheet) for sheet in packer.sheets]


def _count_sheets(crops: list[_Crop], sheet_wh: Size) -> float:
    """That these usually fill, at their own scales."""
    return sum(crop.area for crop in crops) / (FILL * sheet_wh[0] * sheet_wh[1])


def _pack_tightly(
    crops: list[_Crop], sheet_wh: Size, most_sheets: int, most_zoom: float = MOST_ZOOM
) -> "_Packer | None":
    """All of them, as large as the fewest sheets allow. None if they do not fit."""
    need = _count_sheets(crops, sheet_wh)
    fewest = math.ceil(need * LEAST_ZOOM**2)
    if not 0 < fewest <= most_sheets:
        return None
    tall_first = sorted(crops, key=lambda crop: (crop.y1 - crop.y2) * crop.scale)
    zoom = min(math.sqrt(fewest / need), most_zoom)
    while True:
        packer = _Packer(sheet_wh).place(tall_first, zoom, len(crops))
        if len(packer.sheets) <= fewest or zoom <= LEAST_ZOOM:
            return packer if len(packer.sheets) <= most_sheets else None
        zoom = max(zoom * _ZOOM_STEP, LEAST_ZOOM)


def _sort_by_urgency(crops: list[_Crop]) -> list[_Crop]:
    return sorted(crops, key=lambda crop: -crop.urgency)


def _split(crop: _Crop, sheet_wh: Size) -> list[_Crop]:
    """Overlapping parts, if it is too large for a sheet."""

    def spans(first: int, last: int, room_px: float) -> list[tuple[int, int]]:
        if (last - first) * LEAST_ZOOM <= room_px:
            return [(first, last)]
        side = math.ceil(room_px)
        steps = max(math.ceil((last - first - side) / (side * (1 - _OVERLAP_SHARE))), 1)
        starts = (first + (last - first - side) * step // steps for step in range(steps + 1))
        return [(start, start + side) for start in starts]

    across = spans(crop.x1, crop.x2, sheet_wh[0] / crop.scale)
    down = spans(crop.y1, crop.y2, sheet_wh[1] / crop.scale)
    return [_Crop(x1, y1, x2, y2, crop.scale, crop.urgency) for y1, y2 in down for x1, x2 in across]


def _join_overlapping(crops: list[_Crop], sheet_wh: Size) -> list[_Crop]:
    """Join overlapping crops where one costs no more room than two."""
    crops, owners = list(crops), list(range(len(crops)))
    xyxy = np.array(crops).reshape(-1, 6)[:, :4]
    first, second = touching(xyxy, xyxy)
    for a, b in zip(first[first < second].tolist(), second[first < second].tolist(), strict=True):
        while owners[a] != a:
            a = owners[a]
        while owners[b] != b:
            b = owners[b]
        if a != b and (both := _join(crops[a], crops[b], sheet_wh)):
            crops[a], owners[b] = both, a
    return [crop for index, crop in enumerate(crops) if owners[index] == index]


def _join(a: _Crop, b: _Crop, sheet_wh: Size) -> _Crop | None:
    x1, y1, x2, y2 = min(a.x1, b.x1), min(a.y1, b.y1), max(a.x2, b.x2), max(a.y2, b.y2)
    both = _Crop(x1, y1, x2, y2, max(a.scale, b.scale), max(a.urgency, b.urgency))
    fits = (x2 - x1) * both.scale <= sheet_wh[0] and (y2 - y1) * both.scale <= sheet_wh[1]
    return both if fits and both.area <= _JOINED_SHARE * (a.area + b.area) else None


class _Packer:
    """Guillotine packing: each crop takes the smallest free space that holds it."""

    def __init__(self, sheet_wh: Size) -> None:
        self.sheets: list[list[Placement]] = []
        self._sheet_wh = sheet_wh
        self._spaces: list[_Space] = []  # smallest first

    def place(self, crops: list[_Crop], zoom: float, most_sheets: int) -> "_Packer":
        full_width, full_height = self._sheet_wh
        for x1, y1, x2, y2, scale, _ in crops:
            scale = min(scale * zoom, full_width / (x2 - x1), full_height / (y2 - y1))
            width, height = max(round((x2 - x1) * scale), 1), max(round((y2 - y1) * scale), 1)
            space = next((s for s in self._spaces if s.width >= width and s.height >= height), None)
            if space:
                self._spaces.remove(space)
            elif len(self.sheets) < most_sheets:
                space = _Space(len(self.sheets), 0, 0, full_width, full_height)
                self.sheets.append([])
            else:
                continue
            on_sheet = (space.left, space.top, space.left + width, space.top + height)
            self.sheets[space.sheet].append(Placement((x1, y1, x2, y2), on_sheet))
            for piece in _split_space(space, width, height):
                bisect.insort(self._spaces, piece, key=lambda s: s.width * s.height)
        return self


def _split_space(space: _Space, width: int, height: int) -> list[_Space]:
    """What remains of a space, cut so as to keep the larger piece as large as it can be."""
    number, left, top, full_width, full_height = space
    right, below = full_width - width - GUTTER_PX, full_height - height - GUTTER_PX
    across = full_width * below >= right * full_height
    pieces = (
        _Space(number, left + width + GUTTER_PX, top, right, height if across else full_height),
        _Space(number, left, top + height + GUTTER_PX, full_width if across else width, below),
    )
    return [piece for piece in pieces if min(piece.width, piece.height) >= _LEAST_SPACE_PX]
