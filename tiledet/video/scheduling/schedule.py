"""Where a frame's inferences go. A function of the last frame's state, with no device or clock in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tiledet.boxes import Floats, areas, around, centres, share_inside, sizes
from tiledet.tiling.packing import Crops, join_crops, pack
from tiledet.tiling.plan import Plan
from tiledet.tiling.sheets import Sheet
from tiledet.video.motion.cells import any_within
from tiledet.video.motion.change import Background, Motion
from tiledet.video.motion.harmless import stirs
from tiledet.video.scheduling.needs import crop_faint, crop_for_fixed_camera, crop_for_moving_camera
from tiledet.video.scheduling.state import Schedule, advance
from tiledet.video.tracking.tracks import (
    Tracks,
    is_moving,
    is_scenery,
    need_watching,
    predict_boxes,
)

MOVING_CAMERA_SHEETS = 5  # a frame, unless the user names a budget. Beyond it, accuracy hardly rises
_WEATHER_SWEEP_SHARE = 0.2  # of the sweep's time, between looks at weather: a walker takes 2 s to cross it
_MOST_RIDER_SHARE = 0.4  # of its tile. A larger change would cost as much as the tile itself


@dataclass(frozen=True)
class Allowance:
    most_sheets: int
    moving_camera_sheets: int
    sweep_s: float


def choose_sheets(
    state: Schedule,
    motion: Motion,
    background: Background,
    tracks: Tracks,
    faint: Tracks,
    now_s: float,
    allowance: Allowance,
) -> tuple[Schedule, list[Sheet]]:
    """This frame's sheets, never more than the allowance, and the state for the next frame."""
    state = advance(state, motion, now_s, allowance.sweep_s)
    plan, sweep, expected = state.plan, state.sweep, predict_boxes(tracks, now_s)
    # After a move, the full scan goes at the pace of the move: a robot stops and starts often.
    paced = state.camera_moving or (sweep.unscanned.any() and state.moved_s >= state.new_scene_s)
    room = min(allowance.most_sheets, len(plan.sheets))
    room = min(room, allowance.moving_camera_sheets) if paced else room
    if room == len(plan.sheets) and (state.camera_moving or sweep.unscanned.all()):
        choice = _Choice(list(range(room)), [], room - state.camera_moving)
    elif state.camera_moving:
        choice = _choose_for_moving_camera(state, tracks, expected, room, allowance.sweep_s)
    else:
        crops = crop_for_fixed_camera(state, tracks, expected, allowance.sweep_s)
        crops = join_crops(crops, crop_faint(faint, now_s, plan))
        choice = _choose_for_fixed_camera(state, motion, background, crops, room, allowance.sweep_s)
    movers = expected[is_moving(tracks) & (tracks["misses"] == 0) & ~is_scenery(tracks)]
    sheets = [plan.sheets[tile] for tile in choice.tiles] + choice.packed
    return _note_looks(state, choice, background, movers), sheets


def is_quiet(state: Schedule, motion: Motion, tracks: Tracks) -> bool:
    """Whether nothing moves but the weather.

    Doubts about old pixels can wait for the next key frame. So can the rest of a full scan, which goes faster
    once decoding leaves it the processor.
    """
    changing = (motion.cells | state.cell_waiting) & ~state.empty_looks.harmless
    return not (state.camera_moving or stirs(changing) or need_watching(tracks).any())


class _Choice(NamedTuple):
    tiles: list[int]
    packed: list[Sheet]
    swept: int  # the sweep's turns that these use
    passed: tuple[int, ...] = ()  # tiles that count as searched, since all that is new in them is on `packed`


def _choose_for_moving_camera(
    state: Schedule, tracks: Tracks, expected: Floats, room: int, sweep_s: float
) -> _Choice:
    """The whole frame, crops, and tiles in all the room that is left, which is a third at least."""
    queue, due = state.sweep.queue_on_the_move(state.now_s, sweep_s)
    reserved = min(max(due, room // 3), (room + state.tiles_turn) // 2)
    whole, plan = [0] if reserved < room else [], state.plan
    crops = crop_for_moving_camera(state, tracks, expected)
    packed = pack(crops, plan.frame_wh, plan.sheet_wh, room - reserved - len(whole))
    tiles = (whole + [tile for tile in queue if tile not in whole])[: room - len(packed)]
    return _Choice(tiles, packed, len(tiles) - (0 in tiles))


def _choose_for_fixed_camera(
    state: Schedule, motion: Motion, background: Background, crops: Crops, room: int, sweep_s: float
) -> _Choice:
    """Due tiles get up to half of the room, crops what they need of the rest, and tiles what is left."""
    plan, (queue, due) = state.plan, state.sweep.queue()
    watched = state.cell_open & ~state.paint(crops.xyxy[~crops.optional]) if due else state.cell_open
    changes = {tile: state.sweep.find_change(tile, background, watched) for tile in queue[:due]}
    changed = {tile: xyxy for tile, xyxy in changes.items() if xyxy is not None}
    if len(changed) == len(plan.sheets) == room:
        return _Choice(list(range(room)), [], room)
    # Where a sheet goes anyway, a small change rides on it, in place of its tile.
    riders = {} if crops.may_wait.all() else dict(list(changed.items())[:room])
    riders = {tile: xyxy for tile, xyxy in riders.items() if _is_small(xyxy, plan.sheets[tile])}
    if riders:
        crops = join_crops(crops, _crop_riders(riders, plan))
    reserved = min(len(changed) - len(riders), (room + state.tiles_turn) // 2)
    packed = pack(crops, plan.frame_wh, plan.sheet_wh, room - reserved)
    regions = _list_regions(packed)
    passed = [tile for tile in changes if tile not in changed]
    passed += [tile for tile, xyxy in riders.items() if (share_inside(xyxy, regions) > 0.95).any()]
    tiles = [tile for tile in changed if tile not in passed][: room - len(packed)]
    swept = len(tiles) + len(passed)
    if len(tiles) + len(packed) < room:
        tiles += _pick_weather_tile(state, motion, tiles + passed, sweep_s)
    return _Choice(tiles, packed, swept, tuple(passed))


def _is_small(xyxy: Floats, tile: Sheet) -> bool:
    return bool(areas(xyxy) < _MOST_RIDER_SHARE * areas(np.array(tile[0].region)))


def _crop_riders(changes: dict[int, Floats], plan: Plan) -> Crops:
    regions, on_sheet = np.array([plan.sheets[tile][0] for tile in changes], float).transpose(1, 0, 2)
    scales, count = (sizes(on_sheet) / sizes(regions)).max(axis=1), len(changes)
    return Crops(np.array(list(changes.values())), scales, np.full(count, np.inf), np.zeros(count, bool))


def _list_regions(sheets: Sequence[Sheet]) -> Floats:
    return np.array([placement.region for sheet in sheets for placement in sheet], float).reshape(-1, 4)


def _pick_weather_tile(state: Schedule, motion: Motion, chosen: list[int], sweep_s: float) -> list[int]:
    """The stalest fine tile with weather motion, if it is due: someone may be walking through the rain."""
    weather = motion.cells & state.empty_looks.weather
    if not weather.any():
        return []
    finest, seen_s = state.plan.levels[-1].sheets, state.sweep.seen_s
    in_weather = np.flatnonzero(any_within(weather, state.spans(_list_regions(finest))))
    tiles = (len(seen_s) - len(finest) + in_weather).tolist()
    due = [tile for tile in tiles if state.now_s - seen_s[tile] > _WEATHER_SWEEP_SHARE * sweep_s]
    return sorted(set(due) - set(chosen), key=lambda tile: seen_s[tile])[:1]


def _note_looks(state: Schedule, choice: _Choice, background: Background, movers: Floats) -> Schedule:
    now_s, still = state.now_s, None if state.camera_moving else background
    sweep = state.sweep.note(choice.tiles, list(choice.passed), choice.swept, still, now_s)
    cropped = state.paint(_list_regions(choice.packed)) | (len(choice.tiles) == len(state.plan.sheets))
    found = state.paint(around(centres(movers), sizes(movers) * 1.5))
    return replace(state, sweep=sweep).with_crops(cropped, found)
