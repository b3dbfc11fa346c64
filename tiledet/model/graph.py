"""What a model file says about itself, whatever its format."""

import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledet.errors import ModelError, TiledetError

EDGETPU_OP = "edgetpu-custom-op"
SSD_OP = "TFLite_Detection_PostProcess"
MAX_MODEL_BYTES = 512 * 2**20  # twice the largest YOLO in float

# FlatBuffers checks no offset, so damage surfaces as whichever error the bad read causes.
DAMAGE = (struct.error, ArithmeticError, LookupError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True)
class Tensor:
    """An input or output. A float tensor has scale 1 and zero point 0."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float = 1.0
    zero_point: int = 0
    step: float = 0.0  # the gap between possible values, also behind a float wrapper; 0 if there is none
    span: float = 0.0  # from the lowest of those values to the highest
    ssd_slot: int | None = None  # which output of the SSD post-processing op this is

    def real(self, values: NDArray[Any]) -> NDArray[np.float32]:
        """Dequantise."""
        return (values.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale)

    def level(self, real: float) -> float:
        """The stored value that stands for `real`, so that a threshold needs no dequantising."""
        return real / self.scale + self.zero_point


@dataclass(frozen=True)
class Graph:
    """A model's inputs and outputs, its custom ops, and the files attached to it."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    has_sigmoid: bool
    attachments: Mapping[str, bytes]
    content: bytes = field(repr=False)
    custom_ops: frozenset[str] = frozenset()
    ssd_options: Mapping[str, Any] = field(default_factory=dict)
    runtime: int = 0  # the oldest Edge TPU runtime that can run a compiled model; 0 if it does not say

    @property
    def compiled(self) -> bool:
        """Whether the Edge TPU compiler made this file."""
        return EDGETPU_OP in self.custom_ops


def read_file(path: Path) -> bytes:
    """Refuses what is often given in a model's place."""
    try:
        if path.is_dir():
            inside = "".join(
                f", such as {file}" for file in sorted(path.glob("*_full_integer_quant.tflite"))[:1]
            )
            raise ModelError(f"{path} is a folder: name a .tflite or .onnx file{inside}.")
        if (size := path.stat().st_size) > MAX_MODEL_BYTES:
            raise ModelError(f"{path} is over the limit of {MAX_MODEL_BYTES >> 20} MB for a model.")
        content = path.read_bytes() if size else b""  # a device such as /dev/zero has no size, and no end
    except OSError as error:
        raise ModelError(f"Cannot read the model {path}: {error.strerror}. Check the path.") from error
    if not content:
        raise ModelError(f"{path} is empty: its download or export was cut short, so repeat that.")
    if content.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is only Git's pointer to a model: run `git lfs pull` to fetch it.")
    if re.match(rb"\s*<(!doctype|html)", content, re.IGNORECASE):
        raise ModelError(f"{path} is a web page, not a model: download the file that the page offers.")
    return content


@contextmanager
def reporting_damage(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Turn what nonsense in a model file raises into one sentence."""
    damage: tuple[type[Exception], ...] = (*DAMAGE, *errors)
    try:
        yield
    except TiledetError:
        raise
    except damage as error:
        raise ModelError(f"{path} is cut short or damaged: download or export it again.") from error
