"""What the decoders share: tables of output values, and the cells that their rows belong to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tiledet.boxes import Boxes, Floats, Ints, Size
from tiledet.errors import ModelError
from tiledet.model.graph import Graph, Tensor
from tiledet.model.metadata import Metadata

Outputs = Sequence[NDArray[Any]]

STRIDES = (4, 8, 16, 32, 64)
# The sets of strides that published heads use: the usual three, P6, P2, tiny, and two for small objects.
PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (4, 8, 16), (8, 16))
MASK_CHANNELS = 32  # of a segmentation model, whose masks are ignored
SAMPLE = slice(None, None, 17)  # of a table's rows, enough to tell what kind of values it holds
SLACK = 0.1  # quantising takes a probability a little past 0 or 1, but never this far
_COARSEST_STEP = 0.1  # usable int8 heads have steps under 0.01, and ruined ones of 0.3 or more
_FIRING_SCORE = 0.3  # fixed, so that a low threshold does not make every cell fire
_MOST_FIRING = 0.6  # of the cells; in a dense crowd about a tenth fire
_NOT_SCORES = (
    "its outputs do not look like class scores; it may be a pose, segmentation or rotated-box model "
    "without metadata: export a plain detection model"
)


class Head(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def classes(self) -> int | None:
        """How many classes the outputs have room for, where they tell."""

    @property
    def layout(self) -> str | None:
        """Where the boxes and scores are and what they mean, in words. None until it is settled."""

    def settle(self, outputs: Outputs) -> "Head":
        """This head with the layout that the values show, or as it is if they show none."""

    def decode(self, outputs: Outputs, threshold: float) -> Boxes:
        """Boxes in pixels of the model's input, before any suppression."""


@dataclass(frozen=True)
class Table:
    """An output, or some of its channels, seen as a row for each candidate box."""

    index: int
    tensor: Tensor
    channels_first: bool
    rows: int
    channels: int
    first: int = 0
    last: int | None = None

    @property
    def width(self) -> int:
        return (self.last or self.channels) - self.first

    def columns(self, first: int, last: int | None = None) -> "Table":
        return replace(self, first=first, last=last)

    def stored(self, outputs: Outputs) -> NDArray[Any]:
        values = outputs[self.index]
        table = (
            values.reshape(self.channels, -1).T if self.channels_first else values.reshape(-1, self.channels)
        )
        return table[:, self.first : self.last]

    def real(self, outputs: Outputs, rows: Ints | slice) -> Floats:
        return self.tensor.real(self.stored(outputs)[rows])


@dataclass(frozen=True)
class Clues:
    """All that a head is recognised by."""

    graph: Graph
    size_wh: Size
    metadata: Metadata
    takes_bytes: bool  # the input's real values run to 255

    @property
    def name_count(self) -> int | None:
        return len(self.metadata.names) if self.metadata.names else None

    @property
    def has_masks(self) -> bool:
        return any(map(self._is_prototypes, self.graph.outputs))

    def tables(self, channels_first: bool) -> list[Table]:
        """The outputs, mask prototypes aside, read with their channels on the given side."""
        found = []
        for index, tensor in enumerate(self.graph.outputs):
            shape = tensor.shape
            if len(shape) in (3, 4) and shape[0] == 1 and min(shape) > 0 and not self._is_prototypes(tensor):
                channels = shape[1] if channels_first else shape[-1]
                found.append(Table(index, tensor, channels_first, math.prod(shape) // channels, channels))
        return found

    def strides(self, rows: int) -> tuple[int, ...] | None:
        """The strides whose cells number `rows`."""
        options = [*((stride,) for stride in STRIDES), *PYRAMIDS]
        return next((strides for strides in options if cell_count(self.size_wh, strides) == rows), None)

    def _is_prototypes(self, tensor: Tensor) -> bool:
        width, height = (side // 4 for side in self.size_wh)
        return tensor.shape in ((1, height, width, MASK_CHANNELS), (1, MASK_CHANNELS, height, width))


def cell_count(size_wh: Size, strides: tuple[int, ...]) -> int:
    return sum(math.ceil(size_wh[0] / stride) * math.ceil(size_wh[1] / stride) for stride in strides)


@lru_cache(maxsize=64)
def cells(size_wh: Size, strides: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Each cell's centre in pixels and its stride: finest stride first, row by row."""
    found = []
    for stride in strides:
        y, x = np.mgrid[: math.ceil(size_wh[1] / stride), : math.ceil(size_wh[0] / stride)].reshape(2, -1)
        found.append(np.stack([(x + 0.5) * stride, (y + 0.5) * stride, np.full(len(x), stride)], axis=1))
    table = np.concatenate(found).astype(np.float32)
    return table[:, :2], table[:, 2:]


def sigmoid(logits: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(logits / 2)  # the form that cannot overflow


def safe_exp(logarithms: Floats) -> Floats:
    return np.exp(logarithms.clip(max=10))  # larger than any picture, and far from overflowing


def logit(probability: float) -> float:
    probability = min(max(probability, 1e-6), 1 - 1e-6)
    return math.log(probability / (1 - probability))


def best_classes(stored: NDArray[Any], tensor: Tensor, threshold: float) -> tuple[Ints, Floats, Ints]:
    """The rows whose best value reaches `threshold`, that value and its column. The rest stay int8."""
    best = stored.max(axis=1)
    level = tensor.level(threshold)
    if stored.dtype.kind != "f":  # a model that clamps its logits gives every empty cell the lowest value
        level = max(level, np.iinfo(stored.dtype).min + 1)
    rows = np.flatnonzero(best >= np.float32(level))
    return rows, tensor.real(best[rows]), stored[rows].argmax(axis=1)


def require_fine_steps(tensor: Tensor) -> None:
    """Refuse a tensor of probabilities that a large neighbour has stretched to a few values."""
    if tensor.step > _COARSEST_STEP:
        raise ModelError(
            f"its boxes and scores share an int8 step of {tensor.step:.3g}, too coarse to carry them: "
            "export it with normalised boxes, and without NMS or end2end"
        )


def require_probabilities(stored: NDArray[Any], tensor: Tensor) -> None:
    """Refuse what is taken for scores but leaves 0 to 1, as angles and keypoints do."""
    if stored.min() < tensor.level(-SLACK) or stored.max() > tensor.level(1 + SLACK):
        raise ModelError(_NOT_SCORES)


def require_sparse(scores: Floats, rows: int) -> None:
    """Most cells see nothing, but keypoints and mask weights, taken for classes, fire everywhere."""
    if np.count_nonzero(scores > _FIRING_SCORE) > _MOST_FIRING * rows:
        raise ModelError(_NOT_SCORES)
