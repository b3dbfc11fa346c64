"""Reading a user's text, checking a place to write, and writing a file so that it stays whole: old, or new.

A failed write is raised as `OSError`. The caller knows what the file is for, and so what to advise.
"""

import errno
import hashlib
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tiledet.errors import SettingError, TiledetError

_WAIT_S = 10.0  # for another writer of the same file: enough for a model to reach a slow card
_POLL_S = 0.02


def read_text(path: Path, most_bytes: int, error: type[TiledetError] = SettingError) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(most_bytes + 1)
    except OSError as cause:
        raise error(f"Cannot read {path}: {cause.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise error(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > most_bytes:
        raise error(f"{path} is over {most_bytes // 10**6} MB, too large for such a file. Check the path.")
    return text


def write_file(path: Path, content: bytes) -> None:
    with replace_file(path) as file:
        file.write(content)


@contextmanager
def replace_file(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only if the block ends well.

    A `private` one can be opened by its owner alone, from its first moment.
    """
    with draft_of(path, private=private) as draft, draft.open("w+b") as file:
        yield file


@contextmanager
def draft_of(path: Path, *, hidden: bool = False, private: bool = False) -> Iterator[Path]:
    """Like `replace_file`, for a writer that wants a name: that of an empty file, NAME.part.

    A `hidden` draft keeps the suffix, by which some writers choose a format, and has a short name.
    Either name is the same every time, so the next write uses up what a killed one left.
    """
    target = Path(os.path.realpath(path))  # a link stays a link
    target.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    draft = target.with_name(f".tiledet-{digest}{path.suffix}" if hidden else f"{target.name}.part")
    if private:
        draft.touch(0o600)
    with lock_file(draft, wait_s=_WAIT_S):
        try:
            if private:
                _make_private(draft)
            draft.write_bytes(b"")
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            if not private:
                with suppress(OSError):  # there is no old file, or its memory card knows no permissions
                    shutil.copymode(target, draft)
            draft.replace(target)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise
    sync_folder(target.parent)


def _make_private(path: Path) -> None:
    with suppress(OSError):
        path.chmod(0o600)
    if path.stat().st_mode & 0o077:
        raise PermissionError(errno.EPERM, "Its disk cannot keep a password from other users", str(path))


@contextmanager
def lock_file(path: Path, *, wait_s: float = 0.0) -> Iterator[None]:
    """Make this file if need be, and keep other lockers out: they get a `BlockingIOError`.

    The holder may rename or delete it. Windows and some network file systems have no such locks.
    """
    if sys.platform == "win32":
        yield
        return
    deadline = time.monotonic() + wait_s
    while True:
        with path.open("ab") as file:
            if _try_to_lock(file, path):
                yield
                return
        if time.monotonic() >= deadline:
            raise BlockingIOError(errno.EAGAIN, "Another program is writing it", str(path))
        time.sleep(_POLL_S)


def _try_to_lock(file: BinaryIO, path: Path) -> bool:
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(file.fileno()), path.stat())  # the last holder may have renamed it
    except OSError as error:
        return not isinstance(error, BlockingIOError | FileNotFoundError)


def sync_folder(folder: Path) -> None:
    """A new file's name is safe only once its folder is on the disk too."""
    with suppress(OSError):  # some file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def name_cause(error: OSError) -> str:
    """Why a write failed, as the end of a sentence."""
    return "the disk is full" if error.errno == errno.ENOSPC else str(error.strerror or error).lower()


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
