"""The timings of docs/benchmarks.md, one after another, on an idle machine.

python -m benchmarks.speed [--clips FOLDER] [ROW ...]
"""

import argparse
import subprocess
import sys
import tempfile
import time

COMMANDS = {
    "video": "video speed host",
    "recordings": "dvr time --clips {clips}",
    "sixteen": "resting many --cameras 16 --height 1080 --clips {clips}",
    "4k": "resting cost --looped --scene house --clips {clips}",
    "latency": "resting latency --clips {clips}",
    "stills": "stills headline --pictures 9",
    "engines": "engines speed",
    "merging": "stills peers merging --pictures 3",
    "footprint": "footprint --orthophoto",
    "history": "history",
    "coral": "coral",
    "cluster": "batch cluster --pictures 30",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(COMMANDS)}. By default, all")
    parser.add_argument("--clips", help="a folder in which to keep the encoded clips")
    arguments, failures = parser.parse_args(), 0
    for row in set(arguments.rows) - set(COMMANDS):
        parser.error(f"there is no row {row!r}: choose from {', '.join(COMMANDS)}")
    with tempfile.TemporaryDirectory() as folder:
        for row in arguments.rows or COMMANDS:
            name, *words = (word.format(clips=arguments.clips or folder) for word in COMMANDS[row].split())
            print(f"\n== {row}: {COMMANDS[row]}", flush=True)
            started_s = time.monotonic()
            failures += bool(subprocess.call([sys.executable, "-um", f"benchmarks.{name}", *words]))
            print(f"({time.monotonic() - started_s:.0f} s)", flush=True)
    sys.exit(failures > 0)
