"""Train the built-in model, from the list of sources to the int8 file. README.md in this folder explains.

DATA is the folder of labelled sets. Stop it at any time; the same command carries on.
"""

import logging
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from models.labelling import add_labels, ask_teacher
from models.photographs import gather, hash_tests
from models.sources import NAMES, Source, read_sources
from models.teacher import save_teacher
from tiledet.cli.evaluate import format_evaluation, show_progress
from tiledet.datasets import Dataset, LabelledPicture, read_dataset
from tiledet.datasets.dataset import ANY_CLASS
from tiledet.detector import Detector
from tiledet.training.mining import LEAST_SCORE, mine_false_boxes
from tiledet.training.pictures import Gap, Picture, choose_classes, decode_pictures
from tiledet.training.run import Recipe, Run
from tiledet.training.sheets import Sampler, weigh_by_objects

SETS = ("train.json", "train-field.json")
HELD_OUT = 0.04  # by a hash of the name, under which none was ever trained on
CALIBRATION_PICTURES = 24  # for the teacher's int8 ranges, which more do not move
FINE_TUNING_RATE = (
    0.75  # above `tiledet train`'s, as the old pictures are still shown and little is forgotten
)
FIRST_MINING_INFERENCES = 18_000  # enough for the empty pictures, and a twentieth of the training's work
WORKERS = 2

log = logging.getLogger(__name__)


class Example(NamedTuple):
    picture: LabelledPicture
    source: Source
    is_checked: bool  # by the teacher, so that mining cannot learn against what it sees


def choose_labels(dataset: Dataset, sources: list[Source]) -> Dataset:
    """With the model's three classes, less what each source ignores."""
    ignored = {source.name: np.flatnonzero(np.isin(dataset.names, source.ignored)) for source in sources}

    def ignore(picture: LabelledPicture) -> LabelledPicture:
        is_ignored = np.isin(picture.class_ids, ignored.get(picture.path.parent.name, []))
        class_ids = np.where(is_ignored, ANY_CLASS, picture.class_ids)
        return replace(picture, class_ids=class_ids, ignored=picture.ignored | is_ignored)

    dataset = replace(dataset, pictures=tuple(map(ignore, dataset.pictures)))
    return choose_classes(dataset, NAMES, learn_crowds=True)  # VOC's crowds are single difficult objects


def label_examples(sources: list[Source], data: Path, work: Path) -> Iterator[Example]:
    sets = (choose_labels(read_dataset(data / name), sources) for name in SETS)
    labelled = [picture for each in sets for picture in each.pictures]
    teacher, tested, taken = work / "teacher.xml", hash_tests(data), []
    if not teacher.exists():
        save_teacher(teacher, (picture.read()[0] for picture in labelled[:CALIBRATION_PICTURES]))
    for source in sources:
        if source.repository:
            pictures = gather(source, work, tested, taken)
        else:
            pictures = [picture for picture in labelled if picture.path.parent.name == source.name]
            pictures.sort(key=lambda picture: NAMES.index("vehicle") not in picture.class_ids)
        checked = pictures[: 0 if source.teacher == "none" else source.most]
        answers = work / "answers" / f"{source.name}.jsonl"
        seen = ask_teacher(teacher, checked, source.side_px, answers, WORKERS)
        for picture, rows in zip(checked, seen, strict=True):
            yield Example(add_labels(picture, rows, source.teacher == "labels"), source, True)
        yield from (Example(picture, source, False) for picture in pictures[len(checked) :])


def is_held_out(example: Example) -> bool:
    return zlib.crc32(example.picture.name.encode()) < HELD_OUT * 2**32


def mix_sources(pictures: list[Picture], examples: list[Example]) -> list[Picture]:
    totals = {example.source.name: 0.0 for example in examples}
    for picture, example in zip(pictures, examples, strict=True):
        totals[example.source.name] += weigh_by_objects(picture)
    return [
        picture._replace(
            weight=source.share / totals[source.name],
            gaps=tuple(Gap(NAMES.index(name), score) for name, score in source.unlabelled.items()),
            is_complete=is_checked,
        )
        for picture, (_, source, is_checked) in zip(pictures, examples, strict=True)
    ]


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--start", default="builtin", help="The model to go on from.")
@click.option(
    "-o", "--output", type=Path, default="runs/builtin.tflite", help="Its folder holds all the work."
)
@click.option("--sources", "listing", type=Path, default=Path(__file__).with_name("sources.toml"))
@click.option("--steps", default=2900)
@click.option("--decay-steps", default=2500)
@click.option("--seed", default=1, help="Give another to go on from a model that this one made.")
def main(
    data: Path,
    start: str,
    output: Path,
    listing: Path,
    steps: int,
    decay_steps: int,
    seed: int,
) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X", level=logging.INFO)
    recipe = Recipe(
        start=start,
        steps=steps,
        decay_steps=decay_steps,
        workers=WORKERS,
        seed=seed,
        fine_tuning_rate=FINE_TUNING_RATE,
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    examples = list(label_examples(read_sources(listing), data, output.parent))
    shown = [example for example in examples if not is_held_out(example)]
    training = Dataset(data, NAMES, tuple(example.picture for example in shown))
    kept_back = (each.picture for each in examples if is_held_out(each) and each.source.calibrates)
    with show_progress() as progress:
        run = Run(output, recipe, training, Dataset(data, NAMES, tuple(kept_back)), progress)
        pictures = mix_sources(decode_pictures(training, output.parent, progress), shown)
        sampler = Sampler(pictures, NAMES, night=True)
        if not run.state:
            log.info("Looking for the false boxes of the first weights")
            with Detector(start, device="openvino", threshold=LEAST_SCORE) as detector:
                rng = np.random.default_rng(seed)
                sampler.false_boxes = mine_false_boxes(
                    detector, pictures, sampler.false_boxes, rng, FIRST_MINING_INFERENCES
                )
        evaluation = run.complete(sampler)
    print(format_evaluation(evaluation))


if __name__ == "__main__":
    main()
