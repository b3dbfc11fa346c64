"""One video track of an open file: its packets, and its good frames with their places in it."""

import itertools
import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import Any, TypeVar

import av
from av.container import InputContainer
from av.video.frame import PictureType

from tiledet.sources.decoding.clock import Stamped
from tiledet.sources.decoding.decoder import Decoder

_Numbered = tuple[int, av.VideoFrame]
_Place = TypeVar("_Place")

MOST_REORDERED = 16  # frames that H.264 may hold back

_MPEG_FORMATS, _MPEG_WRAP = ("mpegts", "mpeg"), 2**33  # their clock starts again after 26.5 hours
_JOIN_PACKETS = 2  # FFmpeg's parser hands the flag of a break to the packet before the last one ahead of it
_SHUFFLED_SHARE = 1 / 16  # of a track's stamps out of order: far more than its odd stamps and joins make


class Track:
    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self.end_s = 0.0  # of any stream, since the stated duration is the longest one's
        self.is_cut = False  # the file ends inside a packet of any stream
        self.last_byte = 0  # where this track's last packet starts
        self._container, self._stream = container, stream
        self._is_mpeg = container.format.name in _MPEG_FORMATS
        self._last_stamp = math.inf

    def read_packets(self) -> Iterator[Any]:
        """A read error becomes a last, corrupt packet.

        A transport stream counts its pieces, and FFmpeg calls any break in the count corrupt. One just before
        a key frame is the join of two recordings: nothing builds on what is missing, so the decoder judges.
        """
        waiting: deque[Any] = deque()
        for packet in self._demux():
            if packet.is_keyframe and self._is_mpeg:
                for earlier in waiting:
                    earlier.is_corrupt = False
            waiting.append(packet)
            if len(waiting) > _JOIN_PACKETS:
                yield waiting.popleft()
        yield from waiting

    def read_frames(self, decoder: Decoder) -> Generator[tuple[Stamped, av.VideoFrame], None, None]:
        """Like FFmpeg, it goes by the stamps of decoding where a muxer has shuffled those of showing."""
        last: tuple[int | None, int | None] = None, None
        shuffled = 0
        for count, (number, frame) in enumerate(drop_smeared(self._number_frames(decoder), decoder)):
            shuffled += _steps_back(last[0], frame.pts) - _steps_back(last[1], frame.dts)
            last = frame.pts, frame.dts
            stamp = (
                frame.dts if frame.pts is None or shuffled > max(1, _SHUFFLED_SHARE * count) else frame.pts
            )
            yield self._stamp(number, stamp), frame

    @property
    def is_reordered(self) -> bool:
        return bool(self._stream.codec_context.has_b_frames)

    def number_stamps(
        self, stamps: Iterable[tuple[int | None, int | None]]
    ) -> Iterator[tuple[Stamped, int | None]]:
        """From each frame's `pts` and `dts`, its stamp with its `pts`."""
        for number, (pts, dts) in enumerate(stamps):
            yield self._stamp(number, dts if pts is None else pts), pts

    def to_seconds(self, stamp: int | None) -> float | None:
        return None if stamp is None or not self._stream.time_base else float(stamp * self._stream.time_base)

    def _stamp(self, number: int, stamp: int | None) -> Stamped:
        """FFmpeg takes a stamp from before the file's start, as at a join, for one that is a day later."""
        if self._is_mpeg and stamp is not None:
            stamp -= _MPEG_WRAP * (stamp >= max(_MPEG_WRAP, self._last_stamp + _MPEG_WRAP // 2))
            self._last_stamp = stamp
        return Stamped(number, self.to_seconds(stamp))

    def _demux(self) -> Iterator[Any]:
        try:
            for packet in self._container.demux():
                if not packet.size and packet.dts is None:
                    break  # the end, past which PyAV stumbles over streams that began midway
                stamp = packet.dts if packet.pts is None else packet.pts
                if stamp is not None and packet.time_base:
                    self.end_s = max(self.end_s, float((stamp + (packet.duration or 0)) * packet.time_base))
                self.is_cut = packet.is_corrupt and not self._is_mpeg
                if packet.stream is self._stream and packet.size:
                    self.last_byte = packet.pos or self.last_byte
                    yield packet
        except av.FFmpegError:
            failed = av.Packet()
            failed.is_corrupt = True
            yield failed

    def _number_frames(self, decoder: Decoder) -> Iterator[tuple[list[_Numbered], bool]]:
        """What each packet gave, and whether damage showed. Frames that were lost leave a gap."""
        number, has_started, has_lost = 0, False, False
        backlog = 0  # the pictures that go in ahead of the frames that come out, while nothing is lost
        for packet in itertools.chain(self.read_packets(), [None]):
            depth = decoder.context.reorder_depth + decoder.is_threaded
            if packet is not None and packet.is_keyframe and not (has_started or number):
                # A recording may start between key frames, undamaged.
                has_started, has_lost, decoder.damages, backlog = True, False, 0, decoder.pictures + depth
            damages = decoder.damages
            frames = decoder.drain() if packet is None else decoder.decode(packet)
            if frames and has_lost:
                number = max(number, decoder.pictures - backlog - len(frames) + depth * (packet is None))
            yield list(enumerate(frames, number)), decoder.damages > damages
            number += len(frames)
            has_lost = decoder.damages > damages or (has_lost and not frames)
            if frames and not has_lost:
                backlog = max(backlog, decoder.pictures - number)


def drop_smeared(
    batches: Iterator[tuple[list[tuple[_Place, av.VideoFrame]], bool]], decoder: Decoder
) -> Iterator[tuple[_Place, av.VideoFrame]]:
    """B-frames wait for the frame after them, since they build on it and its damage shows only then."""
    waiting: list[tuple[_Place, av.VideoFrame]] = []
    for frames, is_damaged in batches:
        for place, frame in frames:
            waiting.append((place, frame))
            is_between = frame.pict_type == PictureType.B and decoder.context.has_b_frames
            if not is_between or len(waiting) > MOST_REORDERED:
                yield from waiting
                waiting = []
        if is_damaged:
            waiting = []
    yield from waiting


def _steps_back(earlier: int | None, later: int | None) -> bool:
    return earlier is not None and later is not None and later <= earlier
