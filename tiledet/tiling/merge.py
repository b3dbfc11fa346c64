"""The ways to merge boxes across tiles, by name."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from tiledet.boxes import Boxes, Floats, Ints, Size, iou, touching
from tiledet.errors import SettingError
from tiledet.labels import group_of
from tiledet.settings import MERGES
from tiledet.tiling.seam_merge import SAME_IOU, merge_seams
from tiledet.tiling.sightings import Sightings


def check_method(method: str) -> None:
    if method not in MERGES:
        raise SettingError(f"There is no merge called {method!r}: choose from {', '.join(MERGES)}.")
    if method in ("soft-nms", "wbf") and not find_spec("ensemble_boxes"):
        raise SettingError(
            f"The {method} merge needs tiledet's `fusion` extra: run `pip install ensemble-boxes`."
        )


def number_families(names: Sequence[str]) -> Ints:
    """A number for each class. Vehicles share one, as do animals: models take them for one another."""
    return np.unique([group_of(name) or name for name in names], return_inverse=True)[1]


def merge(sightings: Sightings, frame_wh: Size, families: Ints, method: str = "seam") -> Sightings:
    """One box for each object, best first."""
    seen = sightings.with_cut_sides(frame_wh)
    if method == "seam":
        seen = merge_seams(seen, families)
    elif method == "nms" or not len(seen.boxes):
        seen = seen[suppress(seen.boxes)]
    else:
        seen = _fuse(seen, frame_wh, _soft_nms if method == "soft-nms" else _wbf)
    return seen[np.argsort(-seen.boxes.scores, kind="stable")]


def suppress(boxes: Boxes) -> Ints:
    """The indexes that plain greedy NMS keeps, class by class."""
    order = np.lexsort((*boxes.xyxy.T, -boxes.scores))
    xyxy, class_ids = boxes.xyxy[order], boxes.class_ids[order]
    better, worse = touching(xyxy, xyxy)  # in order of `better`
    clash = (
        (better < worse)
        & (class_ids[better] == class_ids[worse])
        & (iou(xyxy[better], xyxy[worse]) > SAME_IOU)
    )
    kept = [True] * len(order)
    for winner, loser in zip(better[clash].tolist(), worse[clash].tolist(), strict=True):
        kept[loser] = kept[loser] and not kept[winner]
    return order[np.array(kept, bool)]


def _fuse(seen: Sightings, frame_wh: Size, fuse: Callable[[Floats, Floats, Ints], Any]) -> Sightings:
    """Run a method of ensemble-boxes, which works in 0-1, and find each result's nearest sighting."""
    unit, before = np.tile(frame_wh, 2), seen.boxes
    in_unit = (before.xyxy / unit).clip(0, 1)  # the package warns of anything outside
    xyxy, scores, class_ids = fuse(in_unit, before.scores.astype(float), before.class_ids)
    after = Boxes((xyxy * unit).astype(np.float32), scores.astype(np.float32), class_ids.astype(np.intp))
    fused, sighting = touching(after.xyxy, before.xyxy)
    nearest = np.zeros(len(after), np.intp)
    order = np.argsort(iou(after.xyxy[fused], before.xyxy[sighting]))
    nearest[fused[order]] = sighting[order]
    return replace(seen[nearest], boxes=after)


def _soft_nms(xyxy: Floats, scores: Floats, class_ids: Ints) -> tuple[Floats, Floats, Ints]:
    # The package's `soft_nms` throws the decayed scores away, so call the step beneath it, which sorts and
    # decays them in place.
    from ensemble_boxes.ensemble_boxes_nms import cpu_soft_nms_float

    kept, decayed = [], []
    for class_id in np.unique(class_ids):
        members = np.flatnonzero(class_ids == class_id)
        theirs = scores[members]
        kept.append(
            members[cpu_soft_nms_float(xyxy[members], theirs, SAME_IOU, sigma=0.5, thresh=0, method=2)]
        )
        decayed.append(theirs[theirs > 0])
    order = np.concatenate(kept)
    return xyxy[order], np.concatenate(decayed), class_ids[order]


def _wbf(xyxy: Floats, scores: Floats, class_ids: Ints) -> tuple[Floats, Floats, Ints]:
    from ensemble_boxes import weighted_boxes_fusion

    # All tiles vote as one model, and the best score stands: a sum would grow with the tiles that saw a box.
    return weighted_boxes_fusion([xyxy], [scores], [class_ids], iou_thr=SAME_IOU, conf_type="max")
