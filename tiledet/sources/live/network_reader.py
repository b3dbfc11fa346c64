"""Runs in the capture process: one connection to a network camera, as messages for the parent.

First comes ("opened", kind), where the kind is "stream", "recording" or "snapshot". Then ("packet", Packet).
"""

import errno
import socket
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

import av
from av.container import InputContainer

from tiledet.errors import SourceError
from tiledet.sources import ffmpeg, reasons, trust
from tiledet.sources.decoding import nal_units
from tiledet.sources.http import client, pictures
from tiledet.sources.live import rtsp
from tiledet.sources.packets import Encoding, Packet
from tiledet.sources.remote import open_remote

Messages = Generator[tuple[Any, ...], None, None]

NOT_VIDEO = "what it sends is not video"
WEB_PAGE = "what it sends is a web page, not video. Give the address of the stream or picture on that page"

_RESYNC_S = 2.5  # a recording's clock that is further from ours has jumped; the parent waits twice as long
# No probing beyond the codec's name.
_QUICK = {"fpsprobesize": "0", "analyzeduration": "1000000", "skip_frame": "all"}
_RTSP = {
    "allowed_media_types": "video",
    "probesize": "32",
    "buffer_size": "4194304",  # for UDP: a 1080p key frame overflows the default
}


def read_camera(url: str, transport: str, verify_tls: bool, timeout_s: float) -> Messages:
    """The parent keeps the deadlines. `timeout_s` only ends a reader that it has left behind."""
    if url.startswith(("http:", "https:")):
        with closing(client.Client(url, verify_tls, timeout_s).ask()) as answer:
            if answer.kind == "page":
                raise SourceError(WEB_PAGE)
            if answer.kind == "mjpeg" or (answer.kind == "picture" and answer.is_jpeg_or_png):
                yield from _read_pictures(answer)
                return
    options = _QUICK
    try:
        if url.startswith("rtsp"):
            options = options | _RTSP | {"rtsp_transport": transport}
            with open_remote(
                url, options | {"fflags": "noparse+nofillin"}, verify_tls, timeout_s
            ) as container:
                if (stream := _choose_video(container)).codec_context.name in nal_units.CODECS:
                    yield from _read_pieces(container, stream)
                    return
        with open_remote(url, options, verify_tls, timeout_s) as container:
            yield from _read_frames(container, _choose_video(container))
    except av.FFmpegError as error:
        raise SourceError(_explain(error, url, transport, verify_tls)) from None


def _read_pictures(answer: client.Answer) -> Messages:
    yield "opened", "stream" if answer.kind == "mjpeg" else "snapshot"
    for picture in pictures.split_pictures(answer.read_chunks()):
        now_s = time.monotonic()
        encoding = Encoding("mjpeg" if picture[0] == 0xFF else "png")
        yield "packet", Packet(picture, True, now_s, now_s, encoding)
        if answer.kind == "picture":  # a camera that states no length may not hang up either
            return


def _read_pieces(container: InputContainer, stream: av.VideoStream) -> Messages:
    yield "opened", "stream"
    joiner = rtsp.FrameJoiner(ffmpeg.read_encoding(stream))
    for piece, now_s, shown_s in _demux(container, stream):
        for packet in joiner.add(bytes(piece), now_s, shown_s):
            yield "packet", packet


def _read_frames(container: InputContainer, stream: av.VideoStream) -> Messages:
    name, encoding = container.format.name, ffmpeg.read_encoding(stream)
    is_snapshot = name == "image2" or name.endswith("_pipe")
    yield "opened", "snapshot" if is_snapshot else "recording" if container.duration else "stream"
    start_s = None
    for packet, now_s, shown_s in _demux(container, stream):
        if (container.duration or name == "hls") and packet.dts is not None:
            # These arrive in bursts, and are played at their own rate.
            time_s = float(packet.dts * packet.time_base)
            if start_s is None or abs(start_s + time_s - now_s) > _RESYNC_S:
                start_s = now_s - time_s
            time.sleep(max(0, start_s + time_s - now_s))
        yield "packet", Packet(bytes(packet), packet.is_keyframe, time.monotonic(), shown_s, encoding)


def _demux(container: InputContainer, stream: av.VideoStream) -> Iterator[tuple[Any, float, float]]:
    """Each packet, when it arrived, and when it is to be shown."""
    shown_s, tick_s = 0.0, float(stream.time_base or 0)
    for packet in container.demux(stream):
        if packet.pts is not None:
            shown_s = packet.pts * tick_s
        if packet.size:
            yield packet, time.monotonic(), shown_s


def _choose_video(container: InputContainer) -> av.VideoStream:
    if (stream := ffmpeg.choose_video(container)) is None:
        raise SourceError(reasons.NO_DECODER)
    return stream


def _explain(error: Any, url: str, transport: str, verify_tls: bool) -> str:
    if isinstance(error, av.error.HTTPUnauthorizedError | av.error.HTTPForbiddenError):
        return reasons.REFUSED_LOGIN
    if isinstance(error, av.error.HTTPNotFoundError | av.error.HTTPBadRequestError):  # as MediaMTX says it
        return reasons.NO_STREAM
    if isinstance(error, av.error.InvalidDataError):
        return NOT_VIDEO
    if url.startswith("rtsp") and error.errno == errno.EPROTONOSUPPORT:
        return f"{reasons.WRONG_TRANSPORT}. Try transport {'udp' if transport == 'tcp' else 'tcp'}"
    if verify_tls and error.errno == errno.EINVAL:  # which is all that FFmpeg says of a forbidden protocol
        return (
            "its address is invalid, or it leads to an encrypted connection that cannot be verified. "
            f"Give an https, rtsps or rtmps address directly, or {trust.REMEDY}"
        )
    if error.errno == errno.EIO:  # which is all that it says of a name that it cannot look up
        try:
            socket.getaddrinfo(urlsplit(url).hostname, None)
        except socket.gaierror:
            return reasons.UNKNOWN_HOST
    return str(error.strerror)  # the error itself quotes the URL
