"""Pictures into an H.264 file that any player shows, as cheaply as x264 can."""

import math
from fractions import Fraction
from typing import IO, Any

import av
import cv2

from tiledet.frames import Image

_BT_601 = 6  # FFmpeg's number for OpenCV's matrix; players assume another for HD
_KEY_INTERVAL_S = 2  # so much of an MP4 in fragments is lost if the process is killed
_LONGEST_SIDE = 16_384  # x264 takes no more, so a longer panorama is shrunk
_TICK_S = Fraction(1, 90_000)  # MPEG's clock, which counts the usual frame rates exactly


class Encoder:
    """The first picture sets the size. One of another shape is fitted into it, between black bars."""

    def __init__(self, file: IO[bytes], kind: str, fps: float, options: dict[str, str] | None = None) -> None:
        """`kind` and `options` are those of FFmpeg's muxer."""
        self._container = av.open(file, "w", kind, container_options=options)
        self._rate = Fraction(fps).limit_denominator(1001)
        self._tick_s = 1 / self._rate if kind == "avi" else _TICK_S  # an AVI has a slot for every tick
        self._stream: av.VideoStream | None = None
        self._ticks = -1

    def write(self, image: Image, time_s: float, pixel_aspect: float = 1.0) -> None:
        height, width = image.shape[:2]
        shown_wh = round(width * max(pixel_aspect, 1)), round(height / min(pixel_aspect, 1))
        stream = self._stream = self._stream or self._add_stream(*shown_wh)
        fitted = _fit(image, shown_wh, (stream.codec_context.width, stream.codec_context.height))
        planes: Any = cv2.cvtColor(fitted, cv2.COLOR_BGR2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        frame.pts = self._ticks = max(round(time_s / self._tick_s), self._ticks + 1)
        for packet in stream.encode(frame):  # with "zerolatency", it holds no frame back
            packet.duration = round(1 / self._rate / self._tick_s)
            self._container.mux(packet)

    def close(self) -> None:
        self._container.close()

    def _add_stream(self, width: int, height: int) -> av.VideoStream:
        key_interval = str(math.ceil(_KEY_INTERVAL_S * self._rate))
        options = {"preset": "ultrafast", "crf": "23", "tune": "zerolatency", "g": key_interval}
        stream = self._container.add_stream("libx264", self._rate, options=options)
        encoder = stream.codec_context
        scale = min(_LONGEST_SIDE / max(width, height), 1)
        width, height = max(round(width * scale), 1), max(round(height * scale), 1)
        encoder.width, encoder.height = width + width % 2, height + height % 2  # players need 4:2:0
        encoder.pix_fmt, encoder.colorspace = "yuv420p", _BT_601
        encoder.time_base = stream.time_base = self._tick_s
        return stream


def _fit(image: Any, shown_wh: tuple[int, int], canvas_wh: tuple[int, int]) -> Any:
    scale = min(canvas_wh[0] / shown_wh[0], canvas_wh[1] / shown_wh[1])
    is_rounded_up = canvas_wh == tuple(side + side % 2 for side in shown_wh)
    width, height = shown_wh if is_rounded_up else (max(round(side * scale), 1) for side in shown_wh)
    if (height, width) != image.shape[:2]:
        image = cv2.resize(image, (width, height))
    spare_x, spare_y = canvas_wh[0] - width, canvas_wh[1] - height
    if not (spare_x or spare_y):
        return image
    bars = spare_y // 2, spare_y - spare_y // 2, spare_x // 2, spare_x - spare_x // 2
    return cv2.copyMakeBorder(image, *bars, cv2.BORDER_REPLICATE if is_rounded_up else cv2.BORDER_CONSTANT)
