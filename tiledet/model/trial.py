"""Check what had to be guessed about a model against its answers to a real picture."""

import functools
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Boxes, Flags, iou
from tiledet.errors import ModelError
from tiledet.model.heads import Outputs
from tiledet.model.loading import Model
from tiledet.model.pixels import InputRange
from tiledet.model.sample import FAINT, SAME_IOU, SURE, read_sample

Run = Callable[[NDArray[Any]], Outputs]
Answer = Callable[[InputRange], Outputs]  # the outputs for the sample, with its pixels in this range

_UNIT, _BYTES = (0.0, 1.0), (0.0, 255.0)
_SMALL_RANGES = (_UNIT, (-1.0, 1.0), (-2.0, 2.4))  # the last is ImageNet's mean and deviation

# The sample's plainest objects, model-labelled, in shares of its sides. The first is the cameraman.
# fmt: off
_OBJECTS_XYXY = np.array([
    [0, 8, 105, 165], [235, 175, 257, 242], [193, 168, 208, 215], [263, 186, 274, 220],  # people
    [157, 7, 312, 122], [12, 184, 42, 205], [29, 206, 73, 236], [91, 206, 131, 235],  # bison
    [60, 279, 152, 320], [15, 264, 74, 295], [208, 270, 297, 304], [268, 267, 320, 300],  # cars
]) / 320
# fmt: on
_LEAST_RATING = 2.0  # three objects or so, which chance does not find
_LEAST_ON_OBJECTS = 0.25  # of the sure boxes. In too bright a picture, a model is sure of hundreds

# Twelve detectors kept 0.88 or more of their answer in a quarter of the light. With all of it next to black,
# as 0 to 1 is for one that takes 0 to 255, they kept 0.26 at most. They gave 0.12 at most of the true answer,
# though the built-in network gives half.
_DIMMED, _LEAST_KEPT, _FAINTEST_ANSWER = 0.25, 0.6, 0.7

log = logging.getLogger(__name__)


def try_model(model: Model, run: Run) -> None:
    """Settle its layout and its input's range, and refuse it if the answers show that it is misunderstood."""
    model.settle(run)
    if model.is_range_guessed:
        _settle_range(model, run)
    if model.are_names_guessed:
        _check_names(model, run)


def _settle_range(model: Model, run: Run) -> None:
    sample, guess = read_sample(model.size_wh), (model.encoding.black, model.encoding.white)

    @functools.cache
    def answer(input_range: InputRange) -> Outputs:
        encoding = replace(model.encoding, black=input_range[0], white=input_range[1])
        return [np.array(output) for output in run(encoding.encode(sample))]  # an engine reuses its memory

    if model.head.kind in ("ssd", "end-to-end"):  # their rows come in any order, so only their boxes can tell
        found = _choose_by_objects(model, answer, (guess, *_SMALL_RANGES, _BYTES))
    elif (found := _choose_by_answer(model, answer)) == _UNIT:
        found = _choose_by_objects(model, answer, _SMALL_RANGES) or _UNIT
    if found and found != guess:
        model.set_range(found)
        log.warning("%s is given pixels from %g to %g, which suit it best on a sample.", model.path, *found)
    elif not (found or model.metadata.end2end):  # which only Ultralytics states, whose models take 0 to 1
        log.warning(
            "%s is given pixels from %g to %g, a guess that a sample picture did not confirm. "
            "State its range with --input-range, as in 0,255.",
            model.path,
            *guess,
        )


def _choose_by_answer(model: Model, answer: Answer) -> InputRange | None:
    """By how far the outputs move from those for black, which serves a model of any classes."""

    def measure(white: float) -> float:
        pairs = zip(answer((0, white)), answer((0, 0)), strict=True)
        return float(
            np.nan_to_num(sum(abs(lit.astype(float) - black).mean() for lit, black in pairs), nan=1e9)
        )

    if measure(1) and (
        measure(_DIMMED) >= _LEAST_KEPT * measure(1) or measure(1) >= _FAINTEST_ANSWER * measure(255)
    ):
        return _UNIT
    return _BYTES if measure(255) and _decode(model, answer(_BYTES)) is not None else None


def _choose_by_objects(model: Model, answer: Answer, ranges: tuple[InputRange, ...]) -> InputRange | None:
    """The range in which it is surest of the sample's objects, if it knows any."""

    def rate(input_range: InputRange) -> float:
        if (found := _decode(model, answer(input_range))) is None:
            return 0
        hits, is_sure = _match_objects(model, found), found.scores >= SURE
        if hits[:, is_sure].any(axis=0).sum() < _LEAST_ON_OBJECTS * is_sure.sum():
            return 0
        return float((hits * found.scores).max(axis=1, initial=0).sum())

    best = max(ranges, key=rate)
    return best if rate(best) >= _LEAST_RATING else None


def _check_names(model: Model, run: Run) -> None:
    """COCO's class 0 is a person."""
    found = model.decode(run(model.encode(read_sample(model.size_wh))), FAINT)
    man = found[_match_objects(model, found)[0]]
    if len(man) and man.scores.max() >= SURE and man.class_ids.all():
        raise ModelError(
            f"Cannot use {model.path}, because it names no classes, and they are not COCO's: it takes a man "
            f"for class {man.class_ids[man.scores.argmax()]}, and not 0. Name them with --labels."
        )
    if found.class_ids.all() and model.head.classes:  # without their number, loading has called it a guess
        log.warning(
            "%s does not name its classes. They are taken to be COCO's, though it finds no person in a "
            "sample picture. Name them with --labels.",
            model.path,
        )


def _decode(model: Model, outputs: Outputs) -> Boxes | None:
    """None where the outputs are nonsense. They settle nothing in the model."""
    try:
        return (model.head if model.head.layout else model.head.settle(outputs)).decode(outputs, FAINT)
    except ModelError:
        return None


def _match_objects(model: Model, found: Boxes) -> Flags:
    """For each of the sample's objects, the boxes that lie on it."""
    return iou((_OBJECTS_XYXY * (model.size_wh * 2))[:, None], found.xyxy) >= SAME_IOU
