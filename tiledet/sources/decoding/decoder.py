"""Packets into whole, progressive frames. Nothing that builds on a damaged or missing packet comes out."""

from collections import deque
from contextlib import suppress
from fractions import Fraction
from typing import Any, cast

import av

from tiledet.sources import ffmpeg
from tiledet.sources.decoding import nal_units
from tiledet.sources.hardware import V4L2, create_hardware_decoder
from tiledet.sources.packets import Encoding


class Decoder:
    def __init__(
        self,
        encoding: Encoding,
        hardware: str | None = None,
        context: av.VideoCodecContext | None = None,
        may_lag: bool = False,
    ) -> None:
        """A file's own `context` knows more than `encoding`, such as the size of uncompressed frames.

        One that `may_lag` decodes two frames at once. Its frames, and news of damage, come a packet later.
        """
        self.is_threaded = may_lag and not hardware and encoding.codec in nal_units.CODECS
        self._awaits_picture = False  # the packet that is under way on the other thread holds one
        self.encoding = encoding
        self.is_sound = True  # False from a damaged or skipped packet until the next key frame
        self.damages = 0
        self.pictures = 0  # that it was given to show, whether or not they came out
        self._hardware = hardware
        self.context = self._create_context(context)
        self._deinterlacer = _Deinterlacer()

    def _create_context(self, context: av.VideoCodecContext | None = None) -> av.VideoCodecContext:
        codec = self.encoding.codec
        created = create_hardware_decoder(codec, self._hardware) if self._hardware else None
        self._can_flush = created is None or self._hardware != V4L2
        if created or not context:
            context = created or cast(av.VideoCodecContext, av.CodecContext.create(codec, "r"))
            context.extradata = self.encoding.extradata
        # With more than two threads, PyAV would lose good frames that come out together with an error.
        context.thread_type, context.thread_count = "FRAME", 1 + self.is_threaded
        # The H.264 decoder flags a damaged frame. The H.265 one says nothing unless it is told to be strict.
        strict = {"err_detect": "explode"} if codec == "hevc" else {}
        context.options = {"max_pixels": str(ffmpeg.MAX_PIXELS)} | strict
        return context

    @property
    def pixel_aspect(self) -> float:
        return self.encoding.pixel_aspect or float(self.context.sample_aspect_ratio or 1)

    def holds_picture(self, packet: av.Packet) -> bool:  # type: ignore[type-arg]
        return packet.is_corrupt or not nal_units.holds_no_picture(self._split(packet), self.encoding.codec)

    def decode(self, packet: av.Packet) -> list[av.VideoFrame]:  # type: ignore[type-arg]
        codec, units = self.encoding.codec, self._split(packet)
        if codec == "hevc":
            packet = self._remove_messages(packet, units)
        if not packet.is_corrupt and nal_units.holds_no_picture(units, codec):
            return self._send(packet, holds_picture=False)
        self.pictures += not packet.is_discard
        if not (self.is_sound or packet.is_keyframe or packet.is_corrupt):
            return []
        if packet.is_corrupt or any(nal_units.is_erased(unit, codec) for unit in units):
            self.damages += 1
            return self.drain()
        self.is_sound = True
        return self._send(packet)

    def drain(self) -> list[av.VideoFrame]:
        """The frames that are held back for reordering. Decoding starts again at the next key frame."""
        frames = self._send(None, holds_picture=False) if self.is_sound and self.context.is_open else []
        return frames + self.skip_to_key_frame()

    def _split(self, packet: av.Packet) -> list[bytes]:  # type: ignore[type-arg]
        is_known = self.encoding.codec in nal_units.CODECS
        return nal_units.split_units(bytes(packet), self.encoding) if is_known else []

    def _send(self, packet: Any, holds_picture: bool = True) -> list[av.VideoFrame]:
        """Without a picture, FFmpeg takes in the headers and then fails, which is no damage."""
        was_picture, damages = self._awaits_picture if self.is_threaded else holds_picture, self.damages
        self._awaits_picture = holds_picture
        try:
            frames = self._keep_whole(self.context.decode(packet))
        except av.FFmpegError:
            frames = self._give_up() if was_picture else []
        is_fresh_start = packet is not None and (packet.is_keyframe or not holds_picture)
        if self.is_threaded and self.damages > damages and is_fresh_start:
            self.is_sound = holds_picture  # the damage was before it, and it was thrown out with that
            frames += self._send(packet, holds_picture)
        return frames

    def skip_to_key_frame(self) -> list[av.VideoFrame]:
        """Forget what is half decoded. Returns the frame that waited to be deinterlaced, if there is one."""
        if self.is_sound and self.context.is_open:
            if self._can_flush:
                self.context.flush_buffers()
            else:  # FFmpeg's V4L2 decoders ignore a flush, and stay drained
                self.context = self._create_context()
        self.is_sound = self._awaits_picture = False
        return self._deinterlacer.drain()

    def free_frames(self, key: av.Packet) -> None:  # type: ignore[type-arg]
        """FFmpeg keeps as many frames as it ever needed, so start afresh if this packet is enough."""
        if not self._hardware and nal_units.holds_header(self._split(key), self.encoding.codec):
            depth, self.context = self.context.reorder_depth, self._create_context()
            self.context.reorder_depth = depth  # a header need not state it, and learning it loses a frame

    def _remove_messages(self, packet: av.Packet, units: list[bytes]) -> av.Packet:  # type: ignore[type-arg]
        """Cameras send malformed side messages beside good pictures, which a strict decoder would refuse.

        FFmpeg's `filter_units` needs a container's stream, and without one drops packets in MP4's layout.
        """
        kept = [unit for unit in units if not nal_units.is_hevc_message(unit)]
        if packet.is_discard or packet.is_corrupt or not 0 < len(kept) < len(units):
            return packet
        payload = nal_units.join_units(kept, self.encoding)
        plain = av.Packet(len(payload))  # FFmpeg's own buffer has the padding that its decoders read into
        plain.update(payload)
        plain.pts, plain.dts, plain.is_keyframe = packet.pts, packet.dts, packet.is_keyframe
        for entry in packet.iter_sidedata():  # such as the new header of a recording that changes its size
            plain.set_sidedata(entry)
        return plain

    def _keep_whole(self, frames: list[av.VideoFrame]) -> list[av.VideoFrame]:
        whole: list[av.VideoFrame] = []
        for frame in frames:
            if frame.is_corrupt:
                return whole + self._give_up()
            whole += self._deinterlacer.push(frame)
        return whole

    def _give_up(self) -> list[av.VideoFrame]:
        self.damages += 1
        return self.skip_to_key_frame()


class _Deinterlacer:
    """FFmpeg's yadif, from the first frame that is flagged as interlaced. It holds one frame back."""

    def __init__(self) -> None:
        self._graph: av.filter.Graph | None = None
        self._layout = (0, 0, "")
        self._stamps: deque[tuple[int | None, int | None]] = deque()

    def push(self, frame: av.VideoFrame) -> list[av.VideoFrame]:
        layout = frame.width, frame.height, frame.format.name
        earlier = self.drain() if layout != self._layout else []
        if self._graph is None:
            if not frame.interlaced_frame:
                return [*earlier, frame]
            self._graph, self._layout = av.filter.Graph(), layout
            source = self._graph.add_buffer(None, *layout, time_base=Fraction(1))
            yadif = self._graph.add("yadif", "deint=interlaced")
            self._graph.link_nodes(source, yadif, self._graph.add("buffersink")).configure()
        self._stamps.append((frame.pts, frame.dts))
        return earlier + self._filter(self._graph, frame)

    def drain(self) -> list[av.VideoFrame]:
        graph, self._graph = self._graph, None
        return self._filter(graph, None) if graph else []

    def _filter(self, graph: av.filter.Graph, frame: av.VideoFrame | None) -> list[av.VideoFrame]:
        graph.vpush(frame)
        frames = []
        with suppress(BlockingIOError, EOFError):
            while True:
                frames.append(graph.vpull())
                frames[-1].pts, frames[-1].dts = self._stamps.popleft()  # yadif counts time in fields
        return frames
