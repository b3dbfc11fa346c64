"""Writing events, snapshots and the present scenes to disk, in a thread that no camera waits for."""

import logging
import math
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from tiledet.daemon.config.tables import RecordConfig
from tiledet.daemon.events import OBJECT_ID, Event
from tiledet.daemon.outputs.archive import Archive
from tiledet.daemon.outputs.coverage import Spans
from tiledet.daemon.outputs.history import History
from tiledet.daemon.problems import Loss, Trouble
from tiledet.files import name_cause, write_file
from tiledet.life.visits import Scene

log = logging.getLogger(__name__)

MAX_WAITING = 1000  # events, while the disk is full or slow
MAX_WAITING_PICTURES = 200  # later events wait without theirs, which bounds the memory at some 10 MB
BATCH = 10  # events to one sync of the disk
RETRY_S = 2.0  # a mended disk is noticed before its owner has looked at the page
SCENES_EVERY_S = 10.0  # at most, to spare an SD card
PRUNE_EVERY_S = 3600.0  # pruning lists every file, and ages are given in days
STUCK_S = 30.0  # even a tired SD card answers sooner


class Present(BaseModel):
    """The file of what is in view, and of when each camera was watching."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    version: Literal[1] = 1
    cameras: dict[str, Scene] = {}
    clock: float | None = None  # the latest Unix time that retention believed
    watched: Spans = {}


class Recorder(threading.Thread):
    def __init__(self, config: RecordConfig, history: History) -> None:
        super().__init__(name="tiledet-recorder", daemon=True)
        max_age_s = config.max_age_days * 86400
        self.archive = Archive(config.directory, max_age_s, config.max_size_mb * 1e6)
        self.lost_events = 0
        self._history = history
        self._trouble, self._loss = Trouble("Recording has resumed."), Loss()
        self._present_path = config.directory / "tiledet-present.json"
        self._prune_every_s = min(PRUNE_EVERY_S, max(1.0, max_age_s / 10))
        self._events: deque[Event] = deque()  # each stays until it is written
        self._scenes: dict[str, Scene] = {}
        self._scenes_changed = True
        self._saved: dict[Path, int] = {}  # the hashes of the snapshots last written
        self._prune_at = self._scenes_at = 0.0
        self._turned_at = math.inf  # until it starts
        self._wake = threading.Event()
        self._closing = False

    @property
    def problem(self) -> str | None:
        if time.monotonic() - self._turned_at > STUCK_S:
            return f"Recording to {self.archive.directory} is stuck on its disk. Detection goes on."
        return self._trouble.problem or self._loss.problem or self.archive.retention.problem

    def recall(self) -> dict[str, Scene]:
        """Fill the history, and give what was in view when the daemon last ran."""
        with suppress(OSError):  # the thread will say what is wrong with the folder
            self._history.load(self.archive.read_events())
            self.archive.index_video()
        try:
            present = Present.model_validate_json(self._present_path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, ValidationError):
            log.warning("Cannot read %s: whatever is in view may arrive again.", self._present_path)
            return {}
        self.archive.clock.believed = present.clock
        self._history.coverage.spans = present.watched
        return {
            name: scene
            for name, scene in present.cameras.items()
            if all(scene.size_wh) and all(OBJECT_ID.fullmatch(visit.object_id) for visit in scene.visits)
        }

    def add_event(self, event: Event) -> None:
        if len(self._events) >= MAX_WAITING:
            self.lost_events += 1
            self._loss.tell(f"Events are being lost, as {MAX_WAITING} are waiting for the disk.")
            return
        self._events.append(
            event if len(self._events) < MAX_WAITING_PICTURES else replace(event, snapshot=None)
        )
        if not self._trouble.problem:
            self._wake.set()

    def set_scene(self, camera: str, scene: Scene) -> None:
        self._scenes[camera], self._scenes_changed = scene, True

    def close(self, timeout_s: float) -> None:
        self._closing = True
        self._wake.set()
        self.join(timeout_s)
        if self._events:
            log.warning("%d events were never recorded, as the disk did not take them.", len(self._events))

    def run(self) -> None:
        closing = False
        while not closing:
            self._wake.clear()
            closing = self._closing
            try:
                self._work(closing)
                self._trouble.set(None)  # whatever failed has stayed due, and has now been written
            except OSError as error:
                folder, cause = self.archive.directory, name_cause(error)
                self._trouble.set(f"Recording to {folder} has stopped: {cause}. Detection goes on.")
            if not closing:
                self._wake.wait(RETRY_S)

    def _work(self, closing: bool) -> None:
        while True:
            self._turned_at = time.monotonic()
            if self._turned_at >= self._prune_at or self.archive.overfull:
                self._prune_at, self._scenes_changed = self._turned_at + self._prune_every_s, True
                self.archive.prune(self._history.remove)
            self.archive.trim_video()
            self.archive.check_room(resuming=bool(self._trouble.problem))
            if not self._events:
                break
            self._record([self._events[index] for index in range(min(BATCH, len(self._events)))])
        if closing or (self._scenes_changed and time.monotonic() >= self._scenes_at):
            self._save_scenes(with_snapshots=closing)

    def _record(self, events: list[Event]) -> None:
        """Pictures first, so that no line names a file that never came."""
        records = []
        for event in events:
            enters_zone = event.event_type == "arrival" and event.zone is not None
            path = self.archive.locate_snapshot(event.object_id, event.timestamp if enters_zone else None)
            name = path.relative_to(self.archive.directory).as_posix()
            records.append(event.to_dict() | {"snapshot": name if self._save(path, event.snapshot) else None})
        self.archive.append(records)
        for _ in events:
            self._events.popleft()

    def _save(self, path: Path, jpeg: bytes | None) -> bool:
        """Whether the picture is there. One that cannot be written must not hold up the events."""
        try:
            # Retention may have taken the picture of an object that has stayed for long.
            if jpeg and (self._saved.get(path) != hash(jpeg) or not path.exists()):
                self.archive.save_snapshot(path, jpeg)
                self._saved[path] = hash(jpeg)
                if len(self._saved) > MAX_WAITING_PICTURES:
                    del self._saved[next(iter(self._saved))]
            return path.exists()
        except OSError as error:
            if not self._trouble.problem:
                self._loss.tell(f"A picture could not be saved in {path.parent}: {name_cause(error)}.")
            return False

    def _save_scenes(self, *, with_snapshots: bool) -> None:
        self._scenes_changed = False
        scenes = dict(self._scenes)
        bare = {
            name: Scene(scene.size_wh, [replace(visit, snapshot=None) for visit in scene.visits])
            for name, scene in scenes.items()
        }
        present = Present(
            cameras=bare, clock=self.archive.clock.believed, watched=self._history.coverage.spans.copy()
        )
        try:
            write_file(self._present_path, present.model_dump_json().encode())
        except OSError:
            self._scenes_changed = True
            raise
        self._scenes_at = time.monotonic() + SCENES_EVERY_S
        for scene in scenes.values() if with_snapshots else ():
            for visit in scene.visits:
                self._save(self.archive.locate_snapshot(visit.object_id), visit.snapshot)
