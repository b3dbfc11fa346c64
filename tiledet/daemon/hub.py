"""The cameras and the outputs of one daemon, wired together, and what they have to say for themselves."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tiledet import __version__
from tiledet.daemon.camera import Camera
from tiledet.daemon.config.checks import visits_of
from tiledet.daemon.config.loading import blaming
from tiledet.daemon.config.tables import Config
from tiledet.daemon.events import Counts, Event
from tiledet.daemon.names import default_node
from tiledet.daemon.outputs.journal import MAX_EVENTS, Journal
from tiledet.daemon.outputs.mqtt import Mqtt
from tiledet.daemon.outputs.recorder import Recorder
from tiledet.daemon.visit import Scene
from tiledet.daemon.web.metrics import Metrics
from tiledet.detector import Detector

CAMERAS_CLOSE_S = 1.0
OUTPUT_CLOSE_S = 1.0


class Hub:
    def __init__(self, path: Path, config: Config, detector: Detector, hide: Callable[[str], str]) -> None:
        self.detector = detector
        self.on_news: Callable[[], None] = lambda: None
        visits = {name: visits_of(path, config, name, detector.names) for name in config.cameras}
        self.mqtt = None
        if config.mqtt:
            with blaming(path, "mqtt"):
                self.mqtt = Mqtt(
                    config.mqtt, default_node(path), {name: visits[name].tallies for name in visits}
                )
        self.recorder = Recorder(config.record) if config.record else None
        self.journal = Journal(self.recorder.recall_events(MAX_EVENTS) if self.recorder else ())
        for name, scene in self.recorder.recall_scenes().items() if self.recorder else ():
            if name in visits:
                visits[name].resume(scene)
                self.set_scene(name, visits[name].scene())
        self.cameras = {
            name: Camera(config.cameras[name], visits[name], detector, self, hide) for name in visits
        }
        self.metrics = Metrics(self.cameras, detector, self.mqtt, self.recorder)
        self._outputs = [output for output in (self.recorder, self.mqtt) if output]

    def start(self) -> None:
        for output in self._outputs:
            output.start()
        for camera in self.cameras.values():
            camera.start()

    def close(self) -> None:
        for camera in self.cameras.values():
            camera.stop()
        deadline = time.monotonic() + CAMERAS_CLOSE_S
        for camera in self.cameras.values():
            camera.join(max(0, deadline - time.monotonic()))
        for output in self._outputs:
            output.close(OUTPUT_CLOSE_S)

    def add_event(self, event: Event) -> None:
        self.journal.add(event)
        self.metrics.count_event(event)
        for output in self._outputs:
            output.add_event(event)

    def set_counts(self, camera: str, counts: Counts | None) -> None:
        if self.mqtt:
            self.mqtt.set_counts(camera, counts)

    def set_scene(self, camera: str, scene: Scene) -> None:
        if self.recorder:
            self.recorder.set_scene(camera, scene)

    def frame_done(self, camera: str, latency_s: float) -> None:
        self.metrics.latency.labels(camera).observe(latency_s)
        self.on_news()

    def health(self) -> dict[str, Any]:
        devices = [{"name": device.name, "problem": device.problem} for device in self.detector._pool.devices]
        blind = {name: problem for name, camera in self.cameras.items() if (problem := camera.problem)}
        problems = [
            *(f"Camera {name} is blind. {problem}" for name, problem in blind.items()),
            *(
                f"Device {device['name']} is down. {device['problem']}"
                for device in devices
                if device["problem"]
            ),
            *(problem for output in self._outputs if (problem := output.problem)),
        ]
        sees_nothing = self.detector._pool.problem or (blind and len(blind) == len(self.cameras))
        return {
            "status": "blind" if sees_nothing else "degraded" if problems else "ok",
            "problems": problems,
            "tiledet": __version__,
            "model": self.detector.model_path.name,
            "devices": devices,
            "mqtt": self.mqtt and {"topic": self.mqtt.topics.root, "problem": self.mqtt.problem},
            "record": self.recorder
            and {
                "used_mb": round(self.recorder.archive.used_bytes / 1e6, 1),
                "problem": self.recorder.problem,
            },
        }

    def describe_cameras(self) -> list[dict[str, Any]]:
        return [_describe(camera) for camera in self.cameras.values()]


def _describe(camera: Camera) -> dict[str, Any]:
    view = camera.view

    def counts(zone: str | None) -> dict[str, int] | None:
        """None while blind, which is not the same as nothing there."""
        if view is None:
            return None
        return {
            tally.label: count
            for tally, count in view.counts.items()
            if tally.zone == zone and tally.label and not tally.is_group
        }

    return {
        "name": camera.name,
        "available": view is not None,
        "problem": camera.problem,
        "width": view and view.result.width,
        "height": view and view.result.height,
        "fps": round(camera.fps, 1),
        **camera.counters,
        "counts": counts(None),
        "zones": [
            {"name": name, "points": zone.points, "counts": counts(name)}
            for name, zone in camera.config.zones.items()
        ],
        "masks": [{"name": name, "points": mask.points} for name, mask in camera.config.masks.items()],
    }
