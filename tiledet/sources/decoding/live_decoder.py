"""A camera's packets into pictures: never stale, never smeared, and only key frames while nothing happens."""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakValueDictionary

import av
from av.video.frame import PictureType

from tiledet.cores import usable_cores
from tiledet.frames import Frame, Picture, Source
from tiledet.settings import SourceOptions
from tiledet.sources.decoding.decoder import Decoder
from tiledet.sources.decoding.display import Converter
from tiledet.sources.decoding.resting import LONGEST_INTERVAL_S, MOST_HELD_BYTES, RestRule
from tiledet.sources.packets import Packet
from tiledet.sources.rate_limit import RateLimit

STALE_S = 1.0  # a packet that has waited longer is skipped, with all up to the next key frame
CATCH_UP_S = 5.0  # after a wake, packets may be this late for this long: they queued behind the replay
CORES = usable_cores()
CROWD_A_CORE = 2  # with more cameras, their first scans last seconds, and they start at rest
MOST_OF_CORES = 0.5  # for decoding quiet cameras. The rest is for searching, and for cameras that wake
MOST_OF_ONE_CORE = 0.8  # for one camera, whose decoder has one thread

log = logging.getLogger(__name__)

_rules: WeakValueDictionary[int, RestRule] = WeakValueDictionary()  # of this process's connections


class Capture(NamedTuple):
    picture: Picture
    clock_s: float
    resting: bool = False
    replayed: bool = False

    def to_frame(self, name: str, index: int) -> Frame:
        unix_s = time.time() - (time.monotonic() - self.clock_s)
        return Frame(
            self.picture, name, index, unix_s, self.clock_s, resting=self.resting, replayed=self.replayed
        )


class LiveDecoder:
    """One for each connection. It obeys what the stream sets on its source, and keeps its figures."""

    def __init__(self, source: Source, options: SourceOptions, decoder: Decoder) -> None:
        self.encoding = decoder.encoding
        self.pictured_s: float | None = None  # when the last whole picture arrived
        self._source, self._options, self._decoder = source, options, decoder
        self._converter = Converter(source.name, self.encoding.matrix)
        self._limit = RateLimit(options.max_fps)
        self._is_pictures = self.encoding.codec in ("mjpeg", "png")  # no frame builds on another
        may_rest = options.idle_decode != "all" and not self._is_pictures
        self._rule = RestRule(options.idle_decode, _has_room) if may_rest else None
        self._awaits_key_frame = self._has_warned = False
        if self._rule:
            _rules[id(self._rule)] = self._rule
        self._held: list[Packet] = []  # since the last key frame
        self._given_s = self._replayed_s = -math.inf
        decoder.skip_to_key_frame()

    def decode(self, packet: Packet) -> Iterator[Capture]:
        if self._options.on_packet:
            self._options.on_packet(
                replace(packet, encoding=replace(self.encoding, rotate=self._options.rotate))
            )
        if self._is_pictures and self._decoder.is_sound and not self._limit.is_due(packet.clock_s):
            self.pictured_s = packet.clock_s  # it would not be searched, so it need not be decoded
            return
        self._awaits_key_frame |= packet.is_key
        if self._rule is None:
            yield from self._decode_awake(packet)
            return
        is_waiting = self._given_s > -math.inf and not self._source.watcher.has_scanned and _is_crowded()
        if is_waiting:
            self._rule.start_at_rest()
        rule, earlier, was_resting = self._rule, self._held, self._rule.is_resting
        rule.see_packet(packet, self._source.watcher.quiet)
        self._hold(packet)
        if not was_resting:
            yield from self._decode_awake(packet)
        elif packet.is_key and not is_waiting:
            yield from self._decode_key_frame_alone(packet, rule)
        self._source.resting = rule.is_resting
        if rule.is_resting and self._options.idle_decode == "auto" and rule.may_miss_visits:
            self._warn_of_brief_visits(rule)
        if was_resting and not rule.is_resting:
            yield from self._replay([*earlier, packet])

    def _warn_of_brief_visits(self, rule: RestRule) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s rests, as the processor cannot decode all its frames. A small visitor who is gone within "
                "%.0f s may be missed: set its key frame interval to 1 s, or use a smaller stream.",
                self._source.name,
                rule.interval_s,
            )

    def _hold(self, packet: Packet) -> None:
        held = [packet] if packet.is_key else self._held and [*self._held, packet]
        # The rule wakes the camera before this limit, so it only ends the holding of one that is awake.
        self._held = held if sum(len(each.payload) for each in held[1:]) <= MOST_HELD_BYTES else []

    def _decode_awake(self, packet: Packet) -> Iterator[Capture]:
        now_s, started_s = time.monotonic(), time.thread_time()
        if now_s - packet.clock_s > (CATCH_UP_S if now_s < self._replayed_s + CATCH_UP_S else STALE_S):
            self._decoder.skip_to_key_frame()
            frames = []
            if self._rule:
                self._rule.add_lag()
        elif self._is_unwanted(packet):
            frames = self._decoder.drain()
        else:
            frames = self._decoder.decode(wrap_packet(packet))
        if not self._decoder.is_sound and self.pictured_s is not None:
            self._source.dropped_frames += self._limit.admits(packet.clock_s)
        self._show_key_frame(frames)
        # A key frame may be the only one for seconds, so it is worth keeping until the stream has room.
        is_spare = self._source.full and not (self._source.stalled and packet.is_key)
        captures = self._convert(frames, packet, is_spare)
        if self._rule and self._decoder.is_sound:
            self._rule.add_cost(time.thread_time() - started_s)
        yield from captures

    def _is_unwanted(self, packet: Packet) -> bool:
        """While the stream has no room, as when many cameras start at once, leave it the processor."""
        is_brief = self._rule is not None and self._rule.interval_s <= LONGEST_INTERVAL_S["auto"]
        return self._source.stalled and is_brief and not packet.is_key

    def _decode_key_frame_alone(self, packet: Packet, rule: RestRule) -> Iterator[Capture]:
        """It is judged before it is given out, so that the frames before it can still go first."""
        key = wrap_packet(packet)
        self._decoder.skip_to_key_frame()
        self._decoder.free_frames(key)
        frames = self._decoder.decode(key) + self._decoder.drain()
        if not self._show_key_frame(frames):
            rule.wake()
        if rule.is_resting:
            yield from (capture._replace(resting=True) for capture in self._convert(frames, packet))

    def _replay(self, packets: list[Packet]) -> Iterator[Capture]:
        self._decoder.skip_to_key_frame()
        for packet in packets:
            frames = self._decoder.decode(wrap_packet(packet))
            if packet.clock_s > self._given_s:
                yield from (capture._replace(replayed=True) for capture in self._convert(frames, packet))
        self._replayed_s = time.monotonic()

    def _show_key_frame(self, frames: list[av.VideoFrame]) -> bool:
        """Whether there was one among these. A V4L2 decoder names no types, so then it is the next frame."""
        types = (PictureType.I, PictureType.NONE) if self._awaits_key_frame else (PictureType.I,)
        key = next((frame for frame in frames if frame.pict_type in types), None)
        self._awaits_key_frame &= key is None
        if self._rule and key:
            watcher, picture = self._source.watcher, self._converter.convert(key, self._decoder.pixel_aspect)
            is_news = not watcher.quiet or watcher.is_news(picture.rotate(self._options.rotate))
            self._rule.see_key_frame(is_news, watcher.harmless_share)
        return key is not None

    def _convert(self, frames: list[av.VideoFrame], packet: Packet, is_spare: bool = False) -> list[Capture]:
        """Only the frames that will be searched are converted to colour."""
        if frames:
            self.pictured_s = packet.clock_s
        admitted = [frame for frame in frames if self._limit.admits(packet.clock_s)]
        if is_spare:
            self._source.dropped_frames += len(admitted)
            return []
        if admitted:
            self._given_s = packet.clock_s
        aspect = self._decoder.pixel_aspect
        return [Capture(self._converter.convert(frame, aspect), packet.clock_s) for frame in admitted]


def _is_crowded() -> bool:
    return len(_rules) > CROWD_A_CORE * CORES


def _has_room(rule: RestRule) -> bool:
    """Cameras ask one at a time, so no more of them rest than must."""
    others = [each for reference in _rules.valuerefs() if (each := reference()) and each is not rule]
    cost = rule.cost + sum(each.cost for each in others if not each.is_resting)
    return rule.cost <= MOST_OF_ONE_CORE and cost <= MOST_OF_CORES * CORES


def wrap_packet(packet: Packet) -> av.Packet:  # type: ignore[type-arg]
    wrapped = av.Packet(len(packet.payload))  # only then has it the zeros beyond its end that decoders read
    wrapped.update(packet.payload)
    wrapped.is_keyframe = packet.is_key
    return wrapped
