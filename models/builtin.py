"""The recipe of the built-in model's second stage, which README.md in this folder describes.

It is `tiledet train --night` on two data sets, with a share for each source of pictures and a list of the
classes that a source leaves unlabelled. Stop it at any time; the same command carries on.
"""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

import click

from tiledet.cli.evaluate import format_evaluation, show_progress
from tiledet.datasets import Dataset, read_dataset
from tiledet.training.pictures import Gap, Picture, choose_classes, decode_pictures, split_dataset
from tiledet.training.run import Recipe, Run
from tiledet.training.sheets import Sampler, weigh_by_objects

NAMES = ("person", "vehicle", "animal")
HELD_OUT = {"train.json": 0.05, "train-field.json": 0.1}  # the first stage held out the same 5%
# Of the crops, by folder. Thermal pictures are new to the model; VOC and VisDrone keep what it knew by day.
SHARES = {
    "voc": 0.32,
    "coco": 0.09,
    "visdrone": 0.25,
    "thermal": 0.1,
    "empty": 0.1,
    "highway": 0.06,
    "topview": 0.03,
    "deer": 0.05,
}
PERSON, VEHICLE, ANIMAL = range(3)
# What a source leaves unlabelled. Where that is rare (VOC's trucks), only a box that the model is fairly sure
# of is spared, so that the source's foliage and streets still teach what is background.
GAPS = {
    "topview": (Gap(PERSON, 0), Gap(VEHICLE, 0.15)),  # most far vehicles have no box
    "deer": (Gap(PERSON, 0.4), Gap(VEHICLE, 0.4)),
    "visdrone": (Gap(ANIMAL, 0.4),),
    "voc": (Gap(VEHICLE, 0.4),),
}
# These would make the scores seem too high or too low: topview's right boxes count as false, the deer are
# model-labelled, and each held-out thermal frame has neighbours that were trained on.
UNFIT_TO_CALIBRATE = ("topview", "deer", "thermal")


def read_splits(folder: Path) -> tuple[Dataset, Dataset]:
    """The pictures to train on, and those held out. VOC's crowds are single difficult objects."""
    first, second = (
        split_dataset(choose_classes(read_dataset(folder / name), NAMES, learn_crowds=True), share)
        for name, share in HELD_OUT.items()
    )
    training, held_out = (
        replace(a, pictures=a.pictures + b.pictures) for a, b in zip(first, second, strict=True)
    )
    fit = (picture for picture in held_out.pictures if picture.path.parent.name not in UNFIT_TO_CALIBRATE)
    return training, replace(held_out, pictures=tuple(fit))


def mix_sources(pictures: list[Picture], sources: list[str]) -> list[Picture]:
    totals: Counter[str] = Counter()
    for picture, source in zip(pictures, sources, strict=True):
        totals[source] += weigh_by_objects(picture)
    return [
        picture._replace(
            weight=SHARES[source] / totals[source],
            gaps=GAPS.get(source, ()) if len(picture.boxes) else (),
        )
        for picture, source in zip(pictures, sources, strict=True)
    ]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--start", required=True, help="The first stage's model.")
@click.option("-o", "--output", type=Path, default="runs/builtin.tflite")
@click.option("--steps", default=5600)
@click.option("--decay-steps", default=4000)
def main(data: Path, start: str, output: Path, steps: int, decay_steps: int) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X", level=logging.INFO)
    recipe = Recipe(start=start, steps=steps, decay_steps=decay_steps, workers=2, seed=0)
    training, held_out = read_splits(data)
    with show_progress() as progress:
        run = Run(output, recipe, training, held_out, progress)
        sources = [picture.path.parent.name for picture in training.pictures]
        pictures = mix_sources(decode_pictures(training, output.parent, progress), sources)
        evaluation = run.complete(Sampler(pictures, NAMES, night=True))
    print(format_evaluation(evaluation))


if __name__ == "__main__":
    main()
