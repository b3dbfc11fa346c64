"""Accuracy on the labelled sets, or the plot of accuracy against budget.

python -m benchmarks.accuracy [MODEL | builtin] [--no-confirm]
python -m benchmarks.accuracy --plot docs/budget.png
"""

import argparse

from benchmarks.common import DATA, REFERENCE, tool
from tiledet import Detector

SETS = {
    "aerial": ["aerial"],
    "near": ["near"],
    "everyday": ["everyday"],
    "thermal": ["thermal"],
    "night": ["night"],
    "wide.mp4": ["wide-movers", "wide"],
    "plaza.mp4": ["plaza"],
    "walk.mp4": ["walk"],
}
KINDS = ["person", "vehicle", "animal"]
TITLES = {
    "wide.mp4": "Fixed 1080p camera, far people",
    "plaza.mp4": "Fixed 768 x 576 camera",
    "walk.mp4": "Moving 1080p camera",
}
BUDGETS = {"wide.mp4": [1, 2], "plaza.mp4": [1, 2], "walk.mp4": [1, 2, 3, 8]}
# Inferences a frame and AP50, as recorded with the data sets for the same model, threshold and scorer.
PEERS = {
    "whole frame": ("s", {"wide.mp4": [(1, 0.1)], "plaza.mp4": [(1, 82.3)], "walk.mp4": [(1, 63.2)]}),
    "SAHI, three settings": (
        "^",
        {
            "wide.mp4": [(33, 50.9), (33, 78.8), (9, 44.0)],
            "plaza.mp4": [(7, 84.5), (7, 78.1), (3, 86.2)],
            "walk.mp4": [(33, 59.8), (33, 22.7), (9, 66.7)],
        },
    ),
    "supervision": ("D", {"wide.mp4": [(32, 77.8)], "plaza.mp4": [(6, 74.0)], "walk.mp4": [(32, 12.9)]}),
}


def scored(detector, source, **options):
    results = [result.to_dict() for result in detector.stream(DATA / source, **options)]
    return {labels: tool("score")["score"](DATA / f"{labels}.json", results) for labels in SETS[source]}


def table(detector):
    for source in SETS:
        for labels, figures in scored(detector, source).items():
            print(
                "{:12} AP50 {ap50}  F1 {f1}  at {inferences_per_frame}".format(labels, **figures), flush=True
            )
    empty = [result.filter(classes=KINDS) for result in detector.stream(DATA / "empty", threshold=0.3)]
    print(f"empty        {sum(map(len, empty))} false boxes at 0.3, in {len(empty)} pictures")


def plot(detector, path):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, 3, figsize=(11, 3.5), layout="constrained")
    for panel, (source, budgets) in zip(panels, BUDGETS.items(), strict=True):
        runs = [scored(detector, source, budget=budget)[SETS[source][0]] for budget in [None, *budgets]]
        points = [(run["inferences_per_frame"], run["ap50"]) for run in runs]
        print(source, dict(zip(["default", *budgets], points, strict=True)), flush=True)
        panel.plot(*zip(*sorted(points), strict=True), ".-", color="C2", label="tiledet, by budget")
        panel.plot(*points[0], "*", color="C2", markersize=14, label="tiledet, default")
        for (name, (marker, figures)), colour in zip(PEERS.items(), ("C7", "C1", "C4"), strict=True):
            panel.plot(*zip(*figures[source], strict=True), marker, color=colour, label=name, alpha=0.85)
        panel.set(title=TITLES[source], xscale="log", xlabel="inferences a frame", xlim=(0.8, 42))
        panel.set_xticks([1, 2, 4, 8, 16, 32], labels=["1", "2", "4", "8", "16", "32"])
        panel.minorticks_off()
        panel.grid(alpha=0.25)
    panels[0].set_ylabel("AP50")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default=REFERENCE)
    parser.add_argument("--plot", metavar="PNG")
    parser.add_argument("--no-confirm", dest="confirm", action="store_false")
    arguments = parser.parse_args()
    with Detector(arguments.model, device="cpu", threshold=0.1, confirm=arguments.confirm) as detector:
        plot(detector, arguments.plot) if arguments.plot else table(detector)
