"""A model as a child needs it."""

import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from flatbuffers.table import Table

from tiledet.devices.edgetpu import remedies
from tiledet.model.loading import Model
from tiledet.model.tflite_file import Tensor, read_model_bytes

_PACKAGE_ID = b"DWN1"  # of the FlatBuffer inside the Edge TPU op, after its root offset
_RUNTIME_FIELD = 4  # the first in its table
_RUNTIMES = range(10, 100)


@dataclass(frozen=True, eq=False)
class Program:
    """It holds the bytes, so that a reopened device runs the same model whatever has become of the file."""

    path: Path
    content: bytes
    input: Tensor

    @staticmethod
    def of(model: Model, library_version: str = "") -> "Program":
        """Versions are compared here, since an old library may crash before it can complain."""
        content = read_model_bytes(model.path)
        present = re.search(r"RuntimeVersion\((\d+)\)", library_version)
        if present and model.graph.compiled and (needed := runtime_needed(content)) > int(present[1]):
            raise remedies.too_new(model.path, needed, int(present[1]))
        return Program(model.path, content, model.graph.inputs[0])


def runtime_needed(content: bytes) -> int:
    """The oldest Edge TPU runtime that can run a compiled model; 0 if it does not say."""
    start = content.find(_PACKAGE_ID) - 4
    with suppress(struct.error, TypeError):
        package = Table(content, start + struct.unpack_from("<I", content, start)[0])
        (needed,) = struct.unpack_from("<i", content, package.Pos + package.Offset(_RUNTIME_FIELD))
        return needed if start >= 0 and needed in _RUNTIMES else 0
    return 0
