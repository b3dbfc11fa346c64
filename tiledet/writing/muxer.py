"""Compressed frames into a file as they are, which costs a Raspberry Pi next to nothing."""

import heapq
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from typing import IO, NamedTuple, cast

import av

from tiledet.errors import SourceError
from tiledet.sources.decoding.live_decoder import wrap_packet
from tiledet.sources.ffmpeg import MAX_PIXELS
from tiledet.sources.packets import Encoding, Packet

CAN_TURN = hasattr(av.VideoStream, "set_display_rotation")  # from PyAV 18
EARLIEST_S = 1.0  # before the first key frame, that B-frames which follow it may be shown
_MOST_REORDERED = 4  # frames. x264's pyramids of B-frames need 2


class Format(NamedTuple):
    """What a file's header says of its frames."""

    encoding: Encoding
    width: int
    height: int
    pixel_format: str
    pixel_aspect: float


def read_format(key: Packet) -> Format:
    """The decoder knows it even where one frame gives no picture yet, as with intra refresh."""
    encoding = key.encoding
    decoder = cast(av.VideoCodecContext, av.CodecContext.create(encoding.codec, "r"))
    decoder.extradata, decoder.thread_count = encoding.extradata, 1
    decoder.options = {"max_pixels": str(MAX_PIXELS)}
    with suppress(av.FFmpegError):
        decoder.decode(wrap_packet(key))
    if not (decoder.width and decoder.format):  # PyAV 17 crashes if it is asked for a `pix_fmt` of none
        raise SourceError("A key frame could not be decoded.")
    aspect = encoding.pixel_aspect or float(decoder.sample_aspect_ratio or 1)
    return Format(encoding, decoder.width, decoder.height, decoder.format.name, aspect)


class Muxer:
    """A file of one format. `is_reordered` says that frames may come out of the order of showing."""

    def __init__(
        self,
        file: IO[bytes],
        kind: str,
        video: Format,
        *,
        is_reordered: bool,
        options: dict[str, str] | None = None,
        tags: dict[str, str] | None = None,
    ) -> None:
        """`kind` and `options` are those of FFmpeg's muxer."""
        self._container = av.open(file, "w", kind, container_options=options)
        self._container.metadata.update(tags or {})
        with av.open(io.BytesIO(), "w", kind) as scratch:
            # Only a stream made from a template both takes a codec's header and starts no encoder.
            template = cast(av.VideoStream, scratch.add_stream(video.encoding.codec))
            self._stream = stream = self._container.add_stream_from_template(template)
        self._tick_s = stream.time_base = Fraction(1, 90_000 if kind == "mp4" else 1000)
        codec = stream.codec_context
        codec.width, codec.height, codec.extradata = video.width, video.height, video.encoding.extradata
        codec.sample_aspect_ratio = Fraction(video.pixel_aspect).limit_denominator(1000)
        if (kind, video.encoding.codec) == ("mp4", "hevc"):
            codec.codec_tag = "hvc1"  # Safari plays no other
        if video.encoding.rotate and CAN_TURN:
            stream.set_display_rotation(-video.encoding.rotate)
        elif video.encoding.matrix and CAN_TURN and kind == "mp4":
            stream.set_display_matrix(video.encoding.matrix)
        self._delay = _MOST_REORDERED if is_reordered else 0
        self._waiting: list[int] = []
        self._dts: int | None = None

    def write(self, packet: Packet, time_s: float) -> None:
        """An MP4's frames before time 0 are decoded, but not shown."""
        ticks = round(time_s / self._tick_s)
        # A file wants rising decoding times. The times of showing serve, sorted and a few frames behind.
        if self._dts is None:
            first = ticks - round(EARLIEST_S / self._tick_s) * bool(self._delay)
            self._waiting, self._dts = list(range(first, first + self._delay)), first - 1
        dts = max(heapq.heappushpop(self._waiting, ticks), self._dts + 1)
        copied = wrap_packet(packet)
        copied.stream, copied.time_base = self._stream, self._tick_s
        copied.pts, copied.dts, copied.duration = max(ticks, dts), dts, dts - self._dts
        self._dts = dts
        with raising_os_errors():
            self._container.mux(copied)

    def close(self) -> None:
        with raising_os_errors():
            self._container.close()


@contextmanager
def raising_os_errors() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise OSError(error.errno, error.strerror) from None
