"""Between a camera's `Life` and the daemon: the owner's changes go in, and its events and counts come out."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Protocol, get_args

import numpy as np

from tiledet.boxes import Box, Size
from tiledet.daemon.cameras.counts import Groups, count_groups, narrow_groups
from tiledet.daemon.cameras.state import CameraState, Kind, ShapeInForce
from tiledet.daemon.events import Counts, Event, Tally, new_id
from tiledet.errors import SettingError
from tiledet.frames import Image
from tiledet.labels import MOVER
from tiledet.life.dismissals import Dismissal
from tiledet.life.keeper import Life
from tiledet.life.lines import Line
from tiledet.life.shapes import parse_line
from tiledet.life.snapshots import cut_out
from tiledet.life.visits import Scene
from tiledet.life.zones import Zone
from tiledet.result import Direction, Result
from tiledet.tiling.masks import Masks

log = logging.getLogger(__name__)

SCENE_EVERY_S = 60.0  # how stale a parked object's saved times may be
EPOCH_S = time.time() - time.monotonic()  # the Unix time at which the monotonic clock began


class Outputs(Protocol):
    """Where a camera's news goes. No method may block."""

    announce: Callable[[], None]

    def add_event(self, event: Event) -> None: ...

    def set_camera(self, camera: str, tallies: Collection[Tally], enabled: bool) -> None: ...

    def set_counts(self, camera: str, counts: Counts | None) -> None: ...

    def set_scene(self, camera: str, scene: Scene) -> None: ...

    def note_frame(self, camera: str, latency_s: float, is_frozen: bool) -> None: ...


class Relay:
    """It decides nothing. Its camera calls it under a lock, so that events keep their order."""

    def __init__(
        self, camera: str, names: Sequence[str], groups: Groups, scene: Scene, outputs: Outputs
    ) -> None:
        self.life, self._scene = Life(scene, partial(new_id, camera), EPOCH_S), scene
        self._camera, self._names, self._outputs = camera, names, outputs
        self._groups: dict[str | None, Groups] = {None: groups}  # by zone
        self._line_groups: dict[str, Groups] = {}
        # The labels that have crossed, replaced and never changed, so that any thread may count.
        self._crossed: dict[tuple[str, Direction], Counter[str]] = {}
        self.event_counts = Counter[tuple[str | None, str]]()  # by zone and type
        self.save()

    def revise(
        self, shapes: Mapping[Kind, Mapping[str, ShapeInForce]], masks: Masks, state: CameraState
    ) -> None:
        watched = self._groups[None]
        zones = {name: shape for name, (shape, _) in shapes["zones"].items()}
        lines = {name: shape for name, (shape, _) in shapes["lines"].items()}
        self._groups = {None: watched} | {name: self._narrow(name, zones[name].classes) for name in zones}
        self._line_groups = {name: self._narrow(name, lines[name].classes) for name in lines}
        self._crossed = {key: labels for key, labels in self._crossed.items() if key[0] in lines}
        self.life.revise(
            zones=[Zone(name, z.points, self._groups[name], z.after_s or 0.0) for name, z in zones.items()],
            lines=[
                Line(name, parse_line(name, lines[name].points), self._line_groups[name]) for name in lines
            ],
            masks=masks,
            dismissals={key: Dismissal(d.label, d.box, d.pixels) for key, d in state.dismissals.items()},
        )
        self.life.send_away(lambda visit: visit.label not in watched, time.time())

    def count(self) -> Counts:
        """Every tally, zeros included. A total is always its arrivals less its departures."""
        counts = Counts()
        for zone, groups in self._groups.items():
            labels = Counter(each.label for each in self._scene.visits if zone is None or zone in each.zones)
            counts |= count_groups(Tally(zone, None), labels, groups)
        return counts | self.count_crossings()

    def count_crossings(self) -> Counts:
        counts = Counts()
        for (line, groups), way in product(self._line_groups.items(), get_args(Direction)):
            total = Tally(None, None, line=line, direction=way)
            counts |= count_groups(total, self._crossed.get((line, way), Counter()), groups)
        return counts

    def list_standing(self) -> set[str]:
        """The ids of parked things that the model has lost, though their places still show them."""
        return {visit.object_id for visit in self._scene.visits if visit.unseen_s and not visit.gone_s}

    def take_events(self) -> list[Event]:
        """What has happened since the last call, for `forward`. The counts now include it."""
        before, (self._scene, events) = self._scene, self.life.take_news()
        were_movers = {visit.object_id for visit in before.visits if visit.label == MOVER}
        were_movers |= {event.object_id for event in events if event.label == MOVER}
        for event in events:
            self.event_counts[event.zone, event.event_type] += 1
            if event.line in self._line_groups and event.direction:
                key = (event.line, event.direction)
                labels = self._crossed.get(key, Counter()) + Counter([event.label])
                self._crossed = self._crossed | {key: labels}
        return [*(Event.at(self._camera, event) for event in events), *self._list_namings(were_movers)]

    def forward(self, events: Sequence[Event]) -> None:
        for event in events:
            self._outputs.add_event(event)
        if events or (self._scene.visits and time.monotonic() - self._saved_at >= SCENE_EVERY_S):
            self.save()

    def save(self) -> None:
        self._saved_at = time.monotonic()
        self._outputs.set_scene(self._camera, self._scene)

    def keep_present(self, result: Result) -> Result:
        """The result without the objects and stays that a change has ended since its frame."""
        zones = {visit.object_id: visit.zones for visit in self._scene.visits}
        present = (
            each._replace(zones=zones[each.object_id]) for each in result.present if each.object_id in zones
        )
        if gone := {each.track_id for each in result.present if each.object_id not in zones}:
            result = result[np.array([found.track_id not in gone for found in result], bool)]
        return replace(result, present=tuple(present))

    def find_look(self, object_id: str, result: Result) -> tuple[str, Image, Box, Size] | None:
        """A present object's label, pixels, box and frame size, without whatever is in front of it."""
        visit = next((each for each in self._scene.visits if each.object_id == object_id), None)
        shown = next((each for each in result.present if each.object_id == object_id), None)
        if visit and shown and visit.is_in_full_view and (picture := result.picture):
            return visit.label, cut_out(picture.stored, shown.box), shown.box, picture.stored_wh
        if visit and (patch := visit.patch) is not None:
            return visit.label, np.dstack([patch] * 3), visit.place, self._scene.size_wh
        return None

    def _list_namings(self, were_movers: set[str]) -> Iterator[Event]:
        """Of each that now has a class: one for the picture, and one for each of its zones."""
        size_wh, now = self._scene.size_wh, time.time()
        for visit in self._scene.visits:
            if visit.object_id in were_movers and visit.label != MOVER:
                what = (visit.label, visit.score, visit.box, *size_wh, now, 0.0, visit.snapshot)
                for zone in (None, *visit.zones):
                    yield Event("naming", visit.object_id, self._camera, zone, *what)

    def _narrow(self, shape: str, classes: Sequence[str] | None) -> Groups:
        groups: Groups = {} if classes else self._groups[None]
        for word in classes or ():
            try:
                groups |= narrow_groups(self._names, self._groups[None], [word])
            except SettingError as error:  # the model or the camera's classes have changed since the edit
                log.warning("%s of camera %s: %s", shape, self._camera, error)
        return groups
