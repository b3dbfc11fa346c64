"""Real packets of frames that show their own numbers, as cameras of many kinds send them."""

import functools
import io
from dataclasses import replace

import av
import numpy as np

from tiledet.sources.decoding.nal_units import START_CODE
from tiledet.sources.packets import Encoding, Packet

FPS, BITS = 10, 12
_ENCODERS = {"h264": "libx264", "hevc": "libx265", "vp9": "libvpx-vp9"}


def draw(number, size_wh):
    """A bar for each bit."""
    bits = np.array([255 * (number >> bit & 1) for bit in range(BITS)], np.uint8)
    row = bits[np.arange(size_wh[0]) * BITS // size_wh[0]]
    return np.ascontiguousarray(np.broadcast_to(row[None, :, None], (size_wh[1], size_wh[0], 3)))


def read_number(frame):
    row = frame.to_ndarray(format="gray")[frame.height // 2]
    return sum(int(row[int((bit + 0.5) * len(row) / BITS)] > 128) << bit for bit in range(BITS))


@functools.cache
def film(codec="h264", first=0, count=60, size_wh=(192, 96), settings="", pixels=None):
    """Frame n is shown at n / FPS, with a key frame every 2 s. Only the stream holds the codec's header."""
    encoder = av.CodecContext.create(_ENCODERS.get(codec, codec), "w")
    (encoder.width, encoder.height), encoder.framerate, encoder.gop_size = size_wh, FPS, 2 * FPS
    encoder.pix_fmt = pixels or {"mjpeg": "yuvj420p", "png": "rgb24"}.get(codec, "yuv420p")
    encoder.time_base, encoder.thread_count = 1 / encoder.framerate, 1
    usual = f"keyint={2 * FPS}:scenecut=0:bframes=0:b-adapt=0:open-gop=0"
    if codec == "h264":
        encoder.options = {"preset": "superfast", "x264-params": f"{usual}:{settings}"}
    elif codec == "hevc":
        quietly = "log-level=none:pools=none:repeat-headers=1"
        encoder.options = {"preset": "ultrafast", "x265-params": f"{usual}:{quietly}:{settings}"}
    frames = [av.VideoFrame.from_ndarray(draw(first + n, size_wh), "bgr24") for n in range(count)]
    encoded = [packet for frame in [*frames, None] for packet in encoder.encode(frame)]
    return [
        Packet(bytes(each), each.is_keyframe, (first + n) / FPS, (first + each.pts) / FPS, Encoding(codec))
        for n, each in enumerate(encoded)
    ]


def split_header(packets):
    """H.264's parameter sets, and the packets without them."""

    def keep(packet, wanted):
        units = packet.payload.split(START_CODE)[1:]
        return b"".join(
            b"\0" + START_CODE + u.rstrip(b"\0") for u in units if (u[0] & 31 in (7, 8)) == wanted
        )

    return keep(packets[0], True), [replace(packet, payload=keep(packet, False)) for packet in packets]


def announce(header, packets):
    """As an SDP does."""
    return [replace(packet, encoding=Encoding("h264", header)) for packet in packets]


def watch(clip):
    """Its codec, whether tiledet encoded it, and its frames."""
    with av.open(io.BytesIO(clip)) as video:
        codec = video.streams.video[0].codec_context
        is_encoded = codec.name == "h264" and codec.profile == "Constrained Baseline"
        return codec.name, is_encoded, list(video.decode(video=0))


# Each is 6 s of frames 0 to 59, and whether a browser that plays only H.264 needs them encoded.
CAMERAS = {
    "header announced": lambda: (announce(*split_header(film())), False),
    "header in the stream": lambda: (film(), False),
    "header in the stream only once": lambda: (film()[:1] + split_header(film())[1][1:], False),
    "wrong header announced": lambda: (announce(split_header(film(size_wh=(96, 96)))[0], film()), False),
    "B-frames": lambda: (film(settings="bframes=3"), False),
    "open GOPs": lambda: (film(settings="bframes=2:open-gop=1"), False),
    "no time stamps": lambda: ([replace(packet, shown_s=0.0) for packet in film()], False),
    "clock reset": lambda: (film()[:40] + [replace(p, shown_s=p.shown_s - 1e3) for p in film()[40:]], False),
    "size changes": lambda: (film(count=40) + film(first=40, count=20, size_wh=(384, 192)), True),
    "profile changes": lambda: (film(count=40) + film(first=40, count=20, settings="cabac=0:8x8dct=0"), True),
    "codec changes": lambda: (film(count=40) + film("hevc", first=40, count=20), True),
    "intra refresh": lambda: (film(first=-20, count=80, settings="intra-refresh=1")[20:], True),
    "4:2:2": lambda: (film(pixels="yuv422p"), True),
    "H.265": lambda: (film("hevc", settings="bframes=2:open-gop=1"), True),
    "MJPEG": lambda: (film("mjpeg"), True),
    "PNG": lambda: (film("png"), True),
    "MPEG-4": lambda: (film("mpeg4"), True),
}
