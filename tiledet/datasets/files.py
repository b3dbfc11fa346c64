"""Finding a data set's files, which have mostly been moved since their paths were written down."""

import codecs
import os
import re
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from tiledet.errors import SettingError
from tiledet.sources.pictures.images import SUFFIXES

MAX_BYTES = 2**30  # twice the labels of all COCO; parsing takes about ten times a file's size in memory

# .NET declares UTF-16 for text that it then saves as UTF-8.
_XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding=["'](?!utf)([\w-]+)""", re.IGNORECASE)


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SettingError(f"{path} is over the limit of 1 GiB for a label file. Split the data set.")
        return path.read_bytes()
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 as PowerShell and Notepad write it, or whatever an XML file declares."""
    content = read_bytes(path)
    declared = _XML_ENCODING.match(content)
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_wide else declared[1].decode() if declared else "utf-8-sig")
    except (UnicodeError, LookupError):
        raise SettingError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def parse_path(text: str) -> PurePosixPath:
    """A path that was written on any system."""
    return PurePosixPath(text.strip().replace("\\", "/"))


def list_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """In subfolders too, less hidden files such as macOS's `._` companions."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if path.suffix.lower() in suffixes)


class PictureFolder:
    """Finds the picture that a label names, in a folder or anywhere below it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find(self, name: str) -> Path | None:
        """The file whose path ends most like `name`. Its extension may differ, as after a conversion."""
        wanted = parse_path(name)
        if os.path.isfile(self.folder / wanted):  # noqa: PTH113, as Path's raises for a name that is too long
            return self.folder / wanted
        likeness = {path: _compare(path, wanted) for path in self._by_stem.get(_fold(wanted.stem), [])}
        best = [path for path in likeness if likeness[path] == max(likeness.values())]
        if len(best) > 1:
            raise SettingError(
                f"{name} may be {best[0]} or {best[1]}. Name the pictures' folder with --images."
            )
        return best[0] if best else None

    def require(self, name: str, labels: Path) -> Path:
        if path := self.find(name):
            return path
        raise SettingError(
            f"{labels} labels the picture {name}, which is not in {self.folder}. "
            "Name the pictures' folder with --images."
        )

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for path in list_files(self.folder, SUFFIXES):
            by_stem[_fold(path.stem)].append(path)
        return by_stem


def _fold(name: str) -> str:
    """Windows and macOS ignore case, and macOS stores accents apart from their letters."""
    return normalize("NFC", name).casefold()


def _compare(path: Path, wanted: PurePosixPath) -> tuple[int, bool]:
    """How many of the innermost folders have the same names, and whether the extension is the same."""
    pairs = zip(reversed(path.parent.parts), reversed(wanted.parent.parts), strict=False)
    same = [_fold(ours) == _fold(theirs) for ours, theirs in pairs]
    return [*same, False].index(False), _fold(path.suffix) == _fold(wanted.suffix)
