"""Run a detector over labelled pictures, and score it."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tiledet.boxes import Boxes
from tiledet.datasets import Dataset, LabelledPicture, read_dataset
from tiledet.detector import Detector
from tiledet.errors import SettingError, SourceError
from tiledet.evaluation.classes import pair_classes
from tiledet.evaluation.figures import Evaluation, measure
from tiledet.evaluation.matching import SIZES, Case, Matches, match
from tiledet.evaluation.mistakes import draw_worst
from tiledet.files import check_writable

LEAST_SCORE = 0.05  # AP50 needs the weak boxes too; below this they add time and next to no recall
WHOLE_FRAME = {"tile": "none", "overlap": None, "min_object": None}

Progress = Callable[[str, int, int], object]  # the stage, how much of it is done, and its total

log = logging.getLogger(__name__)


def evaluate(
    annotations: str | os.PathLike[str] | Dataset,
    *,
    images: str | os.PathLike[str] | None = None,
    rename: Mapping[str, str] | None = None,
    mistakes: str | os.PathLike[str] | None = None,
    whole_frame: bool = True,
    progress: Progress | None = None,
    **settings: Any,
) -> Evaluation:
    """Score a model and its settings on labelled pictures.

    Args:
        annotations: A COCO file, a `data.yaml` (its `val` pictures), or a folder of YOLO or VOC files.
        images: The pictures' folder, where they do not lie as the format's tools leave them.
        rename: The model's name for a class of the labels, as in `{"deer": "animal"}`.
        mistakes: A folder for drawings of the pictures with the most mistakes.
        whole_frame: Whether to score one inference a picture too, for comparison.
        progress: Called with a stage's name, how much of it is done, and its total.
        settings: The arguments of `Detector`, such as `model` and `tile`. With no `threshold`, AP50 looks
            down to a score of 0.05, and precision and recall are at the model's own threshold.
    """
    dataset = annotations if isinstance(annotations, Dataset) else read_dataset(annotations, images)
    dataset = _keep_held_out(dataset)
    if folder := None if mistakes is None else Path(mistakes):
        check_writable(folder, is_folder=True)
    if isinstance(wanted := settings.get("classes"), Iterable) and not isinstance(wanted, str):
        settings["classes"] = wanted = list(wanted)  # it is read several times
    with Detector(**settings) as detector:
        model_names, model_threshold = detector.names, max(detector.thresholds.values())
    threshold = 0.0  # the detector applies the user's own, which may differ by class
    if settings.get("threshold") is None:
        threshold, settings = model_threshold, settings | {"threshold": LEAST_SCORE}
    pairing = pair_classes(dataset, model_names, rename or {}, wanted)
    if pairing.unmatched:
        log.warning(
            "Not scored, as the model has no such class: %s. Pair names with --rename LABEL=CLASS.",
            ", ".join(pairing.unmatched),
        )
    dataset = dataset.regroup(pairing.names, pairing.of_label)

    case_of, inferences = _detect_all(settings, dataset, pairing.of_model, "Scoring", progress)
    unreadable = tuple(picture.path for picture in dataset.pictures if picture not in case_of)
    cases, dataset = list(case_of.values()), replace(dataset, pictures=tuple(case_of))
    matches = match(cases, len(dataset.names))
    overall, plain = Matches.join(matches["all"]), None
    if whole_frame:
        whole, _ = _detect_all(settings | WHOLE_FRAME, dataset, pairing.of_model, "Whole frames", progress)
        plain = measure(Matches.join(match(list(whole.values()), len(dataset.names))["all"]), threshold)
    return Evaluation(
        **vars(measure(overall, threshold)),
        pictures=len(cases),
        counted_from=threshold or None,
        inferences_per_picture=round(inferences / len(cases), 2),
        classes={
            name: measure(each, threshold) for name, each in zip(dataset.names, matches["all"], strict=True)
        },
        sizes={size: measure(Matches.join(matches[size]), threshold) for size in SIZES},
        unmatched_classes=pairing.unmatched,
        whole_frame=plain,
        mistake_pictures=draw_worst(folder, dataset, cases, overall, threshold) if folder else (),
        unreadable_pictures=unreadable,
        unmatched_labels=dataset.stray_labels,
    )


def _keep_held_out(dataset: Dataset) -> Dataset:
    held_out = replace(dataset, pictures=tuple(picture for picture in dataset.pictures if picture.validation))
    if not held_out.pictures:
        return dataset
    if dataset.count_objects().any() and not held_out.count_objects().any():
        raise SettingError(
            f"The held-out pictures of {dataset.path}, such as {held_out.pictures[0].path}, have no "
            "boxes, though the others have. Put their labels where those of the others are."
        )
    return held_out


def _detect_all(
    settings: dict[str, Any],
    dataset: Dataset,
    scored_as: Mapping[str, str],
    stage: str,
    progress: Progress | None,
) -> tuple[dict[LabelledPicture, Case], int]:
    """The case of each picture that can be read, and the number of inferences."""
    cases, inferences = {}, 0
    with Detector(**settings) as detector:
        class_ids = np.array(
            [dataset.names.index(scored_as[name]) if name in scored_as else -1 for name in detector.names]
        )
        for number, picture in enumerate(dataset.pictures, 1):
            try:
                image, xyxy = picture.read()
            except SourceError as error:
                log.warning("%s It is not scored.", error)
                continue
            result = detector.detect(image)
            found = Boxes(result.xyxy, result.scores, class_ids[result.class_ids])
            cases[picture] = Case(xyxy, picture.class_ids, picture.ignored, found[found.class_ids >= 0])
            inferences += result.inferences
            if progress:
                progress(stage, number, len(dataset.pictures))
    if not cases:
        raise SourceError(f"No picture of {dataset.path} can be read. Name their folder with --images.")
    return cases, inferences
