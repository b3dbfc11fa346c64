"""What is known of each object in view. The daemon stores these fields, so a new one needs a default."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from tiledet.boxes import Box, Size
from tiledet.labels import MOVER, group_of
from tiledet.result import Presence, State
from tiledet.video.appearance import PATCH_PX, Patch

PARKED_AFTER_S = 5.0  # in one place: longer than a walker pauses or a car gives way
_CLEAR_SHARE = 0.1  # of its box that others may overlap, while an object still counts as in full view

Point = tuple[float, float]


@dataclass(frozen=True)
class Stay:
    """An object's time in one zone."""

    since: float
    inside_s: float = 0.0
    outside_s: float = 0.0
    announced: bool = False


@dataclass(frozen=True)
class Passage:
    """Where an object last stood by one line."""

    points: tuple[Point, Point]  # of the line then: one that is moved past an object has not been crossed
    along: float  # 0 at its first point, and 1 at its second
    across: float  # to its right, in the object's sizes
    across_px: float
    farthest: float  # `across` at its greatest, on the side from which it comes
    is_through: bool = False  # it has gone between the ends, and that has not been told
    has_crossed: bool = False


@dataclass(frozen=True, eq=False)
class Visit:
    """One object's time in view. Its durations count only the time for which the camera was watching."""

    label: str
    score: float
    box: Box
    place: Box  # where it has stood for `parked_s`
    since: float  # by the frames' clock, as are `last_seen` and a stay's `since`
    last_seen: float
    object_id: str = ""  # given on arrival
    sightings: int = 0
    seen_s: float = 0.0
    parked_s: float = 0.0
    unseen_s: float = 0.0
    gone_s: float = 0.0  # the part of `unseen_s` since its place last looked as it did
    mislabelled_s: float = 0.0
    likeness: bytes = b""  # a patch of `place`, from a sighting
    merit: float = 0.0  # of `snapshot`
    snapshot: bytes | None = None
    stays: Mapping[str, Stay] = field(default_factory=dict)
    passages: Mapping[str, Passage] = field(default_factory=dict)
    track_id: int | None = None  # None while it awaits a track of a new stream
    later_track_id: int | None = None  # of a track that was re-identified as it, and goes by `track_id`
    has_parked: bool = False  # at some time
    is_hidden: bool = False
    is_best_view: bool = False  # so far, on its last frame
    cover: float = 1.0  # the share of its box that a passer-by overlaps

    @property
    def is_in_full_view(self) -> bool:
        return self.cover < _CLEAR_SHARE and not self.is_hidden

    @property
    def is_parked(self) -> bool:
        return self.parked_s >= PARKED_AFTER_S

    @property
    def is_creature(self) -> bool:
        return name_kind(self.label) in ("person", "animal", MOVER)

    @property
    def zones(self) -> tuple[str, ...]:
        """Those in which it has arrived."""
        return tuple(name for name, stay in self.stays.items() if stay.announced)

    @property
    def patch(self) -> Patch | None:
        """How it last looked in full view, if it is parked."""
        if not self.is_parked or len(self.likeness) != PATCH_PX**2:
            return None
        return np.frombuffer(self.likeness, np.uint8).reshape(PATCH_PX, PATCH_PX)

    def but(self, **changes: Any) -> "Visit":
        """As `dataclasses.replace`, which takes ten times as long: for each object on each frame."""
        changed = object.__new__(Visit)
        vars(changed).update(vars(self), **changes)
        return changed

    def describe(self) -> Presence:
        state: State = "hidden" if self.is_hidden else "parked" if self.is_parked else "moving"
        return Presence(self.object_id, self.track_id, self.label, self.score, self.box, state, self.zones)


@dataclass(frozen=True)
class Scene:
    """The objects before one camera."""

    size_wh: Size = (0, 0)
    visits: Sequence[Visit] = ()

    @property
    def arrived(self) -> "Scene":
        return Scene(self.size_wh, [visit for visit in self.visits if visit.object_id])


@cache
def name_kind(label: str) -> str:
    """A car stays the same object when it is called a truck."""
    return group_of(label) or label.casefold()
