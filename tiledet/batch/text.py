"""Writing CSV and JSON, and making a folder's name of a label."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


@contextmanager
def open_csv(path: Path) -> Iterator[Callable[[Iterable[object]], object]]:
    """A function that writes a row. Without the byte order mark, Excel reads UTF-8 as the local code page."""
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        yield csv.writer(file).writerow


def write_json(path: Path, content: Any) -> None:
    """An iterator is written as a list, an item at a time, so that the list is never in memory."""
    with path.open("w", encoding="ascii") as file:
        _dump(content, file)
        file.write("\n")


def _dump(value: Any, file: IO[str]) -> None:
    if isinstance(value, Iterator):
        file.write("[")
        for index, item in enumerate(value):
            file.write("," * bool(index) + "\n" * isinstance(item, dict))
            _dump(item, file)
        file.write("\n]")
    elif isinstance(value, dict) and any(isinstance(item, Iterator) for item in value.values()):
        for index, (key, item) in enumerate(value.items()):
            file.write(f"{', ' if index else '{'}{json.dumps(key)}: ")
            _dump(item, file)
        file.write("}")
    else:
        file.write(json.dumps(value))


def to_folder_name(label: str) -> str:
    """`../x` or `cat/dog` must stay one name, on any file system."""
    return re.sub(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$', "_", label[:60]) or "_"
