"""The index of the recorded video: which files hold a camera's span, and which goes first to make room."""

import bisect
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from tiledet.sources.packets import Packet
from tiledet.writing.segments import SUFFIXES, read_segment

BLOCK_BYTES = 4096  # what a file takes of the disk is a multiple of this
_LONGEST_SEGMENT_S = 600.0  # one ends at a key frame, and no camera's are further apart

_START = attrgetter("start_s")


@dataclass(eq=False, slots=True)
class Piece:
    """A file of video: a segment, or a whole clip or its link from version 0.2. Times are Unix times."""

    path: str
    camera: str  # as in file names
    start_s: float
    end_s: float
    size: int = 0  # on the disk
    is_open: bool = False


class Footage:
    """Any thread may use it. Only `used_bytes` never waits for the disk."""

    def __init__(self) -> None:
        self.used_bytes = 0
        self._pieces: dict[str, list[Piece]] = defaultdict(list)  # by camera, oldest first
        self._bytes: Counter[str] = Counter()
        self._lock = threading.Lock()

    def add(self, piece: Piece) -> bool:
        """Whether it was new."""
        with self._lock:
            pieces = self._pieces[piece.camera]
            first = bisect.bisect_left(pieces, piece.start_s, key=_START)
            after = bisect.bisect_right(pieces, piece.start_s, key=_START)
            if is_new := all(_identify(each) != _identify(piece) for each in pieces[first:after]):
                pieces.insert(after, piece)
                self._count(piece, piece.size)
            return is_new

    def grow(self, piece: Piece, end_s: float, size: int) -> None:
        with self._lock:
            self._count(piece, round_to_blocks(size) - piece.size)
            piece.end_s, piece.size = max(piece.end_s, end_s), round_to_blocks(size)

    def finish(self, piece: Piece) -> None:
        """A segment's end goes into its name, so that no start has to open it. An empty one goes."""
        path, size = Path(piece.path), 0
        with suppress(OSError):
            size = path.stat().st_size
        self.grow(piece, piece.end_s, size)
        with self._lock, suppress(OSError):  # then the next start will try
            piece.is_open = False
            if size:
                piece.path = str(path.rename(path.with_stem(f"{path.stem}-{round(1000 * piece.end_s)}")))
            else:
                self._pieces[piece.camera].remove(piece)
                path.unlink()

    def recover(self, piece: Piece) -> None:
        """Finish a segment that a kill left open."""
        times = (packet.clock_s for packet in read_segment(Path(piece.path), piece.start_s))
        piece.end_s = max(times, default=piece.start_s)
        self.finish(piece)

    def find(self, camera: str, start_s: float, end_s: float) -> list[Piece]:
        """The segments that hold any of this time."""
        with self._lock:
            pieces = self._pieces.get(camera, [])
            first = bisect.bisect_left(pieces, start_s - _LONGEST_SEGMENT_S, key=_START)
            near = pieces[first : bisect.bisect_right(pieces, end_s, key=_START)]
            return [each for each in near if each.end_s >= start_s and each.path.endswith(SUFFIXES)]

    def read(self, pieces: list[Piece]) -> Iterator[Packet]:
        """Their packets, with Unix times for `clock_s`. One that has been deleted meanwhile gives none."""
        for piece in pieces:
            with self._lock:  # or it might be renamed before it is open
                packets = read_segment(Path(piece.path), piece.start_s)
                first = next(packets, None)
            if first:
                yield first
                yield from packets

    def list_oldest(self) -> dict[str, float]:
        """When each camera's video begins."""
        with self._lock:
            return {camera: pieces[0].start_s for camera, pieces in self._pieces.items() if pieces}

    def pop_spare(self, max_bytes: float, expiry: float) -> Piece | None:
        """The next to be deleted, if any is too old or all are too much: that camera's which uses most."""
        with self._lock:
            oldest = [pieces[0] for pieces in self._pieces.values() if pieces and not pieces[0].is_open]
            spare = [each for each in oldest if each.end_s < expiry or self.used_bytes > max_bytes]
            if piece := max(
                spare, key=lambda each: (each.end_s < expiry, self._bytes[each.camera]), default=None
            ):
                del self._pieces[piece.camera][0]
                self._count(piece, -piece.size)
            return piece

    def _count(self, piece: Piece, size: int) -> None:
        self._bytes[piece.camera] += size
        self.used_bytes += size


def round_to_blocks(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


def _identify(piece: Piece) -> str:
    """The part of its name that stays when a segment is finished."""
    return Path(piece.path).name.partition(".")[0]
