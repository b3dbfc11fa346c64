"""Fit the weights that confirm tracks, and print the figures with each camera left out in turn.

python -m benchmarks.weighing [--cache FOLDER] [--track-again] [--write] [--plot docs/alarms.png]

The first run takes about ten minutes of one core. Later ones replay its recordings in two.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.alarms import HEAD, LEFT_OUT_PATH, ROW
from benchmarks.common import REFERENCE
from benchmarks.weighing.fitting import (
    ALARMS,
    NAMES,
    fit,
    fit_leaving_out,
    join_rows,
    list_rows,
    name_weights,
)
from benchmarks.weighing.footage import list_cameras, list_stills, list_variants
from benchmarks.weighing.recording import Model, record, replay
from tiledet.model.catalogue import BUILTIN
from tiledet.video.confirming.weighing import WEIGHTS_PATH

MODELS = {
    "built-in": BUILTIN,
    "reference": REFERENCE,
    "YOLOX": REFERENCE.with_name("yolox_nano_320.tflite"),
}
LONG_CLIPS = ("lane", "beach")  # half of all the work, for three visits: the third model goes without
BIAS_SHIFTS = (-1, -0.5, 0, 0.5, 1, 1.5)
THRESHOLDS = (0.3, 0.35, 0.4, 0.45, 0.5)


def score(recordings, search, left_out, shift=0):
    """The scorer's figures for the real cameras. `left_out` has each one's weights, or is None for none."""
    tallies = []
    for clip, steps in recordings:
        weights = left_out and left_out[clip.camera] | {"bias": left_out[clip.camera]["bias"] + shift}
        tallies.append(ALARMS["tally"](clip.labels, list(replay(steps, search, weights))))
    return ALARMS["summary"](tallies)


def plot(runs, left_out, path):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    for panel, (name, (search, recordings)) in zip(panels, runs.items(), strict=False):
        weighed = [score(recordings, search, left_out, shift) for shift in BIAS_SHIFTS]
        raised = [score(recordings, search.narrow(threshold, None), None) for threshold in THRESHOLDS]
        weighed, raised = (
            [(run["coverage"], run["false_objects"]) for run in each] for each in (weighed, raised)
        )
        print(name, dict(zip(BIAS_SHIFTS, weighed, strict=True)), dict(zip(THRESHOLDS, raised, strict=True)))
        panel.plot(*zip(*raised, strict=True), ".-", color="C7", label="no confirming, by threshold")
        panel.plot(*zip(*weighed, strict=True), ".-", color="C2", label="confirming, by its bias")
        panel.plot(*weighed[BIAS_SHIFTS.index(0)], "*", color="C2", markersize=14, label="the default")
        for threshold, point in zip(THRESHOLDS, raised, strict=True):
            panel.annotate(threshold, point, (-4, 5), textcoords="offset points", ha="right", color="C7")
        panel.margins(0.1)
        panel.set(title=f"The {name} model", xlabel="coverage of visits, %", ylabel="false objects", ylim=0)
        panel.grid(alpha=0.25)
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "tiledet-weighing"))
    parser.add_argument("--track-again", action="store_true", help="after a change to what a track holds")
    parser.add_argument("--write", action="store_true", help="replace the package's weights")
    parser.add_argument("--plot", metavar="PNG")
    arguments = parser.parse_args()
    arguments.cache.mkdir(mode=0o700, exist_ok=True)

    runs, parts = {}, []
    for turn, (name, path) in enumerate(MODELS.items()):
        model, cameras = (
            Model(path),
            [clip for clip in list_cameras() if turn < 2 or clip.name not in LONG_CLIPS],
        )
        clips = [*cameras, *list_variants(turn), *list_stills()]
        recordings = [(clip, record(model, clip, arguments.cache, arguments.track_again)) for clip in clips]
        parts += [list_rows(clip, steps, model.search) for clip, steps in recordings]
        runs[name] = model.search, recordings[: len(cameras)]
    rows = join_rows(parts)
    weights, (fits, loss) = name_weights(fit(rows)), fit_leaving_out(rows)
    left_out = {clip.camera: name_weights(fits[clip.camera]) for clip in list_cameras()}
    if arguments.write:
        WEIGHTS_PATH.write_text(json.dumps({"weights": weights}, indent=2) + "\n")
        LEFT_OUT_PATH.write_text(json.dumps(left_out).replace("}, ", "},\n ") + "\n")

    print(HEAD)
    for name, (search, recordings) in runs.items():
        print(ROW.format(name=name, **score(recordings, search, left_out)))
        print(ROW.format(name=f"{name}, `--no-confirm`", **score(recordings, search, None)), flush=True)
    if arguments.plot:
        plot(runs, left_out, arguments.plot)
    print(f"\n| Measurement | Weight | Rise of the left-out loss, {loss:.1f}, without it |")
    for name in NAMES[1:]:
        print(f"| {name} | {weights[name]} | {fit_leaving_out(rows, name)[1] - loss:+.1f} |", flush=True)


if __name__ == "__main__":
    main()
