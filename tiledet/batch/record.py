"""The record of a run. Tables are written from it at the end, and `--resume` carries on from it.

It is a file of JSON lines that only grows, so a kill can spoil nothing but its last line:

    {"format": "tiledet run", "version": 1, "settings": {...}}
    {"result": {...}, "notes": {...}}        one for each picture, frame, or window of a map
    {"done": KEY, "stamp": [...], "start": OFFSET, "files": {PATH: SIZE}}

A "done" line vouches for the results from its byte offset on, and for the files that were written for them.
"""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from tiledet.batch.files import explain_failure, read_status
from tiledet.errors import SettingError
from tiledet.result import Result

FORMAT, VERSION = "tiledet run", 1
SUFFIX = ".tiledet-resume"

_PLAIN_FIELDS = ("source", "frame", "timestamp", "width", "height", "inferences")
_ARRAY_TYPES = {
    "xyxy": np.float32,
    "scores": np.float32,
    "class_ids": np.intp,
    "track_ids": np.intp,
    "ages_s": np.float64,
    "regions": np.float32,
}


class Entry(NamedTuple):
    result: Result
    notes: dict[str, Any]  # what the tables need besides: EXIF's facts, places on the Earth, files' names


class Record:
    """With no `path` it is a nameless file that goes with the process."""

    def __init__(self, path: Path | None, settings: dict[str, Any], names: tuple[str, ...], resume: bool):
        self.path, self._names = path, names
        self._done_at: dict[str, int] = {}  # the offset of each key's last "done" line
        self._spans: dict[str, tuple[int, int]] = {}  # the offsets of the results that belong to this run
        settings = json.loads(json.dumps(settings, default=_to_plain))  # as they will be read back
        self._file = _open_locked(path) if path else tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._end = self._load(settings, resume)
            self._file.truncate(self._end)
            if not self._end:
                self._append({"format": FORMAT, "version": VERSION, "settings": settings})
        except BaseException:
            self._file.close()
            raise
        self._start = self._end

    def __len__(self) -> int:
        return len(self._done_at)

    def recall(self, key: str, stamp: Sequence[Any] | None) -> bool:
        """Take over an earlier run's results, if their source is unchanged and their files are in place."""
        if stamp is None or key not in self._done_at:
            return False
        self._file.seek(self._done_at[key])
        done = json.loads(self._file.readline())
        if done["stamp"] != list(stamp) or _measure(done["files"]) != done["files"]:
            return False
        self._spans[key] = done["start"], self._done_at[key]
        return True

    def begin(self) -> None:
        """The entries that follow belong to one source."""
        self._start = self._end

    def add(self, key: str, entry: Entry) -> None:
        fields = {name: getattr(entry.result, name) for name in (*_PLAIN_FIELDS, *_ARRAY_TYPES)}
        self._append({"result": fields, "notes": entry.notes})
        self._spans[key] = self._start, self._end

    def mark_done(self, key: str, stamp: Sequence[Any] | None, files: Iterable[Path] = ()) -> None:
        if stamp is not None:
            sizes, offset = _measure(str(path.absolute()) for path in files), self._end
            self._append({"done": key, "stamp": stamp, "start": self._start, "files": sizes})
            self._done_at[key] = offset

    def read(self, key: str) -> Iterator[Entry]:
        offset, end = self._spans.get(key, (0, 0))
        while offset < end:
            self._file.seek(offset)
            line = self._file.readline()
            offset += len(line)
            stored = json.loads(line)
            fields = stored["result"]
            for name, kind in _ARRAY_TYPES.items():
                if fields[name] is not None:
                    shape = (-1, 4) if name in ("xyxy", "regions") else (-1,)
                    fields[name] = np.array(fields[name], kind).reshape(shape)
            yield Entry(Result(**fields, names=self._names), stored["notes"])

    def close(self, *, keep: bool) -> None:
        if self.path and not (keep and self._done_at):
            self.path.unlink(missing_ok=True)
        with suppress(OSError):  # a full disk, which `_append` has reported
            self._file.close()

    def _append(self, content: dict[str, Any]) -> None:
        line = json.dumps(content, default=_to_plain).encode() + b"\n"
        with explain_failure(self.path or Path(tempfile.gettempdir())):
            self._file.seek(self._end)
            self._file.write(line)
            self._file.flush()
        self._end += len(line)

    def _load(self, settings: dict[str, Any], resume: bool) -> int:
        """Find what is done, and the length of the file that is worth keeping."""
        lines = _read_whole_lines(self._file)
        _, end, header = next(lines, (0, 0, None))
        if header is None:
            return 0
        if problem := _compare(header, settings):
            if resume:
                raise SettingError(
                    f"Cannot resume the run recorded in {self.path}: {problem}. "
                    "To start afresh, leave out --resume or delete that file."
                )
            return 0
        for offset, next_offset, line in lines:
            if "done" in line:
                self._done_at[line["done"]], end = offset, next_offset
        return end


def _open_locked(path: Path) -> IO[bytes]:
    with explain_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b")
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise SettingError(
            f"Another run is writing these outputs (it holds {path}): wait for it, or name other outputs."
        ) from None
    except (OSError, ImportError):
        pass  # Windows and some network file systems have no such locks
    return file


def _read_whole_lines(file: IO[bytes]) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Each line's start, end and content, up to the first that a kill or a power cut has spoilt."""
    offset = 0
    with suppress(ValueError):
        for line in file:
            if not line.endswith(b"\n") or not isinstance(content := json.loads(line), dict):
                return
            yield offset, (offset := offset + len(line)), content


def _compare(header: dict[str, Any], now: dict[str, Any]) -> str | None:
    """Why this run cannot carry on from that one, or None."""
    if (header.get("format"), header.get("version")) != (FORMAT, VERSION):
        return f"its format is version {header.get('version')}, and this tiledet reads {VERSION}. Upgrade it"
    before = header.get("settings", {})
    changes = [
        f"its {name} differed" if name in ("model", "class names") else _describe(name, before, now)
        for name in before | now
        if before.get(name) != now.get(name)
    ]
    return "; ".join(changes) or None


def _describe(name: str, before: dict[str, Any], now: dict[str, Any]) -> str:
    was, is_now = ("not set" if each.get(name) is None else each[name] for each in (before, now))
    return f"{name} was {was} and is now {is_now}"


def _to_plain(value: Any) -> Any:
    """NumPy's arrays and numbers, and the collections that JSON lacks."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else sorted(value)


def _measure(paths: Iterable[str]) -> dict[str, int]:
    return {path: status.st_size for path in paths if (status := read_status(path))}
