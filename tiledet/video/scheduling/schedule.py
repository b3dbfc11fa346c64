"""Where a frame's inferences go. A function of the last frame's state, with no device or clock in it."""

from dataclasses import dataclass, replace

import numpy as np

from tiledet.boxes import Flags, Floats, Ints, around, centres, doubled, sizes
from tiledet.tiling.packing import Crops, pack
from tiledet.tiling.plan import Plan
from tiledet.tiling.sheets import Sheet
from tiledet.video.motion.cells import any_within, cell_spans, outline_patches, paint_cells
from tiledet.video.motion.change import Motion
from tiledet.video.scheduling.crops import crop_motion, crop_objects
from tiledet.video.tracking.tracks import (
    LOST_MISSES,
    Tracks,
    is_calm,
    is_moving,
    is_scenery,
    is_young,
    need_watching,
    predict_boxes,
)

MOVING_CAMERA_SHEETS = 5  # a frame, unless the user names a budget. Beyond it, accuracy hardly rises
_SETTLING_S = 0.7  # after its last move, a camera still counts as moving: a hand pauses between steps
_SMALL_PX = 64  # on the whole frame's sheet. A larger object is found there, and needs no crop
_WORTH_A_LOOK = 0.3  # weaker still objects are too many to crop, and are left to the sweep
_EMPTY_LOOKS = 3  # motion that has shown nothing this often is weather: a clock, a flag or a tree
_REPEATED_LOOKS = 1.1  # in vain, and not for the first time in a minute: a clock's slow digits wake no camera
_EMPTY_LOOK_EVERY_S = 0.5  # closer looks count as one, or whatever passed unrecognised would leave weather
_FORGET_S = 30.0  # empty looks fade over this long, so that a place is watched again when the wind drops
_WEATHER_SWEEP_SHARE = 0.2  # of the sweep's time, between looks at weather: a walker takes 2 s to cross it
_OVERDUE_SHARE = 0.5  # of the sweep's time. A moving camera's tile then goes first, so that none starves
_RECHECK_S = 1.0  # between looks for a lost track, and between second looks in spare room
_SEARCH_S = 3.0  # after this long in vain, a lost track is left to motion and the sweep
_SURE_SCORE = 0.6  # a still thing that scores less gets second looks, as its first one may mislead
_SECOND_LOOK_ZOOM = 1.4  # at another scale a far person scores higher, and a rock that fooled the model lower


@dataclass(frozen=True)
class Allowance:
    most_sheets: int
    moving_camera_sheets: int
    sweep_s: float


@dataclass(frozen=True, eq=False)
class Schedule:
    """What has been looked at when. The tile arrays follow `plan.sheets`, the cell arrays the motion grid."""

    plan: Plan
    now_s: float
    tile_seen_s: Floats
    tile_unscanned: Flags  # a full scan has yet to look at it
    sweep_credit: float  # tiles that the sweep has earned
    cell_waiting: Flags  # it has changed and not been looked at since
    cell_cropped_s: Floats
    cell_empty_looks: Floats
    cell_counted_s: Floats  # when the last empty look was counted
    moved_s: float = -np.inf
    new_scene_s: float = -np.inf
    tiles_turn: bool = True  # who gets the odd sheet when tiles and crops both want it

    @staticmethod
    def start(plan: Plan, grid_shape: tuple[int, ...], now_s: float) -> "Schedule":
        tiles, never_s = len(plan.sheets), np.full(grid_shape, now_s - _FORGET_S)
        return Schedule(
            plan=plan,
            now_s=now_s,
            tile_seen_s=np.full(tiles, now_s),
            tile_unscanned=np.ones(tiles, bool),
            sweep_credit=0,
            cell_waiting=np.zeros(grid_shape, bool),
            cell_cropped_s=never_s,
            cell_empty_looks=np.zeros(grid_shape, np.float32),
            cell_counted_s=never_s,
        )

    @property
    def cell_wh(self) -> Floats:
        return np.array(self.plan.frame_wh) / self.cell_waiting.shape[::-1]

    @property
    def camera_moving(self) -> bool:
        return self.now_s - self.moved_s < _SETTLING_S

    @property
    def weather(self) -> Flags:
        return self.cell_empty_looks >= _EMPTY_LOOKS

    def with_full_scan(self) -> "Schedule":
        return replace(self, tile_unscanned=np.ones_like(self.tile_unscanned), moved_s=-np.inf)

    def spans(self, xyxy: Floats) -> Ints:
        return cell_spans(xyxy, self.cell_wh, self.cell_waiting.shape)


def choose_sheets(
    state: Schedule, motion: Motion, tracks: Tracks, now_s: float, allowance: Allowance
) -> tuple[Schedule, list[Sheet]]:
    """This frame's sheets, never more than the allowance, and the state for the next frame."""
    state = _advance(state, motion, now_s, allowance.sweep_s)
    plan = state.plan
    # After a move, the full scan goes at the pace of the move: a robot stops and starts often.
    paced = state.camera_moving or (state.tile_unscanned.any() and state.moved_s >= state.new_scene_s)
    room = min(allowance.most_sheets, len(plan.sheets))
    room = min(room, allowance.moving_camera_sheets) if paced else room
    queue, due = _queue_tiles(state, allowance.sweep_s)
    expected = predict_boxes(tracks, now_s)
    movers = expected[is_moving(tracks) & (tracks["misses"] == 0) & ~is_scenery(tracks)]
    if room == len(plan.sheets) and (due == room or state.camera_moving):
        return _note_looks(state, queue, [], movers), list(plan.sheets)

    # Tiles that are due get up to half of the room, crops what they need of the rest, and tiles what is left.
    reserved = min(max(due, room // 3) if state.camera_moving else due, (room + state.tiles_turn) // 2)
    whole = [0] if state.camera_moving and reserved < room else []
    if state.camera_moving:
        crops = _crop_for_moving_camera(state, tracks, expected)
    else:
        crops = _crop_for_fixed_camera(state, tracks, expected, allowance.sweep_s)
    packed = pack(crops, plan.frame_wh, plan.sheet_wh, room - reserved - len(whole))
    queue = whole + [tile for tile in queue if tile not in whole]
    tiles = queue[: min(room if state.camera_moving else due, room - len(packed))]
    if len(tiles) + len(packed) < room and (
        weather := _pick_weather_tile(state, motion, tiles, allowance.sweep_s)
    ):
        state, tiles = replace(state, sweep_credit=state.sweep_credit + 1), tiles + weather
    return _note_looks(state, tiles, packed, movers), [plan.sheets[tile] for tile in tiles] + packed


def is_quiet(state: Schedule, motion: Motion, tracks: Tracks) -> bool:
    """Whether nothing moves but the weather.

    Doubts about old pixels can wait for the next key frame. So can the rest of a full scan, which goes faster
    once decoding leaves it the processor.
    """
    changing = (motion.cells | state.cell_waiting) & (state.cell_empty_looks < _REPEATED_LOOKS)
    stirs = changing.sum() > 1  # a lone cell is a key frame's flicker, unless its crop starts a track
    return not (state.camera_moving or stirs or need_watching(tracks).any())


def _advance(state: Schedule, motion: Motion, now_s: float, sweep_s: float) -> Schedule:
    elapsed_s, tiles = now_s - state.now_s, len(state.tile_unscanned)
    # One new scene earns a full scan. A run of them is a whirling camera, or noise.
    moved = motion.travelling or (
        motion.new_scene and now_s - max(state.new_scene_s, state.moved_s) < _SETTLING_S
    )
    # The sweep runs a frame ahead of its deadline, since tiles are only looked at when a frame comes.
    credit = state.sweep_credit + tiles * elapsed_s / max(sweep_s - elapsed_s, elapsed_s, 1e-9)
    return replace(
        state,
        now_s=now_s,
        tile_unscanned=state.tile_unscanned | moved | motion.new_scene,
        sweep_credit=min(credit, tiles),
        cell_waiting=(state.cell_waiting | motion.cells) & (not (moved or motion.new_scene)),
        cell_empty_looks=state.cell_empty_looks * np.float32(0 if moved else np.exp(-elapsed_s / _FORGET_S)),
        moved_s=now_s if moved else state.moved_s,
        new_scene_s=now_s if motion.new_scene else state.new_scene_s,
        tiles_turn=not state.tiles_turn,
    )


def _queue_tiles(state: Schedule, sweep_s: float) -> tuple[list[int], int]:
    """The tiles, stalest first, and how many of them are due."""
    staleness = state.now_s - state.tile_seen_s
    if state.camera_moving:
        # Coarse tiles cover more ground for their cost, so each level gets about the same number of looks.
        counts = [len(level.sheets) for level in state.plan.levels]
        staleness = staleness / np.where(
            staleness > _OVERDUE_SHARE * sweep_s, 1e-3, np.repeat(counts, counts)
        )
        staleness[: counts[0]] = -1  # the whole frame is looked at anyway
        return np.argsort(-staleness, kind="stable").tolist(), int(state.sweep_credit)
    queue = np.lexsort((-staleness, ~state.tile_unscanned))
    return queue.tolist(), max(int(state.tile_unscanned.sum()), int(state.sweep_credit))


def _pick_weather_tile(state: Schedule, motion: Motion, chosen: list[int], sweep_s: float) -> list[int]:
    """The stalest fine tile with weather motion, if it is due: someone may be walking through the rain."""
    weather = motion.cells & state.weather
    if not weather.any():
        return []
    finest = state.plan.levels[-1].sheets
    first = len(state.tile_seen_s) - len(finest)
    regions = np.array([sheet[0].region for sheet in finest], float).reshape(-1, 4)
    tiles = [first + tile for tile in np.flatnonzero(any_within(weather, state.spans(regions))).tolist()]
    due = [tile for tile in tiles if state.now_s - state.tile_seen_s[tile] > _WEATHER_SWEEP_SHARE * sweep_s]
    return sorted(set(due) - set(chosen), key=lambda tile: state.tile_seen_s[tile])[:1]


def _crop_for_fixed_camera(state: Schedule, tracks: Tracks, expected: Floats, sweep_s: float) -> Crops:
    """Crops round what moves or has changed, and optional ones round what is probably nothing."""
    weather, spans, unseen_s = state.weather, state.spans(expected), state.now_s - tracks["looked_s"]
    waiting = state.cell_waiting & ~weather
    lost, is_due = tracks["misses"] >= LOST_MISSES, unseen_s > _RECHECK_S
    in_doubt = (tracks["score"] >= _WORTH_A_LOOK) & (is_young(tracks) | (tracks["misses"] > 0))
    # No tile holds an object on a seam whole, so only a crop can show that it has gone.
    unchecked = (unseen_s > sweep_s) | (is_due & ~tracks["visible"])
    stirred = any_within(waiting, spans) | (tracks["changed"] & ~any_within(weather, spans))
    scenery = is_scenery(tracks)
    busy = ((is_moving(tracks) | in_doubt | stirred) & ~scenery) | unchecked
    missing = (tracks["sightings"] > 2) & (tracks["missed_s"] < _SEARCH_S) & ~tracks["visible"] & ~scenery
    wanted = np.where(lost, missing & is_due, busy)
    chosen = wanted | missing | (is_due & (tracks["score"] < _SURE_SCORE))
    zooms = np.where(is_calm(tracks) & (tracks["looks"] % 2 == 1), _SECOND_LOOK_ZOOM, 1)[chosen]
    of_tracks, track_scales = crop_objects(expected[chosen], tracks["xyxy"][chosen], state.plan, zooms)

    unexplained = state.cell_waiting & ~paint_cells(state.spans(of_tracks[wanted[chosen]]), waiting.shape)
    patches = [
        outline_patches(unexplained & ~weather, state.cell_wh),
        outline_patches(unexplained & weather, state.cell_wh),
    ]
    of_motion, motion_scales = crop_motion(np.concatenate(patches), state.plan)

    xyxy = np.concatenate([of_tracks, of_motion])
    # The longer a place has gone without a crop, the more urgent it is.
    last_cell = np.array(waiting.shape[::-1]) - 1
    column, row = np.minimum(state.spans(doubled(centres(xyxy)))[:, :2], last_cell).T
    optional = np.concatenate([~wanted[chosen], np.arange(len(of_motion)) >= len(patches[0])])
    scales = np.concatenate([track_scales, motion_scales])
    return Crops(xyxy, scales, state.now_s - state.cell_cropped_s[row, column], optional)


def _crop_for_moving_camera(state: Schedule, tracks: Tracks, expected: Floats) -> Crops:
    """Crops round the tracks that are too small for the whole frame's sheet."""
    small = sizes(expected).max(axis=1) * state.plan.levels[0].scale < _SMALL_PX
    tracks = tracks[small]
    xyxy, scales = crop_objects(expected[small], tracks["xyxy"], state.plan)
    urgencies = (state.now_s - tracks["looked_s"]) * (tracks["score"] + 0.1)
    return Crops(xyxy, scales, urgencies, tracks["misses"] >= LOST_MISSES)


def _note_looks(state: Schedule, tiles: list[int], packed: list[Sheet], movers: Floats) -> Schedule:
    shape = state.cell_waiting.shape
    looked = np.zeros(len(state.tile_unscanned), bool)
    looked[tiles] = True
    regions = np.array([placement.region for sheet in packed for placement in sheet], float).reshape(-1, 4)
    cropped = paint_cells(state.spans(regions), shape) | looked.all()
    counted = cropped & state.cell_waiting & (state.cell_counted_s <= state.now_s - _EMPTY_LOOK_EVERY_S)
    empty_looks = np.minimum(state.cell_empty_looks + counted, 2 * _EMPTY_LOOKS)
    empty_looks[paint_cells(state.spans(around(centres(movers), sizes(movers) * 1.5)), shape)] = 0
    swept = len(tiles) - (state.camera_moving and 0 in tiles)
    return replace(
        state,
        tile_seen_s=np.where(looked, state.now_s, state.tile_seen_s),
        tile_unscanned=state.tile_unscanned & ~looked,
        sweep_credit=max(state.sweep_credit - swept, 0),
        cell_waiting=state.cell_waiting & ~cropped,
        cell_cropped_s=np.where(cropped, state.now_s, state.cell_cropped_s),
        cell_empty_looks=empty_looks,
        cell_counted_s=np.where(counted, state.now_s, state.cell_counted_s),
    )
