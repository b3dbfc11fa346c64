"""The stretches of a recording in which something happens, and their copies."""

import itertools
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tiledet.batch.files import copy_file, replace_output
from tiledet.files import read_status
from tiledet.labels import MOVER
from tiledet.life.visits import PARKED_AFTER_S, name_kind
from tiledet.result import Result
from tiledet.sources.packets import Packet

BEFORE_S = 3.0  # an object is reported a moment after it first shows, and a viewer needs one to look round
AFTER_S = 2.0
LONGEST_PAUSE_S = 60.0  # of a person or animal that moves on afterwards: a caller who waits at the door

Span = tuple[float, float]
ReadPackets = Callable[[], Generator[Packet, None, None]]


class Stretches:
    """They hold each object's arrival, and all its moving. They are in order, and none overlaps another."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._moved_s: dict[str, float] = {}  # when each object that is present last did

    def follow(self, result: Result) -> None:
        for event in result.events:
            if event.event_type == "arrival" and event.zone is None:
                self._hold(event.object_id, event.label, event.timestamp)
        for each in result.present:
            if each.state == "moving":
                self._hold(each.object_id, each.label, result.timestamp)
        self._moved_s = {each.object_id: self._moved_s[each.object_id] for each in result.present}

    def _hold(self, object_id: str, label: str, now_s: float) -> None:
        moved_s, self._moved_s[object_id] = self._moved_s.get(object_id, now_s), now_s
        longest_s = LONGEST_PAUSE_S if name_kind(label) in ("person", "animal", MOVER) else PARKED_AFTER_S
        start_s = max(0.0, (moved_s if now_s - moved_s <= longest_s else now_s) - BEFORE_S)
        while self.spans and self.spans[-1][1] >= start_s:
            start_s = min(start_s, self.spans.pop()[0])
        self.spans.append((start_s, now_s + AFTER_S))


class _Cut(NamedTuple):
    span: Span
    first: int  # the packet to decode from
    last: int


def write_clips(
    video: Path, read_packets: ReadPackets, spans: Sequence[Span], stem: Path, preserved: Collection[Path]
) -> dict[Path, float]:
    """Gives each clip's file and length. Together they are never larger than the video."""
    from tiledet.writing.clips import write_clip  # stills do without PyAV's start-up time

    if not spans:
        return {}
    with closing(read_packets()) as packets:
        cuts, length_s = _plan_cuts(packets, spans)
    clips = {_name_clip(stem, cut.span[0], ".mp4"): cut for cut in cuts}
    whole = _name_clip(stem, 0, video.suffix)
    with ExitStack() as stack:
        # Each clip is read twice, so two readers go through the file once, however many clips it has.
        readers = itertools.cycle([enumerate(stack.enter_context(closing(read_packets()))) for _ in range(2)])
        for path, cut in clips.items():
            if path.absolute() not in preserved:
                with replace_output(path) as draft, draft.open("wb") as file:
                    write_clip(partial(_take, readers, cut), file, *cut.span, copy=None)
    if sum(map(_measure_size, clips)) < _measure_size(video) or any(p.absolute() in preserved for p in clips):
        return {path: cut.span[1] - cut.span[0] for path, cut in clips.items()}
    for path in clips:  # they hold nearly all of it
        path.unlink()
    with replace_output(whole) as draft:
        copy_file(video, draft)
    return {whole: length_s}


def _plan_cuts(packets: Iterable[Packet], spans: Sequence[Span]) -> tuple[list[_Cut], float]:
    """Also the video's length. Stretches that would share packets are joined, to store none twice."""
    from tiledet.writing.mending import find_opening, is_whole_picture

    starts_s = [start_s for start_s, _ in spans]
    firsts: list[int] = []  # of the stretches that have begun
    lasts: list[int] = []
    keys: deque[tuple[int, tuple[float, bool]]] = deque(maxlen=3)  # one too late, and two for intra refresh
    time_s = 0.0
    for index, packet in enumerate(packets):
        time_s = packet.clock_s
        if packet.is_key:
            keys.append((index, (packet.shown_s, is_whole_picture(packet))))
        for start_s in starts_s[len(firsts) : bisect_right(starts_s, time_s)]:
            firsts.append(keys[find_opening([key for _, key in keys], start_s)][0])
            lasts.append(index)
        if lasts and time_s <= spans[len(lasts) - 1][1]:
            lasts[-1] = index
    cuts: list[_Cut] = []
    for (start_s, end_s), first, last in zip(spans, firsts, lasts, strict=False):
        if cuts and first <= cuts[-1].last:
            (start_s, _), first, _ = cuts.pop()
        cuts.append(_Cut((start_s, min(end_s, time_s)), first, last))
    return cuts, time_s


def _take(readers: Iterator[Iterator[tuple[int, Packet]]], cut: _Cut) -> Iterator[Packet]:
    for index, packet in next(readers):
        if index >= cut.first:
            yield packet
        if index >= cut.last:
            return


def _name_clip(stem: Path, start_s: float, suffix: str) -> Path:
    minutes, seconds = divmod(int(start_s), 60)
    return stem.with_name(f"{stem.name}_{minutes // 60:02}h{minutes % 60:02}m{seconds:02}s{suffix}")


def _measure_size(path: Path) -> int:
    return getattr(read_status(path), "st_size", 0)
