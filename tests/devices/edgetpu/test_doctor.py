import itertools
import os
import re
import sys
from contextlib import contextmanager

import cv2
import pytest

from tests.conftest import tiledet
from tests.devices.edgetpu.conftest import write_files
from tiledet.cli import checkup
from tiledet.devices.edgetpu import host, remedies
from tiledet.devices.edgetpu.tpu import Tpu


def report(model=None):
    return "\n".join(f"{found.level} {found.topic} {found.text}" for found in checkup.examine(model))


@contextmanager
def unprivileged():
    """`os.access` goes by the real user, and root may open anything."""
    is_root = os.getuid() == 0
    if is_root:
        os.setreuid(65534, 0)
    try:
        yield
    finally:
        if is_root:
            os.setreuid(0, 0)


def test_a_working_coral(stand_in, compiled_model):
    tpu = stand_in.plug()
    done = tiledet("doctor", "-m", compiled_model)
    assert (done.returncode, done.stderr) == (0, "")
    lines = done.stdout.splitlines()
    assert all(line.startswith("ok") for line in lines)
    for words in ("Python", "NumPy", "RuntimeVersion(14)", str(tpu.path), "small_edgetpu.tflite runs in"):
        assert words in done.stdout
    assert len(tpu.events("invoke")) == 2 + checkup.INVOKES


def test_no_device_fails(stand_in):
    done = tiledet("doctor")
    assert done.returncode == 1
    assert "FAIL  Devices      No Coral was found" in done.stdout


def test_a_library_of_2020_fails_even_with_no_compiled_model_to_try(stand_in):
    stand_in.plug()
    library = stand_in.folder / "libedgetpu.so.1"
    library.write_bytes(library.read_bytes().replace(b"RuntimeVersion(14)", b"RuntimeVersion(13)"))
    assert "FAIL libedgetpu This is a libedgetpu of 2020 or earlier" in report()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Cannot use /srv/Jo Bloggs/site 4/gate.tflite, because", "Cannot use .../MODEL.tflite, because"),
        ("Cannot download https://jo:secret@nas.lan/x.tflite (refused)", "Cannot download ADDRESS (refused)"),
        ("by another process (pid 7, jos-robot): stop that", "by another process: stop that"),
        ("3.11.7 at /home/jo/env/bin/python, NumPy", "3.11.7 at .../python, NumPy"),
        (remedies.NOT_PASSED_THROUGH, remedies.NOT_PASSED_THROUGH),
        (remedies.NO_LIBRARY, remedies.NO_LIBRARY),
    ],
)
def test_a_report_hides_what_is_private_and_keeps_the_remedies(text, shown):
    assert checkup.hide_private(text, "/srv/Jo Bloggs/site 4/gate.tflite") == shown


def test_no_library_is_a_fault_only_beside_a_coral(stand_in, machine):
    (stand_in.folder / "libedgetpu.so.1").unlink()
    assert "note libedgetpu The Coral's library, libedgetpu, is not installed" in report()
    write_files(machine / "sys/bus/pci/devices/0000:01:00.0", vendor="0x1ac1", device="0x089a")
    text = report()
    assert "FAIL libedgetpu A Coral is plugged in, but its library" in text
    assert "FAIL Devices The PCIe Coral at 0000:01:00.0 has no kernel driver" in text


def test_each_device_gets_its_own_verdict(stand_in, machine):
    _, refusing, held, hot = map(stand_in.plug, ("1-1", "2-1", "2-2", "apex_0"))
    write_files(machine / "sys/bus/usb/devices/1-1", speed=480)
    refusing.inject("refuse")
    write_files(port := machine / "sys/bus/usb/devices/2-2", busnum=2, devnum=7)
    write_files(port / "2-2:1.0")
    (port / "2-2:1.0/driver").symlink_to(machine / "sys/bus/usb/drivers/usbfs")
    write_files(machine / "sys/bus/usb/drivers/usbfs")
    write_files(machine / "sys/class/apex/apex_0", temp=91300, trip_point0_temp=85000, device_owner=1)
    write_files(machine / "dev/bus/usb/002", **{"007": ""})
    with (machine / "dev/bus/usb/002/007").open():
        text = report()
    assert "warn Model Cannot download" in text
    assert "warn usb:0 It opens and an inference ran, but on the CPU" in text
    assert "warn usb:0 A USB 2 link" in text
    assert "FAIL usb:1 The Coral usb:1 refused to open" in text
    assert f"FAIL usb:2 The Coral usb:2 is in use by another process (pid {os.getpid()}, " in text
    assert "FAIL pci:0 The Coral pci:0 is in use by another process (pid 1, " in text
    assert "warn pci:0 It is hot, at 91 C, and slows down from 85 C" in text
    assert not held.events("attempt") and not hot.events("attempt")


@pytest.mark.parametrize(("kind", "group"), [("usb", "plugdev"), ("pci", "apex")])
def test_no_permission_is_known_without_opening(machine, kind, group):
    write_files(machine / "sys/bus/usb/devices/2-1", busnum=2, devnum=7)
    write_files(machine / "dev/bus/usb/002", **{"007": ""})
    node = machine / "dev/bus/usb/002/007"
    tpu = Tpu(kind, "/sys/bus/usb/devices/2-1" if kind == "usb" else str(node), f"{kind}:0")
    assert host.obstacle(tpu) is None
    node.chmod(0o444)
    with unprivileged():
        assert f"usermod -aG {group}" in host.obstacle(tpu)


def test_a_container_without_the_node(machine):
    write_files(machine / "sys/bus/usb/devices/2-1", busnum=2, devnum=7)
    assert "all of /dev/bus/usb" in host.obstacle(Tpu("usb", "/sys/bus/usb/devices/2-1", "usb:0"))


@pytest.mark.parametrize(
    ("own", "gui", "warns"),
    [
        ("opencv-python", "NONE", True),
        ("opencv-contrib-python", "NONE", True),
        ("opencv-python", "QT5", False),  # put back afterwards
        ("opencv-contrib-python-headless", "NONE", False),
    ],
)
def test_an_opencv_that_has_lost_its_windows(machine, monkeypatch, own, gui, warns):
    for name in (own, "opencv-python-headless"):
        folder = machine / f"site/{name.replace('-', '_')}-4.9.0.80.dist-info"
        write_files(folder, METADATA=f"Name: {name}\nVersion: 4.9.0.80")
    monkeypatch.setattr(sys, "path", [str(machine / "site")])
    build, count = re.subn(r"(GUI: +)\S+", rf"\g<1>{gui}", cv2.getBuildInformation())
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: build)
    findings = itertools.takewhile(lambda found: found.topic != "CPU", checkup.examine())
    warnings = [found.text for found in findings if found.level == "warn"]
    assert count == 1
    assert [f"--force-reinstall --no-deps {own}==4.9.0.80" in text for text in warnings] == [True] * warns
