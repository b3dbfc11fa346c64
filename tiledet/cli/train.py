"""`tiledet train`: make a model from labelled pictures."""

import logging
from pathlib import Path
from typing import Any

import click

from tiledet.cli.evaluate import format_evaluation, images_option, show_progress
from tiledet.cli.options import GroupedCommand, group_options

_EPILOG = """\b
Examples:
  tiledet train labelled/data.yaml -o mine.tflite
  tiledet train flights.json -o seals.tflite --classes seal --steps 2000
"""


@click.command(cls=GroupedCommand, epilog=_EPILOG, context_settings={"show_default": True})
@click.argument("annotations", metavar="LABELS", type=Path)
@group_options(
    "What to learn",
    click.option(
        "-o",
        "--output",
        type=click.Path(dir_okay=False, path_type=Path),
        default="model.tflite",
        help="The model to write.",
    ),
    images_option,
    click.option("--classes", metavar="LIST", help="Classes or supercategories to learn. Default: all."),
    click.option(
        "--hold-out",
        type=float,
        metavar="SHARE",
        help="Pictures kept back to calibrate and score. Default: a data.yaml's val, or 0.1.",
    ),
    click.option(
        "--night", is_flag=True, help="Also learn the pictures as if by night, infrared and thermal."
    ),
    click.option(
        "--learn-crowds", is_flag=True, help="Learn iscrowd and difficult boxes instead of ignoring them."
    ),
)
@group_options(
    "How to train",
    click.option(
        "--start",
        default="builtin",
        metavar="FROM",
        help="builtin, imagenet, or a model that this command wrote.",
    ),
    click.option("--steps", default=800, metavar="N", help="Each takes about a second on two cores."),
    click.option(
        "--decay-steps", type=int, metavar="N", help="The last steps, which slow down. Default: half."
    ),
    click.option("--workers", default=2, metavar="N", help="Threads. Each adds 5 to 8 sheets to a step."),
    click.option("--seed", default=0, metavar="N", help="Fixes every random choice."),
)
def train(annotations: Path, output: Path, classes: str | None, **options: Any) -> None:
    """Train a model on labelled pictures, and write it as an int8 .tflite file.

    LABELS is a COCO .json file, a data.yaml, or a folder of YOLO .txt or VOC .xml files. Stop at any time:
    the same command carries on from the checkpoint beside the model.
    """
    from tiledet import training

    logging.getLogger(training.__name__).setLevel(logging.INFO)
    names = [name.strip() for name in classes.split(",") if name.strip()] if classes else None
    with show_progress() as progress:
        result = training.train(annotations, output, classes=names, progress=progress, **options)
    click.echo(f"Wrote {output}. On the held-out pictures:\n\n{format_evaluation(result)}")
