"""The little that tiledet reads of H.264 and H.265 themselves: the headers of their NAL units."""

from collections.abc import Iterator
from typing import NamedTuple

from tiledet.sources.packets import Encoding

CODECS = ("h264", "hevc")
START_CODE = b"\0\0\1"

_BLANK_BYTES = 32  # so that a camera which bends the rules by a few bytes is still seen
_HEVC_MESSAGES = (39, 40)  # supplemental enhancement information, before and after a picture
# The kinds of unit from messages to filler, and those that the standards leave to the makers of cameras.
_PICTURELESS = {"h264": {*range(6, 16), *range(24, 32)}, "hevc": {*range(32, 41), *range(48, 64)}}
_PARAMETER_SETS = {"h264": {7, 8}, "hevc": {32, 33, 34}}
_H264_RECOVERY_POINT = 6  # the message by which a stream without whole key frames says "start here"


class Unit(NamedTuple):
    is_slice: bool  # a part of a picture, rather than a header or message
    starts_frame: bool  # after a slice, it belongs to the next frame
    is_key: bool


def read_units(piece: bytes, codec: str) -> list[Unit]:
    """The units that start in a piece of a stream that marks them with start codes."""
    return [_read_unit(unit, codec) for unit in piece.split(START_CODE)[1:]]


def split_units(payload: bytes, encoding: Encoding) -> list[bytes]:
    """A frame's units, without the length or start code before each."""
    if prefix_bytes := _count_prefix_bytes(encoding):
        return list(_split_by_length(payload, prefix_bytes))
    return payload.split(START_CODE)[1:]


def join_units(units: list[bytes], encoding: Encoding) -> bytes:
    size = _count_prefix_bytes(encoding)
    return b"".join((len(unit).to_bytes(size, "big") if size else START_CODE) + unit for unit in units)


def holds_no_picture(units: list[bytes], codec: str) -> bool:
    """Whether these are only headers and messages, as recorders put in packets of their own."""
    return bool(units) and _PICTURELESS[codec].issuperset(_list_kinds(units, codec))


def holds_header(units: list[bytes], codec: str) -> bool:
    """Whether each kind of parameter set is among them, so that they need nothing that came earlier."""
    return bool(units) and _PARAMETER_SETS[codec].issubset(_list_kinds(units, codec))


def is_hevc_message(unit: bytes) -> bool:
    return bool(unit) and unit[0] >> 1 in _HEVC_MESSAGES


def is_erased(unit: bytes, codec: str) -> bool:
    """Whether a slice holds a stretch of blank disk or flash, which FFmpeg would decode without a word.

    Both standards forbid three zeros in a row. H.265's coder cannot give a long run of ones either.
    """
    blanks = (b"\0", b"\xff") if codec == "hevc" else (b"\0",)
    is_slice = _read_unit(unit, codec).is_slice
    return is_slice and any(blank * _BLANK_BYTES in unit.rstrip(b"\0\xff") for blank in blanks)


def _list_kinds(units: list[bytes], codec: str) -> list[int]:
    return [(unit[0] >> 1 if codec == "hevc" else unit[0] & 0x9F) if unit else 0 for unit in units]


def _count_prefix_bytes(encoding: Encoding) -> int:
    """An MP4's header starts with a version of 1, and its units with their length instead of a start code."""
    header, place = encoding.extradata or b"", 4 if encoding.codec == "h264" else 21
    return (header[place] & 3) + 1 if len(header) > place and header[0] == 1 else 0


def _read_unit(unit: bytes, codec: str) -> Unit:
    return (_read_h264_unit if codec == "h264" else _read_hevc_unit)(unit[:3].ljust(3, b"\0"))


def _split_by_length(payload: bytes, prefix_bytes: int) -> Iterator[bytes]:
    start = 0
    while start < len(payload):
        end = start + prefix_bytes + int.from_bytes(payload[start : start + prefix_bytes], "big")
        yield payload[start + prefix_bytes : end]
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
