"""A small picture of each object, in a folder for its class."""

from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from tiledet.batch.files import write_output
from tiledet.batch.saving.pixels import Pixels
from tiledet.batch.text import to_folder_name
from tiledet.result import Result

_AT_ONCE = 8  # crops wait for the disk together, which halves the cost of syncing each


class Crops:
    """Of one source. Each visit in a video has one crop: its best view so far, as its life tells."""

    def __init__(self, folder: Path, stem: str, preserved: Collection[Path]) -> None:
        self._folder, self._stem, self._preserved = folder, stem, preserved
        self._labels: dict[int | None, str] = {}  # by track, under which its crop lies
        self._visits: Counter[int | None] = (
            Counter()
        )  # by track, since an object that comes back keeps its id

    def write(self, result: Result, pixels: Pixels) -> list[Path]:
        """Gives each object's file."""
        paths, due = [], {}
        self._visits.update(
            each.track_id for each in result.events if each.event_type == "arrival" and not each.zone
        )
        labels = {each.track_id: each.label for each in result.present}  # steadier than a frame's own
        for index, (label, _, _, _, track_id, _) in enumerate(result):
            if is_due := track_id is None or track_id in result.best_views:
                self._labels[track_id] = labels.get(track_id, label)
            again = f"-{self._visits[track_id]}" * (self._visits[track_id] > 1)
            name = f"{self._stem}_{index + 1 if track_id is None else track_id}{again}.jpg"
            paths.append(path := self._folder / to_folder_name(self._labels.get(track_id, label)) / name)
            if is_due and path.absolute() not in self._preserved:
                due[path] = index
        kept = {*labels, *(found.track_id for found in result)}
        self._labels = {track_id: label for track_id, label in self._labels.items() if track_id in kept}
        if due:
            with ThreadPoolExecutor(_AT_ONCE) as threads:
                waiting = iter(due)
                while batch := list(islice(waiting, _AT_ONCE)):
                    list(threads.map(write_output, batch, [pixels.encode_crop(due[path]) for path in batch]))
        return paths
