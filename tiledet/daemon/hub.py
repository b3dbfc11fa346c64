"""The cameras and the outputs of one daemon, wired together."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tiledet import __version__
from tiledet.daemon.cameras.camera import Camera
from tiledet.daemon.cameras.probe import find_cause
from tiledet.daemon.cameras.state import KINDS, CameraState, StateFile
from tiledet.daemon.config.loading import blame
from tiledet.daemon.config.tables import Config
from tiledet.daemon.events import OBJECT_ID, Counts, Event, Tally
from tiledet.daemon.metrics import Metrics
from tiledet.daemon.names import default_node
from tiledet.daemon.outputs.base import Output
from tiledet.daemon.outputs.clips import Clips
from tiledet.daemon.outputs.history import MAX_EVENTS, UNRECORDED_EVENTS, History
from tiledet.daemon.outputs.journal import Journal
from tiledet.daemon.outputs.mqtt.publisher import DISCOVERY_S, Mqtt
from tiledet.daemon.outputs.recorder import Recorder
from tiledet.daemon.planning import Plan, make_alerts, plan_cameras
from tiledet.daemon.problems import RefusalError
from tiledet.daemon.recovery import recall_events, recover_scenes
from tiledet.detector import Detector
from tiledet.life.visits import Scene

log = logging.getLogger(__name__)

# A stop may take 4 s. The outputs all work on meanwhile, so the last to be closed has had the longest.
CAMERAS_CLOSE_S = 1.0
OUTPUT_CLOSE_S = 1.0  # at most for each, so that one that hangs leaves time for the rest
CLOSE_S = 3.2


class Hub:
    def __init__(self, path: Path, config: Config, detector: Detector, hide: Callable[[str], str]) -> None:
        self.config, self.detector, self.hide = config, detector, hide
        self.announce: Callable[[], None] = lambda: None  # that a camera has a new frame, or was changed
        self.state_file = StateFile(path, config)
        plans = plan_cameras(path, config, detector.names, self.state_file)
        if self.state_file.has_lapsed_changes:  # or they would come back if the TOML were changed again
            with suppress(RefusalError):
                self.state_file.save({}, {})
        self.cameras: dict[str, Camera] = {}  # replaced and never changed, so any thread may loop over it
        self.lock = threading.Lock()  # of every change that the owner makes
        self.journal, self.history = Journal(), History(MAX_EVENTS if config.record else UNRECORDED_EVENTS)
        self.recorder = self.clips = self.mqtt = None
        if config.record:
            self.recorder = Recorder(config.record, self.history)
            self.clips = Clips(self.recorder.archive)
        if config.mqtt:
            with blame(path, "mqtt"):
                self.mqtt = Mqtt(config.mqtt, default_node(path), self.switch)
        alerts = make_alerts(path, config, detector.names)
        outputs = {"clips": self.clips, "record": self.recorder, "mqtt": self.mqtt, "notify": alerts}
        self.outputs: dict[str, Output] = {name: output for name, output in outputs.items() if output}
        self.metrics = Metrics(lambda: self.cameras, detector, self.outputs)

        saved = self.recorder.recall() if self.recorder else {}
        if self.mqtt:
            self.mqtt.recall(*recall_events(self.history))
        scenes, departures = recover_scenes(saved, self.history, plans, time.time())
        for event in departures:
            self.add_event(event)
        for name, plan in plans.items():
            self._add_camera(name, plan, scenes.get(name, Scene()))

    def start(self) -> None:
        for output in self.outputs.values():
            output.start()
        for camera in self.cameras.values():
            camera.start()

    def close(self) -> None:
        began = time.monotonic()
        for camera in self.cameras.values():
            camera.stop()
        for camera in self.cameras.values():
            camera.join(max(0, began + CAMERAS_CLOSE_S - time.monotonic()))
            if not self.recorder:
                camera.send_all_away()
        for output in self.outputs.values():
            left_s = max(0, began + CLOSE_S - time.monotonic())
            output.close(min(left_s, OUTPUT_CLOSE_S))

    def change(self, camera: Camera, **changes: Any) -> None:
        """Save these fields of its state, and then put them in force. The caller holds `lock`."""
        if self.cameras.get(camera.name) is not camera:
            raise RefusalError(409, "The camera has just been changed or removed. Try again.")
        state = camera.state.model_copy(update=changes)
        self.state_file.save({camera.name: state}, {})
        camera.apply(state)

    def switch(self, name: str, enabled: bool) -> None:
        with self.lock:
            if (camera := self.cameras.get(name)) and camera.state.enabled != enabled:
                self.change(camera, enabled=enabled)
                log.info("Camera %s was switched %s.", name, "on" if enabled else "off")

    def find_dismisser(self, object_id: str) -> Camera | None:
        return next((each for each in self.cameras.values() if object_id in each.state.dismissals), None)

    def put_camera(self, name: str, plan: Plan) -> Camera:
        """Start a camera, in place of any of that name. The caller holds `lock`."""
        scene, old = Scene(), self.cameras.get(name)
        if old:
            is_same_view = (old.config.source, old.config.rotate) == (plan.table.source, plan.table.rotate)
            scene = old.retire(keep_present=is_same_view)  # or a parked car would arrive again, with an alert
        camera = self._add_camera(name, plan, scene)
        # Home Assistant misses the events of a camera whose entities it is still making.
        camera.start(DISCOVERY_S if self.config.mqtt and self.config.mqtt.discovery and not old else 0)
        return camera

    def remove_camera(self, camera: Camera) -> None:
        """All that it sees departs. The caller holds `lock`."""
        self.cameras = {name: other for name, other in self.cameras.items() if other is not camera}
        camera.retire(keep_present=False)
        self.metrics.latency.remove(camera.name)
        for part in (self.mqtt, self.clips):
            if part:
                part.remove_camera(camera.name)

    def keeps_clips(self, camera: Camera) -> bool:
        usual = self.config.record is not None and self.config.record.clips
        return usual if camera.config.clips is None else camera.config.clips

    def health(self) -> dict[str, Any]:
        """A camera that rests, or that its owner has switched off, is no problem."""
        devices = self.detector.health
        enabled = {name: camera for name, camera in self.cameras.items() if camera.state.enabled}
        blind = [camera for camera in enabled.values() if camera.view is None]
        problems = [
            *(camera.explain_absence() for camera in blind),
            *(f"Device {device.name} is down. {device.problem}" for device in devices if device.problem),
            *(camera.warning for camera in enabled.values()),
            *(output.problem for output in self.outputs.values()),
            self.state_file.problem,
            *(camera.settings_problem for camera in self.cameras.values()),
            *self._list_idle_alerts(),
        ]
        sees_nothing = all(device.problem for device in devices) or (blind and len(blind) == len(enabled))
        return {
            "status": "blind" if sees_nothing else "degraded" if any(problems) else "ok",
            "problems": [self.hide(problem) for problem in problems if problem],
            "tiledet": __version__,
            "model": self.detector.model_path.name,
            "devices": [{"name": device.name, "problem": device.problem} for device in devices],
            "mqtt": self.mqtt and {"topic": self.mqtt.topics.root, "problem": self.mqtt.problem},
            "record": self.recorder
            and {
                "used_mb": round(self.recorder.archive.used_bytes / 1e6, 1),
                "problem": self.recorder.problem,
            },
            "off": [name for name in self.cameras if name not in enabled],
            "resting": [name for name, camera in enabled.items() if camera.view and camera.resting],
        }

    def read_snapshot(self, object_id: str, at: float | None = None) -> bytes | None:
        """The picture of its arrival at that time, or else its latest. This may wait for the disk."""
        for moment in (None,) if at is None else (at, None):
            if jpeg := self.journal.get_snapshot(object_id, moment):
                return jpeg
            if self.recorder and OBJECT_ID.fullmatch(object_id):
                with suppress(OSError):
                    return self.recorder.archive.locate_snapshot(object_id, moment).read_bytes()
        return None

    def add_event(self, event: Event) -> None:
        if event.event_type != "naming":  # which is for those who alert, and no part of the history
            self.journal.add(event)
            self.history.add(event)
        for name, output in self.outputs.items():
            if event.event_type != "naming" or name in ("mqtt", "notify"):
                output.add_event(event)

    def set_camera(self, camera: str, tallies: Collection[Tally], enabled: bool) -> None:
        if self.mqtt:
            self.mqtt.set_camera(camera, tallies, enabled)

    def set_counts(self, camera: str, counts: Counts | None) -> None:
        if counts is None:
            self.history.coverage.interrupt(camera)
        if self.mqtt:
            self.mqtt.set_counts(camera, counts)

    def set_scene(self, camera: str, scene: Scene) -> None:
        if self.recorder:
            self.recorder.set_scene(camera, scene)

    def note_frame(self, camera: str, latency_s: float, is_frozen: bool) -> None:
        self.metrics.latency.labels(camera).observe(latency_s)
        if is_frozen:
            self.history.coverage.interrupt(camera)
        else:
            self.history.coverage.note_frame(camera, time.time())
        self.announce()

    def _add_camera(self, name: str, plan: Plan, scene: Scene) -> Camera:
        def hide_servers_words(problem: str) -> str:
            return self.hide(cause.problem if (cause := find_cause(problem)) else problem)

        is_configured = name in self.config.cameras and self.config.cameras[name].source == plan.table.source
        hide = self.hide if is_configured else hide_servers_words
        camera = Camera(name, plan.table, plan.groups, scene, self.detector, self, hide)
        camera.settings_problem = plan.problem
        camera.apply(self.state_file.state.cameras.get(name) or CameraState())
        self.metrics.latency.labels(name)  # a series that starts at 0 shows its first increase
        if self.clips:
            self.clips.remove_camera(name)
            if self.keeps_clips(camera):
                camera.on_packet = self.clips.add_camera(name, camera.config.arrive_after_s)
        self.cameras = self.cameras | {name: camera}
        return camera

    def _list_idle_alerts(self) -> Iterator[str]:
        """Renaming a camera, zone or line on the page would otherwise end its alerts without a word."""
        if (notify := self.config.notify) is None:
            return
        for name in notify.cameras or ():
            if name not in self.cameras:
                remedy = "add it, or correct notify.cameras"
                yield f"[notify] waits for a camera {name!r} that is not there: {remedy}."
        cameras = [each for each in self.cameras.values() if each.name in (notify.cameras or [each.name])]
        for kind in KINDS:
            for name in getattr(notify, kind, None) or ():
                if not any(name in camera.shapes[kind] for camera in cameras):
                    remedy = f"draw it, or correct notify.{kind}"
                    yield f"[notify] waits for a {kind[:-1]} {name!r} that none of its cameras has: {remedy}."
