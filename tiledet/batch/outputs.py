"""Which files a run is to write."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path

from tiledet.errors import SettingError

LABEL_FORMATS = ("yolo", "voc", "coco")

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
        for (one, path), (other, other_path) in itertools.combinations(list_paths(self).items(), 2):
            if os.path.realpath(path) == os.path.realpath(other_path):
                raise SettingError(f"{one} and {other} would both write {path}: give each its own name.")


def list_paths(outputs: Outputs) -> dict[str, Path]:
    """The files and folders that were asked for, by their options. Files come first."""
    named = {
        "--csv": outputs.csv,
        "--geojson": outputs.geojson,
        "--coco": outputs.coco,
        "-o": outputs.annotated,
        "--crops": outputs.crops,
        "--save-labels": outputs.save_labels,
    }
    return {option: Path(path) for option, path in named.items() if path}
