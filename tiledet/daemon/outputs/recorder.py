"""Writing events, snapshots and the present scenes to disk, in a thread that no camera waits for."""

import errno
import logging
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from tiledet.daemon.config.tables import RecordConfig
from tiledet.daemon.events import OBJECT_ID, Event
from tiledet.daemon.outputs.archive import Archive, replace_file
from tiledet.daemon.trouble import Trouble
from tiledet.daemon.visit import Scene

log = logging.getLogger(__name__)

MAX_WAITING = 1000
BATCH = 10
RETRY_S = 2.0
SCENES_EVERY_S = 10.0  # at most, to spare an SD card
PRUNE_EVERY_S = 3600.0
STUCK_S = 30.0


class Present(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    version: Literal[1] = 1
    cameras: dict[str, Scene] = {}


class Recorder:
    def __init__(self, config: RecordConfig) -> None:
        max_age_s = config.max_age_days * 86400
        self.archive = Archive(config.directory, max_age_s, config.max_size_mb * 1e6)
        self.lost_events = 0
        self._trouble = Trouble("Recording has resumed.")
        self._present_path = config.directory / "tiledet-present.json"
        self._prune_every_s = min(PRUNE_EVERY_S, max(1.0, max_age_s / 10))
        self._events: deque[Event] = deque()
        self._scenes: dict[str, Scene] = {}
        self._scenes_changed = False
        self._saved: dict[str, int] = {}  # the hash of each present object's snapshot on disk
        self._prune_at = self._scenes_at = 0.0
        self._turned_at = time.monotonic()
        self._wake = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="tiledet-recorder", daemon=True)

    @property
    def problem(self) -> str | None:
        if time.monotonic() - self._turned_at > STUCK_S:
            return f"Recording to {self.archive.directory} is stuck on its disk. Detection goes on."
        return self._trouble.problem

    def start(self) -> None:
        self._turned_at = time.monotonic()
        self._thread.start()

    def recall_scenes(self) -> dict[str, Scene]:
        """What was in view when the daemon last ran."""
        try:
            scenes = Present.model_validate_json(self._present_path.read_bytes()).cameras
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, ValidationError):
            log.warning("Cannot read %s: whatever is in view will arrive again.", self._present_path)
            return {}
        return {
            name: scene
            for name, scene in scenes.items()
            if all(scene.size_wh) and all(OBJECT_ID.fullmatch(visit.object_id) for visit in scene.visits)
        }

    def recall_events(self, count: int) -> list[dict[str, Any]]:
        """The last recorded events, oldest first."""
        with suppress(OSError):
            records = list(islice(self.archive.newest_first(), count))
            return [{key: r[key] for key in r if key != "snapshot"} for r in reversed(records)]
        return []

    def add_event(self, event: Event) -> None:
        if len(self._events) >= MAX_WAITING:
            self.lost_events += 1
            return
        self._events.append(event)
        self._wake.set()

    def set_scene(self, camera: str, scene: Scene) -> None:
        self._scenes[camera], self._scenes_changed = scene, True

    def close(self, timeout_s: float) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join(timeout_s)

    def _run(self) -> None:
        while True:
            self._wake.clear()
            closing, self._turned_at = self._closing, time.monotonic()
            try:
                self._work(closing)
            except OSError as error:
                cause = "the disk is full" if error.errno == errno.ENOSPC else str(error.strerror).lower()
                folder = self.archive.directory
                self._trouble.set(f"Recording to {folder} has stopped: {cause}. Detection goes on.")
            if not self._events:
                if closing:
                    return
                self._wake.wait(RETRY_S)

    def _work(self, closing: bool) -> None:
        events = [self._events.popleft() for _ in range(min(BATCH, len(self._events)))]
        try:
            if time.monotonic() >= self._prune_at:
                self._prune()
            self.archive.check_room(resuming=bool(self._trouble.problem))
            self._record(events)
        except OSError:
            self.lost_events += len(events)
            raise
        if self.archive.overfull:
            self._prune()
        if not self._events and (closing or self._trouble.problem or time.monotonic() >= self._scenes_at):
            # While in trouble, this small write is also the test of whether the trouble is over.
            if self._scenes_changed or self._trouble.problem or not self._scenes_at:
                self._save_scenes(with_snapshots=closing)
            self._trouble.set(None)

    def _prune(self) -> None:
        self._prune_at = time.monotonic() + self._prune_every_s
        self.archive.prune()

    def _record(self, events: list[Event]) -> None:
        """Pictures first, so that no line names a file that never came."""
        records = []
        for event in events:
            self._save_snapshot(event.object_id, event.snapshot)
            if event.event_type == "departure" and event.zone is None:
                self._saved.pop(event.object_id, None)
            path = self.archive.snapshot_path(event.object_id)
            name = path.relative_to(self.archive.directory).as_posix() if path.exists() else None
            records.append(event.to_dict() | {"snapshot": name})
        if records:
            self.archive.append(records)

    def _save_snapshot(self, object_id: str, jpeg: bytes | None) -> None:
        # Retention may have taken the picture of an object that has stayed for long.
        if jpeg and (
            self._saved.get(object_id) != hash(jpeg) or not self.archive.snapshot_path(object_id).exists()
        ):
            self.archive.save_snapshot(object_id, jpeg)
            self._saved[object_id] = hash(jpeg)
            if len(self._saved) > MAX_WAITING:  # departures that were lost
                del self._saved[next(iter(self._saved))]

    def _save_scenes(self, *, with_snapshots: bool) -> None:
        self._scenes_changed, self._scenes_at = False, time.monotonic() + SCENES_EVERY_S
        scenes = dict(self._scenes)
        bare = {
            name: Scene(scene.size_wh, [replace(visit, snapshot=None) for visit in scene.visits])
            for name, scene in scenes.items()
        }
        replace_file(self._present_path, Present(cameras=bare).model_dump_json().encode())
        for scene in scenes.values() if with_snapshots else ():
            for visit in scene.visits:
                self._save_snapshot(visit.object_id, visit.snapshot)
