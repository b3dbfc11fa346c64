"""Every timing of docs/benchmarks.md, one after another. It takes 20 minutes on two idle cores.

python -m benchmarks.speed [--clips FOLDER] [WORD ...]

With words, only the commands that hold one of them are run.
"""

import argparse
import subprocess
import sys
import tempfile
import time

COMMANDS = (
    "video speed host",
    "dvr time --clips {clips}",
    "resting cost --looped --scene house --clips {clips}",
    "resting many --cameras 16 --height 1080 --clips {clips}",
    "resting many --cameras 16 --height 1080 --scene house --clips {clips}",
    "resting many --cameras 16 --height 1080 --device cpu --clips {clips}",
    "engines speed",
    "stills headline --pictures 9",
    "resting cost --clips {clips}",
    "resting many --clips {clips}",
    "resting latency --clips {clips}",
    "stills peers merging --pictures 3",
    "footprint --orthophoto",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--clips", help="a folder in which to keep the encoded clips")
    arguments, failures = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as folder:
        for command in COMMANDS:
            if any(word in command for word in arguments.words or [""]):
                name, *words = (word.format(clips=arguments.clips or folder) for word in command.split())
                print(f"\n== {command}", flush=True)
                started_s = time.monotonic()
                failures += bool(subprocess.call([sys.executable, "-um", f"benchmarks.{name}", *words]))
                print(f"({time.monotonic() - started_s:.0f} s)", flush=True)
    sys.exit(failures > 0)
