"""The one file that describes a data set. What a person or another run has put there stays."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from tiledet.batch.files import is_users_file, open_draft, seal, write_output
from tiledet.batch.text import write_json
from tiledet.datasets.coco import add_to_coco, number_categories, start_coco
from tiledet.errors import SourceError
from tiledet.labels import read_labels
from tiledet.result import Result

Pictures = Callable[[], Iterable[tuple[str, Result]]]  # each saved picture's name, and its labels


def choose_yolo_names(path: Path, names: Sequence[str], has_labels: bool) -> tuple[list[str], dict[int, int]]:
    """The set's class names, and its number for each of the model's classes.

    Labels hold only numbers, so a set's classes never move. A list of ours grows; a person's is left alone.
    """
    is_fixed = is_users_file(path)
    known = list(read_labels(path)) if is_fixed or (has_labels and path.exists()) else list(names)
    if not is_fixed:
        known += dict.fromkeys(name for name in names if name.casefold() not in map(str.casefold, known))
    folded = [name.casefold() for name in known]
    return known, {
        class_id: class_id if folded[class_id : class_id + 1] == [name] else folded.index(name)
        for class_id, name in enumerate(map(str.casefold, names))
        if name in folded
    }


def write_yolo_index(path: Path, images: Path, names: Sequence[str]) -> None:
    if not is_users_file(path):
        content = {"train": images.name, "val": images.name, "names": dict(enumerate(names))}
        write_output(path, yaml.safe_dump(content, allow_unicode=True, sort_keys=False).encode())


def write_coco_index(path: Path, images: Path, every: Pictures, new: Pictures, names: Sequence[str]) -> None:
    """A file of ours gets `every` picture's labels anew. A person's only gains the `new` pictures."""
    if is_users_file(path):
        ids = _number_images(_read_coco(path))
        if all(_find_id(ids, name) is not None for name, _ in new()):
            return
    with open_draft(path) as draft:  # which keeps other writers out while the old file is read
        content, is_corrected = _read_coco(path) if path.exists() else start_coco(), is_users_file(path)
        if not is_corrected:
            _drop_pictures(content, {name for name, _ in every()}, images)
        ids = _number_images(content)
        pictures = (each for each in (new if is_corrected else every)() if _find_id(ids, each[0]) is None)
        add_to_coco(content, pictures, names)
        write_json(
            draft, {key: iter(each) if isinstance(each, list) else each for key, each in content.items()}
        )
        if not is_corrected:
            seal(path, draft)


def number_like_index(
    path: Path, every: Pictures, names: Sequence[str]
) -> tuple[Iterator[tuple[Any, Result]], dict[str, int]]:
    """Results under the set's own image ids, and its category ids, so that one can be scored on the other."""
    content = _read_coco(path)
    ids, categories = _number_images(content), number_categories(content)
    numbered = ((_find_id(ids, name), result) for name, result in every())
    category_ids = {name: categories[name.casefold()] for name in names if name.casefold() in categories}
    return (each for each in numbered if each[0] is not None), category_ids


def _drop_pictures(content: dict[str, Any], replaced: set[str], images: Path) -> None:
    """All but those that other runs saved, and that are still there."""
    kept = [each for each in content["images"] if each["file_name"] not in replaced]
    content["images"] = [each for each in kept if (images / each["file_name"]).exists()]
    ids = {each["id"] for each in content["images"]}
    content["annotations"] = [each for each in content["annotations"] if each["image_id"] in ids]
    content["categories"] = content["categories"] if ids else []


def _number_images(content: dict[str, Any]) -> dict[str, Any]:
    return {each["file_name"].replace("\\", "/"): each["id"] for each in content["images"]}


def _find_id(ids: dict[str, Any], name: str) -> Any:
    """A labelling tool may name the pictures from the set's folder."""
    return next((ids[each] for each in (name, f"images/{name}", f"./{name}") if each in ids), None)


def _read_coco(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        _number_images(content), number_categories(content), content["annotations"]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise SourceError(
            f"Cannot add to {path}, which is left as it is: it cannot be read as COCO annotations ({error}). "
            "Mend or delete it, and repeat the command with --resume."
        ) from None
    return content
