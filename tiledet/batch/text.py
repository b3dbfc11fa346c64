"""Names that come from users and models stay text: in a table's cell, and as a folder."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def open_csv(path: Path) -> Iterator[Callable[[Iterable[object]], object]]:
    """A function that writes a row. Without the byte order mark, Excel reads UTF-8 as the local code page."""
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        yield csv.writer(file).writerow


def to_folder_name(label: str) -> str:
    """`../x` or `cat/dog` must stay one name, on any file system."""
    return re.sub(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$', "_", label[:60]) or "_"
