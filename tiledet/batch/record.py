"""The record of a run. Tables are written from it at the end, and `--resume` carries on from it.

It is a file of JSON lines that only grows, so a kill can spoil nothing but its last line:

    {"format": "tiledet run", "version": 1, "settings": {...}}
    {"result": {...}, "notes": {...}}        for each picture, frame, or window of a map; also any "events"
    {"answer": KIND, "fields": {...}}        a visit, a count, or facts of the whole source
    {"done": KEY, "stamp": [...], "start": OFFSET, "files": {PATH: SIZE}, "crc32": OF_THE_SOURCE}
    {"indexed": true}                        all that is done above has been offered to the COCO labels

A "done" line vouches for the results from its byte offset on, and for the files that were written for them.
"""

import json
import logging
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np

from tiledet.batch.files import explain_failure
from tiledet.boxes import Rect
from tiledet.errors import SettingError
from tiledet.files import read_status
from tiledet.result import Event, Result

log = logging.getLogger(__name__)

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
_WINDOW_KEY = re.compile(r".* \(\d+, \d+, \d+, \d+\)", re.DOTALL)

_ANSWER = b'{"answer"'  # how its line starts, so that a reader decodes only the lines that it wants

_Answer = TypeVar("_Answer", bound=tuple[Any, ...])

# Given the settings of the record and of this run, why one cannot follow the other.
Compare = Callable[[dict[str, Any], dict[str, Any]], str | None]


class Entry(NamedTuple):
    result: Result
    notes: dict[str, Any]  # what the tables need besides: EXIF's facts, places on the Earth, files' names


class Done(NamedTuple):
    """A source that a run has finished."""

    state: tuple[int, int]  # its size and time
    names: tuple[str, str]  # of its annotated copy, and of its crops and labels
    files: list[Path]
    span: tuple[int, int]  # the offsets of its results
    checksum: int | None  # of its content, which outlasts its name and its time


def name_window(key: str, window: Rect) -> str:
    return f"{key} {window}"


class Record:
    """With no `path` it is a nameless file that goes with the process. The run keeps other runs out."""

    def __init__(self, path: Path | None, settings: dict[str, Any], compare: Compare, resume: bool) -> None:
        self.path, self.names = path, tuple(settings["class names"])
        self._done_at: dict[str, int] = {}  # the offset of each key's last "done" line
        self._indexed: dict[str, Sequence[Any]] = {}  # stamps by key
        self._spans: dict[str, tuple[int, int]] = {}  # the offsets of the results that belong to this run
        settings = json.loads(json.dumps(settings, default=to_plain))  # as they will be read back
        with explain_failure(path or Path(tempfile.gettempdir())):
            self._file: IO[bytes] = path.open("a+b") if path else tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._end = self._load(settings, compare, resume)
            self._file.truncate(self._end)
            if not self._end:
                self._append({"format": FORMAT, "version": VERSION, "settings": settings})
        except BaseException:
            self._file.close()
            raise
        self._start = self._end

    def __len__(self) -> int:
        return len(self._done_at)

    def list_sources(self) -> Iterator[tuple[str, Done]]:
        """What earlier runs have finished, in their order."""
        return ((key, self._read_done(key)) for key in self._done_at if not _WINDOW_KEY.fullmatch(key))

    def recall(self, key: str, stamp: Sequence[Any] | None) -> Done | None:
        """Take over an earlier run's results, if their source is unchanged."""
        if key not in self._done_at or [*(done := self._read_done(key)).state, *done.names] != stamp:
            return None
        self._spans[key] = done.span
        return done

    def begin(self) -> None:
        """The entries that follow belong to one source."""
        self._start = self._end

    def add(self, key: str, entry: Entry) -> None:
        fields = {name: getattr(entry.result, name) for name in (*_PLAIN_FIELDS, *_ARRAY_TYPES)}
        events = [vars(event) for event in entry.result.events]
        self._add(key, {"result": fields, "notes": entry.notes} | ({"events": events} if events else {}))

    def add_answer(self, key: str, answer: Any) -> None:
        """A named tuple."""
        self._add(key, {"answer": type(answer).__name__, "fields": answer._asdict()})

    def mark_done(
        self, key: str, stamp: Sequence[Any] | None, files: Iterable[Path] = (), checksum: int | None = None
    ) -> None:
        if stamp is not None:
            sizes = {str(path.absolute()): getattr(read_status(path), "st_size", 0) for path in files}
            offset = self._end
            self._append(
                {"done": key, "stamp": stamp, "start": self._start, "files": sizes, "crc32": checksum}
            )
            self._done_at[key] = offset

    def put(self, key: str, entry: Entry, stamp: Sequence[Any] | None) -> None:
        """A source of one entry. Without a stamp it serves this run alone."""
        self.begin()
        self.add(key, entry)
        self.mark_done(key, stamp)

    def amend(self, key: str, done: Done, entries: Iterable[Entry]) -> None:
        """Record a finished source again, with a new time or new notes. It stays indexed if it was."""
        earlier, stamp = self._read_done(key), [*done.state, *done.names]
        if self.is_indexed(key, [*earlier.state, *earlier.names]):
            self._indexed[key] = stamp
        self.begin()
        for entry in entries:
            self.add(key, entry)
        for line in self._read_lines(*done.span):
            if line.startswith(_ANSWER):
                self._add(key, json.loads(line))
        self.mark_done(key, stamp, done.files, done.checksum)

    def mark_indexed(self) -> None:
        self._append({"indexed": True})

    def is_indexed(self, key: str, stamp: Sequence[Any] | None) -> bool:
        """Whether an earlier run put it in the COCO labels, so that its absence there is a person's doing."""
        return stamp is not None and self._indexed.get(key) == stamp

    def read(self, key: str, name: str | None = None) -> Iterator[Entry]:
        """This run's entries for a source. `name` is its path now, which need not be the recorded one."""
        return self._read_span(*self._spans.get(key, (0, 0)), name)

    def read_answers(self, key: str, kind: type[_Answer]) -> Iterator[_Answer]:
        start = b'%s: "%s"' % (_ANSWER, kind.__name__.encode())
        lines = self._read_lines(*self._spans.get(key, (0, 0)))
        return (kind(**json.loads(line)["fields"]) for line in lines if line.startswith(start))

    def has(self, key: str) -> bool:
        """Whether this run has anything of a source."""
        return key in self._spans

    def read_earlier(self, done: Done) -> Iterator[Entry]:
        return self._read_span(*done.span, None)

    def close(self, *, keep: bool) -> None:
        if self.path and not (keep and self._done_at):
            self.path.unlink(missing_ok=True)
        with suppress(OSError):  # a full disk, which `_append` has reported
            self._file.close()

    def _read_done(self, key: str) -> Done:
        self._file.seek(self._done_at[key])
        line = json.loads(self._file.readline())
        size, changed_ns, annotated_name, stem = line["stamp"]
        files, span = list(map(Path, line["files"])), (line["start"], self._done_at[key])
        return Done((size, changed_ns), (annotated_name, stem), files, span, line.get("crc32"))

    def _read_lines(self, offset: int, end: int) -> Iterator[bytes]:
        while offset < end:
            self._file.seek(offset)
            line = self._file.readline()
            offset += len(line)
            yield line

    def _read_span(self, offset: int, end: int, source: str | None) -> Iterator[Entry]:
        for stored in (
            json.loads(line) for line in self._read_lines(offset, end) if not line.startswith(_ANSWER)
        ):
            fields = stored["result"] | ({"source": source} if source else {})
            for name, kind in _ARRAY_TYPES.items():
                if fields[name] is not None:
                    shape = (-1, 4) if name in ("xyxy", "regions") else (-1,)
                    fields[name] = np.array(fields[name], kind).reshape(shape)
            events = tuple(Event(**told | {"box": tuple(told["box"])}) for told in stored.get("events", ()))
            yield Entry(Result(**fields, names=self.names, events=events), stored["notes"])

    def _add(self, key: str, content: dict[str, Any]) -> None:
        self._append(content)
        self._spans[key] = self._start, self._end

    def _append(self, content: dict[str, Any]) -> None:
        line = json.dumps(content, default=to_plain).encode() + b"\n"
        with explain_failure(self.path or Path(tempfile.gettempdir())):
            self._file.seek(self._end)
            self._file.write(line)
            self._file.flush()
        self._end += len(line)

    def _load(self, settings: dict[str, Any], compare: Compare, resume: bool) -> int:
        """Find what is done, and the length of the file that is worth keeping."""
        self._file.seek(0)
        lines = _read_whole_lines(self._file)
        _, end, header = next(lines, (0, 0, None))
        if header is None:
            return 0
        before = header.get("settings", {})
        if (header.get("format"), header.get("version")) == (FORMAT, VERSION):
            problem = compare(before, settings)
        else:
            problem = (
                f"its format is version {header.get('version')}, and this tiledet reads {VERSION}. Upgrade it"
            )
        if problem:
            if resume:
                raise SettingError(
                    f"Cannot resume the run recorded in {self.path}: {problem}. "
                    "To start afresh, leave out --resume or delete that file."
                )
            return 0
        unindexed = {}
        for offset, next_offset, line in lines:
            if "done" in line:
                self._done_at[line["done"]], end = offset, next_offset
                unindexed[line["done"]] = line["stamp"]
            elif "indexed" in line:
                self._indexed.update(unindexed)
                unindexed, end = {}, next_offset
        if self._done_at and not resume:
            log.warning("Starting afresh. Add --resume to skip what an earlier run has done.")
        elif self._done_at and before.get("model") != settings["model"]:
            log.warning(
                "This run began with an earlier built-in model. For one model throughout, leave out --resume."
            )
        return end


def _read_whole_lines(file: IO[bytes]) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Each line's start, end and content, up to the first that a kill or a power cut has spoilt."""
    offset = 0
    with suppress(ValueError):
        for line in file:
            if not line.endswith(b"\n") or not isinstance(content := json.loads(line), dict):
                return
            yield offset, (offset := offset + len(line)), content


def to_plain(value: Any) -> Any:
    """NumPy's arrays and numbers, and the collections that JSON lacks."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else sorted(value)
