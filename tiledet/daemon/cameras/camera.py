"""One camera's thread: it keeps a stream running, passes its events on, and knows when it is blind."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tiledet.daemon.cameras.counts import Groups
from tiledet.daemon.cameras.pace import Pace
from tiledet.daemon.cameras.relay import Outputs, Relay
from tiledet.daemon.cameras.state import KINDS, CameraState, Kind, ShapeInForce, merge_shapes
from tiledet.daemon.config.tables import CameraConfig
from tiledet.daemon.events import Counts
from tiledet.daemon.problems import Trouble
from tiledet.detector import Detector
from tiledet.errors import SourceError, TiledetError
from tiledet.frames import JOIN_S, POLL_S, Source
from tiledet.labels import add_mover
from tiledet.life.visits import Scene
from tiledet.result import Result
from tiledet.settings import Polygon
from tiledet.sources.live.reconnecting import CONNECTING
from tiledet.sources.packets import Packet
from tiledet.sources.urls import is_url, redact
from tiledet.stream import Stream
from tiledet.tiling.masks import Masks

log = logging.getLogger(__name__)

REOPEN_S = 3.0  # so that a source that fails at once does not spin
SILENCE_S = 10.0  # without a result or a stated problem, beyond the time between frames
KEY_FRAME_GAP_S = 30.0  # the longest time between frames while only key frames are decoded
LONGEST_STEP_S = 1.0  # a longer gap between frames, beyond the expected one, was not watched
SETTLE_S = 2.0  # before "nothing there" is believed: the first scan and confirming take that long
FROZEN_S = 60.0  # a working sensor's noise changes every key frame, and those come at least twice as often
STARTING, OFF = "Starting.", "It is switched off."
FROZEN = "It has sent the very same picture for over a minute, and may be frozen. Restart it."


@dataclass(frozen=True, eq=False)
class View:
    """What a camera sees now."""

    result: Result
    counts: Counts
    taken_at: float  # by `time.monotonic`
    settled: bool  # it has watched for long enough that a count of 0 can be believed
    stamp: str = field(default_factory=lambda: str(time.time_ns()))  # new also when an edit renews the view

    @property
    def age_s(self) -> float:
        return time.monotonic() - self.taken_at


class Camera:
    def __init__(
        self,
        name: str,
        config: CameraConfig,
        groups: Groups,
        scene: Scene,
        detector: Detector,
        outputs: Outputs,
        hide: Callable[[str], str],
    ) -> None:
        """`scene` is what was in view when it last ran."""
        self.name, self.config, self.groups = name, config, groups
        self.state = CameraState()
        self.shapes: dict[Kind, dict[str, ShapeInForce]] = {kind: {} for kind in KINDS}
        self.view: View | None = None  # None while blind or off
        self.settings_problem: str | None = None  # why it runs without those that were stored for it
        self.resting, self.pixel_aspect, self.encoded_frames = False, 1.0, 0
        self.pace = Pace(config.max_fps)
        self.on_packet: Callable[[Packet], object] | None = None
        self._detector, self._outputs, self._hide = detector, outputs, hide
        self.names = add_mover(detector.names)  # `groups` says whether it looks for movers
        self.relay = Relay(name, self.names, groups, scene, outputs)
        self._problem = STARTING
        self._warning = Trouble(f"Camera {self.name} is well again.")
        self._turned_at = self._result_at = time.monotonic()
        self._watched_s = self._replays_until = self._starts_at = 0.0
        self._searched_masks: list[Polygon] = []  # those that the stream has
        self._frame_gap_s = 1 / config.max_fps  # how long the next frame may take
        self._told: Counts | None = None
        self._lock = threading.RLock()  # a change takes effect between two frames, in its caller's thread
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tiledet-camera", daemon=True)

    @property
    def problem(self) -> str | None:
        """Why it has no view."""
        return None if self.view else self._hide(self._problem)

    @property
    def is_starting(self) -> bool:
        """It has no view yet, and nothing has gone wrong."""
        return self.view is None and self._problem.startswith((STARTING, CONNECTING))

    def explain_absence(self) -> str:
        state = "starting." if self.is_starting else f"blind. {self._hide(self._problem)}"
        return f"Camera {self.name} is {state if self.state.enabled else 'switched off.'}"

    @property
    def warning(self) -> str | None:
        """What is wrong though it has a view."""
        return self._warning.problem if self.view else None

    @property
    def is_frozen(self) -> bool:
        return (self.warning or "").endswith(FROZEN)

    @property
    def stalled_s(self) -> float:
        """Since the slower of this loop and its stream's last turned. Waiting for a camera is not a stall."""
        stream = self.pace.stream
        return max(time.monotonic() - self._turned_at, stream.status.stalled_s if stream else 0)

    @property
    def address(self) -> str | None:
        """Its URL without the secrets, or None for a file or a local camera."""
        source = self.config.source.get_secret_value()
        return self._hide(redact(source)) if is_url(source) else None

    def start(self, after_s: float = 0.0) -> None:
        self._starts_at = time.monotonic() + after_s
        self._thread.start()

    def stop(self) -> None:
        """It takes no further frame."""
        self._stop.set()

    def join(self, timeout_s: float) -> None:
        if self._thread.is_alive():
            self._thread.join(timeout_s)

    def retire(self, *, keep_present: bool) -> Scene:
        """End it for good. What it sees departs, or is given for the camera that takes its place."""
        self.stop()
        self.join(JOIN_S)
        with self._lock:
            self._drop_view(STARTING)
            if not keep_present:
                self.send_all_away()
            self.relay.forward(self.relay.take_events())
            return self.relay.life.take_news()[0]

    def apply(self, state: CameraState) -> None:
        """Put the owner's changes in force. Any thread may call it."""
        with self._lock:
            was_enabled, self.state = self.state.enabled, state
            self.shapes = {kind: merge_shapes(self.config, state, kind) for kind in KINDS}
            # New masks cost a full scan, and all that the stream has learnt of the weather.
            if (stream := self.pace.stream) and self._searched_masks != self._list_masks():
                self._searched_masks = self._list_masks()
                stream.set_masks(self._searched_masks)
            self.relay.revise(self.shapes, Masks(self._list_masks()), state)
            self._outputs.set_camera(self.name, self.relay.count(), state.enabled)
            if state.enabled != was_enabled:
                self._drop_view(STARTING if state.enabled else OFF)
            self._tell(self.view)
            self._outputs.announce()

    def send_all_away(self) -> None:
        """Everything departs, as nobody will remember it after the daemon has stopped."""
        with self._lock:
            self.relay.life.send_away(lambda _: True, time.time())
            self.relay.forward(self.relay.take_events())

    def _list_masks(self) -> list[Polygon]:
        return [shape.points for shape, _ in self.shapes["masks"].values()]

    def _run(self) -> None:
        retry_at = self._starts_at
        while not self._stop.is_set():
            self._turned_at = time.monotonic()
            if not self.state.enabled or self._turned_at < retry_at:
                self._tell(None)  # of the frames that were under way as its stream closed
                self._stop.wait(POLL_S)
                continue
            try:
                self._watch()
                continue
            except TiledetError as error:
                self._go_blind(str(error))
            except Exception as error:  # a fault of ours in one camera must not end the year's work
                if str(error) not in self._problem:
                    log.exception("Camera %s failed.", self.name)
                self._go_blind(
                    f"It failed unexpectedly ({error}) and is being restarted. Please report this."
                )
            retry_at = time.monotonic() + REOPEN_S

    def _watch(self) -> None:
        """Until it is stopped or switched off. Off, the source is closed: nothing is received or decoded."""
        source, options = self.config.open_source(self.on_packet), self.config.list_stream_options()
        with self._lock:
            self._searched_masks = self._list_masks()
        with self._detector.stream(
            source, _life=self.relay.life, masks=self._searched_masks, **options
        ) as stream:
            with self._lock:
                self.pace.set_stream(stream)
                self.apply(self.state)  # it may have changed while the stream was opening
            self._result_at = time.monotonic()
            try:
                while self.state.enabled and not self._stop.is_set():
                    self._turn(stream, source)
            except StopIteration:
                raise SourceError("Its source has ended.") from None
            finally:
                with self._lock:
                    self.pace.set_stream(None)
                    self._tell(self.view)
                    self.relay.save()

    def _turn(self, stream: Stream, source: Source) -> None:
        result, status = stream.get(POLL_S), stream.status
        self._turned_at = now = time.monotonic()
        self.resting, self.pixel_aspect = status.resting, source.pixel_aspect
        if status.resting:
            self._frame_gap_s = max(KEY_FRAME_GAP_S, self._frame_gap_s)
            self._replays_until = now + KEY_FRAME_GAP_S
        # A frame that was on its way while the clock was set seems to be far too late or early.
        # Those that a waking camera replays are truly late, and hold the start of a visit.
        latest_s = SILENCE_S + (KEY_FRAME_GAP_S if now < self._replays_until else 0)
        latency_s = time.time() - result.timestamp if result is not None else latest_s
        if status.problem:
            self._result_at = now
            self._go_blind(status.problem, logged=True)
        elif result is not None and -SILENCE_S < latency_s < latest_s:
            self._result_at = now
            self._take(replace(result, source=self.name), max(0.0, latency_s))
            self._frame_gap_s = KEY_FRAME_GAP_S if status.resting else 1 / self.config.max_fps
            self._warn(status.frozen_s)
        elif now - self._result_at > self._frame_gap_s + SILENCE_S:
            self._go_blind(
                "Its results have stopped, or come too late: the devices may be stuck or overloaded."
            )
        if result is not None and not self.view:  # what happened on it is true, however late
            self._tell(None)

    def _take(self, result: Result, latency_s: float) -> None:
        taken_at = time.monotonic() - latency_s
        with self._lock:
            if self._stop.is_set() or not self.state.enabled:
                return
            elapsed_s, before = 0.0, self.view
            if before:
                elapsed_s = min(max(0.0, taken_at - before.taken_at), self._frame_gap_s + LONGEST_STEP_S)
                self.pace.count_frame(elapsed_s)
            else:
                log.info("Camera %s is watching, at %d x %d.", self.name, result.width, result.height)
            self._watched_s += elapsed_s
            has_waited = self._watched_s >= SETTLE_S + self.config.arrive_after_s
            self._tell(View(result, {}, taken_at, has_waited or bool(before and before.settled)))
            self._outputs.note_frame(self.name, time.monotonic() - taken_at, self.is_frozen)

    def _tell(self, view: View | None) -> None:
        """Pass on the life's news, and show this view with the counts that follow from them."""
        with self._lock:
            events, counts = self.relay.take_events(), self.relay.count()
            if view:
                settled = view.settled or any(event.event_type == "arrival" for event in events)
                self.view = View(self.relay.keep_present(view.result), counts, view.taken_at, settled)
                if settled and self._told != counts:
                    self._told = counts
                    self._outputs.set_counts(self.name, counts)
            self.relay.forward(events)

    def _warn(self, frozen_s: float) -> None:
        warning = self.pace.overload
        if frozen_s >= FROZEN_S:
            warning = FROZEN
        self._warning.set(warning and f"Camera {self.name}: {warning}")

    def _go_blind(self, problem: str, *, logged: bool = False) -> None:
        """`logged` says that the library has told of the cause already."""
        with self._lock:
            if self.state.enabled:
                if self.view or not (logged or problem == self._problem):
                    log.warning("Camera %s is blind. %s", self.name, "" if logged else problem)
                self._drop_view(problem)

    def _drop_view(self, problem: str) -> None:
        self._problem = problem
        if self.view:
            self.view, self._told, self._watched_s = None, None, 0.0
            self.pace.reset()
            self._outputs.set_counts(self.name, None)
