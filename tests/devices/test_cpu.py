"""The CPU's interpreters as guests in someone's process, and in someone's container."""

import os
import subprocess
import sys

import pytest

from tiledet.cores import usable_cores


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),  # docker --cpus 1.5
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a.slice/b.service", {"a.slice/cpu.max": "300000 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "800000 100000", "a/b/cpu.max": "20000 100000"}, 1),
        (  # version 1, where a container's own group is mounted as the root
            "5:memory:/docker/1\n3:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_cpu_quota_limits_the_interpreters(tmp_path, monkeypatch, groups, files, cores):
    for name, text in {"own": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr("tiledet.cores.CGROUPS", tmp_path)
    monkeypatch.setattr("tiledet.cores.OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    assert usable_cores() == cores


GUEST = """
import ctypes, os, subprocess, tempfile
from tiledet import Detector
from tiledet.devices.interpreter import interpreter_module

native = interpreter_module().Interpreter
allocate = native.allocate_tensors

def allocate_beside_a_child(self):
    subprocess.run("echo from a child >&2", shell=True)
    allocate(self)

native.allocate_tensors = allocate_beside_a_child
tempfile.tempdir = "/nowhere"
Detector(device="cpu", threads=1).close()
libc = ctypes.CDLL(None)
libc.fputs(b"from C", ctypes.c_void_p.in_dll(libc, "stderr"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_loading_a_model_prints_nothing_and_leaves_standard_error_to_its_owner():
    done = subprocess.run([sys.executable, "-c", GUEST], capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "from a child\nfrom C")
