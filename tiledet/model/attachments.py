"""The zip archive at the end of a `.tflite` file, where exporters keep labels and metadata."""

import io
import re
import zipfile
import zlib
from collections.abc import Mapping

MAX_ATTACHED_BYTES = 16 * 2**20  # unpacked; label files and metadata take a few kilobytes

_ZIP_MEMBER = re.compile(rb"PK\x03\x04[\x0a\x14\x2d]\x00")
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError)


def read_attachments(content: bytes) -> dict[str, bytes]:
    """The archive's members by name. Raises `ValueError` if it is broken."""
    if not _ZIP_MEMBER.search(content):
        return {}
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > MAX_ATTACHED_BYTES:
                raise ValueError("too much is attached")
            return {member.filename: archive.read(member) for member in members}
    except _ZIP_DAMAGE as error:
        raise ValueError("the appended archive is broken") from error


def attach(content: bytes, attachments: Mapping[str, bytes]) -> bytes:
    """`content`, with `attachments` among the members of the zip archive at its end."""
    present = read_attachments(content)
    if present.items() >= attachments.items():
        return content
    file = io.BytesIO(content)
    if present:
        with zipfile.ZipFile(file) as archive:
            file.truncate(min(member.header_offset for member in archive.infolist()))
    file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file, "w") as archive:
        for name, member in {**present, **attachments}.items():
            archive.writestr(zipfile.ZipInfo(name), member)  # undated, so that equal models are equal files
    return file.getvalue()
