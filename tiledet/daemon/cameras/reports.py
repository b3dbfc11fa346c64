"""What the daemon says of a camera, ready for JSON."""

from typing import Any

from tiledet.daemon.cameras.camera import Camera, View


def describe_camera(camera: Camera) -> dict[str, Any]:
    view, shapes, crossings = camera.view, camera.shapes, camera.relay.count_crossings().items()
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
        "lines": [
            {
                "name": name,
                "points": shape.points,
                "classes": shape.classes,
                "crossings": {t.direction: count for t, count in crossings if t.line == name and not t.label},
                "origin": origin,
            }
            for name, (shape, origin) in shapes["lines"].items()
        ],
        "enabled": camera.state.enabled,
        "state": _name_state(camera, view),
        "resting": view is not None and camera.resting,
        "age_s": view and round(view.age_s, 2),
        "warning": camera.warning,
        "frozen": camera.is_frozen,
        "labels": list(camera.groups),
        "pixel_aspect": round(camera.pixel_aspect, 4),
    }


def _name_state(camera: Camera, view: View | None) -> str:
    if not camera.state.enabled:
        return "off"
    if view:
        return "watching" if view.settled else "starting"
    return "starting" if camera.is_starting else "blind"


def _count_labels(view: View | None, zone: str | None) -> dict[str, int] | None:
    """None without a view, which is not the same as nothing there."""
    if view is None:
        return None
    return {
        t.label: count
        for t, count in view.counts.items()
        if (t.zone, t.line) == (zone, None) and t.label and not t.is_group
    }
