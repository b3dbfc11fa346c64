"""Adding, changing and removing a camera. Each change is checked, then saved, then applied.

Any thread may call these. They wait for the disk, and raise `RefusalError` having changed nothing.
"""

import logging
from typing import Any

from tiledet.daemon.cameras.camera import Camera
from tiledet.daemon.cameras.controls import MAX_SHAPES, saving
from tiledet.daemon.cameras.counts import narrow_groups
from tiledet.daemon.cameras.state import (
    KINDS,
    CameraState,
    Setup,
    list_configured,
    merge_shapes,
    record_edits,
)
from tiledet.daemon.config.tables import MAX_CAMERAS, CameraConfig
from tiledet.daemon.config.values import check_names
from tiledet.daemon.hub import Hub
from tiledet.daemon.refusal import RefusalError
from tiledet.daemon.setups.bodies import read_body
from tiledet.daemon.setups.merging import Plan, plan_camera, summarise
from tiledet.errors import SettingError, TiledetError
from tiledet.labels import add_mover

log = logging.getLogger(__name__)


def find_camera(hub: Hub, name: str) -> Camera:
    if (camera := hub.cameras.get(name)) is None:
        raise RefusalError(404, "There is no camera of that name. It may have been removed or renamed.")
    return camera


def put_camera(hub: Hub, name: str, body: dict[str, Any], old_name: str | None = None) -> Camera:
    """Keys that the body leaves out return to their defaults, but the source and the shapes stay."""
    with hub.controls.lock:
        old = _find_old(hub, name, old_name)
        keys, given = read_body(body, old)
        stored = hub.state_file.state.setups.get(old.name) if old else None
        kept = {"source": stored.keys["source"]} if stored and stored.keys and "source" in stored.keys else {}
        keys = kept | {key: value for key, value in keys.items() if key not in KINDS}
        try:
            plan = plan_camera(hub.config, name, keys, hub.detector.names)
        except TiledetError as error:
            raise RefusalError(400, hub.hide(str(error))) from None
        state = _replace_shapes(old.state if old else CameraState(), plan.table, given)
        _check_shapes(hub, plan, state)

        changes: dict[str, tuple[Setup | None, CameraState | None]] = {}
        if old and old.name != name:
            changes[old.name] = (_mark_removed(hub, old.name), None)
        changes[name] = (Setup(keys=keys, replaces=summarise(hub.config.cameras.get(name))), state)
        with saving(hub.state_file):
            hub.state_file.save_setups(changes)
        if old and (old.name, old.config, old.state) == (name, plan.table, state):
            old.settings_problem = None
            return old
        if old and old.name != name:
            hub.remove_camera(old)
        log.info("Camera %s was %s.", name, "changed" if old else "added")
        return hub.put_camera(name, plan)


def delete_camera(hub: Hub, name: str) -> None:
    """Its password, shapes and dismissals go with it. Its history stays."""
    with hub.controls.lock:
        camera = find_camera(hub, name)
        with saving(hub.state_file):
            hub.state_file.save_setups({name: (_mark_removed(hub, name), None)})
        hub.remove_camera(camera)
        log.info("Camera %s was removed.", name)


def _find_old(hub: Hub, name: str, old_name: str | None) -> Camera | None:
    """The camera that is to be changed, if any, once its new name is known to be good."""
    old = hub.cameras.get(name) if old_name is None else find_camera(hub, old_name)
    if old_name not in (None, name):
        if name in hub.cameras:
            raise RefusalError(409, f"There is a camera called {name!r} already: choose another name.")
        if old_name in hub.config.cameras:
            raise RefusalError(409, "This camera's name is in the configuration, so change it there.")
    others = dict.fromkeys(hub.cameras.keys() - {name, old_name})
    if len(others) >= MAX_CAMERAS and name not in hub.cameras:
        raise RefusalError(400, f"There may be up to {MAX_CAMERAS} cameras: remove one first.")
    try:
        check_names(others | {name: None})
    except ValueError as error:
        raise RefusalError(400, str(error)) from None
    return old


def _mark_removed(hub: Hub, name: str) -> Setup | None:
    """A name that the TOML has must be remembered, or the next start would bring it back, or refuse it."""
    config = hub.config
    is_named = name in config.cameras or (config.notify and name in (config.notify.cameras or ()))
    return Setup(replaces=summarise(config.cameras.get(name))) if is_named else None


def _replace_shapes(state: CameraState, table: CameraConfig, given: CameraConfig) -> CameraState:
    """Shapes in a body take the place of all of their kind, as if they had been drawn on the page."""
    for kind in (kind for kind in KINDS if kind in given.model_fields_set):
        if len(wanted := list_configured(given, kind)) > MAX_SHAPES:
            raise RefusalError(400, f"A camera may have up to {MAX_SHAPES} {kind}.")
        edits = record_edits(table, kind, {}, dict.fromkeys(list_configured(table, kind)) | wanted)
        state = state.model_copy(update={kind: edits})
    return state


def _check_shapes(hub: Hub, plan: Plan, state: CameraState) -> None:
    """A zone for a class that its camera no longer looks for would stay empty without a word."""
    for kind in KINDS:
        for name, (shape, _) in merge_shapes(plan.table, state, kind).items():
            try:
                narrow_groups(add_mover(hub.detector.names), plan.groups, shape.classes)
            except SettingError:
                wanted = ", ".join(shape.classes or ())
                reason = f"The {kind[:-1]} {name!r} is for {wanted}. Look for that too, or change it."
                raise RefusalError(400, reason) from None
