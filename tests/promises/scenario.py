"""One run of the daemon and what it shows, the same under any release."""

import json
from contextlib import suppress

import cv2
import numpy as np

from tests.conftest import wait_until
from tests.support.servers import make_clip

# Recordings are kept for a century, since those of the fixtures grow old.
CONFIG = """\
version = 1

[detector]
model = "trained.tflite"
device = "cpu"
threads = 1

[cameras."Front door"]
source = "door.mp4"
leave_after_s = 0.5
zones.step = { points = [[0, 0.5], [1, 0.5], [1, 1], [0, 1]], classes = ["parcel"] }
masks.sky.points = [[0, 0], [1, 0], [1, 0.1]]

[http]
listen = "127.0.0.1:0"

[record]
directory = "recordings"
max_age_days = 36500
"""
MQTT = '[mqtt]\nhost = "127.0.0.1"\nport = {port}\nnode = "shed"\n'
CAMERA = "/api/cameras/Front%20door"
PARCEL_XYXY = (16, 32, 32, 48)


def draw_door(with_parcel=True):
    """`trained.tflite` takes a red square for a parcel."""
    image = np.full((64, 64, 3), 60, np.uint8)
    x1, y1, x2, y2 = PARCEL_XYXY
    image[y1:y2, x1:x2, 2] = 255 if with_parcel else 60
    return image


def film_door(folder, with_parcel):
    cv2.imwrite(str(folder / "door.png"), draw_door(with_parcel))
    make_clip(folder / "door.mp4", folder / "door.png")


def list_keys(value, path=""):
    """Every path into a JSON value, with the type at its end. Numbers are one type, and null says nothing."""
    if isinstance(value, dict):
        return {key for name, item in value.items() for key in list_keys(item, f"{path}.{name}")}
    if isinstance(value, list) and value:
        return {key for item in value for key in list_keys(item, f"{path}[]")}
    kind = "number" if type(value) in (int, float) else type(value).__name__
    return {path} if value in (None, []) else {path, f"{path}: {kind}"}


def observe(daemon, subscriber):
    """The routes, metrics and topics of a daemon at which a parcel arrives."""
    subscriber.wait_for("tiledet/shed/Front_door/zones/step/count", "1")
    subscriber.wait_for("tiledet/shed/Front_door/availability", "online")
    subscriber.wait_for("tiledet/shed/availability", "online")
    wait_until(lambda: len(subscriber.events()) == 2 and daemon.ask("/healthz").status == 200)
    seen = {
        f"GET {route}": list_keys(daemon.ask(route).json)
        for route in ("/healthz", "/api/cameras", f"{CAMERA}/latest", "/api/events", "/api/cameras/x/latest")
    }
    seen["POST /api/detect"] = list_keys(
        daemon.ask("/api/detect", cv2.imencode(".png", draw_door())[1].tobytes()).json
    )
    snapshot = f"/api/objects/{subscriber.events()[0]['object_id']}/snapshot.jpg"
    others = [
        "/",
        f"{CAMERA}/snapshot.jpg?boxes=0&width=32",
        f"{CAMERA}/live.mjpg",
        "/api/stream?kind=result",
    ]
    for name, route in {"an object's snapshot": snapshot, **{route: route for route in others}}.items():
        with daemon.open(route) as response:
            seen[f"GET {name}"] = {f"{response.status} {response.headers.get_content_type()}"}
    seen["metrics"] = {
        f"{sample.name} {sorted(sample.labels)}" for sample in daemon.samples() if "tiledet" in sample.name
    }
    for topic, payload in subscriber.state.items():
        seen[f"topic {topic}"] = set()
        with suppress(ValueError):
            message = json.loads(payload)
            seen[f"topic {topic}"] = list_keys(message)
            if topic.startswith("homeassistant/"):  # a new id would orphan the user's entity and its history
                seen[f"topic {topic}"].add(f"unique_id = {message['unique_id']}")
    return {name: sorted(facts) for name, facts in seen.items()}
