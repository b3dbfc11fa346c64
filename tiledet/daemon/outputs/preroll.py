"""Which of a camera's packets are recorded: those round the times when something happens. No clock or I/O."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from tiledet.daemon.events import Event
from tiledet.sources.packets import Packet
from tiledet.writing.mending import find_opening, is_whole_picture

LEAD_S = 4.0  # before an arrival, which itself comes a second or two after the object
STAY_S = 60.0  # after its latest event. A parked car's first minute says all there is to say
LONGEST_S = 300.0  # of a clip, which is joined while somebody waits
LATE_S = 5.0  # an event comes this long after its frame on a machine that can barely keep up
BREAK_S = 5.0  # without a packet, after which the camera is off or lost
MAX_HELD_BYTES = 32_000_000  # a minute at 4 Mbit/s, or the lead of a 1080p camera that sends JPEGs


def is_last(event: Event) -> bool:
    return event.zone is None and event.event_type == "departure"


class Span(NamedTuple):
    """The times of a visit's clip."""

    start_s: float
    arrival_s: float
    end_s: float

    @classmethod
    def round_arrival(cls, time_s: float, arrive_after_s: float) -> "Span":
        return cls(time_s - arrive_after_s - LEAD_S, time_s, time_s + STAY_S)

    def follow(self, event: Event, time_s: float) -> "Span":
        """After a later event of its object, at that time."""
        if is_last(event):
            return self._replace(end_s=min(self.end_s, max(time_s, self.arrival_s + event.duration_s)))
        if self.arrival_s < time_s <= self.end_s:
            return self._replace(end_s=min(time_s + STAY_S, self.arrival_s + LONGEST_S))
        return self


@dataclass(eq=False)
class _Gop:
    """A key frame and the packets that build on it. It is recorded whole or not at all, so never twice."""

    start_s: float
    is_whole: bool
    packets: list[Packet] = field(default_factory=list)  # those that have not been taken
    is_wanted: bool = False


class PreRoll:
    """One camera's last few seconds, and the spans that it is to record, all by the packets' `clock_s`."""

    def __init__(self, arrive_after_s: float) -> None:
        self.spans: dict[str, Span] = {}  # by object id, until they are on the disk
        self.has_overflowed = False  # packets of a span were lost, as they were not taken in time
        self.latest_s = -math.inf  # of its packets
        self._arrive_after_s = arrive_after_s
        self._gops: deque[_Gop] = deque()
        self._held_bytes = 0

    @property
    def is_rolling(self) -> bool:
        """Whether the next packet may continue those that were last taken."""
        return bool(self._gops) and self._gops[-1].is_wanted

    def add_event(self, event: Event, clock_s: float) -> None:
        if event.zone is None and event.event_type == "arrival":
            self.spans[event.object_id] = Span.round_arrival(clock_s, self._arrive_after_s)
        elif span := self.spans.get(event.object_id):
            self.spans[event.object_id] = span.follow(event, clock_s)

    def add_packet(self, packet: Packet) -> None:
        gops = self._gops
        while gops and not self.spans and packet.clock_s > self.latest_s + BREAK_S:  # of another scene
            self._drop_oldest()
        self.latest_s = packet.clock_s
        if packet.is_key:
            if gops and not self.spans:
                # A camera that wakes from its rest reports what came after the key frame before this one.
                self._drop_before(gops[-1].start_s - LATE_S - self._arrive_after_s - LEAD_S)
            gops.append(_Gop(packet.clock_s, is_whole_picture(packet)))
        if gops:
            gops[-1].packets.append(packet)
            self._held_bytes += len(packet.payload)
        while self._held_bytes > MAX_HELD_BYTES:
            self.has_overflowed |= any(gops[0].start_s >= span.start_s for span in self.spans.values())
            self.has_overflowed |= gops[0].is_wanted
            self._drop_oldest()

    def take(self) -> list[Packet]:
        """Those that are due for the disk, in order."""
        gops = self._gops
        if self.spans and gops and not gops[0].is_wanted:
            self._drop_before(min(span.start_s for span in self.spans.values()))
        end_s, taken = max((span.end_s for span in self.spans.values()), default=-math.inf), []
        while gops and (gops[0].is_wanted or gops[0].start_s <= end_s):
            taken += gops[0].packets
            gops[0].packets, gops[0].is_wanted = [], True
            if len(gops) == 1:
                break
            gops.popleft()
        self._held_bytes -= sum(len(packet.payload) for packet in taken)
        return taken

    def settle(self, clock_s: float, object_ids: set[str]) -> None:
        """What these objects wanted up to this time is on the disk."""
        for object_id in object_ids:
            if self.spans[object_id].end_s <= clock_s:
                del self.spans[object_id]

    def _drop_before(self, clock_s: float) -> None:
        for _ in range(find_opening([(gop.start_s, gop.is_whole) for gop in self._gops], clock_s)):
            if not self._gops[0].is_wanted:
                self._drop_oldest()

    def _drop_oldest(self) -> None:
        self._held_bytes -= sum(len(packet.payload) for packet in self._gops.popleft().packets)
