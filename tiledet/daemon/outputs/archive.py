"""The recording folder: its layout, its logs of events, and retention.

    2031-05-17/tiledet-20310517T061502Z-events-9c1e77d0.jsonl           events, one a line
    2031-05-17/tiledet-20310517T061502Z-yard-3fa85f64.jpg               an object's best snapshot
    2031-05-17/tiledet-20310517T061502Z-yard-3fa85f64.MS.jpg            as it entered a zone, at that ms
    2031-05-17/tiledet-20310517T061458Z-yard-5b1d90e2.MS-MS.mkv         a camera's video, from and to
    tiledet-present.json                                                what has arrived and not left

Version 0.2 wrote an object's whole clip as its .mp4, or the id of one whose clip it shared as its .link.
Only plain files with such names, in such folders, are ever deleted.
"""

import errno
import json
import logging
import math
import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydantic import TypeAdapter, ValidationError

from tiledet.daemon.events import OBJECT_ID, Event, new_id
from tiledet.daemon.names import slug
from tiledet.daemon.outputs.clock import RetentionClock
from tiledet.daemon.outputs.footage import Footage, Piece, round_to_blocks
from tiledet.daemon.problems import Loss, Trouble
from tiledet.files import name_cause, sync_folder, write_file
from tiledet.writing import segments

log = logging.getLogger(__name__)

DAY = re.compile(r"\d{4}-\d\d-\d\d")
OWN_FILE = re.compile(
    r"tiledet-\d{8}T\d{6}Z-(?P<camera>[A-Za-z0-9_-]{1,80})-[0-9a-f]{8}(\.(?P<from>\d+)(-(?P<to>\d+))?)?"
    r"(\.(jsonl|jpg|mkv|nut|mp4|link|part)){1,2}"
)
VIDEO = (*segments.SUFFIXES, ".mp4", ".link")
LOGS = ""  # in place of a camera's name, since a log holds the events of all
# A log is deleted whole, so it is kept to a small part of the recording.
MAX_LOG_BYTES, MAX_LOG_SHARE = 1_000_000, 0.05
RESERVE_BYTES, RESERVE_SHARE = 50_000_000, 0.02  # left for the rest of the system: the less of the two
RESUME_BYTES = 1_000_000  # more than that, or a nearly full disk would stop and resume at every event
PRUNE_TO = 0.9  # of the limit, so that the folders are not listed again for every picture
FRESH_S = 60.0  # video that goes sooner is gone before anybody could watch its clip
CROWDED = (
    "Pictures and events fill the recording, so new video is deleted at once. "
    "Raise record.max_size_mb, or lower record.max_age_days."
)

_EVENT = TypeAdapter(Event)


class _File(NamedTuple):
    modified: float
    size: int  # on the disk
    path: str
    name: re.Match[str]

    @property
    def owner(self) -> str:
        return LOGS if self.path.endswith(".jsonl") else self.name["camera"]


class Archive:
    """The recorder's thread writes and deletes pictures and events. Any thread may do so with video."""

    def __init__(self, directory: Path, max_age_s: float, max_bytes: float) -> None:
        self.directory, self.max_bytes = directory, max_bytes
        self.footage, self.clock = Footage(), RetentionClock()
        self.retention = Trouble("Old recordings are being deleted again.")
        self.crowding = Loss()
        self._max_age_s = max_age_s
        self._cheap_bytes = 0  # of pictures and events
        self._oldest: dict[str, float] = {}  # of those, by owner
        self._log: Path | None = None
        self._has_pruned = self._has_overflowed = False

    @property
    def used_bytes(self) -> int:
        return self._cheap_bytes + self.footage.used_bytes

    @property
    def overfull(self) -> bool:
        """Even without any video."""
        return self._cheap_bytes > self.max_bytes

    def find_reach(self, camera: str) -> dict[str, float | None]:
        """The Unix times of its oldest picture and video."""
        name = slug(camera)
        return {"pictures_since": self._oldest.get(name), "video_since": self.footage.list_oldest().get(name)}

    def locate_snapshot(self, object_id: str, at: float | None = None) -> Path:
        """Its best picture, or that of its arrival in a zone at this time, rounded as in JSON."""
        return self._locate(object_id, "jpg" if at is None else f"{round(1000 * round(at, 3))}.jpg")

    def find_whole_clip(self, object_id: str) -> Path | None:
        """One that version 0.2 recorded: its own, or the one that it shares."""
        with suppress(OSError, ValueError):
            if not self._locate(object_id, "mp4").is_file():
                object_id = self._locate(object_id, "link").read_text("ascii")
            if OBJECT_ID.fullmatch(object_id) and (path := self._locate(object_id, "mp4")).is_file():
                return path
        return None

    def check_room(self, *, resuming: bool = False, reserves: int = 1) -> None:
        """Raises `OSError` unless the folder is there and its disk has room to spare."""
        self.directory.mkdir(parents=True, exist_ok=True)
        disk = shutil.disk_usage(self.directory)
        headroom = min(RESUME_BYTES, disk.total / 4) if resuming else 0
        if disk.free < reserves * min(RESERVE_BYTES, RESERVE_SHARE * disk.total) + headroom:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def save_snapshot(self, path: Path, jpeg: bytes) -> None:
        replaced_bytes = path.stat().st_size if path.exists() else 0
        write_file(path, jpeg)
        self._cheap_bytes += round_to_blocks(len(jpeg)) - round_to_blocks(replaced_bytes)
        if name := OWN_FILE.fullmatch(path.name):
            self._oldest.setdefault(name["camera"], time.time())

    def begin_segment(self, camera: str, start_s: float, codec: str) -> tuple[Piece, BinaryIO]:
        """Its entry in the footage, and the file to write."""
        self.check_room(reserves=2)  # as a disk fills, video stops first and leaves room for the events
        start_ms = round(1000 * start_s)
        path = self._locate(new_id(camera, start_s), f"{start_ms}{segments.choose_suffix(codec)}")
        path.parent.mkdir(exist_ok=True)
        piece = Piece(str(path), slug(camera), start_ms / 1000, start_ms / 1000, is_open=True)
        self.footage.add(piece)  # first, or a listing would take the file for one that a kill left
        try:
            return piece, path.open("xb")
        except OSError:
            self.footage.finish(piece)
            raise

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
        self._cheap_bytes += round_to_blocks(start + len(lines)) - round_to_blocks(start)
        if start + len(lines) < min(MAX_LOG_BYTES, MAX_LOG_SHARE * self.max_bytes):
            self._log = path

    def read_events(self) -> Iterator[Event]:
        """All that is recorded, oldest first."""
        for day in self._list_days():
            for file in _list_own_files(day, ".jsonl"):
                yield from _read_log(Path(file.path))

    def index_video(self) -> None:
        """Enter the files that the footage does not know, as at a start."""
        for day in self._list_days():
            for file in _list_own_files(day, VIDEO):
                start_s, end_s = (
                    int(ms) / 1000 if ms else file.modified for ms in file.name.group("from", "to")
                )
                was_open = file.path.endswith(segments.SUFFIXES) and not file.name["to"]
                piece = Piece(file.path, file.owner, start_s, end_s, file.size, was_open)
                if self.footage.add(piece) and was_open:
                    self.footage.recover(piece)

    def trim_video(self, expiry: float = -math.inf) -> str | None:
        """Delete video until everything fits, and say what could not be. It goes before all else."""
        problem = None
        while piece := self.footage.pop_spare(self.max_bytes - self._cheap_bytes, expiry):
            if self._cheap_bytes > PRUNE_TO * self.max_bytes and piece.end_s > time.time() - FRESH_S:
                self.crowding.tell(CROWDED)
            try:
                _delete(Path(piece.path))
            except OSError as error:  # the next pruning finds it again
                problem = problem or _explain_undeleted(Path(piece.path).parent, error)
        if problem:
            self.retention.set(problem)
        return problem

    def prune(self, forget: Callable[[list[Event]], object] = len) -> None:
        """Delete what is too old or too much. `forget` gets the deleted events."""
        self.index_video()
        days, used, times = self._list_days(), Counter[str](), [*self.footage.list_oldest().values()]
        for day in days:  # one at a time, as all their names would take much memory
            if files := _list_own_files(day):
                times += [files[0].modified, files[-1].modified]
            for file in files:
                used[file.owner] += 0 if file.path.endswith(VIDEO) else file.size
        self._cheap_bytes = used.total()
        times = times or [time.time()]
        expiry = self.clock.read(min(times), max(times)) - self._max_age_s
        problem, oldest = self.trim_video(expiry), dict[str, float]()
        share = find_fair_share(used, PRUNE_TO * self.max_bytes) if self.overfull else math.inf
        if self.overfull and not self._has_overflowed:
            log.warning("Pictures and events have reached record.max_size_mb, so the oldest now go.")
            self._has_overflowed = True
        for day in days:
            try:
                for file in _list_own_files(day, (".jpg", ".jsonl", ".part")):
                    if file.path.endswith(".part") and self._has_pruned:
                        continue  # it is being written. Before the first pruning, a kill left it
                    if file.path.endswith(".part") or file.modified < expiry or used[file.owner] > share:
                        self._discard(file, forget)
                        used[file.owner] -= file.size
                    else:
                        oldest.setdefault(file.owner, file.modified)
            except OSError as error:
                problem = problem or _explain_undeleted(day, error)
        self._oldest, self._has_pruned = oldest, True
        self.retention.set(problem)

    def _discard(self, file: _File, forget: Callable[[list[Event]], object]) -> None:
        events = list(_read_log(Path(file.path))) if file.owner == LOGS else []
        _delete(Path(file.path))
        self._cheap_bytes -= file.size
        if events:
            forget(events)

    def _locate(self, name: str, extension: str) -> Path:
        return self.directory / f"{name[:4]}-{name[4:6]}-{name[6:8]}" / f"tiledet-{name}.{extension}"

    def _list_days(self) -> list[Path]:
        folders = (path for path in self.directory.glob("*") if DAY.fullmatch(path.name))
        return sorted(path for path in folders if path.is_dir() and not path.is_symlink())


def find_fair_share(used: Counter[str], room: float) -> float:
    """The most that any owner may keep, so that all fit. Those who use less than that lose nothing."""
    sizes = sorted(used.values())
    shares = ((room - sum(sizes[:index])) / (len(sizes) - index) for index in range(len(sizes)))
    return next((share for share, size in zip(shares, sizes, strict=True) if size > share), math.inf)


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


def _list_own_files(day: Path, suffix: str | tuple[str, ...] = "") -> list[_File]:
    """Oldest first."""
    files = []
    with suppress(OSError), os.scandir(day) as entries:  # another user's folder must not hide the rest
        for entry in entries:
            if entry.name.endswith(suffix) and (name := OWN_FILE.fullmatch(entry.name)):
                with suppress(FileNotFoundError):
                    if entry.is_file(follow_symlinks=False):
                        stat = entry.stat()
                        files.append(_File(stat.st_mtime, round_to_blocks(stat.st_size), entry.path, name))
    return sorted(files)


def _delete(path: Path) -> None:
    path.unlink(missing_ok=True)
    with suppress(OSError):
        path.parent.rmdir()  # only if that was its last file


def _explain_undeleted(day: Path, error: OSError) -> str:
    return f"Cannot delete old recordings in {day}: {name_cause(error)}."
