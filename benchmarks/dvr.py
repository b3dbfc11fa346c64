"""Recordings: the whole command beside FFmpeg merely decoding them, and beside DVR-Scan.

    python -m benchmarks.dvr [time] [events] [--seconds 120]

`time` uses two quiet 1080p recordings, as `resting` makes them: an empty house, and the sample picture with
its objects and a clock. `events` only counts, so it needs no idle machine. DVR-Scan brings its own OpenCV,
so install it apart: `pipx install dvr-scan-headless`. Without it, `time` leaves it out.
"""

import argparse
import json
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.common import DATA, seconds
from benchmarks.resting import QUIET_CLIP_S, SCENES_FPS, make_quiet_clip
from tests.support.servers import ffmpeg
from tiledet import Detector

TILEDET = [sys.executable, "-m", "tiledet", "--json"]
DVR_SCAN = ["dvr-scan", "--scan-only", "--quiet", "--input"]


def time_command(command):
    """Seconds on the clock and of the processor, and its output."""
    before, done = resource.getrusage(resource.RUSAGE_CHILDREN), []
    wall_s = seconds(lambda: done.append(subprocess.run(command, capture_output=True, text=True, check=True)))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall_s, sum(after[:2]) - sum(before[:2]), done[0].stdout


def measure_time(arguments):
    Detector().close()  # `auto` times its engines only once
    for scene in ("house", "sample"):
        path = arguments.clips / f"{scene}-{arguments.seconds}s.mp4"
        if not path.exists():
            laps = arguments.seconds // QUIET_CLIP_S - 1
            ffmpeg(
                "-stream_loop", laps, "-i", make_quiet_clip(arguments.clips, 1080, scene), "-c", "copy", path
            )
        commands = {
            "FFmpeg": ["ffmpeg", "-nostdin", "-i", path, "-f", "null", "-"],
            "tiledet": [*TILEDET, path],
            "keyframes": [*TILEDET, path, "--idle-decode", "keyframes"],
        }
        rounds = [
            {name: time_command(each) for name, each in commands.items()} for _ in range(arguments.rounds)
        ]
        if scene == "house" and shutil.which(DVR_SCAN[0]):
            rounds[-1]["DVR-Scan"] = time_command([*DVR_SCAN, path])
        for name, (_, _, output) in rounds[-1].items():
            runs = [(*each[name][:2], each[name][0] / each["FFmpeg"][0]) for each in rounds if name in each]
            wall_s, processor_s, ratio = map(statistics.median, zip(*runs, strict=True))
            lines = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
            counts = f", {len(lines)} frames, {sum(line['inferences'] for line in lines)} inferences" * bool(
                lines
            )
            print(
                f"{scene}, {name}: {wall_s:.1f} s, {ratio:.2f} of FFmpeg; {processor_s:.1f} CPU s{counts}",
                flush=True,
            )


def list_their_events(clip):
    """The first frame of each, and the one after its last."""
    timecodes = re.findall(r"(\d+):(\d+):([\d.]+)", time_command([*DVR_SCAN, clip])[2])
    frames = [round(SCENES_FPS * np.dot(np.array(each, float), (3600, 60, 1))) for each in timecodes]
    return list(zip(frames[::2], frames[1::2], strict=True))


def list_our_events(results):
    """Each stretch of frames in which one object is moving."""
    events, starts = [], {}
    for number, present in enumerate([*(result.present for result in results), ()]):
        moving = {each.object_id for each in present if each.state == "moving"}
        events += [(first, number) for key, first in starts.items() if key not in moving]
        starts = {key: starts.get(key, number) for key in moving}
    return events


def tally(events, visits, length):
    """By times alone, since DVR-Scan says neither what moved nor where."""
    flagged, visited = np.zeros((2, length), bool)
    for frames, spans in ((flagged, events), (visited, visits)):
        for first, end in spans:
            frames[first:end] = True
    return Counter(
        {
            "events": len(events),
            "events with no visit": sum(not visited[first:end].any() for first, end in events),
            "visits": len(visits),
            "visits in an event": sum(flagged[first:end].any() for first, end in visits),
            "frames with no visit": int((~visited).sum()),
            "of them in an event": int((flagged & ~visited).sum()),
        }
    )


def measure_events(_):
    totals = {"tiledet": Counter(), "DVR-Scan": Counter()}
    with Detector() as detector:
        for clip in sorted((DATA / "scenes").glob("*.mp4")):
            labels, results = json.loads(clip.with_suffix(".json").read_text()), list(detector.stream(clip))
            visits = [(visit["path"][0][0], visit["path"][-1][0] + 1) for visit in labels["visits"]]
            totals["tiledet"].update(tally(list_our_events(results), visits, len(results)))
            totals["DVR-Scan"].update(tally(list_their_events(clip), visits, len(results)))
    for name, counts in totals.items():
        print(f"{name}:", ", ".join(f"{count} {what}" for what, count in counts.items()))


if __name__ == "__main__":
    parts = {"time": measure_time, "events": measure_events}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--clips", type=Path, help="a folder in which to keep the encoded clips")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        arguments.clips = arguments.clips or Path(folder)
        arguments.clips.mkdir(exist_ok=True)
        for name in arguments.parts or parts:
            parts[name](arguments)
