"""The recording folder: its layout, writes that survive a power cut, and retention.

    2031-05-17/tiledet-20310517T061502Z-events-9c1e77d0.jsonl    events, one a line
    2031-05-17/tiledet-20310517T061502Z-yard-3fa85f64.jpg        an object's best snapshot
    tiledet-present.json                                         what has arrived and not left

Only plain files with such names, in such folders, are ever deleted.
"""

import errno
import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tiledet.daemon.events import OBJECT_ID, VERSION, new_id

DAY = re.compile(r"\d{4}-\d\d-\d\d")
OWN_FILE = re.compile(rf"tiledet-{OBJECT_ID.pattern}\.(jsonl|jpg|part)")
BLOCK_BYTES = 4096  # what a file takes of the disk is a multiple of this
MAX_LOG_BYTES = 1_000_000
RESERVE_BYTES = 50_000_000  # left for the rest of the system; on a small disk, a fiftieth of it
RESUME_BYTES = 1_000_000  # more than that, or a nearly full disk would stop and resume at every event
PRUNE_TO = 0.9


class Archive:
    def __init__(self, directory: Path, max_age_s: float, max_bytes: float) -> None:
        self.directory = directory
        self.used_bytes = 0
        self._max_age_s = max_age_s
        self._max_bytes = max_bytes
        self._log: Path | None = None

    @property
    def overfull(self) -> bool:
        return self.used_bytes > self._max_bytes

    def snapshot_path(self, object_id: str) -> Path:
        return self._path(object_id, "jpg")

    def check_room(self, *, resuming: bool) -> None:
        """Raises `OSError` unless the folder is there and its disk has room to spare."""
        self.directory.mkdir(parents=True, exist_ok=True)
        disk = shutil.disk_usage(self.directory)
        headroom = min(RESUME_BYTES, disk.total / 4) if resuming else 0
        if disk.free < min(RESERVE_BYTES, disk.total / 50) + headroom:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def save_snapshot(self, object_id: str, jpeg: bytes) -> None:
        replace_file(self.snapshot_path(object_id), jpeg)
        self.used_bytes += _on_disk(len(jpeg))

    def append(self, records: list[dict[str, Any]]) -> None:
        """Each run, and each failure, begins a new file: nothing is ever written after a torn line."""
        lines = "".join(json.dumps(record) + "\n" for record in records).encode()
        fresh = self._path(new_id("events", time.time()), "jsonl")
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
            _sync_folder(path.parent)
        self.used_bytes += _on_disk(start + len(lines)) - _on_disk(start)
        if start + len(lines) < min(MAX_LOG_BYTES, self._max_bytes / 20):
            self._log = path

    def prune(self) -> None:
        """Delete what is too old, and then the oldest until the rest fits. It lists one day at a time."""
        days = self._days()
        self.used_bytes = sum(size for day in days for _, size, _ in _own_files(day))
        target = PRUNE_TO * self._max_bytes if self.overfull else self._max_bytes
        expiry = time.time() - self._max_age_s
        for day in days:
            for modified, size, name in sorted(_own_files(day)):
                if modified < expiry or self.used_bytes > target or name.endswith(".part"):
                    (day / name).unlink(missing_ok=True)
                    self.used_bytes -= size
                    with suppress(OSError):
                        day.rmdir()  # only if that was its last file

    def newest_first(self) -> Iterator[dict[str, Any]]:
        """The recorded events, without any line that a power cut tore."""
        for day in reversed(self._days()):
            for _, _, name in sorted(_own_files(day), reverse=True):
                if name.endswith(".jsonl"):
                    for line in reversed((day / name).read_bytes().splitlines()):
                        with suppress(ValueError):
                            if (
                                isinstance(record := json.loads(line), dict)
                                and record.get("version") == VERSION
                            ):
                                yield record

    def _path(self, name: str, extension: str) -> Path:
        return self.directory / f"{name[:4]}-{name[4:6]}-{name[6:8]}" / f"tiledet-{name}.{extension}"

    def _days(self) -> list[Path]:
        folders = (path for path in self.directory.glob("*") if DAY.fullmatch(path.name))
        return sorted(path for path in folders if path.is_dir() and not path.is_symlink())


def replace_file(path: Path, content: bytes) -> None:
    """At every moment the file is absent, whole and old, or whole and new."""
    path.parent.mkdir(exist_ok=True)
    part = path.with_suffix(".part")
    try:
        with part.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def _own_files(day: Path) -> list[tuple[float, int, str]]:
    """Time of last change, bytes on disk, name."""
    with os.scandir(day) as entries:
        own = (e for e in entries if OWN_FILE.fullmatch(e.name) and e.is_file(follow_symlinks=False))
        return [(entry.stat().st_mtime, _on_disk(entry.stat().st_size), entry.name) for entry in own]


def _on_disk(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


def _sync_folder(folder: Path) -> None:
    """A new file's name is safe only once its folder is on the disk too."""
    with suppress(OSError):  # some file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
