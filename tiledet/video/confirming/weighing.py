"""From a track's measurements to the belief that it is real: a logistic regression, with hysteresis."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tiledet.boxes import Flags, Floats
from tiledet.settings import THRESHOLD
from tiledet.video.confirming.measurements import measure
from tiledet.video.tracking.tracks import Classes, Tracks, is_candidate

WEIGHTS_PATH = Path(__file__).with_name("weights.json")  # written by `python -m benchmarks.weighing`
WEIGHTS: dict[str, float] = json.loads(WEIGHTS_PATH.read_text())["weights"]
_HOLD_SHARE = 0.4  # of the threshold, down to which an object stays believed, so that it does not flicker


def weigh(
    measurements: Mapping[str, Floats],
    weights: Mapping[str, float],
    thresholds: Floats | float,
    were_believed: Flags,
) -> tuple[Floats, Flags]:
    """The belief in each track, and whether that is enough."""
    log_odds = weights["bias"] + sum(weights[name] * values for name, values in measurements.items())
    beliefs: Any = 1 / (1 + np.exp(-log_odds))
    return beliefs, beliefs >= thresholds * np.where(were_believed, _HOLD_SHARE, 1)


def confirm(tracks: Tracks, now_s: float, classes: Classes, weights: Mapping[str, float] | None) -> Tracks:
    """A copy with its verdicts. Without weights, every track that has reached the threshold is believed."""
    tracks = tracks.copy()
    # A higher threshold asks for a higher score. It must not also ask more of what stands still.
    thresholds = classes.thresholds[tracks["class_id"]].clip(0, THRESHOLD)
    were_believed = tracks["believed"].copy()
    tracks["final_score"], tracks["believed"] = tracks["score"], is_candidate(tracks, classes)
    if weights is not None and (weighed := tracks["believed"] & ~tracks["exempt"]).any():
        beliefs, believed = weigh(measure(tracks, now_s, classes), weights, thresholds, were_believed)
        tracks["believed"] &= ~weighed | believed
        # Belief alone would rank a walker's poor box with a good one, so it only lifts a clear score.
        clear = (tracks["score"] - THRESHOLD).clip(0)
        tracks["final_score"] += weighed * clear * (beliefs - tracks["score"]).clip(0)
    return tracks
