"""Four 1080p cameras at 5 fps through the whole daemon: drops, latency and memory.

    python -m benchmarks.daemon [--rtsp] [--seconds 40]

Each camera plays ../shared/data/wide.mp4 and has a zone; events go to mosquitto and the disk. Latency runs
from a frame's capture until a subscriber has its event. It needs the `test` extra and mosquitto.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from tests.conftest import SHARED, wait_until
from tests.support.daemon import Broker, Daemon, Subscriber
from tests.support.servers import RtspCamera

VIDEO = SHARED / "data/wide.mp4"
MODEL = SHARED / "models/detectors/yolov8n_320.tflite"


def configuration(arguments, source, broker):
    cameras = "".join(
        f"""
        [cameras.camera{number}]
        source = "{source}"
        max_fps = {arguments.fps}
        zones.crossing.points = [[0.7, 0.65], [0.9, 0.65], [0.9, 0.85], [0.7, 0.85]]
        """
        for number in range(arguments.cameras)
    )
    return f"""
        detector = {{ model = "{arguments.model}", device = "cpu" }}
        http.listen = "127.0.0.1:0"
        mqtt = {{ host = "127.0.0.1", port = {broker.port} }}
        record.directory = "recorded"
        {cameras}
        """


def family(daemon):
    process = psutil.Process(daemon.process.pid)
    return [process, *process.children(recursive=True)]


def totals(daemon):
    sums = Counter()
    for sample in daemon.samples():
        if sample.labels.get("le", "0.3") == "0.3":
            sums[sample.name.removeprefix("tiledet_")] += sample.value
    latency = [sums[f"latency_seconds_{name}"] for name in ("count", "sum", "bucket")]
    cpu_s = sum(sum(process.cpu_times()[:2]) for process in family(daemon))
    return np.array([*latency, sums["dropped_frames_total"], sums["inferences_total"], cpu_s])


def measure(daemon, subscriber, seconds):
    began, before, peak_mb = time.time(), totals(daemon), 0
    while time.time() < began + seconds:
        peak_mb = max(peak_mb, sum(process.memory_info().rss for process in family(daemon)) / 1e6)
        time.sleep(1)
    frames, latency_s, prompt, dropped, inferences, cpu_s = totals(daemon) - before
    seconds = time.time() - began
    events = [
        message for message in subscriber.heard if message.topic.endswith("/events") and message.at > began
    ]
    latencies_ms = [1000 * (message.at - json.loads(message.payload)["timestamp"]) for message in events]
    median, high = np.percentile(latencies_ms or [np.nan], [50, 95])
    print(f"frames      {frames / seconds:.1f} a second, with {inferences / frames:.2f} inferences each")
    print(f"dropped     {dropped / (frames + dropped):.1%}")
    print(f"to event    median {median:.0f} ms, 95th percentile {high:.0f} ms, of {len(events)} events")
    print(f"any frame   mean {1000 * latency_s / frames:.0f} ms, {prompt / frames:.1%} within 300 ms")
    print(f"memory      {peak_mb:.0f} MB at most, resident, child processes included")
    print(f"processor   {cpu_s / seconds:.2f} cores, {1000 * cpu_s / frames:.0f} ms a frame")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--start-up", type=float, default=10, help="seconds left out after the first frames")
    parser.add_argument("--cameras", type=int, default=4)
    parser.add_argument("--fps", type=float, default=5)
    parser.add_argument("--model", type=lambda text: Path(text).resolve(), default=MODEL)
    parser.add_argument("--rtsp", action="store_true", help="through mediamtx, on the same cores")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Broker(folder))
        subscriber = stack.enter_context(Subscriber(broker))
        source = stack.enter_context(RtspCamera(VIDEO, folder)).url if arguments.rtsp else VIDEO
        daemon = stack.enter_context(Daemon(folder, configuration(arguments, source, broker)))
        wait_until(lambda: daemon.ask("/healthz").status == 200)
        time.sleep(arguments.start_up)
        measure(daemon, subscriber, arguments.seconds)
        began = time.monotonic()
        status = daemon.stop()
        print(f"SIGTERM     status {status} after {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    main()
