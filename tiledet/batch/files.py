"""Where a run may write, and how it knows its own files from those that a person has changed."""

import errno
import filecmp
import itertools
import logging
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tiledet.errors import SettingError, SourceError, TiledetError
from tiledet.files import draft_of, is_stream, lock_file, read_status

log = logging.getLogger(__name__)

# These come of one output's name, so the next source may fare better. A full disk is not among them.
_NAME_ERRORS = (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ, errno.EEXIST, errno.ENOTDIR, errno.EISDIR)
_SEAL_SPAN_NS = 10**7  # a seal moves a file's time by less than this, as the kernel's own clock may
_SEAL_STEP_NS = 100  # the finest time that NTFS keeps
_SEALS = ".tiledet-seals"  # in a folder whose disk keeps no fine times: a line for each file of ours


@contextmanager
def explain_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = SourceError if error.errno in _NAME_ERRORS else TiledetError
        raise kind(f"Cannot write {path}: {error.strerror or error.__cause__ or error}.") from None


@contextmanager
def open_draft(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only if the block ends well."""
    with explain_failure(path):
        if is_stream(path):
            yield path
        else:
            with draft_of(path, hidden=True) as draft:
                yield draft


@contextmanager
def replace_output(path: Path, *, keep_old: bool = False) -> Iterator[Path]:
    """A draft, which is sealed. An old file that differs is set aside if it is theirs or for `keep_old`."""
    with open_draft(path) as draft:
        yield draft
        if is_stream(path):
            return
        seal(path, draft)
        old = read_status(path)
        is_worth_keeping = old and old.st_size and (keep_old or is_users_file(path))
        if is_worth_keeping and not filecmp.cmp(path, draft, shallow=False):
            set_aside(path.resolve() if path.is_symlink() else path)


def write_output(path: Path, content: bytes) -> None:
    with replace_output(path) as draft:
        draft.write_bytes(content)


def copy_file(source: Path, draft: Path) -> os.stat_result:
    """Gives the source's status. A source that cannot be read is its own failure, and not the disk's."""
    with draft.open("wb") as copy:
        for block in _read_blocks(source):
            copy.write(block)
    return source.stat()


def _read_blocks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from iter(lambda: file.read(2**20), b"")
    except OSError as error:
        raise SourceError(f"Cannot copy {path}: {error.strerror}.") from None


def seal(path: Path, draft: Path | None = None) -> None:
    """Mark a file as ours, or the `draft` that will become it, by a checksum in the last digits of its time.

    Any edit breaks the seal. So does a copy that drops the time: the doubt then favours the person. Where
    times are too coarse, as on FAT and exFAT, the checksum goes into a list beside the file.
    """
    file, now_ns = draft or path, time.time_ns()
    checksum = compute_checksum(file)
    sealed_ns = now_ns - now_ns % _SEAL_SPAN_NS + _to_last_digits(checksum)
    with suppress(OSError):  # some network file systems set no times
        os.utime(file, ns=(now_ns, sealed_ns))
    if file.stat().st_mtime_ns != sealed_ns:
        seals, line = _to_listing(path, checksum)
        with seals.open("ab") as listing:
            listing.write(line)


def is_users_file(path: Path) -> bool:
    """Whether there is a file here that tiledet did not write, or that has been changed since."""
    if not (status := read_status(path)):
        return False
    with suppress(OSError):
        if status.st_mtime_ns % _SEAL_SPAN_NS == _to_last_digits(checksum := compute_checksum(path)):
            return False
        seals, line = _to_listing(path, checksum)
        return line not in seals.read_bytes()
    return True


def compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _to_last_digits(checksum: int) -> int:
    """Never 0, which is what a coarse clock or an archive gives."""
    return (checksum % (_SEAL_SPAN_NS // _SEAL_STEP_NS - 1) + 1) * _SEAL_STEP_NS


def _to_listing(path: Path, checksum: int) -> tuple[Path, bytes]:
    """The list, and this file's line. It has the name too: an emptied label file is like any empty one."""
    real = path.resolve()
    return real.with_name(_SEALS), b"%08x %s\n" % (checksum, os.fsencode(real.name))


def set_aside(path: Path) -> None:
    """Keep a file as NAME.bak, or NAME.bak2 and so on."""
    names = (
        path.with_name(f"{path.name}.bak{number if number > 1 else ''}") for number in itertools.count(1)
    )
    backup = path.rename(next(name for name in names if not name.exists()))
    log.warning("The earlier %s is kept as %s.", path, backup.name)


def was_sorted(missing: Path, folder: Path) -> bool:
    """Whether a person has moved this file to another class's folder, which says that its label was wrong."""
    top = folder.absolute()
    if not (missing.is_relative_to(top) and top.is_dir()):
        return False
    below = Path(*missing.relative_to(top).parts[1:])
    return any(read_status(other / below) for other in top.iterdir())


def name_companion(path: Path, suffix: str, *, is_folder: bool) -> Path:
    """A hidden file beside an output, or inside it if that is a folder."""
    short_name = os.fsencode(path.name)[:200].decode(errors="ignore")
    return path / suffix if is_folder else path.with_name(f".{short_name}{suffix}")


@contextmanager
def claim(path: Path, *, is_folder: bool = False) -> Iterator[None]:
    """Refuse other runs this output, under any of its names. Only a kill leaves anything behind."""
    lock = name_companion(Path(os.path.realpath(path)), ".tiledet-lock", is_folder=is_folder)
    with ExitStack() as stack:
        with explain_failure(path):
            for folder in reversed([folder for folder in lock.parents if not folder.exists()]):
                folder.mkdir(exist_ok=True)
                stack.callback(_remove, folder)
            try:
                stack.enter_context(lock_file(lock))
            except BlockingIOError:
                raise SettingError(
                    f"Another run is writing {path}: wait for it, or name other outputs."
                ) from None
        stack.callback(_remove, lock)
        yield


def _remove(path: Path) -> None:
    with suppress(OSError):  # the folder has been filled, or its card pulled
        path.rmdir() if path.is_dir() else path.unlink()
