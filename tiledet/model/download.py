"""Fetching files whose hashes are known. A file appears whole and checked, or not at all.

This is not `pooch`, which has no limit on a download's size or whole time, and knows no git blob hashes.
"""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tiledet.errors import DownloadError, ModelError
from tiledet.files import draft_of

MIRROR_VARIABLE = "TILEDET_MIRROR"
STALL_S = 15.0  # of silence; a working link is rarely quiet this long, and someone is waiting
LIMIT_S = 600.0  # the largest entry, 9 MB, comes within this at 128 kbit/s
MAX_BYTES = 64 * 2**20  # far above any entry, and little enough to hold in memory


def show_progress(name: str, size: int | None) -> AbstractContextManager[Callable[[int], object]]:
    """What is told the size of each chunk. The command line puts a progress bar in its place."""
    return nullcontext(lambda chunk_bytes: None)


@dataclass(frozen=True)
class Remote:
    origin: str
    digest: str  # "sha256:..." or, for a file in a git repository, "blob:..."

    @property
    def name(self) -> str:
        return self.origin.rpartition("/")[2]

    @property
    def url(self) -> str:
        mirror = os.environ.get(MIRROR_VARIABLE)
        return f"{mirror.rstrip('/')}/{self.name}" if mirror else self.origin

    def matches(self, content: bytes) -> bool:
        method, _, expected = self.digest.partition(":")
        if method == "blob":
            return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest() == expected
        return hashlib.sha256(content).hexdigest() == expected

    def is_in(self, folder: Path) -> bool:
        """Checked at every use, since the file may have been put there by hand."""
        try:
            with (folder / self.name).open("rb") as file:
                return self.matches(file.read(MAX_BYTES))
        except OSError:
            return False


def fetch(remotes: Sequence[Remote], folder: Path) -> None:
    """Put the files that `folder` lacks into it: all of them, or none."""
    missing = [remote for remote in remotes if not remote.is_in(folder)]
    # A model is a few megabytes. Held in memory, it leaves nothing behind even if this process is killed.
    contents = {}
    for remote in missing:
        try:
            contents[remote.name] = _download(remote)
        except ModelError as reason:
            raise _by_hand(remote, missing, folder, reason) from reason.__cause__
    try:
        with ExitStack() as drafts:  # none takes its place until all are written
            for name, content in contents.items():
                drafts.enter_context(draft_of(folder / name)).write_bytes(content)
    except OSError as error:
        raise ModelError(
            f"Cannot write to {folder} ({error.strerror}): set TILEDET_CACHE to a writable folder."
        ) from error


def _download(remote: Remote) -> bytes:
    # These take longer to import than a cached model takes to load.
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(remote.url, timeout=STALL_S) as response:
            length = response.headers.get("Content-Length", "")
            size = int(length) if length.isdecimal() else None
            with show_progress(remote.name, size) as on_chunk:
                content = _read(response, size, on_chunk)
    except (OSError, HTTPException, ValueError) as error:
        reason = error if hasattr(error, "code") else getattr(error, "reason", error)
        raise ModelError(getattr(reason, "strerror", None) or str(reason)) from error
    if not remote.matches(content):
        raise ModelError("what arrived does not match its checksum")
    return content


def _read(response: IO[bytes], size: int | None, on_chunk: Callable[[int], object]) -> bytes:
    deadline = time.monotonic() + LIMIT_S
    content = bytearray()
    while chunk := response.read1(2**16):  # type: ignore[attr-defined]
        content += chunk
        if max(len(content), size or 0) > MAX_BYTES:
            raise ModelError(f"it is over the limit of {MAX_BYTES >> 20} MB")
        if time.monotonic() > deadline:
            raise ModelError(f"it took over {LIMIT_S:g} s")
        on_chunk(len(chunk))
    if len(content) < (size or 0):
        raise ModelError(f"it was cut off after {len(content)} of {size} bytes")
    return bytes(content)


def _by_hand(failed: Remote, missing: Sequence[Remote], folder: Path, reason: ModelError) -> DownloadError:
    damaged = (
        f"{folder / failed.name} does not match its checksum. "
        if os.access(folder / failed.name, os.R_OK)
        else ""
    )
    others = "".join(f" and {remote.url}" for remote in missing if remote != failed)
    return DownloadError(
        f"{damaged}Cannot download {failed.url} ({reason}). "
        f"Try again, or fetch it{others} yourself and put {'them' if others else 'it'} in {folder}"
    )
