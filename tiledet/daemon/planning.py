"""From the configuration, the owner's changes and the model to the cameras and alerts that are to run.

Nothing here opens a device, a camera or a port, or writes a file.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tiledet.daemon.cameras.counts import Groups, group_labels, narrow_groups
from tiledet.daemon.cameras.state import KINDS, StateFile
from tiledet.daemon.config.loading import blame, read_table
from tiledet.daemon.config.tables import CameraConfig, Config, DetectorConfig
from tiledet.daemon.outputs.alerts.rules import Alerts
from tiledet.daemon.outputs.mqtt.broker import tls_context
from tiledet.devices.choose import find_model
from tiledet.errors import SettingError, TiledetError
from tiledet.labels import MOVER, add_mover
from tiledet.limits import apply_limit
from tiledet.model.pixels import parse_range
from tiledet.settings import Tiling
from tiledet.sources.cameras import is_camera

log = logging.getLogger(__name__)

_CONNECTION = ("source", "transport", "verify_tls", "rotate")


class Plan(NamedTuple):
    """A camera that is ready to be made."""

    table: CameraConfig
    groups: Groups
    problem: str | None = None


def check(path: Path, config: Config) -> list[str]:
    """Find every mistake that starting would, while a running daemon keeps its Corals. Gives the cameras."""
    detector = config.detector
    with blame(path, "detector"):
        Tiling.parse(detector.tile, detector.overlap, detector.min_object)
        if detector.input_range is not None:
            parse_range(detector.input_range)
        model = find_model(detector.model, detector.labels, detector.anchors, detector.device or "auto")
        _check_limits(model.names, detector)
    with blame(path, "detector", "classes"):
        group_labels(model.names, detector.classes)
    plans = plan_cameras(path, config, model.names, StateFile(path, config))
    if config.mqtt:
        with blame(path, "mqtt"):
            tls_context(config.mqtt)
    make_alerts(path, config, model.names)
    return list(plans)


def plan_cameras(path: Path, config: Config, names: Sequence[str], file: StateFile) -> dict[str, Plan]:
    """At the start, for a model with these classes. A mistake in the TOML is a `SettingError`."""
    plans = {
        name: Plan(table, _check_camera(config, table, names, partial(blame, path, "cameras", name)))
        for name, table in config.cameras.items()
    }
    known = config.cameras | file.state.setups
    with blame(path, "notify", "cameras"):
        for camera in (config.notify and config.notify.cameras) or ():
            if camera not in known and not file.problem:
                raise SettingError(f"There is no camera {camera!r}: choose from {', '.join(known)}.")
    for name, setup in file.state.setups.items():
        if name in plans:
            verb = "removed" if setup.keys is None else "changed"
            log.info("Camera %s was %s on the page, which holds until %s changes it.", name, verb, path)
        if setup.keys is None:
            plans.pop(name, None)
        elif plan := _plan_stored_camera(config, name, setup.keys, names):
            plans[name] = plan
    return plans


def plan_camera(config: Config, name: str, keys: dict[str, Any], names: Sequence[str]) -> Plan:
    """The TOML's shapes stay, and its source unless `keys` has one. Raises `TiledetError`."""
    configured = config.cameras.get(name)
    source = {"source": configured.source.get_secret_value()} if configured else {}
    table = read_table(CameraConfig, source | keys)
    shapes: dict[str, Any] = {kind: getattr(configured, kind) for kind in KINDS if configured}
    return Plan(table.model_copy(update=shapes), _check_camera(config, table, names))


def _plan_stored_camera(config: Config, name: str, keys: dict[str, Any], names: Sequence[str]) -> Plan | None:
    """Settings that no longer fit, as after a change of model, stop neither the daemon nor the camera."""
    try:
        return plan_camera(config, name, keys, names)
    except TiledetError as error:
        cause = str(error)
    problem = (
        f"The settings of camera {name} no longer fit, so it has the usual ones: save them again. {cause}"
    )
    log.warning("%s", problem)
    try:
        plan = plan_camera(config, name, {key: keys[key] for key in _CONNECTION if key in keys}, names)
    except TiledetError:
        return None  # the state file was edited by hand
    return plan._replace(problem=problem)


def _check_camera(
    config: Config,
    camera: CameraConfig,
    names: Sequence[str],
    blame_key: Callable[..., AbstractContextManager[None]] = lambda *key: nullcontext(),
) -> Groups:
    """Checks its table against a model with these classes, and gives those that it counts."""
    inherited = config.detector.classes
    if camera.movers:
        names, inherited = add_mover(names), inherited and [*inherited, MOVER]
    with blame_key("source"):
        _check_source(camera)
    with blame_key():
        _check_limits(names, config.detector, camera)
    with blame_key("clips"):
        if camera.clips and not config.record:
            raise SettingError("Clips need a folder: add [record] with a directory to the configuration.")
    with blame_key("classes"):
        groups = group_labels(names, camera.classes or inherited)
    for kind in ("zones", "lines"):
        for shape_name, shape in getattr(camera, kind).items():
            with blame_key(kind, shape_name, "classes"):
                narrow_groups(names, groups, shape.classes)
    return groups


def make_alerts(path: Path, config: Config, names: Sequence[str]) -> Alerts | None:
    """Zones may be drawn on the page later, so it is the health that tells of a missing one."""
    if (notify := config.notify) is None:
        return None
    with blame(path, "notify", "classes"):
        labels = frozenset(group_labels(add_mover(names), notify.classes)) if notify.classes else None
    with blame(path, "notify", "urls"):
        return Alerts(notify, labels)


def _check_source(camera: CameraConfig) -> None:
    """A camera is left alone, as it may turn up later, unless its decoder is to be checked."""
    is_file = not is_camera(camera.source.get_secret_value())
    if (is_file or camera.hardware_decode) and camera.open_source().kind == "stills":
        raise SettingError("This is a still picture. Give a camera or a video file.")


def _check_limits(names: Sequence[str], *tables: DetectorConfig | CameraConfig) -> None:
    limits = {"threshold": [0.0] * len(names), "min_size": [0.0] * len(names), "max_size": [1e9] * len(names)}
    for table in tables:
        limits = {key: apply_limit(key, getattr(table, key), names, before) for key, before in limits.items()}
    for name, least, most in zip(names, limits["min_size"], limits["max_size"], strict=True):
        if least > most:
            raise SettingError(f"min_size is above max_size for {name!r}, so none could be found: lower it.")
