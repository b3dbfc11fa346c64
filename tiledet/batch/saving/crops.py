"""A small picture of each object, in a folder for its class."""

import math
import re
from collections import OrderedDict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np

from tiledet.batch.files import read_status, write_output
from tiledet.batch.saving.pixels import Pixels
from tiledet.life.snapshots import measure_cover, rate_view
from tiledet.result import Detection, Result
from tiledet.sources.pictures.images import encode_image

_MOST_REMEMBERED = 10_000  # objects out of sight, which may come back. A camera's have no end
_AT_ONCE = 8  # crops wait for the disk together, which halves the cost of syncing each


class Crops:
    """Of one source. An object in a video has one crop: its best view so far."""

    def __init__(self, folder: Path, stem: str, settled: Collection[Path]) -> None:
        self._folder, self._stem, self._settled = folder, stem, settled
        self._merits: OrderedDict[Path, float] = OrderedDict()  # of each crop, the latest seen last

    def write(self, result: Result, pixels: Pixels) -> list[Path]:
        """Gives each object's file."""
        paths, due = [], {}
        covers = measure_cover(result.xyxy, np.zeros(len(result), bool)).tolist()
        for position, (found, cover) in enumerate(zip(result, covers, strict=True), 1):
            number = position if found.track_id is None else found.track_id
            paths.append(path := self._folder / _to_folder_name(found.label) / f"{self._stem}_{number}.jpg")
            best = self._merits.pop(path, 0)
            merit = rate_view(found, found.box, cover, (result.width, result.height), best)
            self._merits[path] = merit or best
            if merit is not None and path.absolute() not in self._settled:
                due[path] = _to_rect(found, result)
        while len(self._merits) > len(paths) + _MOST_REMEMBERED:
            self._merits.popitem(last=False)
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            waiting = iter(due)
            while batch := list(islice(waiting, _AT_ONCE)):
                contents = [encode_image(pixels.cut(due[path]), ".jpg") for path in batch]
                list(threads.map(write_output, batch, contents))
        return paths


def was_sorted(missing: Path, folder: Path) -> bool:
    """Whether a person has moved this crop to another class's folder, which says that its label was wrong."""
    top = folder.absolute()
    if not (missing.is_relative_to(top) and top.is_dir()):
        return False
    below = Path(*missing.relative_to(top).parts[1:])
    return any(read_status(other / below) for other in top.iterdir())


def _to_rect(found: Detection, result: Result) -> tuple[int, int, int, int]:
    """Whole pixels, inside the picture, and at least one."""
    x1, y1, x2, y2 = found.box
    left, top = min(max(int(x1), 0), result.width - 1), min(max(int(y1), 0), result.height - 1)
    right, bottom = min(math.ceil(x2), result.width), min(math.ceil(y2), result.height)
    return left, top, max(right, left + 1), max(bottom, top + 1)


def _to_folder_name(label: str) -> str:
    """A label is the model's text: `../x` or `cat/dog` must stay one name, on any file system."""
    return re.sub(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$', "_", label[:60]) or "_"
