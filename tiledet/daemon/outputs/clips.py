"""Recording each camera's video once, in segments, in a thread that no camera waits for.

A visit's clip is a span of them: `footage` finds them, and the web server joins them on request.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tiledet.daemon.events import Event
from tiledet.daemon.outputs.archive import Archive
from tiledet.daemon.outputs.footage import Piece
from tiledet.daemon.outputs.preroll import BREAK_S, PreRoll
from tiledet.daemon.problems import Loss
from tiledet.files import name_cause
from tiledet.sources.packets import Packet
from tiledet.writing.mending import Mender
from tiledet.writing.muxer import Format, read_format
from tiledet.writing.segments import HELD_S, SegmentWriter

log = logging.getLogger(__name__)

TURN_S = 0.25  # with the muxer's `HELD_S`, what a kill loses
SEGMENT_S = 10.0  # and then at the next key frame: what a power cut loses, and the size limit takes at once
SEGMENT_SHARE = 0.05  # of the size limit, so that a small one still holds many
DRIFT_S = 0.5  # between a segment's own times and the clock, by which its clips are found


class _Segment(NamedTuple):
    writer: SegmentWriter
    piece: Piece
    clock_s: float  # of its first packet

    @property
    def written_s(self) -> float:
        """The `clock_s` up to which its frames have surely left the muxer."""
        return self.clock_s + self.piece.end_s - self.piece.start_s - 2 * HELD_S


class _Recording:
    """One camera's. Its camera's threads add, and the writing thread does the rest."""

    def __init__(self, camera: str, arrive_after_s: float, archive: Archive) -> None:
        self.loss = Loss()
        self._camera, self._archive = camera, archive
        self._mender, self._preroll = Mender(), PreRoll(arrive_after_s)
        self._lock = threading.Lock()  # of the preroll, and never held for the disk
        self._heard_s = -math.inf  # when a packet was last added, which a busy camera does late
        self._is_silent = False
        self._segment: _Segment | None = None
        self._format: Format | None = None
        self._harmed: set[str] = set()  # the open clips that have been counted as lost

    def add_packet(self, packet: Packet) -> None:
        if mended := self._mender.mend(packet):
            with self._lock:
                self._preroll.add_packet(mended)
                self._heard_s, self._is_silent = time.monotonic(), False

    def add_event(self, event: Event) -> None:
        with self._lock:
            self._preroll.add_event(event, event.timestamp - _measure_epoch_s())

    def is_growing(self, object_id: str) -> bool:
        return object_id in self._preroll.spans and not self._is_silent

    def write(self, *, closing: bool) -> int:
        """Gives the number of clips that have newly lost some of their video."""
        with self._lock:
            preroll, heard_s, now_s = self._preroll, self._heard_s, time.monotonic()
            packets, spans = preroll.take(), set(preroll.spans)
            latest_s, is_rolling = preroll.latest_s, preroll.is_rolling
            has_overflowed, preroll.has_overflowed = preroll.has_overflowed, False
        self._harmed &= spans
        harmed_before = len(self._harmed)
        if has_overflowed:
            self._lose("the disk is too slow, or the camera's key frames are too far apart", spans)
        for packet in packets:
            with self._telling_failure(spans):
                self._write(packet)
        is_silent = now_s - heard_s > BREAK_S
        if closing or is_silent or not is_rolling:
            with self._telling_failure(spans):
                self._finish_segment()
        with self._lock:
            self._is_silent = is_silent and heard_s == self._heard_s
            ended_s = now_s if is_silent else latest_s
            preroll.settle(self._segment.written_s if self._segment else ended_s, spans)
        return len(self._harmed) - harmed_before

    @contextmanager
    def _telling_failure(self, object_ids: set[str]) -> Iterator[None]:
        """Whatever the disk or FFmpeg makes of a packet, recording goes on at the next key frame."""
        try:
            yield
        except Exception as error:
            cause = name_cause(error) if isinstance(error, OSError) else str(error).rstrip(".")
            self._lose(cause[:1].lower() + cause[1:], object_ids)
            with suppress(Exception):
                self._finish_segment()

    def _write(self, packet: Packet) -> None:
        unix_s = packet.clock_s + _measure_epoch_s()
        if packet.is_key:
            if self._segment and self._is_full(self._segment, packet, unix_s):
                self._finish_segment()
            self._segment = self._segment or self._begin_segment(packet, unix_s)
        if segment := self._segment:
            segment.writer.write(packet)
            end_s = segment.piece.start_s + packet.shown_s - segment.writer.shown_s
            self._archive.footage.grow(segment.piece, end_s, segment.writer.size)

    def _is_full(self, segment: _Segment, key: Packet, unix_s: float) -> bool:
        length_s = key.shown_s - segment.writer.shown_s
        return (
            length_s >= SEGMENT_S
            or segment.writer.size >= SEGMENT_SHARE * self._archive.max_bytes
            or abs(segment.piece.start_s + length_s - unix_s) > DRIFT_S
            or key.encoding != segment.writer.video.encoding
        )

    def _begin_segment(self, key: Packet, unix_s: float) -> _Segment:
        if self._format is None or self._format.encoding != key.encoding:
            self._format = read_format(key)
        piece, file = self._archive.begin_segment(self._camera, unix_s, key.encoding.codec)
        try:
            return _Segment(SegmentWriter(file, self._format, key.shown_s), piece, key.clock_s)
        except BaseException:
            file.close()
            self._archive.footage.finish(piece)
            raise

    def _finish_segment(self) -> None:
        segment, self._segment = self._segment, None
        if segment:
            try:
                segment.writer.close()
            finally:
                self._archive.footage.finish(segment.piece)

    def _lose(self, cause: str, object_ids: set[str]) -> None:
        self._harmed |= object_ids
        self.loss.tell(f"Video of camera {self._camera} was not recorded: {cause}.")


class Clips(threading.Thread):
    def __init__(self, archive: Archive) -> None:
        super().__init__(name="tiledet-clips", daemon=True)
        self.lost_events = 0  # clips of which some or all was not recorded
        self._archive = archive
        self._recordings: dict[str, _Recording] = {}
        self._ended: list[_Recording] = []  # whose last segments are still to be finished
        self._closing = threading.Event()

    @property
    def problem(self) -> str | None:
        losses = [*(each.loss for each in list(self._recordings.values())), self._archive.crowding]
        return next(filter(None, (each.problem for each in losses)), None)

    def add_camera(self, camera: str, arrive_after_s: float) -> Callable[[Packet], None]:
        """Gives the function that takes its packets."""
        self._recordings[camera] = recording = _Recording(camera, arrive_after_s, self._archive)
        return recording.add_packet

    def remove_camera(self, camera: str) -> None:
        if recording := self._recordings.pop(camera, None):
            self._ended.append(recording)

    def add_event(self, event: Event) -> None:
        if recording := self._recordings.get(event.camera):
            recording.add_event(event)

    def is_growing(self, camera: str, object_id: str) -> bool:
        """Whether its clip is still being recorded."""
        return (recording := self._recordings.get(camera)) is not None and recording.is_growing(object_id)

    def write(self, *, closing: bool = False) -> None:
        """One turn of the thread."""
        while self._ended:
            self.lost_events += self._ended.pop().write(closing=True)
        for recording in list(self._recordings.values()):
            self.lost_events += recording.write(closing=closing)
        self._archive.trim_video()

    def close(self, timeout_s: float) -> None:
        self._closing.set()
        self.join(timeout_s)
        if self.is_alive():
            log.warning("The last seconds of video were not recorded, as the disk did not take them in time.")

    def run(self) -> None:
        while not self._closing.wait(TURN_S):
            self.write()
        self.write(closing=True)


def _measure_epoch_s() -> float:
    """The Unix time at which `time.monotonic` was 0. It moves when the clock is set."""
    return time.time() - time.monotonic()
