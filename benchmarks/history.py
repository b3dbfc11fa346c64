"""How soon the daemon starts and answers with 100,000 recorded events, and what they cost in memory.

    python -m benchmarks.history [--events 100000]

Queries go over HTTP, while a camera runs. One that matches nothing has to read every event.
"""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.common import seconds
from tests.daemon.conftest import make_event
from tests.daemon.door import configure, draw, film
from tests.support.daemon import Daemon
from tiledet.daemon.outputs.archive import Archive

DAYS = 25


def record(folder, count):
    """Visits of four events each, at four cameras."""
    folder.mkdir()
    archive, choose = Archive(folder, 1e9, 1e9), random.Random(0).choice
    lines, start = [], time.time() - DAYS * 86400
    for number in range(count // 4):
        at, label = start + number * DAYS * 86400 / (count / 4), choose(["person", "car", "cat"])
        arrival = make_event(at, 0, camera=f"camera{choose(range(4))}", label=label).to_dict()
        enter = arrival | {"zone": choose(["gate", "path"]), "timestamp": at + 1}
        leave = {"event_type": "departure", "timestamp": at + 5}
        lines += [arrival, enter, enter | leave, arrival | leave]
    for first in range(0, len(lines), 1000):
        archive.append(lines[first : first + 1000])


def measure(count):
    week_ago = time.time() - 7 * 86400
    queries = [
        "events",
        f"events?camera=camera1&zone=gate&label=cat&before={week_ago:.0f}",
        "events?label=bear",
        "events?limit=10000",
        "objects?camera=camera2&zone=path",
        "objects?zone=nowhere",
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        record(folder / "recorded", count)
        config = configure(film(folder / "door.mp4", (1, draw())), 'record.directory = "recorded"')
        began = time.monotonic()
        with Daemon(folder, config) as daemon:
            start_s, memory_mb = (
                time.monotonic() - began,
                psutil.Process(daemon.process.pid).memory_info().rss / 1e6,
            )
            print(f"{count} events: ready after {start_s:.1f} s, with {memory_mb:.0f} MB")
            for query in queries if count else ():
                times_ms = [1000 * seconds(lambda q=query: daemon.ask(f"/api/{q}")) for _ in range(5)]
                print(
                    f"  {query:<66}median {statistics.median(times_ms):4.0f} ms, worst {max(times_ms):4.0f}"
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=100_000)
    for count in (0, parser.parse_args().events):
        measure(count)


if __name__ == "__main__":
    main()
