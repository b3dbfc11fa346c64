"""A Coral as a device of the pool: reopened after every failure, for as long as it takes."""

import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from tiledet.devices.edgetpu import ipc, remedies
from tiledet.devices.edgetpu.listing import Listing, list_tpus
from tiledet.devices.edgetpu.process import CLOSE_S, TpuProcess
from tiledet.devices.edgetpu.program import Program
from tiledet.devices.edgetpu.tpu import Tpu
from tiledet.devices.pool import Pool
from tiledet.errors import DeviceError, TiledetError
from tiledet.frames import POLL_S
from tiledet.model.loading import Model

log = logging.getLogger(__name__)

FIRST_RETRY_S = 0.1  # most faults are over as soon as the child has gone
LAST_RETRY_S = 3.0  # each try starts a process, yet a replugged device should be back within seconds
BUSY_RETRY_S = 60.0  # each try resets the device under its owner
SCAN_S = 5.0  # looking for further devices starts a process too
STRAGGLER_S = 5.0  # how long a start waits for the other devices once one works


class Ports:
    """Which paths our Corals hold, so that one that comes back in another port is found."""

    def __init__(self, ours: Sequence[Tpu], others: Sequence[Tpu]) -> None:
        self._ours = {tpu.name: tpu for tpu in ours}
        self._others = set(others)  # passed over at the start, and perhaps another program's
        self._lock = threading.Lock()

    def find(self, tpu: Tpu) -> Tpu:
        """Where this device is now."""
        listed = list_tpus().tpus
        with self._lock:
            for candidate in [tpu] if tpu in listed else self._list_free(listed):
                if candidate.kind == tpu.kind:
                    self._ours[tpu.name] = replace(candidate, name=tpu.name)
                    return self._ours[tpu.name]
        raise DeviceError(remedies.unplugged(tpu))

    def claim_new(self) -> list[Tpu]:
        """Devices that have been added, rather than moved."""
        listed = list_tpus().tpus
        claimed = []
        with self._lock:
            missing = {tpu.kind for tpu in self._ours.values() if tpu not in listed}
            for tpu in self._list_free(listed):
                if tpu.kind not in missing:
                    name = f"{tpu.kind}:{sum(other.kind == tpu.kind for other in self._ours.values())}"
                    claimed.append(self._ours.setdefault(name, replace(tpu, name=name)))
        return claimed

    def _list_free(self, listed: Sequence[Tpu]) -> list[Tpu]:
        return [tpu for tpu in listed if tpu not in self._others and tpu not in self._ours.values()]


class Coral:
    """Its own thread starts each child, waits for its end, and starts the next."""

    lanes = ipc.LANES

    def __init__(self, tpu: Tpu, program: Program, ports: Ports, logs_failures: bool = False) -> None:
        self.name = tpu.name
        self.restarts = 0
        self.failure: TiledetError | None = None  # the latest, until it works again
        self.tried = threading.Event()
        self.logs_failures = logs_failures  # a failure at the start is raised, not logged
        self._tpu, self._program, self._ports = tpu, program, ports
        self._process = TpuProcess(tpu, self._program)
        self._ready = threading.Event()
        self._closed = threading.Event()
        self._supervisor = threading.Thread(target=self._supervise, name=f"tiledet-{tpu.name}", daemon=True)
        self._supervisor.start()

    @property
    def problem(self) -> str | None:
        process = self._process
        if self._ready.is_set() and not process.ended.is_set():
            return None
        return str(self.failure or process.failure or f"The Coral {self.name} is not open.")

    @property
    def sheet_s(self) -> float:
        return self._process.sheet_s

    def wait_ready(self, timeout_s: float) -> bool:
        return self._ready.wait(timeout_s) and not self._process.ended.is_set()

    def run(self, lane: int, tensor: NDArray[Any]) -> Sequence[NDArray[Any]]:
        return self._process.run(lane, tensor)

    def close(self) -> None:
        self._closed.set()
        self._process.end()
        if self._supervisor is not threading.current_thread():
            self._supervisor.join(3 * CLOSE_S)

    def _supervise(self) -> None:
        pause_s = 0.0
        while not self._closed.wait(pause_s):
            served = 0
            try:
                served = self._run_child()
            except TiledetError as error:
                self._record(error)
            except (RuntimeError, MemoryError, OSError) as error:
                # No room for a thread or a buffer, or sysfs changed as it was read. Either may pass.
                self._record(DeviceError(f"The Coral {self.name} cannot be started: {error!r}."))
            self.tried.set()
            pause_s = FIRST_RETRY_S if served else min(max(2 * pause_s, FIRST_RETRY_S), LAST_RETRY_S)
            if isinstance(self.failure, remedies.BusyError) and not self.restarts:
                pause_s = BUSY_RETRY_S

    def _run_child(self) -> int:
        """Open the device and keep it until it fails. Returns the number of sheets that it ran."""
        if self.tried.is_set():
            self._tpu = self._ports.find(self._tpu)
        self._process = process = TpuProcess(self._tpu, self._program)
        if self._closed.is_set():
            return 0
        with process:
            if self.failure and self.logs_failures:
                log.warning("The Coral %s is working again.", self.name)
            self.failure = None
            self._ready.set()
            self.tried.set()
            process.ended.wait()
            self._ready.clear()
            if process.failure:
                self.restarts += 1
                self._record(process.failure)
        return process.served

    def _record(self, failure: TiledetError) -> None:
        if self.logs_failures and str(failure) != str(self.failure) and not self._closed.is_set():
            log.warning("%s", failure)
        self.failure = failure.with_traceback(None)


def open_corals(model: Model, chosen: Sequence[Tpu], listing: Listing, take_new: bool) -> Pool:
    """A pool of the chosen devices, of which at least one works. `take_new` adds those plugged in later."""
    program = Program.of(model, listing.runtime)
    ports = Ports(chosen, [tpu for tpu in listing.tpus if tpu not in chosen])
    corals = [Coral(tpu, program, ports) for tpu in chosen]
    pool = Pool(corals)
    try:
        _await_first(corals)
    except BaseException:
        pool.close()
        raise
    for coral in corals:
        coral.logs_failures = True
        if coral.failure:
            log.warning("%s Carrying on without it.", coral.failure)

    def open_new() -> list[Coral]:
        return [Coral(tpu, program, ports, logs_failures=True) for tpu in ports.claim_new()]

    if take_new:
        pool.keep_adding(open_new, SCAN_S)
    return pool


def _await_first(corals: Sequence[Coral]) -> None:
    """Wait until all have been tried, or one has worked for a while. Each try has its own deadlines."""
    deadline = float("inf")
    while (
        untried := [coral for coral in corals if not coral.tried.is_set()]
    ) and time.monotonic() < deadline:
        untried[0].tried.wait(POLL_S)
        if not all(coral.problem for coral in corals):
            deadline = min(deadline, time.monotonic() + STRAGGLER_S)
    # One that opened and was lost again at once is worth waiting for.
    if all(coral.problem and not coral.restarts for coral in corals):
        raise corals[0].failure or DeviceError(corals[0].problem)
