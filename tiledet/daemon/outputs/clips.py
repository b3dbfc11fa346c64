"""A video of each visit, made of the camera's own packets, which wait in memory until it is over."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from tiledet.daemon.events import Event
from tiledet.daemon.outputs.archive import Archive
from tiledet.daemon.trouble import Mishap
from tiledet.files import name_cause
from tiledet.sources.packets import Packet

log = logging.getLogger(__name__)

LEAD_S = 5.0  # before an arrival, which itself comes a second or two after the object
MAX_CLIP_S = 60.0  # after the arrival. A parked car's first minute says all there is to say
MAX_CLIP_BYTES = 32_000_000  # a minute at 4 Mbit/s, as 1080p cameras send
MAX_CLIP_SHARE = 0.25  # of the recording's limit, or one clip would push out everything else
MAX_LEAD_SHARE = 0.5  # of a clip's bytes, so that there is room left for the visit itself
MAX_WAITING_BYTES = 2 * MAX_CLIP_BYTES  # one that is being written, and the next
MAX_WAITING = 200  # clips, which may all share the same packets
BREAK_S = 5.0  # between packets, after which those before it belong to another scene
TOGETHER_SHARE = 0.05  # of a clip's length: whoever arrives this soon into it loses little by sharing it


@dataclass(eq=False)
class _Run:
    """A key frame and the packets that build on it. Clips that overlap share their runs."""

    packets: list[Packet] = field(default_factory=list)
    size: int = 0


@dataclass(eq=False)
class _Clip:
    object_ids: list[str]  # its own, and of those who share it
    runs: list[_Run]
    size: int
    arrived_at: float


class _Reel:
    """One camera's last few seconds, and its clips that are not yet over. Each is at most `max_bytes`."""

    def __init__(self, lead_s: float, max_bytes: float, finish: Callable[[_Clip], None]) -> None:
        self._lead_s, self._max_bytes, self._finish = lead_s, max_bytes, finish
        self._runs: deque[_Run] = deque()
        self._clips: dict[str, _Clip] = {}

    def add(self, packet: Packet) -> None:
        size = len(packet.payload)
        last = self._runs[-1].packets[-1] if self._runs else packet
        if packet.clock_s - last.clock_s > BREAK_S or packet.encoding != last.encoding:
            self.cut()
        self._cut_short(
            lambda clip: packet.clock_s > clip.arrived_at + MAX_CLIP_S or clip.size + size > self._max_bytes
        )
        if packet.is_key:
            self._runs.append(_Run())
        if self._runs:
            self._runs[-1].packets.append(packet)
            self._runs[-1].size += size
            for clip in self._clips.values():
                clip.size += size
                clip.runs += [self._runs[-1]] * packet.is_key
            self._trim(packet.clock_s)

    def begin(self, object_id: str) -> None:
        size = sum(run.size for run in self._runs)
        self._clips[object_id] = _Clip([object_id], list(self._runs), size, time.monotonic())

    def end(self, object_id: str) -> None:
        if clip := self._clips.pop(object_id, None):
            self._finish(clip)

    def cut(self) -> None:
        self._cut_short(lambda _: True)
        self._runs.clear()

    def _cut_short(self, is_due: Callable[[_Clip], bool]) -> None:
        """Those who came together share a file, or the first sight of a car park would fill the recording."""
        while (oldest := next(iter(self._clips.values()), None)) and is_due(oldest):
            until = oldest.arrived_at + TOGETHER_SHARE * (time.monotonic() - oldest.arrived_at)
            oldest.object_ids = [key for key, clip in self._clips.items() if clip.arrived_at <= until]
            for object_id in oldest.object_ids:
                del self._clips[object_id]
            self._finish(oldest)

    def _trim(self, now_s: float) -> None:
        while len(self._runs) > 1 and (
            self._runs[1].packets[0].clock_s <= now_s - self._lead_s
            or sum(run.size for run in self._runs) > MAX_LEAD_SHARE * self._max_bytes
        ):
            self._runs.popleft()
        if self._runs[0].size > self._max_bytes:  # a camera that sends no more key frames
            self._runs.clear()


class Clips:
    def __init__(self, archive: Archive, on_saved: Callable[[], None]) -> None:
        self.lost_events = 0
        self._archive, self._on_saved = archive, on_saved
        self._reels: dict[str, _Reel] = {}
        self._waiting: deque[_Clip] = deque()
        self._loss = Mishap()
        self._changed = threading.Condition()  # also guards the reels
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="tiledet-clips", daemon=True)

    @property
    def problem(self) -> str | None:
        return self._loss.problem

    def add_camera(self, camera: str, arrive_after_s: float) -> None:
        max_bytes = min(MAX_CLIP_BYTES, MAX_CLIP_SHARE * self._archive.max_bytes)
        self._reels[camera] = _Reel(LEAD_S + arrive_after_s, max_bytes, self._enqueue)

    def start(self) -> None:
        self._thread.start()

    def add_packet(self, camera: str, packet: Packet) -> None:
        with self._changed:
            self._reels[camera].add(packet)

    def add_event(self, event: Event) -> None:
        if event.zone is None and (reel := self._reels.get(event.camera)):
            with self._changed:
                (reel.begin if event.event_type == "arrival" else reel.end)(event.object_id)

    def cut(self, camera: str) -> None:
        """End its clips, as it has gone blind, is off or is stopping."""
        with self._changed:
            self._reels[camera].cut()

    def close(self, timeout_s: float) -> None:
        """Save those that have ended."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(timeout_s)
        if self._waiting:
            log.warning("%d clips were not saved, as there was no time before the stop.", len(self._waiting))

    def _enqueue(self, clip: _Clip) -> None:
        held_bytes = sum(run.size for run in {run for each in (clip, *self._waiting) for run in each.runs})
        if len(self._waiting) >= MAX_WAITING or held_bytes > MAX_WAITING_BYTES:
            self._lose("too many are waiting. A camera that sends H.264 needs no encoding")
        else:
            self._waiting.append(clip)
            self._changed.notify()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closing)
                if not self._waiting:
                    return
                object_ids = self._waiting[0].object_ids
                packets = [packet for run in self._waiting[0].runs for packet in run.packets]
            self._save(object_ids, packets)
            with self._changed:
                self._waiting.popleft()
            del packets

    def _save(self, object_ids: list[str], packets: list[Packet]) -> None:
        from tiledet.writing.clips import write_clip  # so that only a daemon with clips loads the encoder

        try:
            self._archive.check_room(sum(len(packet.payload) for packet in packets))
            with self._archive.save(self._archive.locate_clip(object_ids[0])) as file:
                write_clip(packets, file)
            for sharer in object_ids[1:]:
                self._archive.share_clip(object_ids[0], sharer)
            self._on_saved()
        except OSError as error:
            self._lose(name_cause(error))
        except Exception as error:  # whatever FFmpeg makes of one camera's packets, the next clip is due
            self._lose(str(error).rstrip("."))

    def _lose(self, cause: str) -> None:
        self.lost_events += 1
        self._loss.tell(f"A clip was not saved: {cause}.")
