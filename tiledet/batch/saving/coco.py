"""The COCO results file, and the ids that it gives to pictures and classes."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tiledet.batch.outputs import PathName
from tiledet.batch.text import write_json
from tiledet.datasets.coco import read_document
from tiledet.datasets.files import compare_paths, fold_case, parse_path
from tiledet.errors import SettingError, SourceError
from tiledet.labels import UNUSED, group_of
from tiledet.result import Result
from tiledet.wording import format_first

log = logging.getLogger(__name__)


class GivenIds:
    """The ids of an annotation file, matched to a run's sources and its model's classes."""

    def __init__(self, path: PathName, sources: Iterable[str], names: Sequence[str]) -> None:
        self._path = path
        files, self._frame_ids, categories = _read_annotations(path)
        self._picture_ids = _match_files(sources, files)
        matched = {image_id for ids in self._picture_ids.values() for image_id in ids}
        self.unmatched = [name for name, image_id in files if image_id not in matched and not self._frame_ids]
        self._video: str | None = None
        matches = {name: categories.get(name.casefold(), categories.get(group_of(name))) for name in names}
        self.category_ids = {name: number for name, number in matches.items() if number is not None}
        if not self.category_ids:
            raise SettingError(
                f"No category of {path} ({format_first(categories)}) is a class of the model "
                f"({format_first(name for name in names if name != UNUSED)}): "
                "rename the categories, or name the model's classes with --labels."
            )

    def find(self, result: Result) -> Any:
        """The image id, or a `SourceError`."""
        if result.track_ids is None:
            matches = self._picture_ids.get(result.source, [])
            if len(matches) == 1 and matches[0] is not None:
                return matches[0]
            what = repr(Path(result.source).name)
            if matches:
                raise SourceError(
                    f"{self._path} does not say which {what} is {result.source}: "
                    "put the folders in its `file_name`s."
                )
        else:
            self._video = self._video or result.source  # frame numbers can describe only one video
            if result.source == self._video and result.frame in self._frame_ids:
                return self._frame_ids[result.frame]
            what = f"frame {result.frame}"
        raise SourceError(
            f"{self._path} has no image for {what} ({result.source}): give its own annotations."
        )


def number_results(read_results: Callable[[], Iterable[Result]]) -> Iterator[tuple[int, Result]]:
    """A picture's id is its name if that is a number, and else its position. No two get the same."""

    def choose_id(position: int, result: Result) -> int:
        stem = Path(result.source).stem
        return int(stem) if result.track_ids is None and stem.isdecimal() else position

    ids = [choose_id(position, result) for position, result in enumerate(read_results(), 1)]
    if len(set(ids)) < len(ids):
        log.warning("Some pictures' names would give one COCO id, so all are numbered by position from 1.")
        ids = list(range(1, len(ids) + 1))
    return zip(ids, read_results(), strict=True)


def write_results(
    path: Path, results: Iterable[tuple[Any, Result]], category_ids: dict[str, int] | None
) -> None:
    left_out: Counter[str] = Counter()

    def list_objects() -> Iterator[dict[str, Any]]:
        for image_id, result in results:
            if category_ids is not None:
                left_out.update(found.label for found in result if found.label not in category_ids)
            yield from result.to_coco(image_id, category_ids)

    write_json(path, list_objects())
    if left_out:
        counts = ", ".join(f"{count} {label}" for label, count in left_out.most_common())
        log.warning("The COCO results leave out %s, for which the annotations have no category.", counts)


def _read_annotations(path: PathName) -> tuple[list[tuple[str, Any]], dict[int, Any], dict[Any, int]]:
    """Image ids with their file names, image ids by frame number, and category ids by name."""
    content = read_document(Path(path))
    try:
        images, categories = content["images"], content["categories"]
        return (
            [(str(image["file_name"]), image["id"]) for image in images if "file_name" in image],
            {image["frame"]: image["id"] for image in images if "frame" in image},
            {category["name"].strip().casefold(): category["id"] for category in categories},
        )
    except (LookupError, TypeError, AttributeError):
        raise SettingError(
            f"{path} is not a COCO annotation file: it needs `images` and `categories`."
        ) from None


def _match_files(sources: Iterable[str], files: Sequence[tuple[str, Any]]) -> dict[str, list[Any]]:
    """For each source, the ids whose paths end most like its own. None marks an id that two sources claim."""
    by_name = defaultdict(list)
    for name, image_id in files:
        by_name[fold_case(parse_path(name).name)].append((parse_path(name), image_id))
    claims = defaultdict(list)
    for source in dict.fromkeys(sources):
        ours = Path(os.path.abspath(source))  # noqa: PTH100, as Path keeps ".."
        likeness = {  # how many folders agree, and then whether the names agree in case too
            image_id: (compare_paths(ours, theirs)[0], ours.name == theirs.name)
            for theirs, image_id in by_name[fold_case(ours.name)]
        }
        best = max(likeness.values(), default=None)
        for image_id in (image_id for image_id in likeness if likeness[image_id] == best):
            claims[image_id].append((likeness[image_id], source))
    matches = defaultdict(list)
    for image_id, claimants in claims.items():
        best = max(claimants)[0]
        winners = [source for strength, source in claimants if strength == best]
        for source in winners:
            matches[source].append(image_id if len(winners) == 1 else None)
    return matches
