"""What an earlier run made of a source, and a run with other settings does not make again."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tiledet.batch.files import is_users_file
from tiledet.batch.omissions import Omissions
from tiledet.batch.outputs import Outputs, PathName
from tiledet.batch.reading.inputs import Input
from tiledet.batch.saving.crops import describe_origin

_CROP, _CLIP = re.compile(r"_\d+(-\d+)?\.jpg$"), re.compile(r"_\d+h\d\dm\d\ds\.\w+$")


class Leftovers:
    """Only a crop can show that it is of this very file, and that nobody has edited or moved it."""

    def __init__(self, outputs: Outputs, omissions: Omissions) -> None:
        self._omissions = omissions
        # By their source's stem or name, each file with the class folder that it lies in.
        self._crops, self._clips, self._copies = (defaultdict[str, dict[Path, str]](dict) for _ in range(3))
        for path, (folder, *below) in _list_files(outputs.crops, "*/**/*.jpg"):
            self._crops[_CROP.sub("", str(Path(*below)))][path] = folder
        for path, parts in _list_files(outputs.clips, "**/*h??m??s.*"):
            self._clips[_CLIP.sub("", str(Path(*parts)))][path] = ""
        for path, (folder, *below) in _list_files(outputs.sort, "*/**/*.*"):
            self._copies[str(Path(*below))][path] = folder

    def clear(self, item: Input, made: Collection[Path]) -> None:
        """Once a source is done. What cannot safely be removed is told."""
        crops, name = self._crops.pop(item.stem, {}), str(item.subfolder / Path(item.name).name)
        for path in (*crops, *self._clips.pop(item.stem, ()), *self._copies.pop(name, ())):
            if path in made:
                continue
            with suppress(OSError):
                is_own = path in crops and describe_origin(item, crops[path]) in path.read_bytes()
                if is_own and item.fingerprint and not is_users_file(path):
                    path.unlink()
                    continue
            why = "it is not among this run's results, but may be your work or another card's"
            self._omissions.add("Did not remove the earlier", path, why)


def _list_files(folder: PathName | None, pattern: str) -> list[tuple[Path, tuple[str, ...]]]:
    """Each with its path's parts below the folder."""
    return [(path, path.relative_to(folder).parts) for path in Path(folder).glob(pattern)] if folder else []
