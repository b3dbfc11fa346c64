import multiprocessing.connection
import sys

import pytest

from tests.devices.edgetpu.conftest import write_files
from tiledet import DeviceError, SettingError
from tiledet.children import start_child
from tiledet.devices.edgetpu import driver, process
from tiledet.devices.edgetpu.listing import NoCoralError, list_tpus, parse_terms, select
from tiledet.devices.edgetpu.program import Program
from tiledet.devices.edgetpu.tpu import Tpu
from tiledet.model.catalogue import BUILTIN
from tiledet.model.loading import load_model

TPUS = [
    Tpu("pci", "/none/apex_0", "pci:0"),
    Tpu("usb", "/none/2-1", "usb:0"),
    Tpu("usb", "/none/2-2", "usb:1"),
]


@pytest.mark.parametrize(
    ("device", "names"),
    [
        ("usb", ["usb:0"]),  # any one, as in pycoral
        ("pci", ["pci:0"]),
        ("usb:1", ["usb:1"]),
        (":0", ["pci:0"]),
        (":2", ["usb:1"]),
        ("usb:1, pci", ["usb:1", "pci:0"]),
        ("usb,usb", ["usb:0", "usb:1"]),
        ("usb,usb:0", ["usb:0", "usb:1"]),
        ("usb:0,:1", ["usb:0"]),  # one device named twice
    ],
)
def test_device_strings(device, names):
    assert [tpu.name for tpu in select(parse_terms(device), TPUS)] == names


@pytest.mark.parametrize("device", ["", "gpu", "usb:", "usb:-1", "usb:0,", "usb0", "cpu,usb", "/dev/apex_0"])
def test_a_wrong_device_string_is_refused_with_the_right_ones(device):
    with pytest.raises(SettingError, match="auto, cpu, edgetpu"):
        parse_terms(device)


@pytest.mark.parametrize("device", ["usb:2", "pci:1", ":3", "pci,pci"])
def test_a_missing_device_is_refused_with_those_present(device):
    with pytest.raises(DeviceError, match="only pci:0, usb:0, usb:1"):
        select(parse_terms(device), TPUS)


def test_names_do_not_move_when_a_device_gets_its_firmware(stand_in):
    first, _, _ = stand_in.plug("2-2"), stand_in.plug("2-10"), stand_in.plug("apex_0")
    (first.path / "firmware").touch()
    listing = list_tpus()
    named = [(tpu.name, tpu.path.rpartition("/")[2]) for tpu in listing.tpus]
    assert named == [("pci:0", "apex_0"), ("usb:0", "2-2"), ("usb:1", "2-10")]
    assert "RuntimeVersion(14)" in listing.version


@pytest.mark.parametrize("fault", ["segfault-listing", "hang-listing"])
def test_the_owner_survives_a_library_that_fails_while_listing(stand_in, monkeypatch, fault):
    def start_and_wait(*arguments, **options):
        """So that the short deadline runs from the child's first words, however busy the machine."""
        child = start_child(*arguments, **options)
        multiprocessing.connection.wait([child.stdout], 60)
        return child

    monkeypatch.setattr("tiledet.devices.edgetpu.listing.start_child", start_and_wait)
    monkeypatch.setattr(driver, "LISTING_S", 0.5)
    (stand_in.folder / fault).touch()
    with pytest.raises(DeviceError, match="crashed or hung while looking"):
        list_tpus()


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (None, "No such file or directory: .*python"),
        ("for another processor", "Exec format error"),
        (
            "#!/bin/sh\necho 'No module named encodings' >&2; exit 1",
            r"status 1 \(No module named encodings\)",
        ),
        ("#!/bin/sh\nkill -ILL $$", "SIGILL"),
        ("#!/bin/sh\necho 'A program that embeds Python'", "status 0"),
        ("#!/bin/sh\nexec sleep 100", "stopped answering|took over"),
    ],
)
def test_a_child_that_cannot_start_is_not_laid_to_the_driver(tmp_path, monkeypatch, program, cause):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    if program:
        (tmp_path / "python").write_text(program)
        (tmp_path / "python").chmod(0o755)
    if "sleep" in str(program):
        monkeypatch.setattr(driver, "LISTING_S", 0.2)
        monkeypatch.setattr(process, "START_S", 0.2)
    for start in (list_tpus, process.TpuProcess(TPUS[0], Program.of(load_model(BUILTIN))).__enter__):
        with pytest.raises(DeviceError, match=f"Cannot start Python.*({cause})") as raised:
            start()
        assert "libedgetpu" not in str(raised.value) and "USB" not in str(raised.value)


def test_a_library_that_cannot_load_is_not_called_missing(stand_in):
    (stand_in.folder / driver.LIBRARY).write_text("for another machine")
    with pytest.raises(DeviceError, match=r"cannot be loaded \(.*file too short") as raised:
        list_tpus()
    assert not isinstance(raised.value, NoCoralError)


def test_why_nothing_is_listed(machine):
    with pytest.raises(NoCoralError, match="No Coral was found"):
        select((), [])
    write_files(machine / "sys/bus/usb/devices/2-1", idVendor="1a6e", idProduct="089a")
    with pytest.raises(DeviceError, match="all of /dev/bus/usb"):
        select((), [])
    write_files(machine / "sys/bus/pci/devices/0000:01:00.0", vendor="0x1ac1", device="0x089a")
    with pytest.raises(DeviceError, match=r"0000:01:00\.0 has no kernel driver.*modprobe apex"):
        select((), [])
