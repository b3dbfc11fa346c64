"""Checking a configuration against its model. Nothing here opens a device, a camera or a port."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tiledet.daemon.config.loading import blaming
from tiledet.daemon.config.tables import Config
from tiledet.daemon.outputs.broker import tls_context
from tiledet.daemon.presence import Presence
from tiledet.daemon.zones import Zone, label_groups
from tiledet.devices.choose import find_model
from tiledet.errors import SettingError
from tiledet.settings import THRESHOLD, Tiling
from tiledet.sources.cameras import is_camera
from tiledet.sources.opening import open_source
from tiledet.tiling.masks import Masks
from tiledet.tiling.merge import check_method


def check(path: Path, config: Config) -> None:
    """Find every mistake that starting would, while a running daemon keeps its Corals."""
    detector = config.detector
    with blaming(path, "detector"):
        Tiling.parse(detector.tile, detector.overlap, detector.min_object)
        check_method(detector.merge or "seam")
        model = find_model(detector.model, detector.labels, detector.anchors, detector.device or "auto")
    with blaming(path, "detector", "classes"):
        label_groups(model.names, detector.classes)
    for name in config.cameras:
        visits_of(path, config, name, model.names)
    if config.mqtt:
        with blaming(path, "mqtt"):
            tls_context(config.mqtt)


def visits_of(path: Path, config: Config, name: str, names: Sequence[str]) -> Presence:
    """What makes this camera's events, for a model with these class names."""
    camera = config.cameras[name]
    with blaming(path, "cameras", name, "source"):
        source = camera.source.get_secret_value()
        if not is_camera(source) and open_source(source).kind == "stills":
            raise SettingError("This is a still picture. Give a camera or a video file.")
    with blaming(path, "cameras", name, "classes"):
        groups = label_groups(names, camera.classes or config.detector.classes)
    zones = []
    for zone_name, zone in camera.zones.items():
        with blaming(path, "cameras", name, "zones", zone_name, "classes"):
            own = label_groups(names, zone.classes) if zone.classes else groups
            for word in zone.classes or ():
                if not label_groups(names, [word]).keys() & groups.keys():
                    raise SettingError(
                        f"The camera does not look for {word!r}: add it to the camera's classes."
                    )
        watched = {label: members for label, members in own.items() if members & groups.keys()}
        zones.append(Zone(zone_name, np.array(zone.points, np.float32), watched))
    return Presence(
        name,
        groups,
        zones,
        masks=Masks([mask.points for mask in camera.masks.values()]),
        threshold=camera.threshold or config.detector.threshold or THRESHOLD,
        arrive_after_s=camera.arrive_after_s,
        leave_after_s=camera.leave_after_s,
    )
