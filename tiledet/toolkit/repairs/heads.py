"""Find a YOLO head's last convolutions, and prove that what follows them is only box decoding.

Exporters spell the decoding in dozens of ways, so it is not matched op by op. It is run on made-up logits,
and a head is recognised when the result is what the host's decoder would make of the same logits.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tiledet.model.heads.base import sigmoid
from tiledet.model.heads.raw import BINS
from tiledet.toolkit.graph.evaluate import Array, evaluate
from tiledet.toolkit.graph.subgraph import CONVERSIONS, Op, Subgraph, Tensor

_LAYOUT = (*CONVERSIONS, "TRANSPOSE", "RESHAPE", "CONCATENATION", "STRIDED_SLICE", "SLICE")
_MAX_PROBE_VALUES = 2**24  # of made-up logits; YOLOv5 at 1280 pixels has half as many
# For a logit of 1: the centre's offset in its cell, and the size in anchors.
_GRIDS = {"yolov5": (2 / (1 + math.exp(-1)) - 0.5, (2 / (1 + math.exp(-1))) ** 2), "darknet": (0.731, math.e)}


@dataclass(frozen=True)
class Head:
    """A decoding that the host can do instead."""

    family: str
    outputs: dict[str, Tensor]  # the last convolutions' results, by the names that the host decoder knows
    strides: list[int]
    decoding: list[Op]
    box_step_px: float  # the gap between the coordinates that the decoding can give; 0 if there is none
    settings: dict[str, Any] = field(default_factory=dict)  # what the host decoder must be told


def input_size_wh(network: Subgraph) -> tuple[int, int] | None:
    """The size of the picture that the network takes, if it takes one."""
    match network.inputs[0].shape:
        case (1, height, width, 1 | 3) | (1, 1 | 3, height, width) if height and width:
            return width, height
    return None


def find_head(network: Subgraph) -> Head | None:
    size_wh = input_size_wh(network)
    levels = _levels(network, size_wh) if size_wh else {}
    ends = [tensor for level in levels.values() for tensor in level]
    decoding = network.ancestors(network.outputs, until=ends)
    already_raw = all(
        len(t.shape) == 4 and t.shape[:3] in {e.shape[:3] for e in ends} for t in network.outputs
    )
    if not size_wh or not ends or already_raw or sum(end.size for end in ends) > _MAX_PROBE_VALUES:
        return None
    counts = {len(level) for level in levels.values()}
    if counts == {1}:
        return _anchored_head(decoding, {stride: level[0] for stride, level in levels.items()}, size_wh)
    if counts == {2}:
        heads = (_anchor_free_head(decoding, pairs, size_wh) for pairs in _pairings(network, levels))
        return next(filter(None, heads), None)
    return None


def _levels(network: Subgraph, size_wh: tuple[int, int]) -> dict[int, list[Tensor]]:
    """By stride, finest first, the convolutions' results that reach an output with no further layer."""
    width, height = size_wh
    levels = defaultdict(list)
    wanted = set(network.outputs)
    for op in reversed(network.ops):
        if wanted.isdisjoint(op.outputs):
            continue
        shape = op.output.shape
        on_grid = op.kind == "CONV_2D" and len(shape) == 4 and op.output.size
        stride = round(height / shape[1]) if on_grid else 0
        if stride > 1 and (shape[0], shape[1] * stride, shape[2] * stride) == (1, height, width):
            levels[stride].append(op.output)
        else:
            wanted.update(op.variables)
    return dict(sorted(levels.items())) if wanted.isdisjoint(network.inputs) else {}


def _pairings(network: Subgraph, levels: Mapping[int, list[Tensor]]) -> Iterator[dict[int, list[Tensor]]]:
    """Each way to call one tensor of a level its boxes and the other its scores."""

    def branch(tensor: Tensor) -> tuple[int, int]:
        # With 4 or 64 classes the shapes are alike, and only the way onward tells the branches apart.
        channels, place = tensor.shape[3], 0
        while users := network.consumers(tensor):
            if users[0].kind == "CONCATENATION":
                joins_levels = len(users[0].inputs) != 2 or len(tensor.shape) != 4
                place = network.ops.index(users[0]) if joins_levels else users[0].inputs.index(tensor)
                break
            tensor = users[0].output
        return channels, place

    for reverse in (False, True):
        pairs = {stride: sorted(level, key=branch, reverse=reverse) for stride, level in levels.items()}
        widths = {(boxes.shape[3], scores.shape[3]) for boxes, scores in pairs.values()}
        if len(widths) == 1 and widths.pop()[0] in (4, 4 * BINS):
            yield pairs


def _tables(values: Mapping[Tensor, Array], rows: int) -> Iterator[tuple[Tensor, Array]]:
    """Each tensor that has one row a candidate, or one column, as rows. The last made comes first."""
    for tensor, array in reversed(list(values.items())):
        long_axes = [length for length in array.shape if length > 1]
        if 0 < len(long_axes) <= 2:
            if long_axes[0] == rows:
                yield tensor, array.reshape(rows, -1)
            if long_axes[-1] == rows:
                yield tensor, array.reshape(-1, rows).T


def _centres(tensor: Tensor) -> Array:
    """The x and y of each cell's centre, in cells."""
    rows, columns = np.indices(tensor.shape[1:3]).reshape(2, -1)
    return np.stack([columns, rows], 1) + 0.5


def _anchor_free_head(
    decoding: list[Op], pairs: Mapping[int, list[Tensor]], size_wh: tuple[int, int]
) -> Head | None:
    random = np.random.default_rng(0)
    given, corners = {}, []
    outputs: dict[str, Tensor] = {}
    for stride, (boxes, scores) in pairs.items():
        sides = random.integers(0, 5, (*boxes.shape[:3], 4))
        given[boxes] = sides if boxes.shape[3] == 4 else 30 * np.eye(BINS)[sides].reshape(boxes.shape)
        given[scores] = random.normal(0, 2, scores.shape)
        corners.append((np.tile(_centres(boxes), 2) + sides.reshape(-1, 4) * [-1, -1, 1, 1]) * stride)
        outputs |= {f"boxes_{stride}": boxes, f"scores_{stride}": scores}
    xyxy = np.concatenate(corners)
    logits: Array = np.concatenate(
        [given[scores].reshape(-1, scores.shape[3]) for _, scores in pairs.values()]
    )
    family = "YOLO26" if boxes.shape[3] == 4 else "YOLOv8/11"
    if all(op.kind in _LAYOUT for op in decoding):
        unambiguous = boxes.shape[3] == 4 * BINS != scores.shape[3]
        return Head(family, outputs, list(pairs), decoding, 0.0) if unambiguous else None

    tables = list(_tables(evaluate(decoding, given), len(xyxy)))
    classes = logits.shape[1]
    scored = any(_close(table[:, -classes:], sigmoid(logits), 0.01) for _, table in tables)
    xywh = np.hstack([xyxy[:, :2] + xyxy[:, 2:], 2 * (xyxy[:, 2:] - xyxy[:, :2])]) / 2
    for tensor, table in tables if scored else []:
        for unit in _units(size_wh):
            if any(_same_boxes(table[:, :4], form, unit, min(pairs)) for form in (xywh, xyxy)):
                return Head(family, outputs, list(pairs), decoding, _step_px(tensor, decoding, unit))
    return None


def _same_boxes(found: Array, expected_px: Array, unit: Array, finest_stride: int) -> bool:
    """The decoding's own constants are 8-bit, so each box may be a little off, but not all one way."""
    if found.shape != expected_px.shape:
        return False
    errors_px, extent_px = found * unit - expected_px, expected_px.max()
    drift_px = np.abs(errors_px.mean(0)).max()
    return bool(
        np.abs(errors_px).max() <= 0.03 * extent_px and drift_px <= finest_stride / 4 + 0.002 * extent_px
    )


def _units(size_wh: tuple[int, int]) -> list[Array]:
    """What a coordinate of 1 may mean, in pixels."""
    return [np.tile(unit, 2) for unit in (size_wh, (1, 1), [max(size_wh)] * 2, size_wh[::-1])]


def _close(found: Array, expected: Array, tolerance: float) -> bool:
    return found.shape == expected.shape and bool((np.abs(found - expected) <= tolerance).all())


def _step_px(boxes: Tensor, decoding: list[Op], unit: Array) -> float:
    source = next((op.inputs[0] for op in decoding if op.kind == "DEQUANTIZE" and op.output is boxes), boxes)
    return float(source.scale * unit.max()) if source.quantised else 0.0


def _anchored_head(decoding: list[Op], levels: Mapping[int, Tensor], size_wh: tuple[int, int]) -> Head | None:
    channels = next(iter(levels.values())).shape[3]
    if any(tensor.shape[3] != channels for tensor in levels.values()):
        return None
    for per_cell in (count for count in (3, 4, 2, 1, 5) if channels % count == 0 and channels > 5 * count):
        at_zero = _probe_anchors(decoding, levels, per_cell, 0.0)
        at_one = _probe_anchors(decoding, levels, per_cell, 1.0)
        if not (at_zero and at_one):
            continue
        strides = np.repeat(list(levels), per_cell)[:, None]
        for unit in _units(size_wh):
            rest, moved = at_zero[1] * unit, at_one[1] * unit
            for grid, (offset, growth) in _GRIDS.items():
                if (
                    _close(rest[:, :2] / size_wh, np.full((len(rest), 2), 0.5), 0.02)
                    and _close((moved - rest)[:, :2] / strides + 0.5, np.full((len(rest), 2), offset), 0.1)
                    and _close(moved[:, 2:], rest[:, 2:] * growth, 0.01 * rest[:, 2:].max())
                ):
                    outputs = {f"grid_{stride}": tensor for stride, tensor in levels.items()}
                    settings = {"anchors": rest[:, 2:].round(2).tolist(), "grid": grid}
                    family = "YOLOv5" if grid == "yolov5" else "Darknet"
                    step = _step_px(at_zero[0], decoding, unit)
                    return Head(family, outputs, list(levels), decoding, step, settings)
    return None


def _probe_anchors(
    decoding: list[Op], levels: Mapping[int, Tensor], per_cell: int, box_logit: float
) -> tuple[Tensor, Array] | None:
    """The mean box of each anchor. A logit of 0 gives a box of the anchor's own size on the cell's centre."""
    marks = np.linspace(-2, 2, len(levels) * per_cell)  # an objectness for each anchor, to know its rows by
    given = {}
    for tensor, level_marks in zip(levels.values(), marks.reshape(-1, per_cell), strict=True):
        logits = np.full((*tensor.shape[:3], per_cell, tensor.shape[3] // per_cell), box_logit)
        logits[..., 4] = level_marks
        given[tensor] = logits.reshape(tensor.shape)
    cells = np.repeat([tensor.shape[1] * tensor.shape[2] for tensor in levels.values()], per_cell)
    for tensor, table in _tables(evaluate(decoding, given), cells.sum()):
        if table.shape[1] == logits.shape[4]:
            groups = [table[np.abs(table[:, 4] - mark) < 0.005, :4] for mark in sigmoid(marks)]
            if [len(group) for group in groups] == cells.tolist():
                return tensor, np.array([group.mean(0) for group in groups])
    return None
