"""What `idle_decode` saves on quiet cameras, and what it costs in visits and delay.

    python -m benchmarks.resting cost       # one quiet 4K camera: "all" beside "keyframes"
    python -m benchmarks.resting many       # eight of them; or --cameras 16 --height 1080
    python -m benchmarks.resting visits     # ../shared/data/scenes: "all" beside "keyframes"
    python -m benchmarks.resting brief      # a small walker who passes between two key frames
    python -m benchmarks.resting latency    # from an active RTSP camera's frame to its result

A quiet camera is docs/sample.jpg with sensor noise and a ticking clock, as H.264 at 15 frames a second with a
key frame every 2 s. It goes through mediamtx to a daemon. The start is told apart.
 `visits` and `brief` take no timing, so they may share the machine.
It needs the `test` extra.
"""

import argparse
import itertools
import json
import math
import tempfile
import threading
import time
import zlib
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import av
import cv2
import numpy as np
import psutil

from benchmarks.common import DATA, ROOT, tool
from tests.conftest import wait_until
from tests.support.daemon import Daemon
from tests.support.servers import RtspCamera, ffmpeg
from tests.support.watching import BlindWatcher
from tiledet import Detector
from tiledet.frames import Source
from tiledet.life.keeper import Life
from tiledet.settings import SourceOptions
from tiledet.sources.decoding.decoder import Decoder
from tiledet.sources.decoding.live_decoder import LiveDecoder
from tiledet.sources.ffmpeg import read_encoding
from tiledet.sources.opening import open_source
from tiledet.sources.packets import Encoding, Packet

SCENES_FPS = 5
QUIET_CLIP_S = 4
WALK = range(153, 177)  # the frames of the brief visit
SECOND_LOOKS_S = 8  # after the first scan, in which a camera costs more than it will later


def encode_as_camera(path, reading, fps, filters, rate):
    if not path.exists():
        keys = ["-g", 2 * fps, "-sc_threshold", 0, "-bf", 0, "-refs", 1, "-pix_fmt", "yuv420p"]
        ffmpeg(*reading, "-vf", filters, "-c:v", "libx264", "-preset", "veryfast", *keys, *rate, path)
    return path


def make_quiet_clip(folder, height, scene="sample"):
    """The sample picture with its objects and a clock, or an empty house."""
    picture = ROOT / "docs/sample.jpg" if scene == "sample" else min((DATA / "empty").glob("house*"))
    reading = ["-framerate", 15, "-i", picture, "-frames:v", 15 * QUIET_CLIP_S]
    clock = ",drawtext=text='%{eif\\:t\\:d\\:2}':x=40:y=40:fontsize=h/30:fontcolor=white" * (
        scene == "sample"
    )
    filters = (
        f"scale={height * 16 // 9}:{height},setsar=1,format=yuv420p,loop=-1:1,noise=alls=4:allf=t{clock}"
    )
    rate = f"{height // 270}M"  # 8 Mbit/s for 4K and 4 for 1080p, as cameras are sold
    limits = ["-b:v", rate, "-maxrate", rate, "-bufsize", rate]
    return encode_as_camera(folder / f"{scene}-{height}.mp4", reading, 15, filters, limits)


@contextmanager
def serve(url, modes, device):
    """A daemon with a camera for each of the modes."""
    cameras = "".join(
        f'cameras.c{n} = {{ source = "{url}", idle_decode = "{mode}" }}\n' for n, mode in enumerate(modes)
    )
    config = f'detector.device = "{device}"\nhttp.listen = "127.0.0.1:0"\n{cameras}'
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder), config) as daemon:
        yield daemon


def list_processes(daemon):
    process = psutil.Process(daemon.process.pid)
    return [process, *process.children(recursive=True)]


def watch(daemon, seconds, until_resting=False):
    """Figures for the daemon and its children."""

    def read_totals():
        counts = [
            daemon.metric(f"tiledet_{name}_total") for name in ("frames", "dropped_frames", "inferences")
        ]
        return np.array(
            [time.monotonic(), sum(sum(p.cpu_times()[:2]) for p in list_processes(daemon)), *counts]
        )

    before, sizes_mb, resting = read_totals(), [], []
    while time.monotonic() < before[0] + seconds:
        time.sleep(1)
        sizes_mb.append(sum(process.memory_info().rss for process in list_processes(daemon)) / 1e6)
        resting.append([camera["resting"] for camera in daemon.cameras().values()])
        if until_resting and all(resting[-1]):
            break
    seconds, cpu_s, frames, dropped, inferences = read_totals() - before
    available = sum(camera["available"] for camera in daemon.cameras().values())
    print(
        f"for {seconds:.0f} s, {cpu_s / seconds:.3f} cores, {max(sizes_mb):.0f} MB at most, "
        f"{np.mean(resting):.0%} resting, {available} available, {frames / seconds:.1f} frames and "
        f"{inferences / seconds:.1f} inferences a second, {dropped:.0f} frames dropped",
        flush=True,
    )
    return cpu_s / seconds


def compare_cost(arguments, url):
    cores = {}
    for mode in ("all", arguments.mode):
        with serve(url, [mode], arguments.device) as daemon:
            wait_until(lambda: daemon.cameras()["c0"]["available"], 60)
            print(f"{mode}, starting: ", end="")
            watch(daemon, SECOND_LOOKS_S if mode == "all" else arguments.start_up, until_resting=True)
            time.sleep(SECOND_LOOKS_S * (mode != "all"))
            print(f"{mode}, settled: ", end="")
            cores[mode] = watch(daemon, arguments.seconds)
    print(f"{arguments.mode} / all: {cores[arguments.mode] / cores['all']:.3f}")


def run_many(arguments, url):
    with serve(url, [arguments.mode] * arguments.cameras, arguments.device) as daemon:
        print("starting: ", end="")
        watch(daemon, arguments.start_up)
        print(f"{daemon.metric('tiledet_dropped_frames_total'):.0f} frames dropped since its launch")
        print("settled: ", end="")
        watch(daemon, arguments.seconds)


class SteppedCamera(Source):
    """A file's packets through a camera's decoder, on a clock that waits for each result."""

    kind = "video"

    def __init__(self, path, mode):
        self.name, self.mode, self.taken = str(path), mode, threading.Semaphore(0)
        self.arrived = self.decoded = 0  # packets

    def frames(self, stop):
        start_s = time.monotonic() + 1e6  # so that no packet is ever stale
        with av.open(self.name) as container:
            encoding = read_encoding(container.streams.video[0])
            live = LiveDecoder(self, SourceOptions(idle_decode=self.mode), Decoder(encoding))
            for self.arrived, packet in enumerate(each for each in container.demux(video=0) if each.size):
                time_s = start_s + self.arrived / SCENES_FPS
                for capture in live.decode(
                    Packet(bytes(packet), packet.is_keyframe, time_s, time_s, encoding)
                ):
                    self.decoded += 1
                    yield capture.to_frame(self.name, round((capture.clock_s - start_s) * SCENES_FPS))
                    self.taken.acquire(timeout=60)


def compare_visits(arguments):
    """Each clip is led by 12 s of its first picture with noise, so that its camera starts at rest."""
    alarms, lead = tool("alarms"), 12 * SCENES_FPS
    with Detector(device="openvino") as detector:
        for scene in sorted((DATA / "scenes").glob(f"{arguments.scenes}.mp4")):
            filters = f"tpad=start={lead}:start_mode=clone,noise=alls=3:allf=t"
            clip = encode_as_camera(arguments.clips / scene.name, ["-i", scene], SCENES_FPS, filters, [])
            labels, waits_s = json.loads(scene.with_suffix(".json").read_text()), {}
            for mode in ("all", "keyframes"):
                camera, results = SteppedCamera(clip, mode), []
                with detector.stream(camera, _life=Life()) as stream:  # as in the daemon, it has no end
                    for result in stream:
                        results.append(
                            result.to_dict() | {"frame": result.frame - lead, "told": camera.arrived - lead}
                        )
                        camera.taken.release()
                waits_s[mode] = [time_visit(alarms, labels, visit, results) for visit in labels["visits"]]
                print(
                    f"{scene.stem} {mode}: {camera.decoded / (camera.arrived + 1):.0%} of frames searched, "
                    f"{sum(map(math.isfinite, waits_s[mode]))} of {len(labels['visits'])} visits found"
                )
            yield from zip(waits_s["all"], waits_s["keyframes"], strict=True)


def time_visit(alarms, labels, visit, results):
    """Seconds from a visit's start until its first box is told, or infinity if the scorer misses it."""
    start, end = visit["path"][0][0], visit["path"][-1][0]
    results = [result for result in results if start <= result["frame"] <= end]
    delays_s = alarms["tally"](labels | {"visits": [visit]}, results)["delays_s"]
    if not delays_s:
        return math.inf
    first = start + round(delays_s[0] * SCENES_FPS)
    return (next(result["told"] for result in results if result["frame"] == first) - start) / SCENES_FPS


def report_visits(waits_s):
    added_s = [resting - awake for awake, resting in waits_s if math.isfinite(awake + resting)]
    lost, gained = (
        sum(math.isinf(pair[n]) and math.isfinite(pair[1 - n]) for pair in waits_s) for n in (1, 0)
    )
    print(f"{len(added_s)} visits found by both, {lost} lost by resting, {gained} found only with it")
    print(
        f"delay: median {np.median(added_s):+.1f}, mean {np.mean(added_s):+.2f}, most {max(added_s):+.1f} s"
    )


def film_walker(height, codec, rate, noise, seed):
    """12 s at 15 frames a second. A figure 44 px tall crosses a random place in 1.6 s, near the end."""
    random, width = np.random.default_rng(seed), height * 16 // 9
    scene = cv2.resize(
        cv2.imread(str(ROOT / "docs/sample.jpg")), (width, height), interpolation=cv2.INTER_AREA
    )
    grain = random.normal(0, noise, (height + 64, width + 64, 1)).round().astype(np.int16)
    left, top = random.integers(20, width - 120), random.integers(20, height - 64)
    shade = scene[top : top + 44, left : left + 90].mean(axis=(0, 1))
    colour = (shade + (40 if shade.mean() < 128 else -40)).tolist()  # as dull as a coat at dusk
    encoder = av.CodecContext.create(f"lib{codec}", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.framerate = width, height, "yuv420p", 15
    settings = f"scenecut=0:bframes=0:ref=1:open-gop=0:{rate}" + ":log-level=none" * (codec == "x265")
    encoder.options = {"preset": "veryfast", "tune": "zerolatency", f"{codec}-params": settings}
    for index in range(180):
        image, (row, column) = scene.copy(), random.integers(0, 64, 2)
        if index in WALK:
            x, stride = int(left + 3 * (index - WALK[0])), round(7 * math.sin(index / 2))
            cv2.circle(image, (x, int(top + 4)), 4, colour, -1)
            cv2.ellipse(image, (x, int(top + 18)), (6, 10), 0, 0, 360, colour, -1)
            for step in (stride, -stride):
                cv2.line(image, (x, int(top + 26)), (x + step, int(top + 43)), colour, 3)
        image = np.clip(image + grain[row : row + height, column : column + width], 0, 255).astype(np.uint8)
        for packet in encoder.encode(av.VideoFrame.from_ndarray(image, "bgr24")):
            yield bytes(packet), packet.is_keyframe


def follow_walker(packets, codec, mode):
    """Whether the walker's frames are decoded, by a processor that has room for a camera that is worth it."""
    source, given, start_s = Source(), set(), time.monotonic() + 1e6
    source.name, source.watcher = "camera", BlindWatcher()
    encoding, resting = Encoding({"x264": "h264", "x265": "hevc"}[codec]), []
    live = LiveDecoder(source, SourceOptions(idle_decode=mode), Decoder(encoding))
    with patch("tiledet.sources.decoding.resting.LEAST_COST", 0):
        for index, (payload, is_key) in enumerate(packets):
            resting.append(source.resting)
            time_s = start_s + index / 15
            for capture in live.decode(Packet(payload, is_key, time_s, time_s, encoding)):
                given.add(round((capture.clock_s - start_s) * 15))
                source.watcher.see(capture.picture, capture.clock_s)
    if not given >= set(WALK):
        return "seen in a key frame only" if given.intersection(WALK) else "missed"
    return "woken" if resting[WALK[0]] else "awake"


def compare_brief_visits(arguments):
    kilobits, totals = round(4000 * (arguments.height / 1080) ** 2), Counter()
    rates = {
        "constant": f"bitrate={kilobits}:vbv-maxrate={kilobits}:vbv-bufsize={kilobits}",
        "varying": "crf=28",
    }
    for seed, (codec, rate, noise) in enumerate(itertools.product(arguments.codecs, rates, (2, 5)), 100):
        for interval_s in (1, 2):
            packets = list(
                film_walker(arguments.height, codec, f"keyint={15 * interval_s}:{rates[rate]}", noise, seed)
            )
            fates = {mode: follow_walker(packets, codec, mode) for mode in ("keyframes", "auto")}
            totals.update((interval_s, mode, fate) for mode, fate in fates.items())
            print(
                f"{codec}, {rate} rate, noise {noise}, key frames {interval_s} s apart: {fates}", flush=True
            )
    for (interval_s, mode, fate), count in sorted(totals.items()):
        print(f"{interval_s} s, {mode}: {count} {fate}")


def measure_latency(arguments, folder):
    """Each frame is known by its pixels, so the time runs from its sending, whatever holds it up."""

    def fingerprint(image):
        return zlib.crc32(image[::8, ::8].tobytes())

    def publish(url):
        with av.open(clip) as source, av.open(url, "w", "rtsp", options={"rtsp_transport": "tcp"}) as target:
            stream, start_s = target.add_stream_from_template(source.streams.video[0]), time.monotonic()
            for packet in (each for each in source.demux(video=0) if each.size):
                if done.wait(max(start_s + packet.pts * packet.time_base - time.monotonic(), 0)):
                    break
                sent_s.append(time.monotonic())
                packet.stream = stream
                target.mux(packet)

    clip = encode_as_camera(
        arguments.clips / "wide.mp4", ["-i", DATA / "wide.mp4"], 7, "null", ["-b:v", "4M"]
    )
    frames = open_source(clip).frames(threading.Event())
    indexes, sent_s, delays_ms = {fingerprint(frame.image): frame.index for frame in frames}, [], []
    camera = RtspCamera(None, folder, writeQueueSize=4096)  # a key frame overflows its default of 512 pieces
    with camera, Detector(device="cpu") as detector:
        done, publisher = threading.Event(), threading.Thread(target=publish, args=(camera.url,), daemon=True)
        publisher.start()
        with detector.stream(camera.url, wait=True, max_fps=5, with_images=True) as stream:
            while (result := stream.get(10)) is not None:
                now_s, index = time.monotonic(), indexes[fingerprint(result.image)]
                delays_ms += [1000 * (now_s - sent_s[index])] * (now_s - sent_s[0] > 8)
                if now_s - sent_s[0] > min(8 + arguments.seconds, 38):  # the clip lasts 40 s
                    break
        done.set()
        publisher.join()
    median, high = np.percentile(delays_ms, [50, 95])
    print(f"median {median:.0f} ms, 95th percentile {high:.0f} ms, of {len(delays_ms)} frames")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["cost", "many", "visits", "brief", "latency"])
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--start-up", type=float, default=30, help="seconds that count as the start")
    parser.add_argument("--cameras", type=int, default=8)
    parser.add_argument("--height", type=int, default=2160)
    parser.add_argument("--mode", default="keyframes", help="idle_decode, for `cost` and `many`")
    parser.add_argument("--device", default="auto", help="for `cost` and `many`")
    parser.add_argument(
        "--scene", choices=["sample", "house"], default="sample", help="for `cost` and `many`"
    )
    parser.add_argument("--looped", action="store_true", help="play the file itself, with no RTSP server")
    parser.add_argument("--codecs", nargs="+", default=["x264", "x265"], help="for `brief`")
    parser.add_argument("--scenes", default="*")
    parser.add_argument("--clips", type=Path, help="a folder in which to keep the encoded clips")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        arguments.clips = arguments.clips or folder
        arguments.clips.mkdir(exist_ok=True)
        if arguments.job == "visits":
            return report_visits(list(compare_visits(arguments)))
        if arguments.job == "brief":
            return compare_brief_visits(arguments)
        if arguments.job == "latency":
            return measure_latency(arguments, folder)
        clip = make_quiet_clip(arguments.clips, arguments.height, arguments.scene)
        url = clip if arguments.looped else stack.enter_context(RtspCamera(clip, folder)).url
        return (compare_cost if arguments.job == "cost" else run_many)(arguments, url)


if __name__ == "__main__":
    main()
