"""Where a run may write, and what it says when it cannot."""

import errno
import filecmp
import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tiledet.errors import SettingError, SourceError, TiledetError
from tiledet.files import draft_of

log = logging.getLogger(__name__)

# These come of one output's name, so the next source may fare better. A full disk is not among them.
_NAME_ERRORS = (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ, errno.EEXIST, errno.ENOTDIR, errno.EISDIR)


@contextmanager
def explain_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = SourceError if error.errno in _NAME_ERRORS else TiledetError
        raise kind(f"Cannot write {path}: {error.strerror or error.__cause__ or error}.") from None


@contextmanager
def replace_when_done(path: Path, *, keep_old: bool = False) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only if the block ends well.

    With `keep_old`, an old file that differs is set aside.
    """
    with explain_failure(path):
        if is_stream(path):
            yield path
            return
        with draft_of(path, hidden=True) as draft:
            yield draft
            if keep_old and path.is_file() and not filecmp.cmp(path, draft, shallow=False):
                set_aside(path.resolve())


def write_file(path: Path, content: bytes, *, keep_old: bool = False) -> Path:
    with replace_when_done(path, keep_old=keep_old) as draft:
        draft.write_bytes(content)
    return path


def set_aside(path: Path) -> None:
    """Keep a file as NAME.bak, or NAME.bak2 and so on."""
    names = (
        path.with_name(f"{path.name}.bak{number if number > 1 else ''}") for number in itertools.count(1)
    )
    backup = path.rename(next(name for name in names if not name.exists()))
    log.warning("The earlier %s is kept as %s.", path, backup.name)


def is_stream(path: Path) -> bool:
    """Whether this is a pipe or a name such as /dev/stdout, which can be written but not replaced."""
    return path.parent in (Path("/dev"), Path("/dev/fd")) or path.is_fifo()


def check_writable(path: Path, *, is_folder: bool) -> None:
    """Refuse now what would otherwise fail after hours of searching."""
    try:
        nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    except OSError as error:
        raise SettingError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    if nearest.is_dir() != (is_folder or nearest != path):
        kind = "folder" if nearest.is_dir() else "file"
        raise SettingError(f"Cannot write {path}: {nearest} is a {kind}. Choose another name.")
    needed = [nearest] if nearest.is_dir() or is_stream(path) else [nearest, nearest.resolve().parent]
    if not all(os.access(place, os.W_OK) for place in needed):
        raise SettingError(f"Cannot write {path}: it is read-only. Choose another place.")


def refuse_inputs(targets: Iterable[Path], inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Files are compared by identity, which sees through links and differences of case."""
    read = set(map(_identify, inputs)) - {None}
    for target in targets:
        if _identify(target) in read:
            raise SettingError(f"Writing {target} would overwrite an input: choose another name or folder.")


def _identify(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    status = read_status(path)
    return (status.st_dev, status.st_ino) if status else None


def read_status(path: str | os.PathLike[str]) -> os.stat_result | None:
    """None for anything that is not on the disk, such as a camera's address."""
    try:
        return Path(path).stat()
    except (OSError, ValueError):
        return None
