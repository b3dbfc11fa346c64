"""Faults that the real driver cannot be made to show, or only with two seconds' wait at each start."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.conftest import wait_until
from tests.devices.edgetpu.conftest import alive, children
from tiledet import Detector, DeviceError, ModelError
from tiledet.devices import pool
from tiledet.devices.edgetpu import coral, host, process


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(process, "INVOKE_S", 0.5)
    monkeypatch.setattr(process, "INVOKE_MARGIN", 5)


def belongings():
    """All that a detector could leave behind."""
    descriptors = {
        path.name: str(path.resolve()) for path in Path("/proc/self/fd").iterdir() if path.is_symlink()
    }
    mapped = [line for line in Path("/proc/self/maps").read_text().splitlines() if "memfd:tiledet" in line]
    threads = [thread.name for thread in threading.enumerate() if thread.name.startswith("tiledet")]
    return children(), len(descriptors), mapped, threads


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("refuse", "refused to open.*powered hub"),
        ("hang-open", "did not answer within 2 s while opening"),
    ],
)
def test_a_failure_to_open_is_named(stand_in, compiled_model, monkeypatch, capfd, fault, words):
    if fault == "hang-open":
        monkeypatch.setattr(process, "OPEN_S", 2)
    stand_in.plug().inject(fault, always=True)
    before = children()
    with pytest.raises(DeviceError, match=words):
        Detector(compiled_model, device="edgetpu")
    assert children() <= before
    assert capfd.readouterr() == ("", "")


def test_a_model_too_new_for_the_library_is_refused_unopened(stand_in, shared):
    tpu, library = stand_in.plug(), stand_in.folder / "libedgetpu.so.1"
    library.write_bytes(library.read_bytes().replace(b"RuntimeVersion(14)", b"RuntimeVersion(13)"))
    with pytest.raises(ModelError, match="runtime version 14, but this libedgetpu is version 13"):
        Detector(shared / "models/compiled/yolov8n_320_odd_scale_edgetpu.tflite")
    assert not tpu.events("attempt")


def test_one_device_recovers_from_each_fault(stand_in, compiled_model, tmp_path, bus, on_cpu, caplog):
    tpu, model = stand_in.plug(), shutil.copy(compiled_model, tmp_path)
    with Detector(model, tile="none") as detector:
        Path(model).write_text("replaced while in use")
        for fault, words in [("segfault", "SIGSEGV"), ("error", "Deadline exceeded")]:
            tpu.inject(fault)
            assert list(detector.detect(bus)) == on_cpu
            assert words in caplog.text
        tpu.inject("abort")  # while idle
        wait_until(lambda: "SIGABRT (HandleQueuedBulkIn transfer in failed" in caplog.text)
        assert list(detector.detect(bus)) == on_cpu


def test_a_device_that_vanishes_while_it_is_looked_at_is_tried_again(stand_in, compiled_model, monkeypatch):
    def vanished(tpu):
        monkeypatch.setattr(host, "obstacle", obstacle)
        raise FileNotFoundError(tpu.path)

    tpu, obstacle = stand_in.plug(), host.obstacle
    with Detector(compiled_model):
        monkeypatch.setattr(host, "obstacle", vanished)
        tpu.inject("abort")
        wait_until(lambda: len(tpu.events("open")) == 2)


def test_blind_is_never_empty(stand_in, compiled_model, bus, on_cpu, monkeypatch):
    tpu = stand_in.plug("2-1")
    with Detector(compiled_model, device="usb:0", tile="none") as detector:
        tpu.unplug()
        wait_until(lambda: "no longer found" in (detector.health[0].problem or ""))
        with monkeypatch.context() as patch, pytest.raises(DeviceError, match="plug it in again"):
            patch.setattr(pool, "PATIENCE_S", 0.2)
            detector.detect(bus)
        with detector.stream([cv2.imread(str(bus))] * 3, every_tile=True) as stream:
            assert stream.get(0.3) is None
            assert stream.status.blind
            stand_in.plug("3-4")  # another port
            results = list(stream)
            assert [result.frame for result in results] == [0, 1, 2]
            assert len(results[-1]) and not stream.status.blind
        assert list(detector.detect(bus)) == on_cpu


def test_a_lost_device_does_not_take_one_that_was_passed_over(stand_in, compiled_model):
    ours, theirs = stand_in.plug("2-1"), stand_in.plug("2-2")
    with Detector(compiled_model, device="usb:0") as detector:
        ours.unplug()
        wait_until(lambda: "no longer found" in (detector.health[0].problem or ""))
    assert not theirs.events("attempt")


def test_a_further_device_is_taken_up(stand_in, compiled_model, bus, monkeypatch):
    monkeypatch.setattr(coral, "SCAN_S", 0.3)
    stand_in.plug("2-2", invoke_ms=100)
    with Detector(compiled_model, tile=540) as detector:
        added = stand_in.plug("2-1")
        wait_until(lambda: detector.detect(bus) and len(added.events("invoke")) > 2)
        assert detector.devices == ("usb:0", "usb:1")


def test_closing_ends_a_device_that_hangs_on_its_way_out(stand_in, compiled_model, monkeypatch):
    monkeypatch.setattr(process, "CLOSE_S", 0.5)
    tpu = stand_in.plug()
    with Detector(compiled_model):
        tpu.inject("hang-close")
    wait_until(lambda: not alive(tpu.pid))
    assert not tpu.events("close")


def test_a_detector_outlives_the_thread_that_made_it(stand_in, compiled_model, bus, on_cpu):
    tpu, made = stand_in.plug(), []
    maker = threading.Thread(target=lambda: made.append(Detector(compiled_model, tile="none")))
    maker.start()
    maker.join()
    with made[0] as detector:
        assert list(detector.detect(bus)) == on_cpu
    assert len(tpu.events("open")) == 1


ROBOT = """
import sys, time
from tiledet import Detector
print("main ran", flush=True)
try:
    with Detector(sys.argv[1], device="edgetpu"):
        print("ready", flush=True)
        time.sleep(100)
except KeyboardInterrupt:
    pass
"""


def start_robot(tmp_path, model):
    script = tmp_path / "robot.py"  # with no `if __name__` guard
    script.write_text(ROBOT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    interruptible = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    return subprocess.Popen(
        [sys.executable, script, model], start_new_session=True, preexec_fn=interruptible, **pipes
    )


def test_ctrl_c_prints_nothing_and_closes_the_device_in_order(stand_in, compiled_model, tmp_path):
    tpu = stand_in.plug()
    with start_robot(tmp_path, compiled_model) as robot:
        assert [robot.stdout.readline(), robot.stdout.readline()] == ["main ran\n", "ready\n"]
        os.killpg(robot.pid, signal.SIGINT)
        assert robot.communicate(timeout=30) == ("", None)
    assert robot.returncode == 0
    assert tpu.events("close") == [(tpu.pid,)]


@pytest.mark.parametrize("fault", ["hang-open", "hang"])  # the first keeps the GIL
def test_a_hung_child_dies_with_its_killed_parent(stand_in, compiled_model, tmp_path, fault):
    tpu = stand_in.plug()
    tpu.inject(fault)
    with start_robot(tmp_path, compiled_model) as robot:
        wait_until(lambda: not tpu.pending(fault))
        robot.kill()
    wait_until(lambda: not alive(int(tpu.events("attempt")[0][0])), timeout_s=10)


def test_a_child_ends_once_nobody_hears_it():
    """This is all that macOS has to end an orphan."""
    command = [sys.executable, "-m", "tiledet.devices.edgetpu.child", "{}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert any(b"started" in line for line in child.stdout)
        child.stdout.close()
        assert child.wait(30) == 1


def test_a_hundred_faults_in_a_video(stand_in, compiled_model, small_model, bus, impatient, monkeypatch):
    monkeypatch.setattr(coral, "LAST_RETRY_S", 0.1)
    tpus = stand_in.plug("2-1"), stand_in.plug("2-2")
    picture = cv2.resize(cv2.imread(str(bus)), (270, 360))
    faults = itertools.cycle(
        ["abort", "segfault", "unplug", "error", "kill", "hang", "abort", "freeze", "segfault"]
    )
    struck = {}  # the fault of each child that was given one

    def frame(index):
        return np.roll(picture, index % 23, axis=1)

    def strike(tpu, pid):
        struck[pid] = fault = next(faults)
        if fault in ("kill", "freeze"):
            os.kill(pid, signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        elif fault == "unplug":
            tpu.unplug()
            wait_until(lambda: not alive(pid))
            tpu.replug()
        else:
            tpu.inject(fault)

    def restarts():
        return sum(device.restarts for device in detector.health)

    def video():
        for index in itertools.count():
            for tpu, device in zip(tpus, detector.health, strict=True):
                if len(struck) < 100 and (pid := tpu.pid) not in struck and not device.problem and alive(pid):
                    strike(tpu, pid)
            if len(struck) == 100 and not any(map(alive, struck)) and restarts() >= 100:
                return
            sent.append(index)
            yield frame(index)
            time.sleep(0.05)

    sent, before = [], belongings()
    with Detector(compiled_model, tile="none") as detector:
        results = list(detector.stream(video(), every_tile=True))
    assert belongings() == before
    assert len(struck) == 100
    assert [result.frame for result in results] == sent
    with Detector(small_model, device="cpu", tile="none") as detector:
        expected = list(detector.stream(map(frame, sent), every_tile=True))
    assert all(map(len, expected[2:]))
    assert [list(result) for result in results] == [list(result) for result in expected]
