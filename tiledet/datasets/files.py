"""Finding a data set's files, which have mostly been moved since their paths were written down."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from tiledet.errors import SettingError
from tiledet.sources.pictures.decoders import SUFFIXES

MAX_BYTES = 2**30  # twice the labels of all COCO; parsing takes about ten times a file's size in memory
MAX_TEXT_BYTES = 20_000_000  # a list of all COCO's pictures takes 5 MB


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SettingError(f"{path} is over the limit of 1 GiB for such a file. Split the data set.")
        return path.read_bytes()
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def parse_path(text: str) -> PurePosixPath:
    """A path that was written on any system."""
    return PurePosixPath(text.strip().replace("\\", "/"))


def list_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """In subfolders too, less hidden files such as macOS's `._` companions."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        walked = {place.resolve() for place in (Path(parent), *Path(parent).parents)}  # a link may lead back
        folders[:] = [
            name for name in folders if name[0] != "." and Path(parent, name).resolve() not in walked
        ]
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
        likeness = {
            path: compare_paths(path, wanted) for path in self._by_stem.get(fold_case(wanted.stem), [])
        }
        best = [path for path in likeness if likeness[path] == max(likeness.values())]
        if len(best) > 1:
            raise SettingError(
                f"{name} may be {best[0]} or {best[1]}. Name the pictures' folder with --images."
            )
        return best[0] if best else None

    def explain_missing(self, names: Sequence[str], labels: Path) -> SettingError:
        others = f", nor are {len(names) - 1} more" * (len(names) > 1)
        return SettingError(
            f"{labels} labels the picture {names[0]}, which is not in {self.folder}{others}. "
            "Name the pictures' folder with --images, or take out those labels."
        )

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for path in list_files(self.folder, SUFFIXES):
            by_stem[fold_case(path.stem)].append(path)
        return by_stem


def fold_case(name: str) -> str:
    """Windows and macOS ignore case, and macOS stores accents apart from their letters."""
    return normalize("NFC", name).casefold()


def compare_paths(path: Path, wanted: PurePosixPath) -> tuple[int, bool]:
    """How many of the innermost folders have the same names, and whether the extension is the same."""
    pairs = zip(reversed(path.parent.parts), reversed(wanted.parent.parts), strict=False)
    same = [fold_case(ours) == fold_case(theirs) for ours, theirs in pairs]
    return [*same, False].index(False), fold_case(path.suffix) == fold_case(wanted.suffix)
