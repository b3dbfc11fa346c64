"""Writes that survive a kill, a power cut and a full disk."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replace_file(path: Path) -> Iterator[BinaryIO]:
    """A file to write. At every moment `path` is absent, whole and old, or whole and new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f"{path.name}.part")  # a visit's picture and clip are written at the same time
    try:
        with part.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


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
