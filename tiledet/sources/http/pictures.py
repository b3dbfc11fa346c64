"""Finding the pictures in a stream of bytes, such as a camera's multipart answer."""

import re
from collections.abc import Iterable, Iterator

from tiledet.errors import SourceError

MAX_BYTES = 200_000_000  # of one picture
START = re.compile(rb"\xff\xd8\xff|\x89PNG\r\n")

_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # not an escaped 0xFF, a restart or padding
_PNG_END = b"IEND\xae\x42\x60\x82"


def split_pictures(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Each JPEG or PNG in a stream, as soon as its last byte is there.

    They are found by their own markers, since firmwares get the boundaries and lengths between them wrong.
    """
    buffer, position = bytearray(), 0  # 0 until the buffer starts with a picture
    for chunk in chunks:
        buffer += chunk
        if len(buffer) > MAX_BYTES:
            raise SourceError(f"a picture of it is over {MAX_BYTES // 10**6} MB")
        while True:
            if not position:
                start = START.search(buffer)
                del buffer[: start.start() if start else -8]
                if not start:
                    break
                position = 2
            position, outcome = (_walk_jpeg if buffer[0] == 0xFF else _walk_png)(buffer, position)
            if outcome == "unfinished":
                break
            if outcome == "whole":
                yield bytes(buffer[:position])
            del buffer[:position]
            position = 0


def _walk_jpeg(buffer: bytearray, position: int) -> tuple[int, str]:
    """Step over each segment by its length, since a thumbnail in one has an end marker of its own."""
    while marker := _JPEG_MARKER.search(buffer, position):
        start, end = marker.span()
        if buffer[start + 1] == 0xD9:
            return end, "whole"
        if buffer[start + 1] == 0xD8:  # the next picture starts
            return start, "cut short"
        if len(buffer) < end + 2:
            return start, "unfinished"
        position = end + int.from_bytes(buffer[end : end + 2], "big")
    return max(position, len(buffer) - 1), "unfinished"


def _walk_png(buffer: bytearray, position: int) -> tuple[int, str]:
    end = buffer.find(_PNG_END, position)
    return (max(position, len(buffer) - len(_PNG_END)), "unfinished") if end < 0 else (end + 8, "whole")
