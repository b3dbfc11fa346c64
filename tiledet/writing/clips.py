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
from tiledet.sources.packets import Packet
from tiledet.sources.rate_limit import RateLimit
from tiledet.writing.encoder import Encoder
from tiledet.writing.mending import Mender, find_opening, is_whole_picture
from tiledet.writing.muxer import CAN_TURN, Muxer, raising_os_errors, read_format

ENCODED_SIDE = 1280  # at most, and at this rate, so that a Raspberry Pi encodes a clip as fast as it plays
ENCODED_FPS = 15.0
# The codecs that can be copied, with the pixels that browsers take of each.
COPIED = {"h264": ("yuv420p", "yuvj420p"), "hevc": ("yuv420p", "yuvj420p", "yuv420p10le")}

_IN_MP4 = ("h264", "hevc", "mpeg4", "mpeg2video", "mjpeg", "vp9")
_TICKS_A_SECOND = 90_000
_NO_PICTURE = "No whole picture of that time is kept."


class _Start(NamedTuple):
    """What a first look at the packets tells."""

    first: int  # the packet to decode from
    end: int
    opens_s: float  # the `shown_s` of the first frame to be shown
    can_copy: bool  # they are all of one encoding, and the first is a whole picture
    is_reordered: bool


def write_clip(
    read_packets: Callable[[], Iterable[Packet]],
    file: IO[bytes],
    start_s: float = -math.inf,
    end_s: float = math.inf,
    copy: Collection[str] | None = ("h264",),
) -> None:
    """Write what lies between two times of the packets' `clock_s`. It opens at `start_s`, key frame or not.

    Frames of a codec in `copy` are copied if they are all of one format that browsers play. With None,
    all that an MP4 holds are, for other players. Others are encoded as H.264. `read_packets` is called twice,
    to look and to write, and should begin a key frame or two before `start_s`. Raises `SourceError` if there
    is no picture, and `OSError`.
    """

    def read_mended() -> Iterator[Packet]:
        mended = filter(None, map(Mender().mend, read_packets()))
        return itertools.takewhile(lambda packet: packet.clock_s <= end_s, mended)

    start = _look(read_mended(), start_s)
    opens_s, packets = start.opens_s, itertools.islice(read_mended(), start.first, start.end)
    if (key := next(packets, None)) is None:
        raise SourceError(_NO_PICTURE)
    packets_from_key, encoding = itertools.chain([key], packets), key.encoding
    turns = (encoding.matrix is not None) + bool(encoding.rotate)  # a file's header has room for one
    if encoding.codec in (_IN_MP4 if copy is None else copy) and start.can_copy and turns <= CAN_TURN:
        video = read_format(key)
        if copy is None or video.pixel_format in COPIED.get(encoding.codec, ()):
            options = {"avoid_negative_ts": "disabled"}
            with closing(
                Muxer(file, "mp4", video, is_reordered=start.is_reordered, options=options)
            ) as muxer:
                for packet in packets_from_key:
                    if packet.shown_s >= key.shown_s:  # an open GOP's first B-frames build on the one before
                        muxer.write(packet, packet.shown_s - opens_s)
            return
    with raising_os_errors():
        _encode(packets_from_key, opens_s, file)


def _look(packets: Iterable[Packet], start_s: float) -> _Start:
    """It keeps only the times of key frames, so that a clip of any length takes little memory."""
    keys: dict[int, tuple[float, bool]] = {}
    opens_s, changed, reordered, index, before = math.inf, 0, 0, 0, None
    for index, packet in enumerate(packets):
        if packet.is_key and (not keys or packet.shown_s <= opens_s):
            keys[index] = packet.shown_s, is_whole_picture(packet)
        if packet.clock_s >= start_s:
            opens_s = min(opens_s, packet.shown_s)
        if before:
            changed = index if packet.encoding != before.encoding else changed
            reordered = index if packet.shown_s < before.shown_s else reordered
        before = packet
    if opens_s == math.inf:
        raise SourceError(_NO_PICTURE)
    first = list(keys)[find_opening(list(keys.values()), opens_s)]
    shown_s, is_whole = keys[first]
    return _Start(first, index + 1, max(opens_s, shown_s), is_whole and changed <= first, reordered > first)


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
