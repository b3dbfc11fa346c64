"""The queue, with devices that answer when the test says so."""

import queue
import threading

import numpy as np
import pytest

from tests.conftest import wait_until
from tiledet import DeviceError
from tiledet.devices import pool as pool_module
from tiledet.devices.base import DeviceLostError
from tiledet.devices.pool import Batch, Pool


class Gated:
    """Holds each sheet until `let` it go. It claims a long `sheet_s`, so as never to be overdue."""

    restarts = 0

    def __init__(self, sheet_s=1000.0, lanes=2, problem=None):
        self.name, self.sheet_s, self.lanes, self.problem = "gated", sheet_s, lanes, problem
        self.taken, self._gate, self._closed = [], queue.SimpleQueue(), threading.Event()

    def let(self, count=1, lose=False):
        for _ in range(count):
            self._gate.put(lose)

    def wait_ready(self, timeout_s):
        return not self.problem or self._closed.wait(0.01)

    def run(self, lane, tensor):
        self.taken.append(int(tensor))
        if self._gate.get(timeout=60):
            raise DeviceLostError
        return [tensor]

    def close(self):
        self._closed.set()
        self.let(100, lose=True)


@pytest.fixture
def start():
    pools = []
    yield lambda *devices: pools.append(Pool(devices)) or pools[-1]
    for pool in pools:
        pool.close()


def batch(count, first=0):
    return Batch(count, lambda index: np.array(first + index), lambda index, outputs: int(outputs[0]))


def outcome(pool, submitted):
    wait_until(lambda: pool.wait(submitted, 0.02))
    return submitted.outcome()


def test_the_next_sheet_waits_in_the_device_and_results_keep_their_order(start):
    pool = start(device := Gated())
    submitted = pool.submit(batch(5), "camera")
    wait_until(lambda: len(device.taken) == 2)
    device.let(5)
    assert outcome(pool, submitted) == [0, 1, 2, 3, 4]
    assert outcome(pool, pool.submit(batch(0), "camera")) == []


def test_owners_take_turns(start):
    pool = start(device := Gated(lanes=1, problem="not yet"))
    greedy = pool.submit(batch(4), "greedy")
    pool.submit(batch(2, first=10), "modest")
    device.problem = None
    device.let(6)
    outcome(pool, greedy)
    assert device.taken == [0, 10, 1, 11, 2, 3]


@pytest.mark.parametrize(
    ("slow_s", "sheets", "share"),
    [
        (1001, 2, 1),  # one each, rather than both in the faster one's lanes
        (5500, 5, 0),  # the fast one finishes all five before the slow one would finish one
        (5500, 6, 1),
        (5400, 11, 1),
        (5400, 12, 2),
    ],
)
def test_a_slow_device_takes_only_what_makes_the_frame_end_sooner(start, slow_s, sheets, share):
    fast, slow = Gated(1000), Gated(slow_s)
    pool = start(slow, fast)
    submitted = pool.submit(batch(sheets), "camera")
    wait_until(lambda: len(slow.taken) >= share and len(fast.taken) == min(2, sheets - share))
    fast.let(sheets)
    wait_until(lambda: len(fast.taken) + len(slow.taken) == sheets)
    assert len(slow.taken) == share
    slow.let(share)
    assert outcome(pool, submitted) == list(range(sheets))


def test_a_slow_device_does_not_wait_for_a_fast_one_that_is_stuck(start):
    fast, slow = Gated(0.001), Gated(0.05, problem="not yet")
    pool = start(fast, slow)
    pool.submit(batch(2), "first")
    wait_until(lambda: len(fast.taken) == 2)
    slow.problem = None
    slow.let()
    assert outcome(pool, pool.submit(batch(1, first=7), "second")) == [7]


def test_a_lost_sheet_goes_to_another_device(start):
    failing, spare = Gated(), Gated(problem="not yet")
    pool = start(failing, spare)
    submitted = pool.submit(batch(2), "camera")
    wait_until(lambda: len(failing.taken) == 2)
    assert pool.sheets_per_s == 1 / 1000
    failing.problem, spare.problem = "unplugged", None
    failing.let(2, lose=True)
    spare.let(2)
    assert outcome(pool, submitted) == [0, 1]
    assert pool.problem is None


def test_blind_devices_fail_a_batch_and_keep_none_of_it(start, monkeypatch):
    monkeypatch.setattr(pool_module, "PATIENCE_S", 0.05)
    pool = start(device := Gated(problem="Plug it in."))
    with pytest.raises(DeviceError, match=r"No device is working\. Plug it in\."):
        outcome(pool, pool.submit(batch(3), "camera"))
    monkeypatch.undo()
    device.problem = None
    device.let()
    assert outcome(pool, pool.submit(batch(1, first=9), "camera")) == [9]
    assert device.taken == [9]


def test_a_frame_that_always_brings_the_device_down_is_given_up(start, monkeypatch):
    monkeypatch.setattr(pool_module, "PATIENCE_S", 1000)
    pool = start(device := Gated(lanes=1))
    submitted = pool.submit(batch(1), "caller")
    device.let(pool_module.MAX_LOSSES, lose=True)
    wait_until(lambda: submitted.losses == pool_module.MAX_LOSSES)
    assert not submitted.done.is_set()  # a video, which does not call `wait`, would go on
    device.problem = "It aborted."
    with pytest.raises(DeviceError, match="fails at every attempt"):
        outcome(pool, submitted)


def test_an_error_in_decoding_reaches_its_own_caller_only(start):
    pool = start(device := Gated())
    device.let(10)
    broken = pool.submit(Batch(3, np.array, lambda index, outputs: 1 / 0), "one")
    with pytest.raises(ZeroDivisionError):
        outcome(pool, broken)
    assert outcome(pool, pool.submit(batch(2), "other")) == [0, 1]


def test_closing_fails_what_is_unfinished(start):
    pool = start(device := Gated())
    submitted = pool.submit(batch(2), "camera")
    wait_until(lambda: len(device.taken) == 2)
    pool.close()
    with pytest.raises(DeviceError, match="closed"):
        outcome(pool, submitted)
    with pytest.raises(DeviceError, match="closed"):
        pool.submit(batch(1), "camera")
