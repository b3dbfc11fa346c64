"""A segment: some seconds of a camera's own packets, in a Matroska file that any player opens.

Matroska costs a few bytes a frame, and a file that a kill cut short reads up to the cut. For the rare codec
that it has no name for, such as PNG, FFmpeg's own NUT does the same.
"""

import io
import json
import logging
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import av

from tiledet.sources import ffmpeg
from tiledet.sources.packets import Packet
from tiledet.writing.muxer import EARLIEST_S, Format, Muxer

log = logging.getLogger(__name__)

VERSION = 1
SUFFIXES = (".mkv", ".nut")
HELD_S = 0.5  # the muxer gathers frames for this long before it writes them
_TAG = "TILEDET"  # JSON, with what Matroska has no place for
_MATROSKA = {"cluster_time_limit": str(round(1000 * HELD_S)), "write_crc32": "0"}


def choose_suffix(codec: str) -> str:
    with av.open(io.BytesIO(), "w", "matroska") as scratch, suppress(ValueError):
        scratch.add_mux_stream(codec)
        return ".mkv"
    return ".nut"


class SegmentWriter:
    """Takes packets that a `Mender` gave, from a key frame on. Raises `OSError`."""

    def __init__(self, file: BinaryIO, video: Format, shown_s: float) -> None:
        """It closes `file`. `shown_s` is that of the first packet."""
        self.video, self.shown_s = video, shown_s
        encoding = video.encoding
        facts = {"version": VERSION, "shown_s": shown_s, "rotate": encoding.rotate, "matrix": encoding.matrix}
        tags = {_TAG: json.dumps(facts | {"pixel_aspect": encoding.pixel_aspect})}
        is_reordered = av.Codec(encoding.codec).reorder
        kind, options = ("matroska", _MATROSKA) if choose_suffix(encoding.codec) == ".mkv" else ("nut", {})
        self._file, options = file, options | {"flush_packets": "1"}
        self._muxer = Muxer(file, kind, video, is_reordered=is_reordered, options=options, tags=tags)

    @property
    def size(self) -> int:
        return self._file.tell()

    def write(self, packet: Packet) -> None:
        self._muxer.write(packet, EARLIEST_S + packet.shown_s - self.shown_s)  # as it has no negative times
        self._file.flush()

    def close(self) -> None:
        with closing(self._file):
            self._muxer.close()
            self._file.flush()
            os.fsync(self._file.fileno())


def read_segment(path: Path, start_s: float) -> Iterator[Packet]:
    """Its packets up to any damage. The first one's `clock_s` is `start_s`."""
    damage = av.FFmpegError, LookupError, ValueError
    with suppress(*damage), ffmpeg.open_input(str(path.absolute()), {"skip_frame": "all"}, None) as container:
        stream, facts = container.streams.video[0], json.loads(container.metadata[_TAG])
        if facts["version"] != VERSION:
            log.warning("%s is from a later tiledet: upgrade to play it.", path)
            return
        encoding = replace(
            ffmpeg.read_encoding(stream),
            pixel_aspect=facts["pixel_aspect"],
            matrix=facts["matrix"] and tuple(facts["matrix"]),
            rotate=facts["rotate"],
        )
        for packet in container.demux(stream):
            if packet.size and (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                time_s = float(stamp * packet.time_base) - EARLIEST_S
                yield Packet(
                    bytes(packet), packet.is_keyframe, start_s + time_s, facts["shown_s"] + time_s, encoding
                )
