"""A fault every few seconds, for twenty minutes: does the daemon recover from each, and stay the same size?

    python -m benchmarks.soak [--minutes 20]

Clips are on, in a recording so small that retention is always at work.
The camera (mediamtx) and the broker (mosquitto) are real; the Coral is simulated. It needs the `test` extra,
those two servers, ffmpeg and a C compiler. The exit status is 1 if a recovery was slow or something grew.
"""

import argparse
import random
import signal
import socket
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import psutil

from tests.conftest import SHARED, wait_until
from tests.devices.edgetpu.models import compile_model
from tests.devices.edgetpu.stand_in import StandIn
from tests.support.daemon import Broker, Daemon, Subscriber
from tests.support.servers import RtspCamera, make_clip
from tiledet.daemon.cameras.pace import OVERLOAD

RECOVERY_S = 10
GIVE_UP_S = 20  # the run has failed by then, but its sizes are still worth having
ALLOWED_GROWTH = {"memory, MB": 10, "threads": 1, "descriptors": 1, "processes": 0}


class Rig:
    """The daemon and all that can fail round it. Each fault returns when it has ended."""

    def __init__(self, stack, folder):
        self.folder, self.random = folder, random.Random(0)
        plaza = SHARED / "data/plaza.mp4"
        self.clips = [
            make_clip(folder / f"{width}.mp4", plaza, 40, ["-vf", f"scale={width}:-2"])
            for width in (384, 320)
        ]
        self.camera = stack.enter_context(RtspCamera(self.clips[0], folder, password="p@ss#%"))
        self.broker = stack.enter_context(Broker(folder))
        self.subscriber = stack.enter_context(Subscriber(self.broker))
        stand_in = StandIn(folder / "driver")
        self.coral = stand_in.plug()
        model = compile_model(SHARED / "models/detectors/yolov5n_224.tflite", folder / "model_edgetpu.tflite")
        config = f"""
            detector = {{ model = "{model}", device = "edgetpu", classes = ["person", "vehicle"] }}
            http.listen = "127.0.0.1:0"
            mqtt = {{ host = "127.0.0.1", port = {self.broker.port}, node = "soak" }}
            record = {{ directory = "recorded", max_size_mb = 8, clips = true }}
            [cameras.rtsp]
            source = "{self.camera.url}"
            max_fps = 2
            budget = 1
            zones.path.points = [[0.3, 0.3], [0.9, 0.3], [0.9, 0.7], [0.3, 0.7]]
            [cameras.file]
            source = "{self.clips[1]}"
            max_fps = 1
            budget = 1
            """
        self.daemon = stack.enter_context(Daemon(folder, config, stand_in.env))

    def faults(self):
        return {
            "camera killed": lambda: self._outage(self.camera.kill, self.camera.start),
            "camera frozen": lambda: self._outage(self.camera.freeze, self.camera.thaw),
            "camera resized": lambda: self.camera.restart(self.clips[self.camera.clip == self.clips[0]]),
            "broker killed": lambda: self._outage(self.broker.kill, self.broker.start),
            "broker frozen": lambda: self._outage(self.broker.freeze, self.broker.thaw),
            "Coral aborted": lambda: self.coral.inject("abort"),
            "Coral hung": lambda: self.coral.inject("hang"),
            "Coral frozen": lambda: psutil.Process(self.coral.pid).send_signal(signal.SIGSTOP),
            "Coral unplugged": lambda: self._outage(self.coral.unplug, self.coral.replug),
            "viewers stalled": self._stall_viewers,
        }

    def _outage(self, begin, end):
        begin()
        time.sleep(self.random.uniform(0.5, 7))
        end()

    def _stall_viewers(self):
        with ExitStack() as viewers:
            for path in ("/api/stream", "/api/cameras/rtsp/live.mjpg") * 3:
                viewer = viewers.enter_context(
                    closing(socket.create_connection(("127.0.0.1", self.daemon.port)))
                )
                viewer.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            time.sleep(2)

    def is_well_since(self, moment):
        """Every camera has searched a frame captured since then, and the broker has had all state since."""
        latest = (self.daemon.ask(f"/api/cameras/{name}/latest").json for name in ("rtsp", "file"))
        if not all(result.get("timestamp", 0) > moment for result in latest):
            return False
        state = {m.topic: m.payload for m in list(self.subscriber.heard) if m.at > moment and not m.retained}
        topics = [f"tiledet/soak/{part}availability" for part in ("", "rtsp/", "file/")]
        if any(state.get(topic) != b"online" for topic in topics):
            self.subscriber.publish("homeassistant/status", "online")
            return False
        # The frames that a fault has cost are rightly told of for a while after it.
        return all(OVERLOAD in problem for problem in self.daemon.ask("/healthz").json["problems"])

    def recovery_s(self, name, fault):
        opens = len(self.coral.events("open"))
        fault()
        ended, since = time.time(), time.time()
        if name in ("Coral aborted", "Coral hung", "Coral frozen"):  # a frame may slip in before these strike
            wait_until(lambda: len(self.coral.events("open")) > opens, 300)
            since = time.time()
        self.subscriber.heard.clear()
        while not self.is_well_since(since):
            if time.time() - ended > GIVE_UP_S:
                print("Still unwell:", *self.daemon.ask("/healthz").json["problems"], file=sys.stderr)
                break
            time.sleep(0.2)
        return time.time() - ended

    def size(self):
        daemon = psutil.Process(self.daemon.process.pid)
        family = [daemon, *daemon.children(recursive=True)]
        sizes = [(each.memory_info().rss / 1e6, each.num_threads(), each.num_fds(), 1) for each in family]
        return np.sum(sizes, axis=0)


def report(recoveries, sizes):
    """Whether all was well. Sizes are compared from the second fifth on, when caches have filled."""
    print(f"\n{'fault':<18}{'times':>6}{'median':>9}{'worst':>9}")
    for name, seconds in recoveries.items():
        print(f"{name:<18}{len(seconds):>6}{np.median(seconds):>7.1f} s{max(seconds):>7.1f} s")
    fifths = np.array([np.median(part, axis=0) for part in np.array_split(np.array(sizes), 5)]).T
    print("\nmedian of each fifth of the run, child processes included")
    for name, medians in zip(ALLOWED_GROWTH, fifths, strict=True):
        print(f"{name:<18}" + "".join(f"{median:>7.0f}" for median in medians))
    flat = all(fifths[:, -1] - fifths[:, 1] <= list(ALLOWED_GROWTH.values()))
    return flat and max(map(max, recoveries.values())) <= RECOVERY_S


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=20)
    minutes = parser.parse_args().minutes
    with ExitStack() as stack:
        rig = Rig(stack, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        rig.recovery_s("start", lambda: None)
        faults, recoveries, sizes = rig.faults(), defaultdict(list), []
        end = time.monotonic() + 60 * minutes
        while time.monotonic() < end:
            for name in rig.random.sample(list(faults), len(faults)):
                recoveries[name].append(rig.recovery_s(name, faults[name]))
                sizes.append(rig.size())
                print(f"{name:<18}{recoveries[name][-1]:5.1f} s {sizes[-1].round()}", file=sys.stderr)
        well = report(dict(sorted(recoveries.items())), sizes)
        events, status = rig.daemon.metric("tiledet_events_total"), rig.daemon.stop()
        recorded = list(rig.folder.glob("recorded/*/*"))
        segments, used_mb = (
            sum(p.suffix == ".mkv" for p in recorded),
            sum(p.stat().st_size for p in recorded) / 1e6,
        )
        print(f"\n{events:.0f} events; {segments} segments of video kept, in {used_mb:.1f} MB")
        return int(not (well and segments) or "Traceback" in rig.daemon.log or status != 0)


if __name__ == "__main__":
    sys.exit(main())
