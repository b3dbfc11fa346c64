"""The changes that an owner can make while the daemon runs. Each is checked, then saved, then applied."""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from pydantic import ValidationError

from tiledet.boxes import Box, Size
from tiledet.daemon.cameras.camera import Camera
from tiledet.daemon.cameras.counts import narrow_groups
from tiledet.daemon.cameras.dismissals import make_dismissal
from tiledet.daemon.cameras.renames import MAX_RENAMES, Rename
from tiledet.daemon.cameras.state import KINDS, Kind, Shape, StateFile, record_edits
from tiledet.daemon.config.loading import explain_mistakes
from tiledet.daemon.config.tables import LineConfig, MaskConfig, Table, ZoneConfig
from tiledet.daemon.config.values import check_names
from tiledet.daemon.refusal import RefusalError
from tiledet.files import name_cause
from tiledet.frames import Image
from tiledet.settings import Polygon

log = logging.getLogger(__name__)

MAX_SHAPES = 32  # of each kind, for a camera: each zone or line is several entities in Home Assistant
MAX_CLASSES = 100  # of a zone or line: more than COCO has, and one without any takes them all
MAX_DISMISSALS = 200  # for a camera. A place that needs more needs a mask
TABLES: dict[Kind, type[Table]] = {"zones": ZoneConfig, "masks": MaskConfig, "lines": LineConfig}


class Controls:
    """Any thread may call these. They wait for the disk, and raise `RefusalError` having changed nothing."""

    def __init__(self, file: StateFile, get_cameras: Callable[[], Mapping[str, Camera]]) -> None:
        self._file, self._get_cameras = file, get_cameras
        self.lock = threading.Lock()  # of every change, to whole cameras too

    def switch(self, name: str, enabled: bool) -> None:
        with self.lock:
            if (camera := self._get_cameras().get(name)) and camera.state.enabled != enabled:
                self._commit(camera, enabled=enabled)
                log.info("Camera %s was switched %s.", name, "on" if enabled else "off")

    def put_shape(self, camera: Camera, kind: Kind, name: str, body: Any, old_name: str | None) -> None:
        """Add or redraw a shape. With `old_name`, that one goes in the same step, and hands on its past."""
        shape = _parse_shape(kind, body)
        with self.lock:
            others = dict.fromkeys(camera.shapes[kind])
            changes: dict[str, Shape | None] = {name: shape}
            renames = camera.state.renames
            if old_name is not None and old_name != name:
                _check_exists(camera, kind, old_name)
                if name in others:
                    raise RefusalError(
                        409, f"There is a {kind[:-1]} called {name!r} already: choose another name."
                    )
                changes[old_name] = others.pop(old_name)
                renames = [*renames, Rename(kind, old_name, name, time.time())][-MAX_RENAMES:]
            if name not in others and len(others) >= MAX_SHAPES:
                raise RefusalError(400, f"A camera may have up to {MAX_SHAPES} {kind}: delete one first.")
            try:
                check_names(others | {name: None})
                narrow_groups(camera.names, camera.groups, shape.classes)
            except ValueError as error:
                raise RefusalError(400, str(error)) from None
            edits = record_edits(camera.config, kind, getattr(camera.state, kind), changes)
            self._commit(camera, **{kind: edits}, renames=renames)

    def delete_shape(self, camera: Camera, kind: Kind, name: str) -> None:
        with self.lock:
            _check_exists(camera, kind, name)
            edits = record_edits(camera.config, kind, getattr(camera.state, kind), {name: None})
            self._commit(camera, **{kind: edits})

    def dismiss(
        self, camera: Camera, object_id: str, label: str, pixels: Image, box: Box, size_wh: Size
    ) -> None:
        with self.lock:
            dismissals = camera.state.dismissals
            if object_id in dismissals:
                return
            if len(dismissals) >= MAX_DISMISSALS:
                raise RefusalError(
                    409,
                    f"A camera may have up to {MAX_DISMISSALS} dismissed things: undo one, or draw a mask.",
                )
            dismissal = make_dismissal(label, pixels, box, size_wh, round(time.time(), 3))
            # It is listed and undone as one thing, but is known by each of its looks.
            alike = (each.same_as or key for key, each in dismissals.items() if each.is_same_thing(dismissal))
            dismissal = dismissal.model_copy(update={"same_as": next(alike, None)})
            self._commit(camera, dismissals={object_id: dismissal} | dismissals)

    def undo_dismissal(self, object_id: str) -> None:
        with self.lock:
            if (camera := self.find_dismisser(object_id)) is None:
                raise RefusalError(404, "That thing is not ignored, so there is nothing to undo.")
            dismissals = camera.state.dismissals
            thing = dismissals[object_id].same_as or object_id
            rest = {key: each for key, each in dismissals.items() if (each.same_as or key) != thing}
            self._commit(camera, dismissals=rest)

    def find_dismisser(self, object_id: str) -> Camera | None:
        return next((c for c in self._get_cameras().values() if object_id in c.state.dismissals), None)

    def _commit(self, camera: Camera, **changes: Any) -> None:
        state = camera.state.model_copy(update=changes)
        if self._get_cameras().get(camera.name) is not camera:
            raise RefusalError(409, "The camera has just been changed or removed. Try again.")
        with saving(self._file):
            self._file.save(camera.name, state)
        camera.apply(state)


@contextmanager
def saving(file: StateFile) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RefusalError(
            507,
            f"Nothing was changed, as {file.path} cannot be written: {name_cause(error)}. "
            "Mend that, or set state_file in the configuration.",
        ) from None


def export_shapes(camera: Camera) -> str:
    """Its shapes as TOML tables, whose strings and lists are written as JSON's are."""
    lines = ["# Put these in place of this camera's zones, masks and lines in the configuration."]
    for kind in KINDS:
        for name, (shape, _) in camera.shapes[kind].items():
            lines += ["", f"[cameras.{_write_json(camera.name)}.{kind}.{_write_json(name)}]"]
            lines += [f"{key} = {_write_json(value)}" for key, value in shape if value is not None]
    return "\n".join(lines) + "\n"


def _write_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _check_exists(camera: Camera, kind: Kind, name: str) -> None:
    if name not in camera.shapes[kind]:
        raise RefusalError(404, f"The camera has no {kind[:-1]} of that name. It may just have been deleted.")


def _parse_shape(kind: Kind, body: Any) -> Shape:
    table = TABLES[kind]
    try:
        shape = Shape(**table.model_validate(body).model_dump())
    except ValidationError as error:
        raise RefusalError(400, " ".join(explain_mistakes(error, table))) from None
    if len(shape.classes or ()) > MAX_CLASSES:
        raise RefusalError(400, f"A {kind[:-1]} may name up to {MAX_CLASSES} classes.")
    if _crosses_itself(shape.points):
        raise RefusalError(400, "The outline crosses itself: give its corners in their order round it.")
    return shape


def _crosses_itself(points: Polygon) -> bool:
    starts = np.array(points)
    edges = np.roll(starts, -1, axis=0) - starts
    offsets = starts[None] - starts[:, None]
    # On which side of each edge each corner lies. Two edges cross if each has the other's ends on both sides.
    sides = edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]
    sides = np.sign(sides.round(12))
    straddles = sides * np.roll(sides, -1, axis=1) < 0
    return bool((straddles & straddles.T).any())
