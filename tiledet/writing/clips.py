"""A camera's packets as an MP4 that a browser plays. H.264 is copied, so that a Pi encodes nothing."""

import heapq
import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from typing import IO, Any

import av
import cv2

from tiledet.errors import SourceError
from tiledet.frames import rotate_image
from tiledet.sources.decoding.decoder import Decoder
from tiledet.sources.decoding.display import Converter
from tiledet.sources.decoding.live_decoder import wrap_packet
from tiledet.sources.packets import Encoding, Packet
from tiledet.sources.rate_limit import RateLimit
from tiledet.writing.encoder import Encoder

ENCODED_SIDE = 1280  # at most, and at this rate, so that a Raspberry Pi encodes a clip as fast as it comes
ENCODED_FPS = 15.0

_TICKS_A_SECOND = 90_000
_JUMP_S = 2.0  # a camera's clock that parts further from ours in one step has been set or restarted
_MOST_REORDERED = 4  # frames. x264's pyramids of B-frames need 2


def write_clip(packets: Iterable[Packet], file: IO[bytes]) -> None:
    """Write from the first key frame, until the packets end or their encoding changes.

    They are taken one by one, so they may come from a generator that waits for the camera.
    """
    rest = iter(packets)
    for first in rest:
        decoder = Decoder(first.encoding)
        if first.is_key and (frames := decoder.decode(wrap_packet(first)) + decoder.drain()):
            break
    else:
        raise SourceError("The camera sent no whole picture for the clip.")
    alike = itertools.takewhile(lambda packet: packet.encoding == first.encoding, rest)
    timed = _time_from_zero(itertools.chain([first], alike))
    try:
        if _can_copy(first.encoding, frames[0]):
            _copy(timed, decoder, file)
        else:
            _encode(timed, decoder, file)
    except av.FFmpegError as error:
        raise OSError(error.errno, error.strerror) from None


def _can_copy(encoding: Encoding, frame: av.VideoFrame) -> bool:
    can_turn = not encoding.rotate or hasattr(av.VideoStream, "set_display_rotation")  # from PyAV 18
    is_playable = encoding.codec == "h264" and frame.format.name in ("yuv420p", "yuvj420p")
    return is_playable and can_turn and encoding.matrix is None


def _time_from_zero(packets: Iterable[Packet]) -> Iterator[tuple[Packet, int]]:
    """Each packet with the tick at which it is shown."""
    time_s, before = 0.0, None
    for packet in packets:
        if before:
            step_s, our_step_s = packet.shown_s - before.shown_s, packet.clock_s - before.clock_s
            time_s += step_s if step_s and abs(step_s - our_step_s) < _JUMP_S else our_step_s
        before = packet
        yield packet, round(time_s * _TICKS_A_SECOND)


def _copy(timed: Iterable[tuple[Packet, int]], decoder: Decoder, file: IO[bytes]) -> None:
    encoding, seen = decoder.encoding, decoder.context
    with av.open(file, "w", "mp4") as container, av.open(io.BytesIO(), "w", "mp4") as scratch:
        # Only a stream made from a template both takes a codec's header and starts no encoder.
        stream = container.add_stream_from_template(scratch.add_stream("libx264"))
        codec, stream.time_base = stream.codec_context, Fraction(1, _TICKS_A_SECOND)
        codec.width, codec.height, codec.extradata = seen.width, seen.height, encoding.extradata
        codec.sample_aspect_ratio = Fraction(decoder.pixel_aspect).limit_denominator(1000)
        if encoding.rotate:
            stream.set_display_rotation(-encoding.rotate)
        # MP4 wants rising decoding times. The times of showing serve, sorted and a few frames behind.
        waiting = list(range(-_MOST_REORDERED, 0)) if seen.has_b_frames else []
        last_dts = -_MOST_REORDERED - 1
        for packet, ticks in timed:
            copied, dts = wrap_packet(packet), max(heapq.heappushpop(waiting, ticks), last_dts + 1)
            copied.stream, copied.time_base = stream, Fraction(1, _TICKS_A_SECOND)
            copied.pts, copied.dts, copied.duration = max(ticks, dts), dts, dts - last_dts
            container.mux(copied)
            last_dts = dts


def _encode(timed: Iterable[tuple[Packet, int]], decoder: Decoder, file: IO[bytes]) -> None:
    def decode_all() -> Iterator[av.VideoFrame]:
        for packet, ticks in timed:
            wrapped = wrap_packet(packet)
            wrapped.pts = ticks
            yield from decoder.decode(wrapped)
        yield from decoder.drain()

    converter, limit = Converter("The clip", decoder.encoding.matrix), RateLimit(ENCODED_FPS)
    with closing(Encoder(file, "mp4", ENCODED_FPS)) as encoder:
        for frame in decode_all():
            if limit.admits(time_s := (frame.pts or 0) / _TICKS_A_SECOND):
                image: Any = converter.convert(frame, decoder.pixel_aspect).image
                if (scale := ENCODED_SIDE / max(image.shape)) < 1:
                    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
                encoder.write(rotate_image(image, decoder.encoding.rotate), time_s)
