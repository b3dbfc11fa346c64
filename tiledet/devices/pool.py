"""One queue of sheets, drawn on by every device."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray

from tiledet.devices.base import Device, DeviceLostError
from tiledet.errors import DeviceError
from tiledet.frames import JOIN_S, POLL_S

T = TypeVar("T")

PATIENCE_S = 10.0  # enough for a USB Coral to be killed, reopened and warmed up
MAX_LOSSES = 8  # in a row. A loose cable loses a frame a few times; more, and the frame is the cause


@dataclass(eq=False)
class Batch(Generic[T]):
    """The sheets of one frame. A worker prepares, invokes and decodes each, so the stages overlap."""

    count: int
    prepare: Callable[[int], NDArray[Any]]
    decode: Callable[[int, Sequence[NDArray[Any]]], T]
    results: dict[int, T] = field(default_factory=dict)
    error: BaseException | None = None
    losses: int = 0
    done: threading.Event = field(default_factory=threading.Event)

    def outcome(self) -> list[T]:
        """Each sheet's result, in order, once `done` is set."""
        if self.error:
            raise self.error
        return [self.results[index] for index in range(self.count)]


@dataclass
class _Load:
    """The sheets that a device holds, and when it began on the first of them."""

    held: int = 0
    since: float = 0.0

    def forecast(self, sheet_s: float, now: float) -> tuple[float, float]:
        """How long until it is free, and its time for a sheet. One that is overdue counts as that slow."""
        spent_s = now - self.since if self.held else 0.0
        sheet_s = max(sheet_s, spent_s, 1e-6)
        return self.held * sheet_s - spent_s, sheet_s


_Job = tuple[Batch[Any], int]


class Pool:
    """Serves its owners (cameras, callers) in turn, a sheet at a time.

    An owner waits for its oldest batch before it submits beyond its window, which bounds the queue.
    """

    def __init__(self, devices: Sequence[Device] = ()) -> None:
        self.devices: list[Device] = []
        self._queues: dict[Hashable, deque[_Job]] = {}  # the next to be served comes first
        self._loads: dict[Device, _Load] = {}
        self._changed = threading.Condition()
        self._threads: list[threading.Thread] = []
        self._worked_at = time.monotonic()
        self._closed = threading.Event()
        for device in devices:
            self.add(device)

    def add(self, device: Device) -> None:
        """Put a device to work, also one that turns up later."""
        with self._changed:
            if not self._closed.is_set():
                self.devices.append(device)
                self._loads[device] = _Load()
                for lane in range(device.lanes):
                    self._start(f"{device.name}-{lane}", self._work, device, lane)
                return
        device.close()

    def keep_adding(self, find: Callable[[], Iterable[Device]], every_s: float) -> None:
        """Look for new devices until the pool is closed."""

        def scan() -> None:
            while not self._closed.wait(every_s):
                with suppress(DeviceError):  # it may work next time, and devices report their own problems
                    for device in find():
                        self.add(device)

        self._start("scan", scan)

    @property
    def problem(self) -> str | None:
        """Why nothing can run now, or None while any device can."""
        problems = [device.problem for device in self.devices]
        return " ".join(dict.fromkeys(filter(None, problems))) if all(problems) else None

    @property
    def sheets_per_s(self) -> float:
        """The measured speed of the working devices together; 0 until one has been timed."""
        times_s = [device.sheet_s for device in self.devices if not device.problem]
        return sum(1 / sheet_s for sheet_s in times_s if sheet_s)

    def submit(self, batch: Batch[T], owner: Hashable) -> Batch[T]:
        with self._changed:
            if self._closed.is_set():
                raise DeviceError("This detector is closed: make a new one.")
            if batch.count:
                jobs = ((batch, index) for index in range(batch.count))
                self._queues.setdefault(owner, deque()).extend(jobs)
                self._changed.notify_all()
            else:
                batch.done.set()
        return batch

    def wait(self, batch: Batch[T], timeout_s: float) -> bool:
        """Whether the batch is done. It fails if the devices have been blind, or losing it, for too long.

        To wait for a device for as long as it takes, wait on `batch.done` instead.
        """
        if not batch.done.wait(timeout_s):
            problem = self.problem
            if problem and time.monotonic() - self._worked_at > PATIENCE_S:
                self._fail(batch, DeviceError(f"No device is working. {problem}"))
            elif problem and batch.losses >= MAX_LOSSES * len(self.devices):
                self._fail(batch, DeviceError(f"The device fails at every attempt. {problem}"))
        return batch.done.is_set()

    def run(self, batch: Batch[T]) -> list[T]:
        """Submit it and wait for it, for a caller that has no stream."""
        self.submit(batch, batch)
        try:
            while not self.wait(batch, POLL_S):
                pass
        finally:
            self.withdraw(batch)
        return batch.outcome()

    def withdraw(self, owner: Hashable) -> None:
        """Forget the sheets that `owner` still has waiting."""
        with self._changed:
            for batch, _ in self._queues.pop(owner, ()):
                self._fail(batch, DeviceError("The detector was closed before it had finished this frame."))

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            for owner in list(self._queues):
                self.withdraw(owner)
            self._changed.notify_all()
        for device in self.devices:
            device.close()
        deadline = time.monotonic() + JOIN_S
        for thread in self._threads:
            if thread is not threading.current_thread():  # a finaliser may run on any
                thread.join(max(deadline - time.monotonic(), 0))

    def _start(self, name: str, target: Callable[..., None], *arguments: object) -> None:
        self._threads.append(
            threading.Thread(target=target, args=arguments, name=f"tiledet-{name}", daemon=True)
        )
        self._threads[-1].start()

    def _work(self, device: Device, lane: int) -> None:
        while not self._closed.is_set():
            if device.wait_ready(POLL_S):
                self._serve(device, lane)
                self._worked_at = time.monotonic()

    def _serve(self, device: Device, lane: int) -> None:
        load = self._loads[device]
        with self._changed:
            if not self._should_take(device):
                self._changed.wait(POLL_S)
                return
            owner, (batch, index) = self._take()
            load.held += 1
            if load.held == 1:
                load.since = time.monotonic()
        try:
            try:
                outputs = device.run(lane, batch.prepare(index))
            finally:
                with self._changed:
                    load.held, load.since = load.held - 1, time.monotonic()
            batch.results[index] = batch.decode(index, outputs)
        except DeviceLostError:
            self._put_back(owner, (batch, index))
        except Exception as error:
            self._fail(batch, error)
        else:
            batch.losses = 0
            if len(batch.results) == batch.count:
                batch.done.set()

    def _should_take(self, device: Device) -> bool:
        """Not if the other devices would finish the whole queue before this one had finished one sheet."""
        waiting = sum(map(len, self._queues.values()))
        if not waiting:
            return False
        now = time.monotonic()
        mine_s = sum(self._loads[device].forecast(device.sheet_s, now))
        for other, load in self._loads.items():
            if other is not device and other.sheet_s and not other.problem:
                free_s, sheet_s = load.forecast(other.sheet_s, now)
                # A tie, give or take rounding, is taken: else two equal devices would each leave it.
                waiting -= max(math.floor((mine_s - free_s) / sheet_s - 1e-6), 0)
        return waiting > 0

    def _take(self) -> tuple[Hashable, _Job]:
        owner = next(iter(self._queues))
        queue = self._queues.pop(owner)
        job = queue.popleft()
        if queue:
            self._queues[owner] = queue
        if self._queues and len(self.devices) > 1:
            self._changed.notify_all()  # a lane that held back may now be the best
        return owner, job

    def _put_back(self, owner: Hashable, job: _Job) -> None:
        batch = job[0]
        with self._changed:
            batch.losses += 1
            if not batch.done.is_set():
                self._queues.setdefault(owner, deque()).appendleft(job)
            if self._closed.is_set():
                self.withdraw(owner)
            self._changed.notify_all()

    def _fail(self, batch: Batch[Any], error: BaseException) -> None:
        """Its sheets leave the queue too, or frames would pile up there while the devices are blind."""
        with self._changed:
            if batch.done.is_set():
                return
            batch.error = error
            rest = {
                owner: deque(job for job in jobs if job[0] is not batch)
                for owner, jobs in self._queues.items()
            }
            self._queues = {owner: jobs for owner, jobs in rest.items() if jobs}
            batch.done.set()
