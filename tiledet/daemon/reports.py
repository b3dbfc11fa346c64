"""What the daemon says of itself and of its cameras, ready for JSON."""

from typing import TYPE_CHECKING, Any

from tiledet import __version__
from tiledet.daemon.camera import STARTING, Camera, View

if TYPE_CHECKING:
    from tiledet.daemon.hub import Hub


def describe_health(hub: "Hub") -> dict[str, Any]:
    """A camera that rests, or that its owner has switched off, is no problem."""
    devices = hub.detector.health
    enabled = {name: camera for name, camera in hub.cameras.items() if camera.state.enabled}
    blind = {name: problem for name, camera in enabled.items() if (problem := camera.problem)}
    problems = [
        *(f"Camera {name} is blind. {problem}" for name, problem in blind.items()),
        *(f"Device {device.name} is down. {device.problem}" for device in devices if device.problem),
        *(camera.warning for camera in enabled.values()),
        *(output.problem for output in hub.outputs.values()),
        hub.state_file.problem,
        *_find_missing_alert_zones(hub),
    ]
    sees_nothing = all(device.problem for device in devices) or (blind and len(blind) == len(enabled))
    return {
        "status": "blind" if sees_nothing else "degraded" if any(problems) else "ok",
        "problems": [hub.hide(problem) for problem in problems if problem],
        "tiledet": __version__,
        "model": hub.detector.model_path.name,
        "devices": [{"name": device.name, "problem": device.problem} for device in devices],
        "mqtt": hub.mqtt and {"topic": hub.mqtt.topics.root, "problem": hub.mqtt.problem},
        "record": hub.recorder
        and {"used_mb": round(hub.recorder.archive.used_bytes / 1e6, 1), "problem": hub.recorder.problem},
        "off": [name for name in hub.cameras if name not in enabled],
        "resting": [name for name, camera in enabled.items() if camera.view and camera.resting],
    }


def describe_camera(camera: Camera) -> dict[str, Any]:
    view, shapes = camera.view, camera.shapes
    return {
        "name": camera.name,
        "available": view is not None,
        "problem": camera.problem,
        "width": view and view.result.width,
        "height": view and view.result.height,
        "fps": round(camera.pace.fps, 1),
        **camera.pace.counters,
        "counts": _count_labels(view, None),
        "zones": [
            {"name": name, **dict(shape), "counts": _count_labels(view, name), "origin": origin}
            for name, (shape, origin) in shapes["zones"].items()
        ],
        "masks": [
            {"name": name, "points": shape.points, "origin": origin}
            for name, (shape, origin) in shapes["masks"].items()
        ],
        "enabled": camera.state.enabled,
        "state": _name_state(camera, view),
        "resting": view is not None and camera.resting,
        "age_s": view and round(view.age_s, 2),
        "warning": camera.warning,
        "labels": list(camera.groups),
        "pixel_aspect": round(camera.pixel_aspect, 4),
    }


def _find_missing_alert_zones(hub: "Hub") -> list[str]:
    """Renaming a zone on the page would otherwise end its alerts without a word."""
    if (notify := hub.config.notify) is None:
        return []
    drawn = {zone for name in notify.cameras or hub.cameras for zone in hub.cameras[name].shapes["zones"]}
    return [
        f"[notify] waits for a zone {zone!r} that none of its cameras has: draw it, or correct notify.zones."
        for zone in notify.zones or ()
        if zone not in drawn
    ]


def _name_state(camera: Camera, view: View | None) -> str:
    if not camera.state.enabled:
        return "off"
    if view:
        return "watching" if view.settled else "starting"
    return "starting" if camera.problem == STARTING else "blind"


def _count_labels(view: View | None, zone: str | None) -> dict[str, int] | None:
    """None without a view, which is not the same as nothing there."""
    if view is None:
        return None
    return {
        t.label: count for t, count in view.counts.items() if t.zone == zone and t.label and not t.is_group
    }
