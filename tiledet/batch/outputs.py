"""Which files a run is to write."""

import itertools
import math
import os
from dataclasses import dataclass
from datetime import datetime
from numbers import Real
from pathlib import Path

from tiledet.batch.answers.times import parse_start_time
from tiledet.errors import SettingError

LABEL_FORMATS = ("yolo", "voc", "coco")
INTERVAL_S = 900.0  # traffic is counted by the quarter hour
TABLE_OPTIONS = ("--csv", "--geojson", "--coco", "--visits", "--counts", "--megadetector")
_SHORTEST_INTERVAL_S = 0.1  # about a frame

PathName = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """The files to write. Each field is the command-line option of that name, and `annotated` is `-o`."""

    annotated: PathName | None = None  # a picture, a video, or a folder for several
    draw_regions: bool = False
    csv: PathName | None = None
    geojson: PathName | None = None
    coco: PathName | None = None
    coco_ids: PathName | None = None  # the annotation file whose ids the COCO results take
    crops: PathName | None = None
    save_labels: PathName | None = None
    label_format: str = LABEL_FORMATS[0]
    visits: PathName | None = None
    counts: PathName | None = None
    interval: float | None = None  # of the counts, in seconds
    start_time: datetime | str | None = None  # of the recording
    clips: PathName | None = None
    sort: PathName | None = None
    megadetector: PathName | None = None

    def __post_init__(self) -> None:
        if self.draw_regions and not self.annotated:
            raise SettingError("--draw-regions draws on the annotated output: add -o.")
        if self.coco_ids and not self.coco:
            raise SettingError("--coco-ids numbers a COCO results file: add --coco FILE.")
        if self.label_format not in LABEL_FORMATS:
            raise SettingError(
                f"There is no label format {self.label_format!r}: choose from {', '.join(LABEL_FORMATS)}."
            )
        if self.label_format != LABEL_FORMATS[0] and not self.save_labels:
            raise SettingError("--label-format is the format of saved labels: add --save-labels FOLDER.")
        if self.interval is not None and not self.counts:
            raise SettingError("--interval is the length of each count: add --counts FILE.")
        if self.interval is not None and not (
            isinstance(self.interval, Real) and _SHORTEST_INTERVAL_S <= self.interval < math.inf
        ):
            raise SettingError(
                f"The interval must be {_SHORTEST_INTERVAL_S} seconds or more, not {self.interval!r}: "
                "give 900 for a quarter hour."
            )
        if self.start_time is not None:
            parse_start_time(self.start_time)
            if not (self.visits or self.counts):
                raise SettingError(
                    "--start-time gives a table its times: add --visits FILE or --counts FILE."
                )
        for (one, path), (other, other_path) in itertools.combinations(list_paths(self).items(), 2):
            if os.path.realpath(path) == os.path.realpath(other_path):
                raise SettingError(f"{one} and {other} would both write {path}: give each its own name.")


def wants_answers(outputs: Outputs) -> bool:
    return any((outputs.visits, outputs.counts, outputs.clips, outputs.sort, outputs.megadetector))


def list_paths(outputs: Outputs) -> dict[str, Path]:
    """The files and folders that were asked for, by their options. Files come first."""
    options = (*TABLE_OPTIONS, "-o", "--crops", "--save-labels", "--clips", "--sort")
    fields = {option: "annotated" if option == "-o" else option[2:].replace("-", "_") for option in options}
    return {option: Path(path) for option, name in fields.items() if (path := getattr(outputs, name))}
