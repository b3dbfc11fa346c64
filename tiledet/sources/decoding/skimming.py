"""A recording read by its key frames alone while nothing happens, and frame by frame where something does.

A file can do what a camera cannot: go back. So a visit that shows on a key frame is searched from the key
frame before it, and has the times that a full search would give it.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import av

from tiledet.sources.decoding.clock import tell_times
from tiledet.sources.decoding.decoder import Decoder
from tiledet.sources.decoding.resting import LONGEST_INTERVAL_S
from tiledet.sources.decoding.track import MOST_REORDERED, Track, drop_smeared

_MOST_GROUP_BYTES = 32_000_000  # up to three groups are held. This is 16 s of a 4K camera's usual 16 Mbit/s


class Place(NamedTuple):
    """Of a frame in its file."""

    number: int
    time_s: float
    pts: int | None
    is_alone: bool = False  # a key frame, after which the rest of its group is left out for now


class _Group(NamedTuple):
    """The packets from one key frame up to the next, and the places of their frames."""

    packets: list[Any]
    places: list[Place]
    is_whole: bool  # and not a part of one that is too long to hold, or damaged


_NO_GROUP = _Group([], [], False)


class Skimmer:
    def __init__(
        self,
        track: Track,
        decoder: Decoder,
        period_s: float,
        is_uneventful: Callable[[av.VideoFrame | None], bool],
    ) -> None:
        """`is_uneventful` judges the frames that were taken so far, and then any key frame that it gets."""
        self._track, self._decoder, self._period_s = track, decoder, period_s
        self._is_uneventful = is_uneventful
        self._waiting: deque[Place] = deque()  # for the frames that are yet to come out of the decoder

    def read_frames(self) -> Iterator[tuple[Place, av.VideoFrame]]:
        last = -1
        for place, frame in drop_smeared(self._read_batches(), self._decoder):
            if place.number > last:  # a key frame comes again if its group is gone back to
                last = place.number
                yield place, frame

    def _read_batches(self) -> Iterator[tuple[list[tuple[Place, av.VideoFrame]], bool]]:
        skipped, previous = None, _NO_GROUP
        for group in self._read_groups():
            may_skip = group.is_whole and len(group.packets) > 1
            if may_skip and skipped is None and self._is_uneventful(None):
                yield self._decode(None)
                skipped = previous  # the first frames of the next group may build on it
            previous = group if group.is_whole and self._track.is_reordered else _NO_GROUP
            if may_skip and skipped is not None:
                damages, key = self._decoder.damages, self._decode_key_frame(group)
                if key and self._decoder.damages == damages and self._is_uneventful(key[1]):
                    yield [key], False
                    skipped = group
                    continue
            for each in filter(None, (skipped, group)):
                yield from self._decode_all(each)
            skipped = None
        yield self._decode(None)

    def _decode_key_frame(self, group: _Group) -> tuple[Place, av.VideoFrame] | None:
        self._waiting = deque(group.places)
        frames = self._decode(group.packets[0])[0] + self._decode(None)[0]
        self._waiting.clear()
        return next(((place._replace(is_alone=True), frame) for place, frame in frames), None)

    def _decode_all(self, group: _Group) -> Iterator[tuple[list[tuple[Place, av.VideoFrame]], bool]]:
        if not self._decoder.is_sound:  # the frames that it waits for are lost
            self._waiting.clear()
        self._waiting += group.places
        return map(self._decode, group.packets)

    def _decode(self, packet: Any) -> tuple[list[tuple[Place, av.VideoFrame]], bool]:
        """The frames that a packet gives, or None's those that are held back; and whether damage showed."""
        damages, placed = self._decoder.damages, []
        for frame in self._decoder.drain() if packet is None else self._decoder.decode(packet):
            # A frame takes the next place, unless its stamp shows that some frames did not come out.
            stamps = [place.pts for place in itertools.islice(self._waiting, MOST_REORDERED)]
            for _ in range(stamps.index(frame.pts) if frame.pts is not None and frame.pts in stamps else 0):
                self._waiting.popleft()
            if self._waiting:
                placed.append((self._waiting.popleft(), frame))
        return placed, self._decoder.damages > damages

    def _read_groups(self) -> Iterator[_Group]:
        """Numbers and times come from the packets alone, so they are the same whichever are decoded."""
        stamped = (
            (packets, is_whole, self._list_stamps(packets, not index))
            for index, (packets, is_whole) in enumerate(self._group_packets())
        )
        groups, ahead = itertools.tee(stamped)
        stamps = self._track.number_stamps(each for _, _, stamps in ahead for each in stamps)
        places = itertools.starmap(Place, tell_times(stamps, self._period_s))
        for packets, is_whole, own in groups:
            yield _Group(packets, list(itertools.islice(places, len(own))), is_whole)

    def _group_packets(self) -> Iterator[tuple[list[Any], bool]]:
        packets: list[Any] = []
        size_bytes, is_first = 0, True
        for packet in self._track.read_packets():
            is_long = len(packets) * self._period_s > LONGEST_INTERVAL_S["keyframes"]
            is_full = is_long or size_bytes > _MOST_GROUP_BYTES
            if packets and (packet.is_keyframe or is_full):
                is_sound = packets[0].is_keyframe and not any(each.is_corrupt for each in packets)
                if (
                    packets[0].is_keyframe or is_full or not is_first
                ):  # a recording may start between key frames
                    yield packets, is_sound and not is_full
                packets, size_bytes, is_first = [], 0, False
            packets.append(packet)
            size_bytes += packet.size
        yield packets, False  # no later key frame would show who came in it

    def _list_stamps(self, packets: list[Any], is_first: bool) -> list[tuple[int | None, int | None]]:
        """The `pts` and `dts` of a group's frames, in the order of showing."""
        stamps = [
            (each.pts, each.dts)
            for each in packets
            if not each.is_discard and self._decoder.holds_picture(each)
        ]
        if not self._track.is_reordered or any(pts is None for pts, _ in stamps):
            return stamps
        # What a file's first key frame is shown after builds on frames that the file does not hold.
        return sorted(
            (each for each in stamps if not is_first or each[0] >= stamps[0][0]), key=lambda each: each[0]
        )
