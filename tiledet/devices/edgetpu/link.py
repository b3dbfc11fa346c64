"""One life of a TPU's child process, as its parent sees it. Every wait here has a deadline."""

import json
import math
import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from typing import IO, Any

from numpy.typing import NDArray

from tiledet.devices.base import DeviceLostError
from tiledet.devices.edgetpu import host, remedies, wire
from tiledet.devices.edgetpu.listing import DETACHED, Tpu
from tiledet.devices.edgetpu.program import Program
from tiledet.errors import DeviceError, TiledetError

START_S = 60.0  # Python and NumPy, from a busy SD card
OPEN_S = 15.0  # for opening, and again for warming up; firmware and fixed waits take a few seconds
DENIED_S = 5.0  # a device that has just got its firmware is forbidden until udev has seen it
INVOKE_S = 2.0
INVOKE_MARGIN = 20  # times the warm invoke, where that is longer: room for the other lane and for throttling
CLOSE_S = 3.0
TURN_S = 5.0
TICK_S = 0.1

# Opening a USB device moves it in the driver's list, which would spoil an index that another has just read.
_usb_turn = threading.Lock()


class Link:
    """A context manager, to be entered and left by one thread: the kernel ends the child with that thread."""

    def __init__(self, tpu: Tpu | None, program: Program) -> None:
        self.failure: TiledetError | None = None
        self.ended = threading.Event()
        self.served = 0
        self._tpu, self._program = tpu, program
        self._stages = {stage: threading.Event() for stage in ("started", "opened", "ready")}
        self._answers: list[SimpleQueue[None]] = [SimpleQueue() for _ in range(wire.LANES)]
        self._lanes: list[list[NDArray[Any]]] = []
        self._layout: wire.Layout = ()
        self._invokes_s: deque[float] = deque(maxlen=5)
        self.invoke_s = 0.0  # the median of the last few
        self._log: deque[str] = deque(maxlen=30)
        self._denied_at = math.inf
        self._lock = threading.RLock()  # a finaliser may call `end` on any thread
        self._exit = ExitStack()

    def __enter__(self) -> "Link":
        """Start the child, open the device and warm it up."""
        if self._tpu and (obstacle := host.obstacle(self._tpu)):
            raise DeviceError(obstacle)
        with ExitStack() as self._exit:
            try:
                self._spawn()
                self._open()
            except OSError as error:
                raise DeviceError(f"Cannot start a process for the Coral: {error.strerror}.") from error
            self._exit = self._exit.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit.close()

    def run(self, lane: int, tensor: NDArray[Any]) -> Sequence[NDArray[Any]]:
        """The outputs, which lie in shared memory until this lane runs again."""
        with self._lock:
            if self.ended.is_set() or not self._lanes:
                raise DeviceLostError
            slot, *outputs = self._lanes[lane]
            slot[...] = tensor
            os.write(self._orders, bytes([lane]))
        limit_s = max(INVOKE_S, INVOKE_MARGIN * self.invoke_s)
        for _ in _ticks(limit_s):
            try:
                self._answers[lane].get(timeout=TICK_S)
                break
            except Empty:
                continue
        else:
            self.end(DeviceError(remedies.hung(self._tpu, "in an inference", limit_s)))
        if self.ended.is_set():
            raise DeviceLostError
        return outputs

    def end(self, failure: TiledetError | None = None) -> None:
        """Stop every wait. Any thread may call it, and the first reason given stands."""
        with self._lock:
            if not self.ended.is_set():
                self.failure = failure
                for event in (self.ended, *self._stages.values()):
                    event.set()
                for answer in self._answers:
                    answer.put(None)

    def _spawn(self) -> None:
        self._block, model_block = self._new_block(), self._new_block()
        content, tensor = self._program.content, self._program.input
        self._exit.enter_context(wire.map_block(model_block, len(content))).write(content)
        # The reading end stays open here too, so that an order to a dead child raises no SIGPIPE.
        inbox, self._orders = os.pipe()
        self._exit.callback(os.close, inbox)
        self._exit.callback(os.close, self._orders)
        orders = {
            "tpu": self._tpu and (self._tpu.kind, self._tpu.path),
            "model": (str(self._program.path), model_block, len(content)),
            "input": (tensor.shape, tensor.dtype.name),
            "block": self._block,
            "open_s": OPEN_S,
        }
        ours = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "PYTHONSAFEPATH": "1"}
        self._process = subprocess.Popen(
            [sys.executable, "-m", "tiledet.devices.edgetpu.child", json.dumps(orders)],
            stdin=inbox,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[block for block in (self._block, model_block) if isinstance(block, int)],
            env=os.environ | ours | {"OPENBLAS_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"},
            **DETACHED,
        )
        reader = threading.Thread(
            target=self._read, args=[self._process.stdout], name="tiledet-link", daemon=True
        )
        reader.start()
        self._exit.callback(reader.join, CLOSE_S)
        self._exit.callback(self._reap)

    def _new_block(self) -> int | str:
        block = wire.new_block()
        if isinstance(block, int):
            self._exit.callback(os.close, block)
        return block

    def _open(self) -> None:
        self._reach("started", START_S, "while starting")
        with ExitStack() as turn:
            if self._tpu and self._tpu.kind == "usb":
                while not _usb_turn.acquire(timeout=TICK_S):  # each holder leaves within TURN_S
                    self._raise_if_ended()
                turn.callback(_usb_turn.release)
            os.write(self._orders, wire.OPEN)
            self._wait(self._stages["opened"], min(TURN_S, OPEN_S))
        self._reach("opened", OPEN_S - TURN_S, "while opening", OPEN_S)
        self._reach("ready", OPEN_S, "while loading the model")
        self._lanes = wire.attach(self._block, self._layout)

    def _reach(self, stage: str, limit_s: float, doing: str, in_all_s: float | None = None) -> None:
        if not self._wait(self._stages[stage], limit_s):
            self.end(DeviceError(remedies.hung(self._tpu, doing, in_all_s or limit_s)))
        self._raise_if_ended()

    def _raise_if_ended(self) -> None:
        if self.ended.is_set():
            raise self.failure or DeviceError("The detector was closed.")

    def _wait(self, event: threading.Event, limit_s: float) -> bool:
        for _ in _ticks(limit_s):
            if event.wait(TICK_S):
                break
            if self._tpu and time.monotonic() - self._denied_at > DENIED_S:
                self.end(DeviceError(remedies.forbidden(self._tpu)))
        return event.is_set()

    def _reap(self) -> None:
        self.end()
        self._lanes = []
        if self._layout and not self.failure:
            os.write(self._orders, wire.QUIT)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(CLOSE_S)
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # stuck in the kernel, it is collected later
            self._process.wait(CLOSE_S)

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                logged, _, message = line.partition(wire.MARK)
                if logged.strip():
                    self._note(logged.decode(errors="replace").strip())
                if done := wire.DONE.fullmatch(message):
                    self.served += 1
                    self._time(int(done[2]) / 1e9)
                    self._answers[int(done[1])].put(None)
                elif message:
                    with suppress(ValueError):  # cut short by the child's death
                        self._hear(*json.loads(message))
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(CLOSE_S)
        self.end(
            remedies.death(self._tpu, self._process.returncode, bool(self._layout), "\n".join(self._log))
        )

    def _note(self, line: str) -> None:
        self._log.append(line)
        if remedies.DENIED.search(line) and not self._stages["opened"].is_set():
            self._denied_at = min(self._denied_at, time.monotonic())

    def _hear(self, kind: str, *values: Any) -> None:
        if kind in self._stages:
            self._log.clear()
            self._denied_at = math.inf
            if kind == "ready":
                self._layout = values[0]
                self._time(values[1])
            self._stages[kind].set()
        elif kind == "failed":
            self.end(remedies.failure(self._tpu, self._program.path, *values))
        elif kind == "refused" and self._tpu:
            self.end(remedies.refusal(self._tpu, "\n".join(self._log)))
        elif kind == "absent" and self._tpu:
            self.end(DeviceError(remedies.unplugged(self._tpu)))

    def _time(self, invoke_s: float) -> None:
        self._invokes_s.append(invoke_s)
        self.invoke_s = sorted(self._invokes_s)[len(self._invokes_s) // 2]


def _ticks(limit_s: float) -> range:
    """Deadlines count ticks, since time for which this process was suspended is not the device's fault."""
    return range(math.ceil(limit_s / TICK_S))
