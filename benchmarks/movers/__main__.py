"""What `--movers` finds, beside OpenCV's MOG2, and what it costs.

python -m benchmarks.movers PART...

fit        write the weights. Add --track-again after a change to what a trail holds
specks     the real clips, each with the weights that were fitted without it. Likewise `scenes` and `cameras`
peer       MOG2 with a size filter, at its best settings
sweep      made-up specks, by size and contrast, over the scenes. `calm` has four calm clips instead
cost       processor time at 1080p
"""

import argparse
import itertools
import json
import pickle
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.common import DATA
from benchmarks.movers import peer
from benchmarks.movers.fitting import LEFT_OUT_PATH, fit_all, list_specks
from benchmarks.movers.painting import ALARMS, Body, make_path, paint_bodies, paint_over, seed
from benchmarks.weighing.footage import CAMERAS, list_cameras
from benchmarks.weighing.recording import Model, read_frames
from tiledet import Detector
from tiledet.model.catalogue import BUILTIN
from tiledet.pipeline.video_planner import VideoPlanner
from tiledet.settings import StreamOptions
from tiledet.tiling.masks import Masks
from tiledet.tiling.sightings import Sightings
from tiledet.video.movers.objects import WEIGHTS, WEIGHTS_PATH

HEAD = "| | Visits found | False objects | Coverage | Repeated ids | Inferences |"
ROW = "| {name} | {found} of {visits} | {false_objects} | {coverage}% | {repeats} | {inferences_per_frame} |"
SIZES_PX, CONTRASTS, TAKES = (2, 3, 4, 6, 8, 12), (10, 20, 40, 80), 2
SWEEP_FRAMES = range(8, 28)  # after the ground has been learnt
CALM = ("sky-birds", "thermal-hedgehog", "lane", "night-lane")
COST_FRAMES, COST_ROUNDS = 140, 2


def list_clips(name):
    return (
        list(list_specks())
        if name == "specks"
        else [c for c in list_cameras() if CAMERAS[c.name].parent.name == name]
    )


def search(clip, model, choices, recorded=(), is_blind=False):
    """The results for each choice of the option. The planners share their inferences, to save time."""
    classes, runs = model.search.with_movers(), [[] for _ in choices]
    planners = [VideoPlanner(classes, Masks(), StreamOptions(movers=movers)) for movers in choices]
    by_frame = defaultdict(list)
    for (number, sheet), sightings in recorded:
        by_frame[number].append((sheet, sightings))
    with patch.dict(WEIGHTS, json.loads(LEFT_OUT_PATH.read_text())[clip.camera]):
        for frame in read_frames(clip):
            seen = dict(by_frame[frame.index])
            for planner, results in zip(planners, runs, strict=True):
                sheets = planner.plan(frame)
                for sheet in (sheet for sheet in sheets if sheet not in seen and not is_blind):
                    seen[sheet] = classes.decode(model.run(classes.prepare(frame.image, sheet)), sheet)
                looks = [seen.get(sheet, Sightings.joined([])) for sheet in sheets]
                results.append(planner.finish(frame, looks).to_dict())
    return runs


def score_clips(name, model, folder):
    """Sheets that `benchmarks.weighing` has recorded in the folder are not run again."""
    print(HEAD)
    tallies = defaultdict(list)
    for clip in list_clips(name):
        path = folder / f"{model.key}-{clip.name}.pickle"
        runs = search(
            clip, model, (False, True), pickle.loads(path.read_bytes())[0].items() if path.exists() else ()
        )
        for option, results in zip(("", ", `--movers`"), runs, strict=True):
            tallies[option].append(tally := ALARMS["tally"](clip.labels, results))
            print(ROW.format(name=clip.name + option, **ALARMS["summary"]([tally])), flush=True)
    for option, each in tallies.items():
        print(ROW.format(name=f"`{name}`{option}", **ALARMS["summary"](each)))


def score_peer():
    tallies = defaultdict(list)
    for clip in list_specks():
        for setting, results in peer.run_every_setting(clip):
            tallies[setting].append(ALARMS["tally"](clip.labels, results))
    figures, front = {setting: ALARMS["summary"](each) for setting, each in tallies.items()}, []
    for setting in sorted(
        figures, key=lambda each: (figures[each]["false_objects"], -figures[each]["found"])
    ):
        if not front or figures[setting]["found"] > figures[front[-1]]["found"]:
            front.append(setting)
    print(f"The fewest false objects for each number of visits found, of {len(figures)} settings:\n{HEAD}")
    for setting in front:
        print(ROW.format(name=setting, **figures[setting]), flush=True)
    best = max(front, key=lambda each: figures[each]["found"] - figures[each]["false_objects"])
    scenes = [ALARMS["tally"](clip.labels, peer.run(clip, best)) for clip in list_clips("scenes")]
    print(ROW.format(name=f"`scenes`, {best}", **ALARMS["summary"](scenes)))


def sweep(clips):
    """Discs cross each scene, each a set contrast with the ground beneath it. The model is left out."""
    found, model = Counter(), Model(BUILTIN)
    for clip, contrast, take in itertools.product(clips, CONTRASTS, range(TAKES)):
        rng, frame_wh, bodies = seed("sweep", clip.name, take), next(clip.read()).shape[1::-1], []
        for size_px in SIZES_PX:
            gait = ("flight", "walk")[take % 2]
            paths = (make_path(rng, frame_wh, SWEEP_FRAMES, size_px, gait) for _ in itertools.count())
            bodies.append(
                Body(next(path for path in paths if len(path) == len(SWEEP_FRAMES)), size_px, contrast)
            )
        painted = paint_over(clip, "sweep", lambda bodies=bodies: [paint_bodies(bodies, is_even=True)])
        painted = painted._replace(read=lambda read=painted.read: itertools.islice(read(), SWEEP_FRAMES.stop))
        (results,) = search(painted, model, [True], is_blind=True)
        for body in bodies:
            tally = ALARMS["tally"]({"visits": [body.label()], "allowed": []}, results)
            found[body.size_px, contrast] += len(tally["delays_s"])
    print(f"| Found of {len(clips) * TAKES}, at a contrast of |", *(f"{size} px |" for size in SIZES_PX))
    for contrast in CONTRASTS:
        print(f"| {contrast} |", *(f"{found[size, contrast]} |" for size in SIZES_PX))


def measure_cost():
    with Detector(device="cpu") as detector:
        for path in (DATA / "wide.mp4", CAMERAS["beach"]):
            times_s = defaultdict(list)
            for movers in (False, True) * COST_ROUNDS:
                started_s = time.process_time()
                with detector.stream(path, movers=movers) as stream:
                    sum(1 for _ in itertools.islice(stream, COST_FRAMES))
                times_s[movers].append(time.process_time() - started_s)
            off_ms, on_ms = (1000 * np.min(times_s[movers]) / COST_FRAMES for movers in (False, True))
            print(f"| {path.name} | {off_ms:.1f} ms a frame | {on_ms:.1f} ms | {on_ms / off_ms - 1:+.0%} |")


def fit(cache, track_again):
    cache.mkdir(mode=0o700, exist_ok=True)
    weights, left_out = fit_all(cache, track_again)
    WEIGHTS_PATH.write_text(json.dumps({"weights": weights}, indent=2) + "\n")
    LEFT_OUT_PATH.write_text(json.dumps(left_out).replace("}, ", "},\n ") + "\n")
    print(weights)


if __name__ == "__main__":
    parts = {
        "fit": lambda: fit(arguments.cache, arguments.track_again),
        **{
            name: lambda name=name: score_clips(name, Model(arguments.model), arguments.sightings)
            for name in ("specks", "scenes", "cameras")
        },
        "peer": score_peer,
        "sweep": lambda: sweep(list_clips("scenes")),
        "calm": lambda: sweep([clip for clip in (*list_specks(), *list_cameras()) if clip.name in CALM]),
        "cost": measure_cost,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts, metavar="PART")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "tiledet-movers"))
    parser.add_argument("--sightings", type=Path, default=Path(tempfile.gettempdir(), "tiledet-weighing"))
    parser.add_argument("--model", type=Path, default=BUILTIN)
    parser.add_argument("--track-again", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name]()
