"""Which tiles cover a frame: the whole frame, the finest tiles, and steps between them."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tiledet.boxes import Size
from tiledet.errors import SettingError
from tiledet.settings import FINDABLE_PX, MAX_ZOOM, Tiling
from tiledet.tiling.sheets import Sheet, letterbox

MAX_TILES = 10_000  # about 900 megapixels at native scale; more is a mistake in the options
LEVEL_RATIO = 3.0  # the widest step in scale that leaves every object whole and large enough in some level
_WORTH_TILING = 1.2  # tiles that are hardly finer than the whole frame show nothing new
# How far tiles may grow to save some. The finest decide the smallest object found, so they give least.
_FINEST_STRETCH, _MIDDLE_STRETCH = 1.1, 1.4
_WORTH_STRETCHING = 3  # tiles saved; for fewer, the lost detail is the worse bargain
_MOST_TIGHTENING = 1.2  # tiles then shrink into their overlap, which enlarges objects at no cost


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
    whole_scale = _scale_to_fit(frame_wh, sheet_wh)
    levels = [Level(frame_wh, whole_scale, (letterbox((0, 0, *frame_wh), whole_scale, sheet_wh),))]
    tiles_wh = _choose_sizes(frame_wh, sheet_wh, tiling) if tiling.tiles_wh is None else tiling.tiles_wh
    grids = {}
    for tile_wh in tiles_wh:
        inside_wh = (min(tile_wh[0], frame_wh[0]), min(tile_wh[1], frame_wh[1]))
        if inside_wh != frame_wh:
            grids[inside_wh] = [_count_tiles(*sides, tiling) for sides in zip(frame_wh, tile_wh, strict=True)]
    total = 1 + sum(columns * rows for columns, rows in grids.values())
    if total > MAX_TILES:
        raise SettingError(
            f"A {frame_wh[0]} x {frame_wh[1]} frame would need {total:,} tiles, over the limit of "
            f"{MAX_TILES:,}: use larger tiles, less overlap or a larger smallest object."
        )
    levels += [_make_level(frame_wh, sheet_wh, tile_wh, *grid) for tile_wh, grid in grids.items()]
    return Plan(frame_wh, sheet_wh, (levels[0], *sorted(levels[1:], key=lambda level: level.scale)))


def _scale_to_fit(size_wh: Size, sheet_wh: Size) -> float:
    return min(sheet_wh[0] / size_wh[0], sheet_wh[1] / size_wh[1])


def _choose_sizes(frame_wh: Size, sheet_wh: Size, tiling: Tiling) -> list[Size]:
    finest = min(FINDABLE_PX / (tiling.min_object_px or FINDABLE_PX), MAX_ZOOM)
    span = finest / _scale_to_fit(frame_wh, sheet_wh)
    if span < _WORTH_TILING:
        return []
    steps = math.ceil(math.log(span, LEVEL_RATIO) - 1e-9)
    scales = [finest / span ** (step / steps) for step in range(steps)]
    return [
        _fit_tile(frame_wh, sheet_wh, scale, _MIDDLE_STRETCH if step else _FINEST_STRETCH, tiling)
        for step, scale in enumerate(scales)
    ]


def _fit_tile(frame_wh: Size, sheet_wh: Size, scale: float, stretch: float, tiling: Tiling) -> Size:
    """A tile size near `scale`: larger where that saves tiles, then as small as their number allows."""

    def tile_at(scale: float) -> Size:
        return math.ceil(sheet_wh[0] / scale), math.ceil(sheet_wh[1] / scale)

    def count_at(scale: float) -> int:
        return math.prod(_count_tiles(*sides, tiling) for sides in zip(frame_wh, tile_at(scale), strict=True))

    stretched = scale / stretch
    _check_overlap(tiling.overlap_px or 0, min(tile_at(stretched)))
    count = (
        count_at(stretched) if count_at(scale) - count_at(stretched) >= _WORTH_STRETCHING else count_at(scale)
    )
    trials = np.geomspace(stretched, min(scale * _MOST_TIGHTENING, MAX_ZOOM), 64).tolist()
    roomy = [trial for trial in trials if min(tile_at(trial)) > (tiling.overlap_px or 0)]
    return tile_at(max(trial for trial in roomy if count_at(trial) <= count))


def _count_tiles(frame_px: int, tile_px: int, tiling: Tiling) -> int:
    """The fewest tiles that cover one side with at least the overlap asked for."""
    if frame_px <= tile_px:
        return 1
    overlap_px = round(tile_px * tiling.overlap_share) if tiling.overlap_px is None else tiling.overlap_px
    _check_overlap(overlap_px, tile_px)
    return math.ceil((frame_px - overlap_px) / (tile_px - overlap_px))


def _check_overlap(overlap_px: int, tile_px: int) -> None:
    if overlap_px >= tile_px:
        raise SettingError(
            f"An overlap of {overlap_px} px leaves nothing of a {tile_px} px tile: make it smaller."
        )


def _make_level(frame_wh: Size, sheet_wh: Size, tile_wh: Size, columns: int, rows: int) -> Level:
    scale = _scale_to_fit(tile_wh, sheet_wh)
    lefts = np.linspace(0, frame_wh[0] - tile_wh[0], columns).round().astype(int).tolist()
    tops = np.linspace(0, frame_wh[1] - tile_wh[1], rows).round().astype(int).tolist()
    regions = [(left, top, left + tile_wh[0], top + tile_wh[1]) for top in tops for left in lefts]
    return Level(tile_wh, scale, tuple(letterbox(region, scale, sheet_wh) for region in regions))
