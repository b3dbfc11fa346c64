"""What was found, as a data set that a labelling tool or a trainer opens, and that people then correct."""

import zlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tiledet.batch.files import explain_failure, is_users_file, write_output
from tiledet.batch.omissions import Omissions
from tiledet.batch.reading.inputs import Input
from tiledet.batch.saving.label_index import choose_yolo_names
from tiledet.batch.saving.pixels import Pixels
from tiledet.batch.searching.local import COPIED_SUFFIXES
from tiledet.batch.searching.windows import cut_labels, plan_windows
from tiledet.boxes import Rect
from tiledet.datasets.voc import to_voc
from tiledet.datasets.yolo import to_yolo
from tiledet.errors import SourceError
from tiledet.files import read_status
from tiledet.result import Result
from tiledet.sources.pictures.images import encode_image, read_image

_PART_PX = 2048  # a huge map is saved in parts of about this size, which every tool can open
# The folders of pictures and of labels, the labels' suffix, and the one file that describes the whole set.
_LAYOUTS = {
    "yolo": ("images", "labels", ".txt", "data.yaml"),
    "voc": ("JPEGImages", "Annotations", ".xml", None),
    "coco": ("images", None, "", "images.json"),  # the pictures of NAME.json lie in NAME/
}


class Dataset:
    """A picture and its labels are a pair. Once a person has touched either, neither is replaced."""

    def __init__(self, folder: Path, label_format: str, omissions: Omissions) -> None:
        images, labels, self._suffix, index = _LAYOUTS[label_format]
        self.format, self._omissions = label_format, omissions
        self.images, self._labels = folder / images, folder / labels if labels else None
        self.index = folder / index if index else None
        self._old_folders = [
            path.absolute() for path in (self.images, self._labels) if path and read_status(path)
        ]
        self._has_users_index = label_format == "coco" and is_users_file(folder / str(index))
        self.yolo_names: Sequence[str] = ()
        self._numbers: dict[int, int] = {}  # the set's number for each of the model's classes

    def set_class_names(self, names: Sequence[str]) -> None:
        if self.format == "yolo" and self.index and self._labels:
            self.yolo_names, self._numbers = choose_yolo_names(self.index, names, self._labels.is_dir())

    def was_deleted(self, missing: Path) -> bool:
        """To delete one file is a correction. Whoever deletes the whole folder wants it made again."""
        is_deleted = any(map(missing.absolute().is_relative_to, self._old_folders))
        if is_deleted:
            self._omissions.add("Did not bring back", missing, "it was deleted from the data set")
        return is_deleted

    def write(
        self, item: Input, result: Result, pixels: Pixels, preserved: Collection[Path]
    ) -> tuple[list[tuple[str, Rect]], list[Path]]:
        """Save a picture and its labels. Gives each saved part's name and rectangle, and all the files."""
        stem = item.stem if result.track_ids is None else f"{item.stem}-frame{result.frame:06d}"
        parts = plan_windows((result.width, result.height), _PART_PX) if pixels.is_huge else [pixels.rect]
        saved, files = [], []
        for rect in parts:
            name = f"{stem}-x{rect[0]}-y{rect[1]}" if pixels.is_huge else stem
            content, suffix = pixels.original, Path(item.name).suffix
            if content is None:
                image = pixels.cut(rect)
                if pixels.is_huge and image.min() == image.max():  # a margin
                    continue
                content, suffix = encode_image(image, ".jpg"), ".jpg"
            with explain_failure(self.images / (name + suffix)):
                if (self.images / (name + suffix)).absolute() not in preserved and self._is_taken(
                    name, content
                ):
                    name = f"{name}-{zlib.crc32(content):08x}"
                    self._omissions.add(
                        "Gave a new name to", item.name, "its own is that of a corrected picture"
                    )
                files += self._write_pair(name, suffix, content, cut_labels(result, rect), preserved)
            saved.append((Path(name + suffix).as_posix(), rect))
        return saved, files

    def _is_taken(self, name: str, content: bytes) -> bool:
        """Whether a person has worked on another picture of this name, such as an earlier card's."""
        labels = self._name_labels(name)
        is_corrected = self._has_users_index or (labels is not None and is_users_file(labels))
        suffixes = (*COPIED_SUFFIXES, *map(str.upper, COPIED_SUFFIXES))
        return any(
            path.exists() and (is_corrected or is_users_file(path)) and not _shows_the_same(path, content)
            for path in (self.images / (name + suffix) for suffix in suffixes)
        )

    def _write_pair(
        self, name: str, suffix: str, content: bytes, result: Result, preserved: Collection[Path]
    ) -> list[Path]:
        """Labels go first, so that a picture without them shows a deletion, and never a kill."""
        picture, labels = self.images / (name + suffix), self._name_labels(name)
        is_there = picture.exists() and picture.read_bytes() == content
        if labels and labels.absolute() not in preserved:
            text = self._format_labels(result, Path(name + suffix).as_posix())
            if is_users_file(labels):
                if labels.read_bytes() != text:
                    why = "it may hold corrections. For the model's labels, delete it and its picture"
                    self._omissions.add("Did not replace", labels, why)
            elif labels.exists() or not is_there or not self.was_deleted(labels):
                write_output(labels, text)
        if not (is_there or picture.absolute() in preserved or is_users_file(picture)):
            write_output(picture, content)
        return [picture, labels] if labels else [picture]

    def _name_labels(self, name: str) -> Path | None:
        return self._labels / (name + self._suffix) if self._labels else None

    def _format_labels(self, result: Result, picture: str) -> bytes:
        if self.format == "voc":
            return to_voc(result, picture)
        is_known = np.isin(result.class_ids, list(self._numbers))
        for found in result[~is_known]:
            why = f"{self.index} has no class {found.label!r}. Add it there to get them"
            self._omissions.add("Left out labels of", picture, why)
        return to_yolo(result[is_known], self._numbers)


def _shows_the_same(path: Path, content: bytes) -> bool:
    """A picture that has only been given a position or a caption is still the one that was corrected."""
    with suppress(SourceError):
        return (old := path.read_bytes()) == content or np.array_equal(read_image(old), read_image(content))
    return False
