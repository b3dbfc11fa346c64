"""One object's time in view: what is kept of it, and whether it still stands where the model has lost it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tiledet.boxes import iou, share_inside
from tiledet.daemon import snapshots
from tiledet.daemon.events import Box
from tiledet.labels import group_of
from tiledet.result import Detection, Result

SAME_PLACE_IOU = 0.4  # a still object's box trembles by less, and the car in the next bay overlaps by less
PART_SHARE = 0.9  # a box that lies this far inside a parked thing's place is the part of it that shows
PARKED_AFTER_S = 5.0  # in one place: longer than a walker pauses or a car gives way
MAX_HOLD_S = 86400.0  # for a thing that the model has lost, though its place looks as it did: a whole night
HOLD_RATIO = 20  # to the time that it stood: a bush that passed for a car once is soon let go
SAME_LOOK = 0.8  # a correlation that outlasts the dusk, but not the thing's leaving
BETTER_SNAPSHOT = 1.15  # a smaller gain is not worth encoding a picture
LIKENESS_EVERY = 4  # sightings: often enough to follow the light


@dataclass
class Stay:
    """An object's time in one zone."""

    since: float
    inside_s: float = 0.0
    outside_s: float = 0.0
    announced: bool = False


@dataclass(eq=False)
class Visit:
    """One object's time in view. Its fields, and `Stay`'s, are stored: a new one needs a default."""

    label: str
    score: float
    box: Box
    place: Box  # where it has stood for `parked_s`
    since: float  # by `steady_time`, as are `last_seen` and a stay's `since`
    last_seen: float
    object_id: str = ""  # given on arrival
    sightings: int = 0
    seen_s: float = 0.0
    parked_s: float = 0.0
    unseen_s: float = 0.0
    gone_s: float = 0.0  # the part of `unseen_s` since its place last looked as it did
    mislabelled_s: float = 0.0
    likeness: bytes = b""
    merit: float = 0.0  # of `snapshot`
    snapshot: bytes | None = None
    stays: dict[str, Stay] = field(default_factory=dict)

    @property
    def is_parked(self) -> bool:
        return self.parked_s >= PARKED_AFTER_S

    @property
    def is_creature(self) -> bool:
        return _name_kind(self.label) in ("person", "animal")

    @property
    def zones(self) -> list[str]:
        """Those in which it has arrived."""
        return [name for name, stay in self.stays.items() if stay.announced]


@dataclass(frozen=True)
class Scene:
    """The objects that have arrived at a camera and not left. It is kept over a restart."""

    size_wh: tuple[int, int] = (0, 0)
    visits: Sequence[Visit] = ()


def note_sighting(visit: Visit, found: Detection, now_s: float, elapsed_s: float) -> None:
    box, place = np.array(found.box), np.array(visit.place)
    if iou(box, place) >= SAME_PLACE_IOU or (visit.is_parked and share_inside(box, place) > PART_SHARE):
        visit.parked_s += elapsed_s
    else:
        visit.place, visit.parked_s, visit.likeness = found.box, 0.0, b""
    if not visit.object_id:
        visit.label = found.label
    same_kind = _name_kind(visit.label) == _name_kind(found.label)
    visit.mislabelled_s = 0.0 if same_kind else visit.mislabelled_s + elapsed_s
    visit.box, visit.last_seen = found.box, now_s
    visit.seen_s += elapsed_s
    visit.unseen_s = visit.gone_s = 0.0


def photograph(visit: Visit, found: Detection, result: Result, pixel_aspect: float) -> None:
    """Keep its best snapshot and the likeness of its place. A predicted box improves neither."""
    if result.image is None:
        return
    merit = snapshots.rate_view(found.box, found.score, (result.width, result.height))
    if not visit.merit or (not found.age_s and merit > BETTER_SNAPSHOT * visit.merit):
        visit.merit, visit.snapshot = merit, snapshots.take_close_up(result.image, found.box, pixel_aspect)
    is_due = visit.is_parked and not found.age_s and visit.sightings % LIKENESS_EVERY == 0
    if not visit.likeness or (is_due and iou(np.array(found.box), np.array(visit.place)) >= SAME_PLACE_IOU):
        visit.likeness = snapshots.take_likeness(result.image, visit.place)


def may_still_stand(visit: Visit, result: Result) -> bool:
    """Scores sink as the light changes, so for a parked thing the pixels have the last word.

    A creature's box is mostly background, which looks the same when it has gone.
    """
    if visit.is_creature or result.image is None or not visit.likeness:
        return False
    now = snapshots.take_likeness(result.image, visit.place)
    looks_the_same = snapshots.compare_likenesses(visit.likeness, now) >= SAME_LOOK or snapshots.is_dark(now)
    return looks_the_same and visit.unseen_s < min(HOLD_RATIO * visit.parked_s, MAX_HOLD_S)


def find_in_place(lost: Sequence[Visit], found: Detection) -> int | None:
    """The index of the lost visit whose place this new track has, if there is one."""
    alike = [index for index, visit in enumerate(lost) if _name_kind(visit.label) == _name_kind(found.label)]
    if not alike:
        return None
    places = np.array([(lost[index].box, lost[index].place) for index in alike])
    overlaps = iou(places, np.array(found.box)).max(axis=1)
    return alike[overlaps.argmax()] if overlaps.max() >= SAME_PLACE_IOU else None


def _name_kind(label: str) -> str:
    """A car stays the same object when it is called a truck."""
    return group_of(label) or label.casefold()
