"""A small picture of each object, in a folder for its class."""

import math
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from tiledet.batch.files import read_status, write_output
from tiledet.batch.pixels import Pixels
from tiledet.result import Detection, Result
from tiledet.sources.pictures.images import encode_image

_BETTER_VIEW = 1.2  # a track's crop is written again for a view this much better, and not for every frame
_AT_ONCE = 8  # crops wait for the disk together, which halves the cost of syncing each


class Crops:
    """Of one source. An object in a video has one crop: its best view so far."""

    def __init__(self, folder: Path, stem: str, settled: Collection[Path]) -> None:
        self._folder, self._stem, self._settled = folder, stem, settled
        self._views: dict[int, float] = {}  # how good each crop is, by its number

    def write(self, result: Result, pixels: Pixels) -> list[Path]:
        """Gives each object's file."""
        paths, views, due = [], {}, {}
        for position, found in enumerate(result, 1):
            number = position if found.track_id is None else found.track_id
            paths.append(self._folder / _to_folder_name(found.label) / f"{self._stem}_{number}.jpg")
            x1, y1, x2, y2 = rect = _to_rect(found, result)
            view = found.score * (x2 - x1) * (y2 - y1) * (found.age_s == 0)
            views[number] = self._views.get(number, -1)
            is_due = view > views[number] * _BETTER_VIEW or not read_status(paths[-1])
            if is_due and paths[-1].absolute() not in self._settled:
                due[paths[-1]] = rect
                views[number] = view
        self._views = views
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
