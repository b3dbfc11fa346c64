"""Class names: label files, COCO's lists, and choosing classes by name."""

import ast
import csv
import difflib
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, Literal

from tiledet.errors import ModelError, SettingError
from tiledet.files import read_text

UNUSED = "???"  # TensorFlow's name for an index that no class has
MOVER = "mover"  # the label of what travels like a body, and has no other
BACKGROUND = (UNUSED, "background", "__background__", "unlabeled", "none_of_the_above")
MAX_CLASSES = 100_000  # five times the largest public data set's
MAX_BYTES = 1_000_000  # ImageNet's 21,000 names take less
MAX_DEPTH = 32  # of YAML or JSON; COCO's file has five levels

# fmt: off
COCO_90 = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", UNUSED, "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep",
    "cow", "elephant", "bear", "zebra", "giraffe", UNUSED, "backpack", "umbrella", UNUSED, UNUSED,
    "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard", "sports ball", "kite", "baseball bat",
    "baseball glove", "skateboard", "surfboard", "tennis racket", "bottle", UNUSED, "wine glass", "cup",
    "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich", "orange", "broccoli", "carrot",
    "hot dog", "pizza", "donut", "cake", "chair", "couch", "potted plant", "bed", UNUSED, "dining table",
    UNUSED, UNUSED, "toilet", UNUSED, "tv", "laptop", "mouse", "remote", "keyboard", "cell phone",
    "microwave", "oven", "toaster", "sink", "refrigerator", UNUSED, "book", "clock", "vase", "scissors",
    "teddy bear", "hair drier", "toothbrush",
)
# fmt: on
COCO_80 = tuple(name for name in COCO_90 if name != UNUSED)

# COCO's own supercategories, with the spellings of Darknet's and VisDrone's lists.
_VEHICLES = {"vehicle", *COCO_80[1:9], "motorbike", "aeroplane", "van"}
_ANIMALS = {"animal", *COCO_80[14:24]}

_INDEX = r"""["']?(?P<index>\d{1,9})(?:\.0)?["']?"""  # pandas writes 1.0 in a column that has a gap
_INDEX_FIRST = re.compile(rf"{_INDEX}(?:\s*[:,;=]\s*|\.?\s+)(?P<name>\S.*)")
_INDEX_LAST = re.compile(rf"(?P<name>.*\S)[,;\t]\s*{_INDEX}")
_QUOTED = re.compile(r"""b?(["'])(.*)\1""")
_CVAT_COLOUR = re.compile(r":\d+,\d+,\d+:.*:.*")  # its labelmap.txt has name:colour:parts:actions
_SEPARATORS = ",;\t"
_MOST_TITLE_LINES = 4  # above a table's header
# The headings of a table's columns, as `fold_name` spells them, best first. Pandas leaves its index unnamed.
_NAME_HEADINGS = ("display name", "name", "class name", "classname", "label", "class", "category")
_INDEX_HEADINGS = ("class id", "classid", "id", "index", "idx", "#", "")
# A `names` key, a mapping, or a list in brackets or with dashes. JSON is YAML too.
_YAML = re.compile(r"""^ *["']?names["']? *:|\A\s*(\{|\[\s*["'{]|\[[^]]*,[^]]*]\s*\Z|- )""", re.MULTILINE)
_NAMES_KEYS = ("names", "id2label", "categories")  # of Ultralytics, Hugging Face and COCO
_PBTXT_ITEM = re.compile(r"(?:^|\})\s*item\s*:?\s*\{", re.MULTILINE)
_PBTXT_FIELD = re.compile(r"""#.*|\b(id|name|display_name)\s*:\s*(\d{1,9}|"[^"]*"|'[^']*')""")


def read_labels(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """The class names in a label file, by class id."""
    text = read_text(Path(path), MAX_BYTES, ModelError)
    try:
        return parse_labels(text)
    except ModelError as error:
        raise ModelError(f"Cannot use the label file {path}. {error}") from None


def parse_labels(text: str) -> tuple[str, ...]:
    """Names from a list, a table, YAML or JSON, or a TensorFlow label map."""
    parse = _from_pbtxt if _PBTXT_ITEM.search(text) else _from_yaml if _YAML.search(text) else _from_lines
    if not (names := parse(text)):
        raise ModelError("It holds no class names: write one on each line.")
    return names


def plain_name(name: object) -> str:
    """Without the quotes of a spreadsheet or of code, or the `b'...'` of bytes that were printed."""
    text = name.decode() if isinstance(name, bytes) else str(name)
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # JSON escapes emoji in halves
    text = text.replace("\xa0", " ").strip().strip("\0")
    if not (quoted := _QUOTED.fullmatch(text)):
        return text
    if text[0] == "b":
        with suppress(SyntaxError, ValueError):
            return plain_name(ast.literal_eval(text))
    return plain_name(quoted[2].replace('""', '"'))


def _from_lines(text: str) -> tuple[str, ...]:
    # Spreadsheets pad their rows with empty cells.
    lines = [line.strip(" ").rstrip(_SEPARATORS + " ") for line in text.splitlines()]
    lines = [line for line in lines if line.strip() and not line.lstrip().startswith("# ")]
    if (names := _from_table(lines)) is not None:
        return names
    lines = [_CVAT_COLOUR.sub("", line.strip()) for line in lines]
    if len(lines) > 1 and fold_name(lines[0]) in _INDEX_HEADINGS and all(map(str.isdecimal, lines[1:])):
        raise ModelError("It is a table of indexes alone: add a column of names.")
    if len(lines) > 1 and _is_spaced_header(lines[0]) and _INDEX_FIRST.fullmatch(lines[1]):
        del lines[0]
    for pattern in (_INDEX_FIRST, _INDEX_LAST):
        if all(matches := [pattern.fullmatch(line) for line in lines]):
            return _by_index([(int(match["index"]), match["name"]) for match in matches if match])
    # A few names that start with a number ("50 limit") are names; most lines with one is a slip.
    indexes = [match["index"] for line in lines if (match := _INDEX_FIRST.fullmatch(line))]
    if indexes and indexes[0] in ("0", "1") and 2 * len(indexes) > len(lines):
        odd = next(line for line in lines if not _INDEX_FIRST.fullmatch(line))
        raise ModelError(f"The line {odd!r} is not 'INDEX NAME' like the others: mend or remove it.")
    is_one_row = len(lines) == 1 and not re.fullmatch(r'"[^"]*"', lines[0])
    return tuple(map(plain_name, re.split(f"[{_SEPARATORS}]", lines[0]) if is_one_row else lines))


def _from_table(lines: list[str]) -> tuple[str, ...] | None:
    """None unless a header names a column of indexes and one of names. Other columns are ignored."""
    for top, separator in product(range(min(len(lines), _MOST_TITLE_LINES + 1)), _SEPARATORS):
        rows = csv.reader(lines[top:], delimiter=separator, skipinitialspace=separator != "\t")
        with suppress(csv.Error):
            headings = [fold_name(plain_name(cell)) for cell in next(rows)]
            index_at, name_at = (
                next((headings.index(heading) for heading in known if heading in headings), None)
                for known in (_INDEX_HEADINGS, _NAME_HEADINGS)
            )
            if index_at is not None and name_at is not None:
                padded = (row + [""] * len(headings) for row in rows)
                return _by_index([(_parse_index(row[index_at]), row[name_at]) for row in padded])
    return None


def _is_spaced_header(line: str) -> bool:
    return fold_name(line) in map(" ".join, product(_INDEX_HEADINGS, _NAME_HEADINGS))


def _parse_index(cell: object) -> int:
    if not (match := re.fullmatch(_INDEX, str(cell).strip())):
        raise ModelError(f"{cell!r} is not the index of a class: mend or remove that entry.")
    return int(match["index"])


def _from_pbtxt(text: str) -> tuple[str, ...]:
    """Its ids count from 1, since 0 is the background, and TensorFlow's exports count from 0."""
    # Of two ids the first is the item's own, and the second a keypoint's.
    items = [dict(_PBTXT_FIELD.findall(item)[::-1]) for item in _PBTXT_ITEM.split(text)[1:]]
    if not all(item.get("id", "").isdecimal() for item in items):
        raise ModelError("Each `item` of a label map needs an `id`.")
    pairs = [(int(item["id"]), item.get("display_name") or item.get("name", "")) for item in items]
    names = _by_index(pairs)
    return names[1:] if names[0].lower() in BACKGROUND else names


def load_yaml(text: str) -> Any:
    """Every value stays text, so that a class called "no" or "010" is kept as written."""
    import yaml

    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise ModelError(f"It is nested past the limit of {MAX_DEPTH} levels.")
        return yaml.load(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ModelError(f"Line {line} is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise ModelError("It is not valid YAML.") from None


def find_names(document: Any) -> tuple[str, ...]:
    """The names in a loaded YAML or JSON document. Ultralytics' `nc`, where it is given, must agree."""
    if not isinstance(document, dict):
        return _by_index(_list_pairs(document))
    names = _by_index(_list_pairs(next((document[key] for key in _NAMES_KEYS if key in document), document)))
    count = document.get("nc") if "names" in document else None
    if isinstance(count, str) and count.isdecimal() and count.lstrip("0") != str(len(names)):
        raise ModelError(
            f"Its `nc` is {count}, but it has names for {len(names)}: correct the one that is wrong."
        )
    return names


def _from_yaml(text: str) -> tuple[str, ...]:
    return find_names(load_yaml(text))


def _list_pairs(names: Any) -> list[tuple[int, str]]:
    if isinstance(names, list) and all(isinstance(item, dict) and "name" in item for item in names):
        # COCO's ids start at 1 and have gaps, and trainers number the classes in their order.
        names = [item["name"] for item in sorted(names, key=lambda item: _parse_index(item.get("id", 0)))]
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if isinstance(names, dict) and all(isinstance(value, str) for value in names.values()):
        for pairs in (names.items(), [(index, name) for name, index in names.items()]):
            if all(index.isdecimal() for index, _ in pairs):
                return [(_parse_index(index), name) for index, name in pairs]
    raise ModelError("Its `names` must be a list of names, or a mapping from index to name.")


def _by_index(pairs: list[tuple[int, str]]) -> tuple[str, ...]:
    names: dict[int, str] = {}
    for index, written in pairs:
        if not (name := plain_name(written)):
            raise ModelError(f"Index {index} has no name: give it one.")
        if index in names:
            raise ModelError(f"Index {index} is both {names[index]!r} and {name!r}: give each its own.")
        if index >= MAX_CLASSES:
            raise ModelError(f"Index {index} is over the limit of {MAX_CLASSES:,} classes.")
        names[index] = name
    return tuple(names.get(index, UNUSED) for index in range(max(names, default=-1) + 1))


def group_of(name: str) -> Literal["vehicle", "animal"] | None:
    key = fold_name(name)
    return "vehicle" if key in _VEHICLES else "animal" if key in _ANIMALS else None


def add_mover(names: Sequence[str]) -> tuple[str, ...]:
    """The model's classes keep their ids, and movers take the next."""
    return tuple(names) if MOVER in names else (*names, MOVER)


def select_classes(names: Sequence[str], wanted: Iterable[str]) -> frozenset[int]:
    """The ids of the wanted classes. `vehicle` and `animal` also select the members of those groups."""
    ids_of: dict[str, set[int]] = {}
    for class_id, name in enumerate(names):
        if name != UNUSED:
            for key in (fold_name(name), group_of(name) or fold_name(name)):
                ids_of.setdefault(key, set()).add(class_id)
    selected: set[int] = set()
    for name in [wanted] if isinstance(wanted, str) else map(str, wanted):
        if fold_name(name) not in ids_of:
            raise SettingError(f"The model has no class {name!r}. {_suggestion(name, list(ids_of))}")
        selected |= ids_of[fold_name(name)]
    return frozenset(selected)


def fold_name(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def _suggestion(name: str, known: list[str]) -> str:
    if fold_name(name) == MOVER:
        return "That label needs the option `movers` (--movers) beside it."
    if (group := group_of(name)) in known:
        return f"The nearest is {group}."
    if len(known) <= 10:
        return f"It has {', '.join(known)}."
    return f"The nearest are {', '.join(difflib.get_close_matches(fold_name(name), known, cutoff=0))}."
