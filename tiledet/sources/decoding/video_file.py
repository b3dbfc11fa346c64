"""A video file, on disk or behind a link: every frame, or played for ever like a camera."""

import itertools
import math
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
from av.container import InputContainer
from av.format import Flags
from av.video.frame import PictureType

from tiledet.errors import SourceError
from tiledet.frames import Frame
from tiledet.sources import deadlines, ffmpeg, urls
from tiledet.sources.base import BaseSource, Frames, SourceOptions
from tiledet.sources.decoding.decoder import Decoder
from tiledet.sources.decoding.display import Converter, UnconvertibleError, read_matrix
from tiledet.sources.decoding.live_decoder import LiveDecoder
from tiledet.sources.packets import Encoding, Packet
from tiledet.sources.pictures.images import check_pixels
from tiledet.sources.rate_limit import NOMINAL_FPS, RateLimit

_MISSING_S = 0.5  # a whole file's last packet may end this long before its stated duration
_LATE_S = 0.5  # a looped file that is later than this waits for its reader, and does not race after a pause
_MOST_REORDERED = 16  # frames that H.264 may hold back, and so laps of a one-frame file before it shows
# A longer step is a break in the clock rather than a pause. These are ffplay's figures.
_LONGEST_STEP_S, _LONGEST_BROADCAST_STEP_S = 3600.0, 10.0


class VideoFile(BaseSource):
    def __init__(self, name: str, options: SourceOptions) -> None:
        """`name` is a path, or a URL as FFmpeg takes it."""
        self._is_link = urls.is_url(name)
        super().__init__(urls.redact(name) if self._is_link else name, options)
        self.kind = "live" if options.loop else "video"
        # Absolute, or FFmpeg takes the start of "cam:1.mp4" for a protocol.
        self._address = name if self._is_link else str(Path(name).absolute())
        with self._open() as (container, stream):
            self.has_duration = bool(container.duration)
            # A bare stream has no duration, and its average rate is only FFmpeg's default.
            average = stream.average_rate if container.duration else stream.codec_context.framerate
            self._native_fps = float(average or stream.guessed_rate or NOMINAL_FPS)
            count = stream.frames or (container.duration or 0) / av.time_base * self._native_fps
        self.fps = min(self._native_fps, options.max_fps or math.inf)
        self.length = None if options.loop else round(count * self.fps / self._native_fps) or None

    def _read(self, stop: threading.Event) -> Frames:
        with self._open() as (container, stream):
            decoder = Decoder(self._describe(stream), self._options.hardware_decode, stream.codec_context)
            try:
                if self._options.loop:
                    yield from self._play(decoder, stop)
                else:
                    yield from self._read_once(container, stream, decoder, stop)
            except UnconvertibleError as error:
                raise SourceError(f"Cannot read {self.name}: {error}.") from None

    def _read_once(
        self, container: InputContainer, stream: av.VideoStream, decoder: Decoder, stop: threading.Event
    ) -> Frames:
        """Damage is reported after the last good frame."""
        converter, limit = Converter(self.name, decoder.encoding.matrix), RateLimit(self._options.max_fps)
        packets, clock, count = _Packets(container, stream), self._make_clock(container, stream), 0
        for frame in _decode_all(packets, decoder):
            if stop.is_set():
                return
            time_s = clock.tick(frame.dts if frame.pts is None else frame.pts)
            if limit.admits(time_s):
                image, stored = converter.convert(frame, decoder.pixel_aspect)
                yield Frame(image, self.name, count, time_s, time_s, stored=stored)
            count += 1
        stated_s = (container.duration or 0) / av.time_base
        if not count:
            raise self._explain_no_frames()
        if packets.end_s and stated_s - packets.end_s > max(_MISSING_S, 2 / self._native_fps):
            raise SourceError(
                f"{self.name} is cut short at {packets.end_s:.1f} of {stated_s:.1f} s. "
                f"Its first {count} frames were read."
            )
        if decoder.damages:
            raise SourceError(f"{self.name} is damaged or cut short. Its {count} good frames were read.")

    def _play(self, decoder: Decoder, stop: threading.Event) -> Frames:
        """The good frames go round, through all that a camera's go through.

        It waits for a slow reader, and counts the frames that a camera would have dropped in that time.
        """
        live, indexes = LiveDecoder(self, self._options, decoder), itertools.count()
        start_s, played_s, part_missed = time.monotonic(), 0.0, 0.0
        for lap in itertools.count():
            with self._open() as (container, stream):
                clock = self._make_clock(container, stream)
                for count, packet in enumerate(each for each in _Packets(container, stream) if each.size):
                    time_s = played_s + clock.tick(packet.dts)
                    slip_s = max(time.monotonic() - start_s - time_s - _LATE_S, 0)
                    start_s += slip_s
                    missed, part_missed = divmod(part_missed + slip_s * (self.fps or 0), 1)
                    self.dropped_frames += int(missed)
                    if stop.wait(max(0, start_s + time_s - time.monotonic())):
                        return
                    shown_s = played_s + clock.locate(packet.pts)
                    is_key = packet.is_keyframe or not count
                    played = Packet(bytes(packet), is_key, time.monotonic(), shown_s, live.encoding)
                    for capture in live.decode(played):
                        yield capture.to_frame(self.name, next(indexes))
                played_s += clock.tick(None)
            if live.pictured_s is None and (lap > _MOST_REORDERED or not decoder.is_sound):
                raise self._explain_no_frames()

    def _describe(self, stream: av.VideoStream) -> Encoding:
        """PyAV gives a file's display matrix only on the frames of the file's own decoder."""
        encoding = ffmpeg.read_encoding(stream)
        if not (self._options.hardware_decode or self._options.on_packet):
            return encoding
        with self._open() as (container, again):
            decoder = Decoder(encoding, None, again.codec_context)
            with closing(_decode_all(_Packets(container, again), decoder)) as frames:
                return replace(encoding, matrix=next(map(read_matrix, frames), None))

    def _make_clock(self, container: InputContainer, stream: av.VideoStream) -> "_Clock":
        is_broadcast = container.format.flags & cast(int, Flags.ts_discont.value)
        longest_step_s = _LONGEST_BROADCAST_STEP_S if is_broadcast else _LONGEST_STEP_S
        return _Clock(stream.time_base or Fraction(0), 1 / self._native_fps, longest_step_s)

    @contextmanager
    def _open(self, **options: str) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        timeout_s = deadlines.READ_TIMEOUT_S if self._is_link else None
        options |= ffmpeg.choose_tls_options(self._options.verify_tls)
        try:
            container = ffmpeg.open_input(self._address, options, timeout_s)
        except av.error.ExitError:
            raise SourceError(f"Cannot read {self.name}: it sent nothing for {timeout_s:g} s.") from None
        except (OSError, av.error.HTTPError, av.error.HTTPClientError) as error:
            raise SourceError(f"Cannot read {self.name}: {error.strerror}.") from None
        except av.FFmpegError:
            raise self._explain_not_video() from None
        with container:
            if (stream := ffmpeg.choose_video(container)) is None:
                raise self._explain_no_track(container)
            if not stream.codec_context.width and "skip_frame" not in options:
                # FFmpeg forgets a size that is over the limit. Read it from the headers, decoding nothing.
                with self._open(skip_frame="all", max_pixels=str(2**31 - 1)):
                    pass
            try:
                check_pixels(stream.codec_context.width, stream.codec_context.height, ffmpeg.MAX_PIXELS)
            except SourceError as error:
                raise type(error)(f"Cannot read {self.name}: {error}") from None
            yield container, stream

    def _explain_no_track(self, container: InputContainer) -> SourceError:
        if any(stream.codec_context is None for stream in container.streams.video):
            return SourceError(
                f"Cannot read {self.name}: FFmpeg has no decoder for its video. Export it as H.264."
            )
        if container.streams.audio:
            return SourceError(f"Cannot read {self.name}: it has sound but no video track.")
        return self._explain_not_video()

    def _explain_not_video(self) -> SourceError:
        return SourceError(
            f"Cannot read {self.name}: it is not a picture or video in a known format, "
            "or its recording was never finished."
        )

    def _explain_no_frames(self) -> SourceError:
        remedy = " Try downloading it first." if self._is_link else ""  # the server may not seek
        return SourceError(f"Cannot read {self.name}: no frame of it can be decoded.{remedy}")


class _Packets:
    """One stream's packets. A read error becomes a last, corrupt packet."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self.end_s = 0.0  # of any stream, since the stated duration is the longest one's
        self._container, self._stream = container, stream

    def __iter__(self) -> Iterator[Any]:
        try:
            for packet in self._container.demux():
                stamp = packet.dts if packet.pts is None else packet.pts
                if stamp is not None and packet.time_base:
                    self.end_s = max(self.end_s, float((stamp + (packet.duration or 0)) * packet.time_base))
                if packet.stream is self._stream and packet.size:
                    yield packet
        except av.FFmpegError:
            failed = av.Packet()
            failed.is_corrupt = True
            yield failed


class _Clock:
    """Seconds from the first frame. They go forward through missing stamps and the joins of a recording."""

    def __init__(self, tick_s: Fraction, period_s: float, longest_step_s: float) -> None:
        self._tick_s, self._period_s, self._longest_step_s = tick_s, period_s, longest_step_s
        self._time_s, self._offset_s = -period_s, math.nan

    def tick(self, stamp: int | None) -> float:
        """The time of the next frame, which has this stamp."""
        expected_s = self._time_s + self._period_s
        if stamp is not None and not 0 < self.locate(stamp) - self._time_s <= self._longest_step_s:
            self._offset_s = float(stamp * self._tick_s) - expected_s
        self._time_s = expected_s if stamp is None else self.locate(stamp)
        return self._time_s

    def locate(self, stamp: int | None) -> float:
        if stamp is None or math.isnan(self._offset_s):
            return self._time_s
        return float(stamp * self._tick_s) - self._offset_s  # rounded once: a last digit can change a track


def _decode_all(packets: _Packets, decoder: Decoder) -> Generator[av.VideoFrame, None, None]:
    """B-frames wait for the frame after them, since they build on it and its damage shows only then."""
    has_started = False
    waiting: list[av.VideoFrame] = []
    for packet in itertools.chain(packets, [None]):
        if packet is not None and packet.is_keyframe and not has_started:
            has_started, decoder.damages = True, 0  # a recording may start between key frames, undamaged
        damages = decoder.damages
        for frame in decoder.drain() if packet is None else decoder.decode(packet):
            waiting.append(frame)
            is_between = frame.pict_type == PictureType.B and decoder.context.has_b_frames
            if not is_between or len(waiting) > _MOST_REORDERED:
                yield from waiting
                waiting = []
        if decoder.damages > damages:
            waiting = []
    yield from waiting
