"""An hour of a busy camera beside a quiet one, under a small size limit: what is written, and what is kept?

    python -m benchmarks.recording [--minutes 60] [--stops 3]

The daemon and its RTSP cameras (mediamtx) are real. The scenes are drawn and the model is tiny, so that the
hour costs little: parcels come and go on a noisy floor. After the hour, the daemon is stopped and killed in
turn while clips are open. It needs the `test` extra, mediamtx and ffmpeg. The exit status is 1 for any miss.
"""

import argparse
import io
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import av
import numpy as np
import psutil

from tests.conftest import wait_until
from tests.daemon.door import FPS, MODEL, draw
from tests.support.daemon import Daemon
from tests.support.servers import RtspCamera
from tiledet.daemon.outputs.archive import OWN_FILE
from tiledet.daemon.outputs.preroll import LEAD_S, STAY_S

LIMIT_MB = 50
SIDE, PLACES = 256, 16  # pixels, with a place for a parcel in each square of 64
WARM_UP_S = 120  # in which caches fill
MOST_WRITTEN, MOST_LOST_S, MOST_GROWTH_MB = 1.1, 5.0, 5.0
ALONE = f"""
    detector = {{ model = "{MODEL}", device = "cpu", threads = 1, tile = "64", overlap = "0" }}
    http.listen = "127.0.0.1:0"
    record = {{ directory = "recorded", max_size_mb = {LIMIT_MB}, clips = true }}
    """


def is_there_when_busy(place, time_s):
    """A crowd gathers and leaves, while two take turns so that somebody is always there."""
    return (time_s + 25 * place) % 50 < 38 if place < 2 else 20 + place <= time_s < 70 + place


def is_there_when_quiet(place, time_s):
    return place == 5 and 60 <= time_s < 70


def film(path, seconds, is_there):
    """Gives its bytes a second."""
    noise = np.random.default_rng(0).integers(0, 10, (FPS + 1, SIDE, SIDE, 1), np.uint8)
    with av.open(path, "w") as video:
        options = {"preset": "ultrafast", "g": str(2 * FPS), "b": "500k", "threads": "1"}
        stream = video.add_stream("libx264", FPS, options)
        stream.width = stream.height = SIDE
        for index in range(seconds * FPS):
            doors = [draw("across" if is_there(place, index / FPS) else None) for place in range(PLACES)]
            floor = np.vstack([np.hstack(doors[row : row + 4]) for row in range(0, PLACES, 4)])
            image = np.minimum(floor, 245) + noise[index % len(noise)]
            video.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        video.mux(stream.encode())
    with av.open(path) as video:
        return sum(packet.size for packet in video.demux(video=0)) / seconds


def list_visits(daemon, **query):
    visits, cursor = [], ""
    while cursor is not None:
        words = "&".join(f"{key}={value}" for key, value in (query | {"cursor": cursor}).items())
        page = daemon.ask(f"/api/objects?limit=500&{words}").json
        visits, cursor = visits + page["objects"], page["next"]
    return visits


def measure_length_s(daemon, visit):
    """Of its clip, or None if that does not play."""
    answer = daemon.ask(f"/api/objects/{visit['object_id']}/clip.mp4")
    with suppress(av.FFmpegError, ValueError), av.open(io.BytesIO(answer.body)) as clip:
        return max(frame.time for frame in clip.decode(video=0)) + 1 / FPS
    print(f"no clip plays for the arrival at {visit['arrived']}: {answer.status} {answer.body[:80]}")
    return None


def watch(daemon, folder, seconds):
    """The size of each file that was ever there, the most that all took, and samples of visits and memory."""
    process, sizes, peak, samples = psutil.Process(daemon.process.pid), {}, 0, []
    began = time.monotonic()
    while (elapsed_s := time.monotonic() - began) < seconds:
        total = 0
        for path in folder.glob("*/*"):
            with suppress(FileNotFoundError):
                total += (size := path.stat().st_size)
                sizes[OWN_FILE.fullmatch(path.name)["camera"], path.name.partition(".")[0], path.suffix] = (
                    size
                )
        peak = max(peak, total)
        if elapsed_s > min(WARM_UP_S, seconds / 4) and (counts := daemon.cameras()["busy"]["counts"]):
            samples.append((sum(counts.values()), process.memory_info().rss / 1e6))
        time.sleep(3)
    return sizes, peak, samples


def measure_hour(daemon, folder, seconds, rates):
    sizes, peak, samples = watch(daemon, folder, seconds)
    written_bytes = psutil.Process(daemon.process.pid).io_counters().write_bytes
    written = Counter()
    for (camera, _, _), size in sizes.items():
        written[camera] += size
    ratio = max(written_bytes, written.total()) / (sum(rates.values()) * seconds)
    print(
        f"the cameras sent {sum(rates.values()) * seconds / 1e6:.0f} MB, and the disk got {ratio:.2f} of that"
    )
    print(f"  {written.total() / 1e6:.0f} MB in files; the kernel counted {written_bytes / 1e6:.0f} MB")
    print(f"  the folder held at most {peak / 1e6:.1f} of {LIMIT_MB} MB")
    reach, lost = daemon.ask("/api/history").json["cameras"], 0
    for camera, rate in rates.items():
        arrivals = daemon.metric("tiledet_events_total", camera=camera, event_type="arrival")
        visits = list_visits(daemon, camera=camera)
        over = [visit for visit in visits if visit["departed"]]
        pictured = sum(any(folder.glob(f"*/*{visit['object_id']}.jpg")) for visit in over)
        lost += max(0, arrivals - len(visits)) + len(over) - pictured
        since = reach[camera]["video_since"]
        print(f"{camera}: its files are {written[camera] / rate / seconds:.2f} of what it sent")
        print(f"  of {arrivals:.0f} visits, {len(visits)} are listed; of {len(over)} that are over, ", end="")
        print(f"{pictured} have a picture and {sum(visit['clip'] for visit in over)} a clip")
        print(f"  its video reaches back {(time.time() - since) / 60 if since else 0:.0f} min")
    few, many = (
        [mb for count, mb in samples if count in counts] for counts in (range(4), range(PLACES - 4, 1000))
    )
    growth_mb = statistics.median(many) - statistics.median(few)
    print(f"memory: {statistics.median(few):.1f} MB with up to 3 visits open, ", end="")
    print(f"{statistics.median(many):.1f} MB with {PLACES - 4} or more")
    print("  by fifths of the run:", *(f"{np.median(part[:, 1]):.1f}" for part in np.array_split(samples, 5)))
    return ratio <= MOST_WRITTEN and not lost and growth_mb <= MOST_GROWTH_MB


def measure_stop(folder, config, how):
    """The seconds that each open clip lacks, as a daemon without cameras then serves it."""
    with Daemon(folder, config) as daemon:
        began = time.time()

        def list_open():
            time.sleep(1)
            visits = list_visits(daemon, after=max(began + 2 * LEAD_S, time.time() - STAY_S + 10))
            visits = [visit for visit in visits if visit["departed"] is None]
            return len(visits) >= PLACES // 2 and visits

        visits = wait_until(list_open, 300)
        stopped = time.time()
        getattr(daemon, how)()
    with Daemon(folder, ALONE) as daemon:
        lengths_s = [measure_length_s(daemon, visit) for visit in visits]
    return [
        max(0.0, stopped - (visit["arrived"] - LEAD_S + length_s)) if length_s else np.inf
        for visit, length_s in zip(visits, lengths_s, strict=True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--stops", type=int, default=3, help="of each kind")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder, config, rates = Path(stack.enter_context(tempfile.TemporaryDirectory())), ALONE, {}
        for name, seconds, is_there in (
            ("busy", 100, is_there_when_busy),
            ("quiet", 300, is_there_when_quiet),
        ):
            rates[name] = film(folder / f"{name}.mp4", seconds, is_there)
            camera = stack.enter_context(RtspCamera(folder / f"{name}.mp4", folder))
            config += f'cameras.{name} = {{ source = "{camera.url}", max_fps = 1 }}\n'
        with Daemon(folder, config) as daemon:
            is_well = measure_hour(daemon, folder / "recorded", 60 * arguments.minutes, rates)
            print("health:", daemon.ask("/healthz").json["status"], flush=True)
        for how, name, most_s in (("stop", "SIGTERM", 1.0), ("kill", "SIGKILL", MOST_LOST_S)):
            lost_s = [each for _ in range(arguments.stops) for each in measure_stop(folder, config, how)]
            print(f"{name}: of {len(lost_s)} open clips, the worst lacks {max(lost_s):.1f} s")
            is_well &= max(lost_s) <= most_s
        return int(not is_well)


if __name__ == "__main__":
    sys.exit(main())
