"""Counts, visits and clips on four labelled recordings, and memory against a recording's length.

python -m benchmarks.counting [counts] [peers] [tiled-peers] [memory] [--model FILE] [--each-line]

Every recording gets the same eight lines, which were not placed to suit it. Nothing here is timed.
"""

import argparse
import csv
import json
import subprocess
import tempfile
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import av
import numpy as np

from benchmarks.common import DATA, run_tiledet
from tiledet import Detector
from tiledet.batch import Outputs, search_files

RECORDINGS = {"plaza": DATA / "plaza.mp4"} | {
    name: DATA / f"cameras/{name}.mp4" for name in ("concourse", "jam-3601", "junction511")
}
LINES = {
    **{f"x={x}": [(x, 0), (x, 1)] for x in (0.3, 0.5, 0.7)},
    **{f"y={y}": [(0, y), (1, y)] for y in (0.4, 0.55, 0.7)},
    "falling": [(0, 0.2), (1, 0.9)],
    "rising": [(0, 0.9), (1, 0.2)],
}
DEAD_BAND = 0.01  # of the picture's height, on each side of a line: labelled boxes tremble too


def read_format(video):
    with av.open(video) as file:
        stream = file.streams.video[0]
        return np.array([stream.width, stream.height]), float(stream.average_rate)


def read_paths(video):
    """Each labelled visit's boxes, in order."""
    labels = json.loads(video.with_suffix(".json").read_text())
    if "visits" in labels:
        return [np.array(visit["path"])[:, 1:] for visit in labels["visits"]]
    paths = defaultdict(list)
    for each in sorted(labels["annotations"], key=lambda each: each["image_id"]):
        x, y, width, height = each["bbox"]
        paths[each["track_id"]].append((x, y, x + width, y + height))
    return list(map(np.array, paths.values()))


def count_labels(video):
    size_wh, counts = read_format(video)[0], Counter()
    for path in read_paths(video):
        feet = np.c_[path[:, [0, 2]].mean(axis=1), path[:, 3]]
        for name, points in LINES.items():
            start, end = np.array(points) * size_wh
            dx, dy = (end - start) / np.linalg.norm(end - start)
            across = (feet - start) @ [-dy, dx]
            is_clear = abs(across) > DEAD_BAND * size_wh[1]
            is_clear[[0, -1]] = True
            steps = np.diff((across[is_clear] > 0).astype(int))
            counts[name, "right"] += int((steps > 0).sum())
            counts[name, "left"] += int((steps < 0).sum())
    return counts


def count_ours(video, model, folder):
    """Also prints the visits and clips."""
    outputs = Outputs(visits=folder / "visits.csv", clips=folder / video.stem, start_time="2031-05-17T06:00")
    summary = search_files(video, outputs, model=model, device="cpu", lines=LINES)
    with outputs.visits.open(encoding="utf-8-sig") as file:
        # The labels of `plaza` have only its people.
        rows = sum(row["label"] == "person" or video.stem != "plaza" for row in csv.DictReader(file))
    labelled, share = (
        len(read_paths(video)),
        sum(p.stat().st_size for p in outputs.clips.iterdir()) / video.stat().st_size,
    )
    print(f"{video.stem}: {rows} visits for {labelled} ({rows / labelled - 1:+.0%})", end="; ")
    print(f"its clips are {share:.2f} of its size")
    return Counter(
        {(name, way): each.total() for name in LINES for way, each in summary.totals[name].items()}
    )


def count_peers(video, model, search):
    """ByteTrack gets the same model's boxes, from all our tiles of every frame, or from the whole frame."""
    import supervision as sv
    from trackers import ByteTrackTracker

    size_wh, fps = read_format(video)
    anchors = {"feet": {"triggering_anchors": [sv.Position.BOTTOM_CENTER]}, "corners": {}}
    counts = {}
    tile = None if search == "tiles" else "none"
    tracker = ByteTrackTracker(frame_rate=fps, track_activation_threshold=0.3, high_conf_det_threshold=0.3)
    zones = {
        (anchor, name): sv.LineZone(*(sv.Point(*(size_wh * point)) for point in points), **options)
        for anchor, options in anchors.items()
        for name, points in LINES.items()
    }
    with Detector(model, device="cpu", threshold=0.1, tile=tile) as detector, av.open(video) as file:
        for frame in file.decode(video=0):
            found = tracker.update(detector.detect(frame.to_ndarray(format="bgr24")).to_supervision())
            for zone in zones.values() if len(found) else ():
                zone.trigger(found[found.tracker_id >= 0])
    for (anchor, name), zone in zones.items():
        sides = {(name, "left"): zone.in_count, (name, "right"): zone.out_count}
        counts.setdefault(f"LineZone, {search}, {anchor}", Counter()).update(sides)
    return counts


def compare(counters, each_line):
    """`counters` gives each contender's counts for a recording."""
    errors, truths = defaultdict(dict), {name: count_labels(video) for name, video in RECORDINGS.items()}
    for name, video in RECORDINGS.items():
        for who, counts in counters(video).items():
            errors[who][name] = [(abs(counts[key] - true), true) for key, true in truths[name].items()]
            if each_line:
                print(
                    f"  {who}:",
                    *(f"{' '.join(key)} {counts[key]}/{true};" for key, true in truths[name].items()),
                )
    print("Counts within a twentieth or one, of 16; and in brackets the sum of the errors")
    print("|", *(f"| {name}, {truth.total()} crossings" for name, truth in truths.items()), "|")
    for who, by_name in errors.items():
        cells = (
            f"{sum(error <= max(1, true / 20) for error, true in pairs)} ({sum(error for error, _ in pairs)})"
            for pairs in by_name.values()
        )
        print(f"| {who} |", " | ".join(cells), "|", flush=True)


def measure_memory(folder):
    """A drawn road with a visit every 12 s, and a model of one layer, so that all else shows."""
    from tests.batch.answers.road import OPTIONS, record_two_trips

    trips = record_two_trips(folder / "trips.mp4")
    for minutes in (10, 100):
        video, out = folder / f"{minutes}.mp4", folder / str(minutes)
        repeat = ["-stream_loop", str(minutes * 60 // 24 - 1), "-i", trips, "-c", "copy"]
        subprocess.run(["ffmpeg", "-v", "error", *repeat, video], check=True)
        outputs = [
            f"--{name}={out / name}" for name in ("visits", "counts", "clips", "crops", "megadetector")
        ]
        shapes = ("--line", "gate=0.5,1,0.5,0", "--zone", "east=0.5,0,1,0,1,1,0.5,1")
        run = run_tiledet(video, *outputs, *shapes, "--max-fps", "5", *OPTIONS)
        visits = len((out / "visits").read_text().splitlines()) - 1
        print(f"{minutes} minutes, {visits} visits: {run.peak_mb:.1f} MB at the peak", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help="counts, peers, tiled-peers, memory")
    parser.add_argument("--model", default="builtin")
    parser.add_argument("--each-line", action="store_true")
    arguments = parser.parse_args()
    parts = arguments.parts or ("counts", "peers", "tiled-peers", "memory")
    with tempfile.TemporaryDirectory() as temporary:
        if "counts" in parts:
            compare(
                lambda video: {"tiledet": count_ours(video, arguments.model, Path(temporary))},
                arguments.each_line,
            )
        for part, search in (("peers", "whole frame"), ("tiled-peers", "tiles")):
            if part in parts:
                compare(partial(count_peers, model=arguments.model, search=search), arguments.each_line)
        if "memory" in parts:
            measure_memory(Path(temporary))
