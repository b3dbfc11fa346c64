"""A stretch of compressed frames, a camera's or a file's, as an MP4 that a browser plays."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from typing import IO, Any, NamedTuple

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
from tiledet.writing.mending import Mender, find_opening, is_whole_picture
from tiledet.writing.muxer import CAN_TURN, Muxer, raising_os_errors, read_format

ENCODED_SIDE = 1280  # at most, and at this rate, so that a Raspberry Pi encodes a clip as fast as it plays
ENCODED_FPS = 15.0
# The codecs that can be copied, with the pixels that browsers take of each.
COPIED = {"h264": ("yuv420p", "yuvj420p"), "hevc": ("yuv420p", "yuvj420p", "yuv420p10le")}

_TICKS_A_SECOND = 90_000
_NO_PICTURE = "No whole picture of that time is kept."


class _Frame(NamedTuple):
    """A packet without its payload, so that a clip of any length takes little memory."""

    clock_s: float
    shown_s: float
    is_key: bool
    is_whole: bool
    encoding: Encoding


def write_clip(
    read_packets: Callable[[], Iterable[Packet]],
    file: IO[bytes],
    start_s: float = -math.inf,
    end_s: float = math.inf,
    copy: Collection[str] = ("h264",),
) -> None:
    """Write what lies between two times of the packets' `clock_s`. It opens at `start_s`, key frame or not.

    Frames of a codec in `copy` are copied if they are all of one format that browsers play. Others are
    encoded as H.264. `read_packets` is called twice, to look and to write, and should begin a key frame or
    two before `start_s`. Raises `SourceError` if there is no picture, and `OSError`.
    """

    def read_mended() -> Iterator[Packet]:
        mended = filter(None, map(Mender().mend, read_packets()))
        return itertools.takewhile(lambda packet: packet.clock_s <= end_s, mended)

    frames = [
        _Frame(each.clock_s, each.shown_s, each.is_key, each.is_key and is_whole_picture(each), each.encoding)
        for each in read_mended()
    ]
    first, opens_s = _find_start(frames, start_s)
    frames, packets = frames[first:], itertools.islice(read_mended(), first, len(frames))
    if (key := next(packets, None)) is None:
        raise SourceError(_NO_PICTURE)
    packets_from_key, encoding = itertools.chain([key], packets), key.encoding
    is_uniform = all(frame.encoding == encoding for frame in frames)
    is_upright = encoding.matrix is None and (CAN_TURN or not encoding.rotate)
    if encoding.codec in copy and is_uniform and is_upright and frames[0].is_whole:
        video = read_format(key)
        if video.pixel_format in COPIED.get(encoding.codec, ()):
            is_reordered = any(b.shown_s < a.shown_s for a, b in itertools.pairwise(frames))
            options = {"avoid_negative_ts": "disabled"}
            with closing(Muxer(file, "mp4", video, is_reordered=is_reordered, options=options)) as muxer:
                for packet in packets_from_key:
                    if packet.shown_s >= key.shown_s:  # an open GOP's first B-frames build on the one before
                        muxer.write(packet, packet.shown_s - opens_s)
            return
    with raising_os_errors():
        _encode(packets_from_key, opens_s, file)


def _find_start(frames: list[_Frame], start_s: float) -> tuple[int, float]:
    """The index of the frame to decode from, and the `shown_s` of the first to be shown."""
    shown = [frame for frame in frames if frame.clock_s >= start_s]
    if not shown:
        raise SourceError(_NO_PICTURE)
    opens_s = min(frame.shown_s for frame in shown)
    keys = [index for index, frame in enumerate(frames) if frame.is_key]
    first = keys[find_opening([(frames[key].shown_s, frames[key].is_whole) for key in keys], opens_s)]
    return first, max(opens_s, frames[first].shown_s)


def _encode(packets: Iterable[Packet], opens_s: float, file: IO[bytes]) -> None:
    limit, first_s = RateLimit(ENCODED_FPS), None
    with closing(Encoder(file, "mp4", ENCODED_FPS)) as encoder:
        for encoding, alike in itertools.groupby(packets, lambda packet: packet.encoding):
            decoder, converter = Decoder(encoding), Converter("The clip", encoding.matrix)
            for frame in _decode(alike, decoder, opens_s):
                if (time_s := (frame.pts or 0) / _TICKS_A_SECOND) >= 0 and limit.admits(time_s):
                    image: Any = converter.convert(frame, decoder.pixel_aspect).image
                    if (scale := ENCODED_SIDE / max(image.shape)) < 1:
                        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
                    first_s = time_s if first_s is None else first_s
                    encoder.write(rotate_image(image, encoding.rotate), time_s - first_s)
    if first_s is None:
        raise SourceError(_NO_PICTURE)


def _decode(packets: Iterable[Packet], decoder: Decoder, zero_s: float) -> Iterator[av.VideoFrame]:
    for packet in packets:
        wrapped = wrap_packet(packet)
        wrapped.pts = round((packet.shown_s - zero_s) * _TICKS_A_SECOND)
        yield from decoder.decode(wrapped)
    yield from decoder.drain()
