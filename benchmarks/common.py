"""Where the models and labelled sets are, and how to measure a command."""

import argparse
import os
import runpy
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
DATA = SHARED / "data"
REFERENCE = SHARED / "models/detectors/yolov8n_320.tflite"


class Run(NamedTuple):
    line_times_s: list[float]  # from the start to each line of output
    line_sizes_mb: list[float]  # resident memory at each line
    peak_mb: float


def tool(name):
    """The scorer or the peers, as a dictionary of what the script defines."""
    return runpy.run_path(str(SHARED / f"tools/{name}.py"))


def run_parts(description, parts):
    """Run the parts that the command line names, or else all. Each is given the most pictures to use."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--pictures", type=int, help="of each set, for a trial. Publish figures without it")
    arguments = parser.parse_args()
    for name in set(arguments.parts) - set(parts):
        parser.error(f"there is no part {name!r}: choose from {', '.join(parts)}")
    for name in arguments.parts or parts:
        parts[name](arguments.pictures)


def thin_out(items, most):
    """At most so many, evenly spread, since neighbours in a set are alike. None keeps all."""
    return items[:: max(len(items) // most, 1)][:most] if most else items


def list_pictures(name, most=None):
    return thin_out(sorted((DATA / name).iterdir()), most)


def seconds(job):
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def run_tiledet(*arguments):
    """Run the command line with --json, on Linux."""
    command = [sys.executable, "-m", "tiledet", *map(str, arguments), "--json"]
    started, times_s, sizes_mb = time.perf_counter(), [], []
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    for _ in process.stdout:
        times_s.append(time.perf_counter() - started)
        pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
        sizes_mb.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return Run(times_s, sizes_mb, usage.ru_maxrss * 1024 / 1e6)
