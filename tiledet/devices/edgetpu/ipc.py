"""What a parent and its TPU's child share: a block of tensors, single bytes down and marked lines up."""

import json
import math
import mmap
import os
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

LANES = 3  # one sheet is on the chip, the next waits, and the last is being decoded

# A byte under LANES asks for that lane's sheet to be run.
OPEN = b"o"
QUIT = b"q"

# Messages and the driver's log share a pipe, so all that it logged before a failure has been read by then.
MARK = b"\x1e"

Layout = Sequence[tuple[Sequence[int], str]]  # the shape and type of the input, then of each output

_ALIGNMENT = 64  # a cache line, so that two lanes never share one


def encode(kind: str, *values: Any) -> bytes:
    return MARK + json.dumps([kind, *values]).encode() + b"\n"


def new_block() -> int:
    """A descriptor of shared memory. It has no name in any file system, so no death can leave it behind."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("tiledet")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def attach(block: int, layout: Layout) -> list[list[NDArray[Any]]]:
    """Each lane's tensors. The memory is unmapped when the last of them is dropped."""
    sizes = [_align(math.prod(shape) * np.dtype(kind).itemsize) for shape, kind in layout]
    lane_size = sum(sizes)
    os.ftruncate(block, LANES * lane_size)
    memory = mmap.mmap(block, LANES * lane_size)
    return [
        [
            np.ndarray(shape, kind, memory, lane * lane_size + sum(sizes[:index]))
            for index, (shape, kind) in enumerate(layout)
        ]
        for lane in range(LANES)
    ]


def _align(size: int) -> int:
    return math.ceil(size / _ALIGNMENT) * _ALIGNMENT
