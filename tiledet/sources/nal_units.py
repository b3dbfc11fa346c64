"""The little that tiledet reads of H.264 and H.265 themselves: the headers of their NAL units."""

from collections.abc import Iterator
from typing import NamedTuple

START_CODE = b"\0\0\1"

_HEVC_MESSAGES = (39, 40)  # supplemental enhancement information, before and after a picture
_H264_RECOVERY_POINT = 6  # the message by which a stream without whole key frames says "start here"


class Unit(NamedTuple):
    is_slice: bool  # a part of a picture, rather than a header or message
    starts_frame: bool  # after a slice, it belongs to the next frame
    is_key: bool


def read_units(piece: bytes, codec: str) -> list[Unit]:
    """The units that start in a piece of a stream that marks them with start codes."""
    read = _read_h264_unit if codec == "h264" else _read_hevc_unit
    return [read(unit[:3].ljust(3, b"\0")) for unit in piece.split(START_CODE)[1:]]


def remove_hevc_messages(payload: bytes, extradata: bytes | None) -> bytes:
    """An MP4's header starts with a version of 1, and its units with their length instead of a start code."""
    prefix_bytes = (extradata[21] & 3) + 1 if extradata and len(extradata) > 22 and extradata[0] == 1 else 0
    units = _split_by_length(payload, prefix_bytes) if prefix_bytes else payload.split(START_CODE)
    kept = (
        unit for unit in units if int.from_bytes(unit[prefix_bytes:][:1], "big") >> 1 not in _HEVC_MESSAGES
    )
    return (b"" if prefix_bytes else START_CODE).join(kept)


def _split_by_length(payload: bytes, prefix_bytes: int) -> Iterator[bytes]:
    start = 0
    while start < len(payload):
        end = start + prefix_bytes + int.from_bytes(payload[start : start + prefix_bytes], "big")
        yield payload[start:end]
        start = end


def _read_h264_unit(head: bytes) -> Unit:
    kind = head[0] & 0x1F
    if kind in (1, 5):
        # The slice's first block and its type, in Exp-Golomb code: block 0 is "1", and I is 7 or 2.
        is_intra = head[1] == 0b1_0001000 or head[1] >> 4 == 0b1_011
        return Unit(True, head[1] >= 0x80, kind == 5 or is_intra)
    return Unit(False, 6 <= kind <= 9, kind == 6 and head[1] == _H264_RECOVERY_POINT)


def _read_hevc_unit(head: bytes) -> Unit:
    kind = head[0] >> 1
    if kind < 32:
        return Unit(True, head[2] >= 0x80, 16 <= kind <= 23)
    return Unit(False, kind in (32, 33, 34, 35, 39), False)
