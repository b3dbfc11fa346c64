"""What an earlier run made of a source, and a run with other settings does not make again."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from tiledet.batch.omissions import Omissions
from tiledet.batch.outputs import Outputs, PathName
from tiledet.batch.reading.inputs import Input

_CROP, _CLIP = re.compile(r"_\d+(-\d+)?\.jpg$"), re.compile(r"_\d+h\d\dm\d\ds\.\w+$")


class Leftovers:
    """They are told and never removed: they may be of another class, another card, or the user's sorting."""

    def __init__(self, outputs: Outputs, omissions: Omissions) -> None:
        self._omissions = omissions
        self._by_stem, self._by_name = defaultdict[str, list[Path]](list), defaultdict[str, list[Path]](list)
        for path, (_, *below) in _list_files(outputs.crops, "*/**/*.jpg"):
            self._by_stem[_CROP.sub("", str(Path(*below)))].append(path)
        for path, parts in _list_files(outputs.clips, "**/*h??m??s.*"):
            self._by_stem[_CLIP.sub("", str(Path(*parts)))].append(path)
        for path, (_, *below) in _list_files(outputs.sort, "*/**/*.*"):
            self._by_name[str(Path(*below))].append(path)

    def tell(self, item: Input, made: Collection[Path]) -> None:
        """Once a source is done."""
        name = str(item.subfolder / Path(item.name).name)
        for path in (*self._by_stem.pop(item.stem, ()), *self._by_name.pop(name, ())):
            if path not in made:
                self._omissions.add("Kept the earlier", path, "it is not among this run's results")


def _list_files(folder: PathName | None, pattern: str) -> list[tuple[Path, tuple[str, ...]]]:
    """Each with its path's parts below the folder."""
    return [(path, path.relative_to(folder).parts) for path in Path(folder).glob(pattern)] if folder else []
