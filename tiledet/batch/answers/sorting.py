"""Copies of a card's files, in a folder for each class that they show."""

import filecmp
import itertools
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from tiledet.batch.files import copy_file, explain_failure, open_draft
from tiledet.batch.text import to_folder_name
from tiledet.labels import COCO_80, COCO_90, group_of

EMPTY = "empty"


def name_class(label: str, names: Sequence[str]) -> str:
    """COCO's dog is an animal. A model that was trained to tell species keeps them."""
    is_coco = any(tuple(names[: len(coco)]) == coco for coco in (COCO_80, COCO_90))
    return (group_of(label) if is_coco else None) or label


def choose_folders(labels: Iterable[str], names: Sequence[str]) -> list[str]:
    folders = {to_folder_name(name_class(label, names)) for label in labels}
    return sorted(name + "_" * (name.casefold() == EMPTY) for name in folders) or [EMPTY]


def place_copy(source: Path, wanted: Path, preserved: Collection[Path]) -> Path:
    """Nothing is replaced: another card's file of the same name gets a number. None is copied twice."""
    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    with explain_failure(wanted):
        path = next(
            path
            for path in itertools.chain([wanted], numbered)
            if path.absolute() in preserved or not os.path.lexists(path) or _are_alike(source, path)
        )
    if not (path.absolute() in preserved or path.exists()):
        with open_draft(path) as draft:
            status = copy_file(source, draft)
            os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
    return path


def _are_alike(source: Path, path: Path) -> bool:
    return path.is_file() and source.is_file() and filecmp.cmp(source, path, shallow=False)
