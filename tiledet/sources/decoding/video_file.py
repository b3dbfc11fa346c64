"""A video file, on disk or behind a link: every frame, or played for ever like a camera."""

import itertools
import logging
import math
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from tiledet.errors import SourceError
from tiledet.frames import POLL_S, Frame
from tiledet.settings import SourceOptions
from tiledet.sources import deadlines, ffmpeg, urls
from tiledet.sources.base import BaseSource, Frames
from tiledet.sources.decoding.clock import Stamped, measure_rate, tell_times
from tiledet.sources.decoding.decoder import Decoder
from tiledet.sources.decoding.display import Converter, UnconvertibleError, read_matrix
from tiledet.sources.decoding.live_decoder import LiveDecoder
from tiledet.sources.decoding.skimming import Place, Skimmer
from tiledet.sources.decoding.track import MOST_REORDERED, Track
from tiledet.sources.packets import Encoding, Packet
from tiledet.sources.pictures.decoders import check_pixels
from tiledet.sources.rate_limit import NOMINAL_FPS, RateLimit

_MISSING_S = 0.5  # a whole file's last packet may end this long before its stated duration
_LATE_S = 0.5  # a looped file that is later than this waits for its reader, and does not race after a pause
_LONGEST_PLAYED_GAP_S = 10.0  # a looped file skips a longer one, as ffplay does in a broadcast
_LEAST_REST_BYTES = 20_000  # less than this after the last frame is no recording
_LEAST_BUSY = 0.6  # an average rate under this share of the stamps' finest one may count pauses in
_RATE_PACKETS = 32  # from which the rate is then measured

log = logging.getLogger(__name__)


class VideoFile(BaseSource):
    def __init__(self, name: str, options: SourceOptions) -> None:
        """`name` is a path, or a URL as FFmpeg takes it."""
        self._is_link = urls.is_url(name)
        super().__init__(urls.redact(name) if self._is_link else name, options)
        self.kind = "live" if options.loop else "video"
        self.may_run_ahead = not options.loop
        # Absolute, or FFmpeg takes the start of "cam:1.mp4" for a protocol.
        self._address = name if self._is_link else str(Path(name).absolute())
        with self._open() as (container, stream):
            self.has_duration, self.tags = bool(container.duration), stream.metadata | container.metadata
            self._tell_of_other_tracks(container, stream)
            self._native_fps = self._find_rate(container, stream)
            count = stream.frames or (container.duration or 0) / av.time_base * self._native_fps
        self.fps = min(self._native_fps, options.max_fps or math.inf)
        self.length = None if options.loop else round(count * self.fps / self._native_fps) or None

    def read_packets(self) -> Generator[Packet, None, None]:
        """Its frames still compressed, from the first key frame, on the clock of the decoded ones."""
        with self._open() as (container, stream):
            encoding = replace(self._describe(stream, with_matrix=True), rotate=self._options.rotate)
            track, first_lead_s = Track(container, stream), None
            packets = itertools.dropwhile(lambda each: not each.is_keyframe, track.read_packets())
            for time_s, lead_s, packet in self._time_packets(track, packets):
                first_lead_s = lead_s if first_lead_s is None else first_lead_s
                yield Packet(
                    bytes(packet), packet.is_keyframe, time_s, time_s + lead_s - first_lead_s, encoding
                )

    def _read(self, stop: threading.Event) -> Frames:
        with self._open() as (container, stream):
            encoding, hardware = self._describe(stream), self._options.hardware_decode
            decoder = Decoder(encoding, hardware, stream.codec_context, may_lag=not self._options.loop)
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
        track, period_s, count, given = Track(container, stream), 1 / self._native_fps, 0, 0

        def is_uneventful(key: av.VideoFrame | None) -> bool:
            while not self.watcher.wait_for_frames(given, POLL_S):  # so that timing changes nothing
                if stop.is_set():
                    return False
            if key is None or not self.watcher.quiet:
                return self.watcher.quiet
            return not self.watcher.is_news(
                converter.convert(key, decoder.pixel_aspect).rotate(self._options.rotate)
            )

        if self._options.idle_decode == "keyframes":
            frames = Skimmer(track, decoder, period_s, is_uneventful).read_frames()
        else:
            timed = tell_times(track.read_frames(decoder), period_s)
            frames = ((Place(number, time_s, frame.pts), frame) for number, time_s, frame in timed)
        for (number, time_s, _, self.resting), frame in frames:
            if stop.is_set():
                return
            if limit.admits(time_s):
                picture, given = converter.convert(frame, decoder.pixel_aspect), given + 1
                yield Frame(picture, self.name, number, time_s, time_s, resting=self.resting)
            count += 1
        stated_s = (container.duration or 0) / av.time_base
        if not count:
            raise self._explain_no_frames()
        if track.end_s and stated_s - track.end_s > max(_MISSING_S, 2 / self._native_fps):
            raise SourceError(
                f"{self.name} is cut short at {track.end_s:.1f} of {stated_s:.1f} s. "
                f"Its first {count} frames were read."
            )
        if decoder.damages or track.is_cut:
            raise SourceError(f"{self.name} is damaged or cut short. Its {count} good frames were read.")
        if container.format.name == "mpegts" and self._goes_on(container, track.last_byte):
            raise SourceError(
                f"{self.name} goes on with another programme after {count} frames, which were read. "
                f"Search the rest as a file of its own: it starts at about byte {track.last_byte:,}."
            )

    def _goes_on(self, container: InputContainer, last_byte: int) -> bool:
        """Whether a transport stream has later video in a track that its start did not announce."""
        known = {stream.id for stream in container.streams}
        with suppress(SourceError):
            if (container.size or 0) - last_byte > _LEAST_REST_BYTES:
                with self._open(skip_initial_bytes=str(last_byte)) as (rest, _):
                    return any(stream.id not in known for stream in rest.streams.video)
        return False

    def _play(self, decoder: Decoder, stop: threading.Event) -> Frames:
        """The good frames go round, through all that a camera's go through.

        It waits for a slow reader, and counts the frames that a camera would have dropped in that time.
        """
        live, indexes = LiveDecoder(self, self._options, decoder), itertools.count()
        start_s, time_s, part_missed = time.monotonic(), -1 / self._native_fps, 0.0
        for lap in itertools.count():
            with self._open() as (container, stream):
                for count, (step_s, lead_s, packet) in enumerate(self._pace(Track(container, stream))):
                    time_s += step_s
                    slip_s = max(time.monotonic() - start_s - time_s - _LATE_S, 0)
                    start_s += slip_s
                    missed, part_missed = divmod(part_missed + slip_s * (self.fps or 0), 1)
                    self.dropped_frames += int(missed)
                    if stop.wait(max(0, start_s + time_s - time.monotonic())):
                        return
                    is_key = packet.is_keyframe or not count
                    played = Packet(bytes(packet), is_key, time.monotonic(), time_s + lead_s, live.encoding)
                    for capture in live.decode(played):
                        yield capture.to_frame(self.name, next(indexes))
            if live.pictured_s is None and (lap > MOST_REORDERED or not decoder.is_sound):
                raise self._explain_no_frames()

    def _pace(self, track: Track) -> Iterator[tuple[float, float, Any]]:
        """Each packet, with the seconds since the last one, and those from its decoding to its showing."""
        period_s = 1 / self._native_fps
        last_s = -period_s
        for time_s, lead_s, packet in self._time_packets(track, track.read_packets()):
            step_s, last_s = time_s - last_s, time_s
            yield step_s if step_s <= _LONGEST_PLAYED_GAP_S else period_s, lead_s, packet

    def _time_packets(self, track: Track, packets: Iterator[Any]) -> Iterator[tuple[float, float, Any]]:
        """Each with its time of decoding, and the seconds from that to its showing."""
        numbered = enumerate(each for each in packets if each.size)
        stamped = ((Stamped(number, track.to_seconds(each.dts)), each) for number, each in numbered)
        for _, time_s, packet in tell_times(stamped, 1 / self._native_fps):
            lead_s = None if None in (packet.pts, packet.dts) else track.to_seconds(packet.pts - packet.dts)
            yield time_s, lead_s or 0.0, packet

    def _describe(self, stream: av.VideoStream, with_matrix: bool = False) -> Encoding:
        """PyAV gives a file's display matrix only on the frames of the file's own decoder."""
        encoding = ffmpeg.read_encoding(stream)
        if not (with_matrix or self._options.hardware_decode or self._options.on_packet):
            return encoding
        with self._open() as (container, again):
            decoder = Decoder(encoding, None, again.codec_context)
            with closing(Track(container, again).read_frames(decoder)) as frames:
                return replace(encoding, matrix=next((read_matrix(frame) for _, frame in frames), None))

    def _find_rate(self, container: InputContainer, stream: av.VideoStream) -> float:
        # A bare stream has no duration, and its average rate is only FFmpeg's default.
        average = stream.average_rate if container.duration else stream.codec_context.framerate
        if average and average < (stream.guessed_rate or 0) * _LEAST_BUSY:
            track = Track(container, stream)
            stamps_s = (track.to_seconds(each.dts) for each in track.read_packets())
            if measured := measure_rate(filter(None, itertools.islice(stamps_s, _RATE_PACKETS))):
                return measured
        return float(average or stream.guessed_rate or NOMINAL_FPS)

    def _tell_of_other_tracks(self, container: InputContainer, stream: av.VideoStream) -> None:
        tracks = ffmpeg.list_videos(container)
        others = [
            str(number) for number, each in enumerate(tracks, 1) if each is not stream and each.frames != 1
        ]
        if others and self._options.video_track is None:
            log.warning(
                "%s has %d video tracks, and only track %d is searched. For another, give --video-track %s.",
                self.name,
                len(tracks),
                tracks.index(stream) + 1,
                " or ".join(others),
            )

    def _choose_track(self, container: InputContainer) -> av.VideoStream:
        if (main := ffmpeg.choose_video(container)) is None:
            raise self._explain_no_track(container)
        tracks, number = ffmpeg.list_videos(container), self._options.video_track
        if number and number > len(tracks):
            raise SourceError(
                f"Cannot read video track {number} of {self.name}: it has only {len(tracks)}, counted from 1."
            )
        return tracks[number - 1] if number else main

    @contextmanager
    def _open(self, **options: str) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        timeout_s = deadlines.READ_TIMEOUT_S if self._is_link else None
        options["merge_pmt_versions"] = "1"  # joined transport streams may number their tracks differently
        opened = ExitStack()
        try:
            if timeout_s:
                from tiledet.sources.remote import open_remote  # a file on disk starts sooner without HTTP

                opening = open_remote(self._address, options, self._options.verify_tls, timeout_s)
                container = opened.enter_context(opening)
            else:
                container = opened.enter_context(ffmpeg.open_input(self._address, options, None))
        except SourceError as error:
            raise SourceError(f"Cannot read {self.name}: {error}.") from None
        except av.error.ExitError:
            raise SourceError(f"Cannot read {self.name}: it sent nothing for {timeout_s:g} s.") from None
        except (OSError, av.error.HTTPError, av.error.HTTPClientError) as error:
            raise SourceError(f"Cannot read {self.name}: {error.strerror}.") from None
        except av.FFmpegError:
            raise self._explain_not_video() from None
        with opened:
            stream = self._choose_track(container)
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
