"""What a video's search remembers from frame to frame."""

from dataclasses import dataclass, replace

import numpy as np

from tiledet.boxes import Flags, Floats, Ints, centres, doubled
from tiledet.tiling.plan import Plan
from tiledet.video.motion.cells import cell_spans, paint_cells
from tiledet.video.motion.change import Motion
from tiledet.video.motion.harmless import EmptyLooks
from tiledet.video.scheduling.sweep import Sweep

FRESH_S = 0.09  # a look serves this long, so that 30 frames a second cost what 10 do
_SETTLING_S = 0.7  # after its last move, a camera still counts as moving: a hand pauses between steps
_UNWATCHED_S = 0.5  # a place that had no crop for this long gets two on end: a newcomer has no speed yet


@dataclass(frozen=True, eq=False)
class Schedule:
    """What has been looked at when. The cell arrays follow the motion grid."""

    sweep: Sweep
    now_s: float
    cell_open: Flags  # it is not masked
    cell_waiting: Flags  # it has changed and not been looked at since
    cell_just_cropped: Flags  # on the last frame
    cell_cropped_s: Floats
    empty_looks: EmptyLooks
    moved_s: float = -np.inf
    new_scene_s: float = -np.inf
    tiles_turn: bool = True  # who gets the odd sheet when tiles and crops both want it

    @staticmethod
    def start(plan: Plan, open_cells: Flags, now_s: float) -> "Schedule":
        shape = open_cells.shape
        nowhere, cropped_s = np.zeros(shape, bool), np.full(shape, now_s - _UNWATCHED_S)
        return Schedule(
            Sweep.start(plan, now_s), now_s, open_cells, nowhere, nowhere, cropped_s, EmptyLooks.none(shape)
        )

    @property
    def plan(self) -> Plan:
        return self.sweep.plan

    @property
    def cell_wh(self) -> Floats:
        return np.array(self.plan.frame_wh) / self.cell_waiting.shape[::-1]

    @property
    def camera_moving(self) -> bool:
        return self.now_s - self.moved_s < _SETTLING_S

    def with_full_scan(self) -> "Schedule":
        return replace(self, sweep=self.sweep.advance(0, 1, rescans=True), moved_s=-np.inf)

    def spans(self, xyxy: Floats) -> Ints:
        return cell_spans(xyxy, self.cell_wh, self.cell_waiting.shape)

    def locate(self, xyxy: Floats) -> tuple[Ints, Ints]:
        """The row and column of each rectangle's middle."""
        last_cell = np.array(self.cell_waiting.shape[::-1]) - 1
        column, row = np.minimum(self.spans(doubled(centres(xyxy)))[:, :2], last_cell).T
        return row, column

    def with_crops(self, cropped: Flags, found: Flags) -> "Schedule":
        """After these cells were searched. Movers were `found` in some."""
        is_first = self.cell_cropped_s <= self.now_s - _UNWATCHED_S
        return replace(
            self,
            cell_waiting=self.cell_waiting & ~cropped,
            cell_just_cropped=cropped,
            cell_cropped_s=np.where(cropped, self.now_s - 2 * FRESH_S * is_first, self.cell_cropped_s),
            empty_looks=self.empty_looks.add(cropped & self.cell_waiting, found, self.now_s),
        )

    def paint(self, xyxy: Floats) -> Flags:
        return paint_cells(self.spans(xyxy), self.cell_waiting.shape)


def advance(state: Schedule, motion: Motion, now_s: float, sweep_s: float) -> Schedule:
    """The state at a new frame, before anything of it is searched."""
    elapsed_s = now_s - state.now_s
    # One new scene earns a full scan. A run of them is a whirling camera, or noise.
    moved = motion.travelling or (
        motion.new_scene and now_s - max(state.new_scene_s, state.moved_s) < _SETTLING_S
    )
    return replace(
        state,
        now_s=now_s,
        sweep=state.sweep.advance(elapsed_s, sweep_s, moved or motion.new_scene),
        cell_waiting=(state.cell_waiting | motion.cells) & (not (moved or motion.new_scene)),
        empty_looks=state.empty_looks.fade(np.inf if moved else elapsed_s),
        moved_s=now_s if moved else state.moved_s,
        new_scene_s=now_s if motion.new_scene else state.new_scene_s,
        tiles_turn=not state.tiles_turn,
    )
