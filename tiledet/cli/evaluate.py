"""`tiledet eval`: score a model and its settings on labelled pictures."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from tiledet.cli.options import GroupedCommand, detector_options, drop_unset, group_options
from tiledet.wording import format_count

if TYPE_CHECKING:
    from tiledet.evaluation import Evaluation, Figures

_COLUMNS = {
    "objects": "Objects",
    "ap50": "AP50",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "false_boxes": "False",
    "missed": "Missed",
    "best_threshold": "Best threshold",
}

_EPILOG = """\b
Examples:
  tiledet eval flights.json -o worst/
  tiledet eval labelled/data.yaml -m mine.tflite --min-object 10
  tiledet eval Annotations/ --rename deer=animal --json
"""

images_option = click.option(
    "--images", type=Path, metavar="FOLDER", help="The pictures' folder. Default: NAME/ for NAME.json."
)


def _parse_pairs(
    context: click.Context, parameter: click.Parameter, lists: tuple[str, ...]
) -> dict[str, str]:
    pairs = [[name.strip() for name in pair.split("=")] for text in lists for pair in text.split(",")]
    if not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise click.BadParameter("write pairs such as deer=animal,pedestrian=person.")
    return dict(pairs)


@click.command(cls=GroupedCommand, epilog=_EPILOG)
@click.argument("annotations", metavar="LABELS", type=Path)
@group_options(
    "Labels and results",
    images_option,
    click.option(
        "--rename",
        multiple=True,
        callback=_parse_pairs,
        metavar="LABEL=CLASS,...",
        help="The model's name for a label.",
    ),
    click.option("-o", "--mistakes", type=Path, metavar="FOLDER", help="Draw the ten worst pictures here."),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
)
@detector_options
def evaluate(annotations: Path, as_json: bool, **options: Any) -> int:
    """Score a model and its settings on labelled pictures.

    LABELS is a COCO .json file, a data.yaml, or a folder of YOLO .txt or VOC .xml files. Without --threshold,
    AP50 looks down to a score of 0.05.
    """
    from tiledet import evaluation

    with show_progress() as progress:
        result = evaluation.evaluate(annotations, progress=progress, **drop_unset(options))
    click.echo(json.dumps(result.to_dict()) if as_json else format_evaluation(result))
    return 1 if result.unreadable_pictures else 0


@contextmanager
def show_progress() -> Iterator[Callable[[str, int, int], None]]:
    """A bar for each stage in turn, where standard error is a terminal."""
    bars: dict[str, Any] = {}

    def update(stage: str, done: int, total: int) -> None:
        if stage not in bars:
            shown.close()
            bars.clear()
            bars[stage] = shown.enter_context(
                tqdm(desc=stage, initial=done, total=total, disable=None, leave=False)
            )
        bars[stage].update(done - bars[stage].n)

    with logging_redirect_tqdm(), ExitStack() as shown:
        yield update


def format_evaluation(result: "Evaluation") -> str:
    sizes = {f"{size} objects": figures for size, figures in result.sizes.items() if figures.objects}
    plain = {"whole frame only": result.whole_frame} if result.whole_frame else {}
    groups = [group for group in ({"all": result}, result.classes, sizes, plain) if group]
    width = max(len(name) for group in groups for name in group)
    header = " " * width + "".join(f"  {title:>5}" for title in _COLUMNS.values())
    tables = [
        "\n".join(name.ljust(width) + _format_row(row) for name, row in group.items()) for group in groups
    ]
    summary = (
        f"{format_count(result.pictures, 'picture')}, at {result.inferences_per_picture:g} inferences each."
    )
    if result.counted_from:
        summary += f" Precision, recall, F1 and mistakes are at a threshold of {result.counted_from}."
    lines = [summary, "", header, "\n\n".join(tables)]
    if result.unmatched_classes:
        lines.append(f"\nNot scored: {', '.join(result.unmatched_classes)}.")
    if result.unreadable_pictures:
        lines.append(f"\nNot scored: {format_count(len(result.unreadable_pictures), 'unreadable picture')}.")
    if result.unmatched_labels:
        lines.append(
            f"\nNot scored: {format_count(len(result.unmatched_labels), 'label file')} without a picture."
        )
    if result.mistake_pictures:
        lines.append(f"\nThe pictures with the most mistakes are in {result.mistake_pictures[0].parent}.")
    return "\n".join(lines)


def _format_row(figures: "Figures") -> str:
    def format_cell(key: str) -> str:
        value = getattr(figures, key)
        return "-" if value is None else f"{value:.2f}" if key == "best_threshold" else str(value)

    return "".join(f"  {format_cell(key):>{max(len(title), 5)}}" for key, title in _COLUMNS.items())
