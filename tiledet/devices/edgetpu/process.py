"""One life of a TPU's child process, as its parent sees it. Every wait here has a deadline."""

import json
import math
import os
import statistics
import subprocess
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tiledet.children import start_child
from tiledet.cores import usable_cores
from tiledet.devices.base import DeviceLostError
from tiledet.devices.edgetpu import host, ipc, remedies
from tiledet.devices.edgetpu.program import Program
from tiledet.devices.edgetpu.tpu import Tpu
from tiledet.devices.interpreter import Interpreter
from tiledet.errors import DeviceError, TiledetError
from tiledet.frames import POLL_S

START_S = 60.0  # Python and NumPy, from a busy SD card
OPEN_S = 15.0  # for opening, and again for warming up; firmware and fixed waits take a few seconds
UDEV_S = 4.5  # after its firmware load a device has no node, or a forbidden one, until udev has seen it
INVOKE_S = 2.0  # twice the slowest published invoke, which is of a large model on USB 2
INVOKE_MARGIN = 20  # times the warm invoke, where that is longer: room for the other lanes and for throttling
CLOSE_S = 3.0  # an orderly close resets the device; a child that takes longer is killed
USB_LOCK_S = 5.0  # the firmware is loaded by then, so one device that hangs does not hold up the others

_MEDIAN_OF = 5  # invokes, which ignores a stall or two, and follows a chip that slows down with heat
_LOG_LINES_KEPT = 30  # the driver logs about a dozen when it refuses to open

# Opening a USB device moves it in the driver's list, which would spoil an index that another has just read.
_usb_lock = threading.Lock()


class TpuProcess:
    """A context manager, to be entered and left by one thread: the kernel ends the child with that thread."""

    def __init__(self, tpu: Tpu, program: Program) -> None:
        self.failure: TiledetError | None = None
        self.ended = threading.Event()
        self.served = 0
        self._tpu, self._program = tpu, program
        self._stages = {stage: threading.Event() for stage in ("started", "opened", "ready")}
        self._answered = [threading.Event() for _ in range(ipc.LANES)]
        self._lanes: list[list[NDArray[Any]]] = []
        self._layout: ipc.Layout = ()
        self._invokes_s: deque[float] = deque(maxlen=_MEDIAN_OF)
        self._after_chip: list[Interpreter] = []  # for each lane
        self._after_chip_s: deque[float] = deque(maxlen=_MEDIAN_OF)
        self._cores = min(usable_cores(), ipc.LANES)
        self._log: deque[str] = deque(maxlen=_LOG_LINES_KEPT)
        self._obstructed_at = math.inf
        self._lock = threading.RLock()  # a finaliser may call `end` on any thread
        self._exit = ExitStack()

    def __enter__(self) -> "TpuProcess":
        """Start the child, open the device and warm it up."""
        if obstacle := host.obstacle(self._tpu):
            raise DeviceError(obstacle)
        with ExitStack() as self._exit:
            try:
                self._spawn()
                if content := self._program.after_chip:
                    self._after_chip = [Interpreter(self._program.path, (), content) for _ in self._answered]
                self._open()
            except OSError as error:
                raise remedies.cannot_start(str(error)) from error
            self._exit = self._exit.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit.close()

    @property
    def invoke_s(self) -> float:
        """The usual time of the child's part of an inference; 0 while unknown."""
        return _median(self._invokes_s)

    @property
    def sheet_s(self) -> float:
        """From one sheet to the next. With a model that is mostly on the CPU, the cores decide that."""
        return max(self.invoke_s, _median(self._after_chip_s) / self._cores)

    def run(self, lane: int, tensor: NDArray[Any]) -> Sequence[NDArray[Any]]:
        """The outputs, which may lie in shared memory until this lane runs again."""
        if tensor.dtype != self._program.input.dtype:
            tensor = _flip_signs(tensor)
        with self._lock:
            if self.ended.is_set() or not self._lanes:
                raise DeviceLostError
            slot, *outputs = self._lanes[lane]
            slot[...] = tensor
            self._answered[lane].clear()
            os.write(self._orders, bytes([lane]))
        limit_s = max(INVOKE_S, INVOKE_MARGIN * self.invoke_s)
        if not _wait(self._answered[lane], limit_s):
            self.end(DeviceError(remedies.hung(self._tpu, "in an inference", limit_s)))
        if self.ended.is_set():
            raise DeviceLostError
        for index in self._program.unsigned_outputs:
            outputs[index] = _flip_signs(outputs[index]).view(np.int8)
        if self._after_chip:
            started_s = time.perf_counter()
            outputs = self._after_chip[lane].run(*outputs)
            self._after_chip_s.append(time.perf_counter() - started_s)
        return outputs

    def end(self, failure: TiledetError | None = None) -> None:
        """Stop every wait. Any thread may call it, and the first reason given stands."""
        with self._lock:
            if not self.ended.is_set():
                self.failure = failure
                for event in (self.ended, *self._stages.values(), *self._answered):
                    event.set()

    def _spawn(self) -> None:
        self._block, model_block = self._new_block(), self._new_block()
        content, tensor = self._program.on_chip, self._program.input
        os.write(model_block, content)
        # The reading end stays open here too, so that an order to a dead child raises no SIGPIPE.
        inbox, self._orders = os.pipe()
        self._exit.callback(os.close, inbox)
        self._exit.callback(os.close, self._orders)
        orders = {
            "tpu": (self._tpu.kind, self._tpu.path),
            "model": (str(self._program.path), model_block, len(content)),
            "input": (tensor.shape, tensor.dtype.name),
            "block": self._block,
            "open_s": OPEN_S,
        }
        self._popen = start_child(
            "tiledet.devices.edgetpu.child",
            json.dumps(orders),
            stdin=inbox,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[self._block, model_block],
            env={"PYTHONWARNINGS": "ignore"},  # its last line of output is quoted as the driver's
        )
        reader = threading.Thread(
            target=self._read, args=[self._popen.stdout], name="tiledet-child-reader", daemon=True
        )
        reader.start()
        self._exit.callback(reader.join, CLOSE_S)
        self._exit.callback(self._reap)

    def _new_block(self) -> int:
        block = ipc.new_block()
        self._exit.callback(os.close, block)
        return block

    def _open(self) -> None:
        if not _wait(self._stages["started"], START_S):
            self.end(remedies.cannot_start(f"it took over {START_S:g} s"))
        self._raise_if_ended()
        with ExitStack() as locked:
            # Each holder leaves within USB_LOCK_S, unless a fork has left the lock without its thread.
            for _ in range(math.ceil(START_S / POLL_S) if self._tpu.kind == "usb" else 0):
                if _usb_lock.acquire(timeout=POLL_S):
                    locked.callback(_usb_lock.release)
                    break
                self._raise_if_ended()
            os.write(self._orders, ipc.OPEN)
            _wait(self._stages["opened"], min(USB_LOCK_S, OPEN_S))
        self._await_stage("opened", OPEN_S - USB_LOCK_S, "while opening", OPEN_S)
        self._await_stage("ready", OPEN_S, "while loading the model")
        self._lanes = ipc.attach(self._block, self._layout)

    def _await_stage(self, stage: str, limit_s: float, doing: str, in_all_s: float | None = None) -> None:
        if not _wait(self._stages[stage], limit_s):
            self.end(DeviceError(remedies.hung(self._tpu, doing, in_all_s or limit_s)))
        self._raise_if_ended()

    def _raise_if_ended(self) -> None:
        if self.ended.is_set():
            raise self.failure or DeviceError("The detector was closed.")

    def _reap(self) -> None:
        self.end()
        self._lanes = []
        if self._layout and not self.failure:
            os.write(self._orders, ipc.QUIT)
            with suppress(subprocess.TimeoutExpired):
                self._popen.wait(CLOSE_S)
        self._popen.kill()
        with suppress(subprocess.TimeoutExpired):  # stuck in the kernel, it is collected later
            self._popen.wait(CLOSE_S)

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                logged, _, message = line.partition(ipc.MARK)
                if logged.strip():
                    self._take_log_line(logged.decode(errors="replace").strip())
                if message:
                    with suppress(ValueError):  # cut short by the child's death
                        self._take_message(*json.loads(message))
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(CLOSE_S)
        status, log = self._popen.returncode, "\n".join(self._log)
        if self._stages["started"].is_set():
            self.end(remedies.explain_exit(self._tpu, status, bool(self._layout), log))
        else:
            self.end(remedies.cannot_start(remedies.describe_end(status, log)))

    def _take_log_line(self, line: str) -> None:
        self._log.append(line)
        if not self._stages["opened"].is_set() and (obstacle := remedies.obstacle_in(self._tpu, line)):
            self._obstructed_at = min(self._obstructed_at, time.monotonic())
            if time.monotonic() - self._obstructed_at > UDEV_S:  # the driver would go on trying for 25 s
                self.end(DeviceError(obstacle))

    def _take_message(self, kind: str, *values: Any) -> None:
        if kind == "done":
            lane, invoke_s = values
            self.served += 1
            self._invokes_s.append(invoke_s)
            self._answered[lane].set()
        elif kind in self._stages:
            self._log.clear()
            if kind == "ready":
                self._layout = values[0]
                self._invokes_s.append(values[1])
            self._stages[kind].set()
        elif kind == "failed":
            self.end(remedies.explain_exception(self._tpu, self._program.path, *values))
        elif kind == "refused":
            self.end(remedies.explain_refusal(self._tpu, "\n".join(self._log)))
        elif kind == "absent":
            self.end(DeviceError(remedies.unplugged(self._tpu)))


def _flip_signs(tensor: NDArray[Any]) -> NDArray[np.uint8]:
    return tensor.view(np.uint8) ^ np.uint8(0x80)


def _median(values: deque[float]) -> float:
    return statistics.median_high(values.copy() or [0.0])  # a copy, since other threads append


def _wait(event: threading.Event, limit_s: float) -> bool:
    """It counts short waits, since time for which this process was suspended is not the device's fault."""
    return any(event.wait(POLL_S) for _ in range(math.ceil(limit_s / POLL_S)))
