import os
from pathlib import Path

import pytest

from tests.devices.edgetpu.fixtures import compiled_model, small_model, stand_in  # noqa: F401
from tiledet import Detector
from tiledet.devices.edgetpu import host


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """An empty sysfs and /dev for this process, an empty cache, and a mirror that nobody serves."""
    monkeypatch.setattr(host, "SYS", tmp_path / "sys")
    monkeypatch.setattr(host, "DEV", tmp_path / "dev")
    monkeypatch.setenv("TILEDET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TILEDET_MIRROR", "http://127.0.0.1:9")
    return tmp_path


@pytest.fixture(scope="session")
def on_cpu(small_model, bus):  # noqa: F811
    """What the small model finds on the CPU, in one pass."""
    with Detector(small_model, device="cpu", tile="none", threads=1) as detector:
        result = detector.detect(bus)
    # The bus scores about 0.3, on either side of the threshold according to the CPU's kernels.
    assert [found.label for found in result][:3] == ["person"] * 3
    return list(result)


def write_files(folder, **texts):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(f"{text}\n")


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def children():
    """This process's, zombies included."""
    found = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(stat.read_text().rpartition(") ")[2].split()[1]) == os.getpid():
                found.add(int(stat.parent.name))
        except OSError:
            continue
    return found
