"""Which tiles cover a frame: the whole frame, the finest tiles, and steps between them."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tiledet.boxes import Size
from tiledet.errors import SettingError
from tiledet.tiling.sheets import Sheet, letterboxed

TileSizes = str | int | Sequence[int | tuple[int, int]]

log = logging.getLogger(__name__)

MAX_TILES = 10_000
MIN_TILE_PX = 16
OVERLAP_SHARE = 0.1
FINDABLE_PX = 16  # an object this large on the sheet is within a small model's reach
MAX_ZOOM = 2.0  # enlarging further adds cost and no detail
LEVEL_RATIO = 3.0  # the widest step in scale that leaves every object whole and large enough in some level
_WORTH_TILING = 1.2  # tiles that are hardly finer than the whole frame show nothing new
_FINEST_STRETCH, _MIDDLE_STRETCH = 1.1, 1.4
_WORTH_STRETCHING = 3  # tiles saved
_MOST_TIGHTENING = 1.2


@dataclass(frozen=True)
class Tiling:
    """What the user asked of the plan. None leaves a choice to the planner."""

    tiles_wh: tuple[Size, ...] | None = None
    overlap_px: int | None = None
    overlap_share: float = OVERLAP_SHARE
    min_object_px: float | None = None

    @staticmethod
    def parse(tile: TileSizes | None, overlap: str | float | None, min_object: float | None) -> "Tiling":
        if min_object is not None and not (isinstance(min_object, int | float) and 0 < min_object < math.inf):
            raise SettingError(f"The smallest object must be a number of pixels above 0, not {min_object!r}.")
        if min_object is not None and tile is not None:
            raise SettingError(
                "Give the tile sizes or the smallest object, not both: each decides the tiles."
            )
        if min_object is not None and min_object < FINDABLE_PX / MAX_ZOOM:
            log.warning(
                "An object of %g px has too few pixels to recognise, so the tiles are planned for %g px. "
                "Use a higher resolution or a longer lens.",
                min_object,
                FINDABLE_PX / MAX_ZOOM,
            )
        return Tiling(None if tile is None else _parse_tiles(tile), *_parse_overlap(overlap), min_object)


@dataclass(frozen=True)
class Level:
    tile_wh: Size
    scale: float  # sheet pixels to a frame pixel
    sheets: tuple[Sheet, ...]


@dataclass(frozen=True)
class Plan:
    frame_wh: Size
    sheet_wh: Size
    levels: tuple[Level, ...]  # the whole frame first, the finest tiles last

    @cached_property
    def sheets(self) -> tuple[Sheet, ...]:
        return tuple(sheet for level in self.levels for sheet in level.sheets)

    @property
    def smallest_object_px(self) -> float:
        """About the smallest object that these tiles find."""
        return FINDABLE_PX / min(self.levels[-1].scale, MAX_ZOOM)


@lru_cache(maxsize=32)
def plan_tiles(frame_wh: Size, sheet_wh: Size, tiling: Tiling) -> Plan:
    whole_scale = _fit(frame_wh, sheet_wh)
    levels = [Level(frame_wh, whole_scale, (letterboxed((0, 0, *frame_wh), whole_scale, sheet_wh),))]
    tiles_wh = _planned_sizes(frame_wh, sheet_wh, tiling) if tiling.tiles_wh is None else tiling.tiles_wh
    grids = {}
    for tile_wh in tiles_wh:
        inside_wh = (min(tile_wh[0], frame_wh[0]), min(tile_wh[1], frame_wh[1]))
        if inside_wh != frame_wh:
            grids[inside_wh] = [_count(*sides, tiling) for sides in zip(frame_wh, tile_wh, strict=True)]
    total = 1 + sum(columns * rows for columns, rows in grids.values())
    if total > MAX_TILES:
        raise SettingError(
            f"A {frame_wh[0]} x {frame_wh[1]} frame would need {total:,} tiles, over the limit of "
            f"{MAX_TILES:,}: use larger tiles, less overlap or a larger smallest object."
        )
    levels += [_level(frame_wh, sheet_wh, tile_wh, *grid) for tile_wh, grid in grids.items()]
    return Plan(frame_wh, sheet_wh, (levels[0], *sorted(levels[1:], key=lambda level: level.scale)))


def _fit(size_wh: Size, sheet_wh: Size) -> float:
    return min(sheet_wh[0] / size_wh[0], sheet_wh[1] / size_wh[1])


def _planned_sizes(frame_wh: Size, sheet_wh: Size, tiling: Tiling) -> list[Size]:
    finest = min(FINDABLE_PX / (tiling.min_object_px or FINDABLE_PX), MAX_ZOOM)
    span = finest / _fit(frame_wh, sheet_wh)
    if span < _WORTH_TILING:
        return []
    steps = math.ceil(math.log(span, LEVEL_RATIO) - 1e-9)
    scales = [finest / span ** (step / steps) for step in range(steps)]
    return [
        _snug(frame_wh, sheet_wh, scale, _MIDDLE_STRETCH if step else _FINEST_STRETCH, tiling)
        for step, scale in enumerate(scales)
    ]


def _snug(frame_wh: Size, sheet_wh: Size, scale: float, stretch: float, tiling: Tiling) -> Size:
    """A tile size near `scale`: larger where that saves tiles, then as small as their number allows."""

    def tile_at(scale: float) -> Size:
        return math.ceil(sheet_wh[0] / scale), math.ceil(sheet_wh[1] / scale)

    def count_at(scale: float) -> int:
        return math.prod(_count(*sides, tiling) for sides in zip(frame_wh, tile_at(scale), strict=True))

    stretched = scale / stretch
    count = (
        count_at(stretched) if count_at(scale) - count_at(stretched) >= _WORTH_STRETCHING else count_at(scale)
    )
    trials = np.geomspace(stretched, min(scale * _MOST_TIGHTENING, MAX_ZOOM), 64).tolist()
    roomy = [trial for trial in trials if min(tile_at(trial)) > (tiling.overlap_px or 0)]
    return tile_at(max(trial for trial in roomy if count_at(trial) <= count))


def _count(frame_px: int, tile_px: int, tiling: Tiling) -> int:
    """The fewest tiles that cover one side with at least the overlap asked for."""
    if frame_px <= tile_px:
        return 1
    overlap_px = round(tile_px * tiling.overlap_share) if tiling.overlap_px is None else tiling.overlap_px
    if overlap_px >= tile_px:
        raise SettingError(
            f"An overlap of {overlap_px} px leaves nothing of a {tile_px} px tile: make it smaller."
        )
    return math.ceil((frame_px - overlap_px) / (tile_px - overlap_px))


def _level(frame_wh: Size, sheet_wh: Size, tile_wh: Size, columns: int, rows: int) -> Level:
    scale = _fit(tile_wh, sheet_wh)
    lefts = np.linspace(0, frame_wh[0] - tile_wh[0], columns).round().astype(int).tolist()
    tops = np.linspace(0, frame_wh[1] - tile_wh[1], rows).round().astype(int).tolist()
    regions = [(left, top, left + tile_wh[0], top + tile_wh[1]) for top in tops for left in lefts]
    return Level(tile_wh, scale, tuple(letterboxed(region, scale, sheet_wh) for region in regions))


def parse_size(text: str) -> Size | None:
    """`1920x1080`, or `320` for a square."""
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[xX\u00d7]\s*([0-9]{1,9})\s*)?", text)
    return (int(match[1]), int(match[2] or match[1])) if match else None


def _parse_tiles(tile: TileSizes) -> tuple[Size, ...]:
    if isinstance(tile, str) and tile.strip().lower() == "none":
        return ()
    items = tile if isinstance(tile, list | tuple) else str(tile).split(",")
    texts = ["x".join(map(str, item)) if isinstance(item, list | tuple) else str(item) for item in items]
    found = [size for size in map(parse_size, texts) if size and min(size) >= MIN_TILE_PX]
    if len(found) < len(texts):
        raise SettingError(
            f"The tile sizes {tile!r} are not understood: give sizes of {MIN_TILE_PX} px or more, "
            "as in '320' or '1352x900,500x500', or 'none'."
        )
    return tuple(found)


def _parse_overlap(overlap: str | float | None) -> tuple[int | None, float]:
    """Pixels, or a share of the tile: `32`, `20%`, or 0.2 as SAHI has it."""
    if overlap is None:
        return None, OVERLAP_SHARE
    match = re.fullmatch(r"\s*([0-9]*\.?[0-9]+)\s*(%|px)?\s*", str(overlap))
    if match:
        number = float(match[1])
        if match[2] != "%" and number.is_integer():
            return int(number), 0
        share = number / 100 if match[2] == "%" else number
        if share <= 0.9:
            return None, share
    raise SettingError(
        f"The overlap {overlap!r} is not understood: give pixels (32) or a share up to 90% (20%)."
    )
