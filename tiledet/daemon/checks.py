"""Checking a configuration against its model. Nothing here opens a device, a camera or a port."""

from collections.abc import Sequence
from pathlib import Path

from tiledet.daemon.cameras.counts import Groups, group_labels, narrow_groups
from tiledet.daemon.config.loading import blame
from tiledet.daemon.config.tables import CameraConfig, Config, DetectorConfig
from tiledet.daemon.outputs.alerts.choosing import Alerts
from tiledet.daemon.outputs.mqtt.broker import tls_context
from tiledet.devices.choose import find_model
from tiledet.errors import SettingError
from tiledet.labels import MOVER, add_mover
from tiledet.limits import apply_limit
from tiledet.model.pixels import parse_range
from tiledet.settings import Tiling
from tiledet.sources.cameras import is_camera
from tiledet.tiling.merge import check_method


def check(path: Path, config: Config) -> None:
    """Find every mistake that starting would, while a running daemon keeps its Corals."""
    detector = config.detector
    with blame(path, "detector"):
        Tiling.parse(detector.tile, detector.overlap, detector.min_object)
        check_method(detector.merge or "seam")
        if detector.input_range is not None:
            parse_range(detector.input_range)
        model = find_model(detector.model, detector.labels, detector.anchors, detector.device or "auto")
        _check_limits(model.names, detector)
    with blame(path, "detector", "classes"):
        group_labels(model.names, detector.classes)
    for name in config.cameras:
        check_camera(path, config, name, model.names)
    if config.mqtt:
        with blame(path, "mqtt"):
            tls_context(config.mqtt)
    make_alerts(path, config, model.names)


def check_camera(path: Path, config: Config, name: str, names: Sequence[str]) -> Groups:
    """Checks its table against a model with these classes, and gives those that it counts."""
    camera, inherited = config.cameras[name], config.detector.classes
    if camera.movers:
        names, inherited = add_mover(names), inherited and [*inherited, MOVER]
    with blame(path, "cameras", name, "source"):
        _check_source(camera)
    with blame(path, "cameras", name):
        _check_limits(names, config.detector, camera)
    with blame(path, "cameras", name, "classes"):
        groups = group_labels(names, camera.classes or inherited)
    for kind in ("zones", "lines"):
        for shape_name, shape in getattr(camera, kind).items():
            with blame(path, "cameras", name, kind, shape_name, "classes"):
                narrow_groups(names, groups, shape.classes)
    return groups


def make_alerts(path: Path, config: Config, names: Sequence[str]) -> Alerts | None:
    """Zones may be drawn on the page later, so it is the health that tells of a missing one."""
    if (notify := config.notify) is None:
        return None
    with blame(path, "notify", "cameras"):
        for camera in notify.cameras or ():
            if camera not in config.cameras:
                raise SettingError(f"There is no camera {camera!r}: choose from {', '.join(config.cameras)}.")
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
