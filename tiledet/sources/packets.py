"""A camera's frames while they are still compressed. The capture process imports this: keep it light."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Encoding:
    """What it takes to decode and show the packets of one connection."""

    codec: str  # FFmpeg's name
    extradata: bytes | None = None  # the codec's own header
    pixel_aspect: float | None = None  # a pixel's width over its height, if the container overrules the codec
    matrix: tuple[int, ...] | None = None  # the container's display matrix, in FFmpeg's layout
    rotate: int = 0  # the user's turn, in degrees clockwise


@dataclass(frozen=True)
class Packet:
    """One compressed frame."""

    payload: bytes
    is_key: bool  # it can be decoded without those before it
    clock_s: float  # when it arrived, by `time.monotonic`
    shown_s: float  # when to show it, by the camera's own clock. B-frames come out of this order
    encoding: Encoding
