"""The recording folder: its layout, its logs of events, and retention.

    2031-05-17/tiledet-20310517T061502Z-events-9c1e77d0.jsonl              events, one a line
    2031-05-17/tiledet-20310517T061502Z-yard-3fa85f64.jpg                  an object's best snapshot
    2031-05-17/tiledet-20310517T061502Z-yard-3fa85f64.1936764907200.jpg    as it entered a zone, at that ms
    2031-05-17/tiledet-20310517T061502Z-yard-3fa85f64.mp4                  its clip
    2031-05-17/tiledet-20310517T061502Z-yard-7c9e6679.link                 the id of one whose clip it shares
    tiledet-present.json                                                   what has arrived and not left

Only plain files with such names, in such folders, are ever deleted.
"""

import errno
import json
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydantic import TypeAdapter, ValidationError

from tiledet.daemon.clock import RetentionClock
from tiledet.daemon.events import OBJECT_ID, Event, new_id
from tiledet.daemon.trouble import Trouble
from tiledet.files import name_cause, replace_file, sync_folder

log = logging.getLogger(__name__)

DAY = re.compile(r"\d{4}-\d\d-\d\d")
OWN_FILE = re.compile(rf"tiledet-{OBJECT_ID.pattern}(\.\d+)?(\.(jsonl|jpg|mp4|link|part)){{1,2}}")
BLOCK_BYTES = 4096  # what a file takes of the disk is a multiple of this
# A log is deleted whole, so it is kept to a small part of the recording.
MAX_LOG_BYTES, MAX_LOG_SHARE = 1_000_000, 0.05
RESERVE_BYTES, RESERVE_SHARE = 50_000_000, 0.02  # left for the rest of the system: the less of the two
RESUME_BYTES = 1_000_000  # more than that, or a nearly full disk would stop and resume at every event
PRUNE_TO = 0.9  # of the limit, so that the folders are not listed again for every picture

_EVENT = TypeAdapter(Event)


class _File(NamedTuple):
    modified: float
    size: int  # on the disk
    path: str


class Archive:
    def __init__(self, directory: Path, max_age_s: float, max_bytes: float) -> None:
        self.directory, self.max_bytes = directory, max_bytes
        self.used_bytes = 0
        self.clock = RetentionClock()
        self.retention = Trouble("Old recordings are being deleted again.")
        self._max_age_s = max_age_s
        self._log: Path | None = None
        self._has_pruned = False

    @property
    def overfull(self) -> bool:
        return self.used_bytes > self.max_bytes

    def locate_snapshot(self, object_id: str, at: float | None = None) -> Path:
        """Its best picture, or that of its arrival in a zone at this time, rounded as in JSON."""
        return self._locate(object_id, "jpg" if at is None else f"{round(1000 * round(at, 3))}.jpg")

    def locate_clip(self, object_id: str) -> Path:
        return self._locate(object_id, "mp4")

    def find_clip(self, object_id: str) -> Path | None:
        """Its own or the one that it shares, if that is kept."""
        with suppress(OSError, ValueError):
            if not self.locate_clip(object_id).is_file():
                object_id = self._locate(object_id, "link").read_text("ascii")
            if OBJECT_ID.fullmatch(object_id) and (path := self.locate_clip(object_id)).is_file():
                return path
        return None

    def share_clip(self, owner_id: str, sharer_id: str) -> None:
        """With a plain file, as a memory stick's FAT has no links."""
        with self.save(self._locate(sharer_id, "link")) as file:
            file.write(owner_id.encode())

    def check_room(self, needed_bytes: int = 0, *, resuming: bool = False) -> None:
        """Raises `OSError` unless the folder is there and its disk has room to spare."""
        self.directory.mkdir(parents=True, exist_ok=True)
        disk = shutil.disk_usage(self.directory)
        headroom = min(RESUME_BYTES, disk.total / 4) if resuming else 0
        if disk.free < min(RESERVE_BYTES, RESERVE_SHARE * disk.total) + headroom + needed_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    @contextmanager
    def save(self, path: Path) -> Iterator[BinaryIO]:
        """A picture or clip to write."""
        with replace_file(path) as file:
            yield file
            size = file.seek(0, os.SEEK_END)
        self.used_bytes += _round_to_blocks(size)

    def append(self, records: list[dict[str, Any]]) -> None:
        """Each run, and each failure, begins a new file: nothing is ever written after a torn line."""
        lines = "".join(json.dumps(record) + "\n" for record in records).encode()
        fresh = self._locate(new_id("events", time.time()), "jsonl")
        path, self._log = self._log if self._log and self._log.parent == fresh.parent else fresh, None
        path.parent.mkdir(exist_ok=True)
        with path.open("ab", buffering=0) as file:
            start = file.tell()
            try:
                rest = lines
                while rest:
                    rest = rest[file.write(rest) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(start) if start else path.unlink()
                raise
        if not start:
            sync_folder(path.parent)
        self.used_bytes += _round_to_blocks(start + len(lines)) - _round_to_blocks(start)
        if start + len(lines) < min(MAX_LOG_BYTES, MAX_LOG_SHARE * self.max_bytes):
            self._log = path

    def read_events(self) -> Iterator[Event]:
        """All that is recorded, oldest first."""
        for day in self._list_days():
            for file in sorted(_list_own_files(day, ".jsonl")):
                yield from _read_log(Path(file.path))

    def prune(self, forget: Callable[[list[Event]], object] = len) -> None:
        """Delete what is too old, then the oldest until the rest fits. `forget` gets the deleted events."""
        days, used_bytes, times = self._list_days(), 0, []
        for day in days:  # one at a time, as all their names would take much memory
            if files := _list_own_files(day):
                used_bytes += sum(file.size for file in files)
                times += [min(files).modified, max(files).modified]
        self.used_bytes = used_bytes
        target = PRUNE_TO * self.max_bytes if self.overfull else self.max_bytes
        times = times or [time.time()]
        expiry = self.clock.read(min(times), max(times)) - self._max_age_s
        problem = None
        for day in days:
            try:
                for file in sorted(_list_own_files(day)):
                    if file.path.endswith(".part"):  # left by a kill, or else being written now
                        if not self._has_pruned:
                            self._delete(file, forget)
                    elif file.modified < expiry or self.used_bytes > target:
                        self._delete(file, forget)
            except OSError as error:
                problem = problem or f"Cannot delete old recordings in {day}: {name_cause(error)}."
        self.retention.set(problem)
        self._has_pruned = True

    def _delete(self, file: _File, forget: Callable[[list[Event]], object]) -> None:
        path = Path(file.path)
        events = list(_read_log(path)) if path.suffix == ".jsonl" else []
        path.unlink(missing_ok=True)
        self.used_bytes -= file.size
        if events:
            forget(events)
        with suppress(OSError):
            path.parent.rmdir()  # only if that was its last file

    def _locate(self, name: str, extension: str) -> Path:
        return self.directory / f"{name[:4]}-{name[4:6]}-{name[6:8]}" / f"tiledet-{name}.{extension}"

    def _list_days(self) -> list[Path]:
        folders = (path for path in self.directory.glob("*") if DAY.fullmatch(path.name))
        return sorted(path for path in folders if path.is_dir() and not path.is_symlink())


def _read_log(path: Path) -> Iterator[Event]:
    """Without any line that a power cut tore."""
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        log.warning("Cannot read the events in %s: %s.", path, name_cause(error))
        return
    for line in lines:
        try:
            event = _EVENT.validate_json(line)
        except ValidationError:
            continue
        if OBJECT_ID.fullmatch(event.object_id):  # it becomes a file's name
            yield event


def _list_own_files(day: Path, suffix: str = "") -> list[_File]:
    files = []
    with suppress(OSError), os.scandir(day) as entries:  # another user's folder must not hide the rest
        for entry in entries:
            if entry.name.endswith(suffix) and OWN_FILE.fullmatch(entry.name):
                with suppress(FileNotFoundError):
                    if entry.is_file(follow_symlinks=False):
                        stat = entry.stat()
                        files.append(_File(stat.st_mtime, _round_to_blocks(stat.st_size), entry.path))
    return files


def _round_to_blocks(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES
