"""Which cells answer for which object, and how wrong they are.

Cells near an object's centre compete for it by how well they already box and score it. The winners' scores
are trained toward their IoU, so that a score says how good the box is too.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from tiledet.training.architecture import STRIDES
from tiledet.training.pictures import IGNORE
from tiledet.training.sheets import Sheet

CELLS_PER_OBJECT = 10  # as in YOLOv8's assignment; several answers for an object teach faster than one
COARSE_FROM_PX, FINE_UP_TO_PX = 36, 64  # by the root of the area; both strides learn the sizes between
EMPTY_WEIGHT = 4.0  # a box in an empty picture is surely false, and focal loss hardly minds one of 0.3
RIVAL_WEIGHT = (
    4.0  # nor does it mind a walker's second box as an animal, which a user sees as a second object
)
BOX_WEIGHT = 2.0  # makes the box loss about as large as the score loss


def _measure_iou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU of xyxy boxes that broadcast."""

    def measure_area(low: Tensor, high: Tensor) -> Tensor:
        sides = (high - low).relu()
        return sides[..., 0] * sides[..., 1]

    common = measure_area(torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:]))
    hull = measure_area(torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:]))
    union = measure_area(a[..., :2], a[..., 2:]) + measure_area(b[..., :2], b[..., 2:]) - common
    return common / union, common / union - (hull - union) / hull


def _measure_offsets(xyxy: Tensor, grid: Tensor) -> Tensor:
    """[boxes, cells, 2]: from each box's centre to each cell's, where 1 is the edge of the box."""
    half = ((xyxy[:, 2:4] - xyxy[:, :2]) / 2).clamp(min=STRIDES[0] / 2 + 0.01)  # every box holds a cell
    return (grid[:, :2] - (xyxy[:, None, :2] + xyxy[:, None, 2:4]) / 2).abs() / half[:, None]


@torch.no_grad()
def _assign(boxes: Tensor, logits: Tensor, grid: Tensor, objects: Tensor) -> tuple[Tensor, ...]:
    """For each chosen cell: its index, object, weight (1 for an object's best) and target score."""
    offsets = _measure_offsets(objects, grid)
    sides = objects[:, 2:4] - objects[:, :2]
    size, thin = sides.prod(1, keepdim=True).sqrt(), sides.amin(1, keepdim=True) < STRIDES[1]
    suits = torch.where(grid[:, 2] == STRIDES[0], (size < FINE_UP_TO_PX) | thin, size > COARSE_FROM_PX)
    iou, _ = _measure_iou(objects[:, None, :4], boxes)
    scores = logits.sigmoid().T[objects[:, 4].long()]
    fit = (iou + 0.05) ** 3 * scores**0.5 * (-1.5 * offsets.square().sum(2)).exp()
    fit *= suits & (offsets.amax(2) < 1)
    fit *= fit >= fit.topk(CELLS_PER_OBJECT).values[:, -1:]
    fit /= fit.amax(1, keepdim=True) + 1e-12
    weights, owners = fit.max(0)
    chosen = weights.nonzero()[:, 0]
    best_iou = (iou * (fit > 0)).amax(1)
    return chosen, objects[owners[chosen]], weights[chosen], weights[chosen] * best_iou[owners[chosen]]


def _find_rivals(objects: Tensor, ignored: Tensor, grid: Tensor, classes: int) -> Tensor:
    """[cells, classes]: the other classes in an object's middle, unless one of them may be there too."""
    offsets = _measure_offsets(objects, grid).amax(2)
    is_there = (offsets < 1).T.float() @ F.one_hot(objects[:, 4].long(), classes).float() > 0
    is_known = (offsets < 0.7).any(0) & ~(_measure_offsets(ignored, grid).amax(2) < 1).any(0)
    return is_known[:, None] & ~is_there


def measure_loss(boxes: Tensor, logits: Tensor, grid: Tensor, sheets: list[Sheet]) -> Tensor:
    """The score loss and the box loss of a batch."""
    targets, counted = torch.zeros_like(logits), torch.ones_like(logits)
    wanted, box_weights = boxes.detach().clone(), torch.zeros(logits.shape[:2])
    for index, sheet in enumerate(sheets):
        truth, gaps = torch.from_numpy(sheet.boxes), torch.from_numpy(sheet.gaps)
        in_empty_crop = (_measure_offsets(torch.from_numpy(sheet.empty_xyxy), grid).amax(2) < 1).any(0)
        counted[index, in_empty_crop] = EMPTY_WEIGHT
        for gap, inside in zip(gaps, _measure_offsets(gaps, grid).amax(2) < 1, strict=True):
            class_id, believed_from = int(gap[4]), gap[5]
            counted[index, inside & (logits[index, :, class_id].sigmoid() >= believed_from), class_id] = 0
        ignored, objects = truth[truth[:, 4] == IGNORE], truth[truth[:, 4] != IGNORE]
        counted[index, (_measure_offsets(ignored, grid).amax(2) < 1).any(0)] = 0
        if len(objects):
            chosen, owners, weights, scores = _assign(boxes[index], logits[index], grid, objects)
            targets[index, chosen, owners[:, 4].long()] = scores
            wanted[index, chosen], box_weights[index, chosen] = owners[:, :4], weights
            counted[index, chosen] = 1
            counted[index, _find_rivals(objects, ignored, grid, logits.shape[2])] = RIVAL_WEIGHT
    focus = (logits.sigmoid() - targets).abs() ** 1.5  # quality focal loss: easy cells count for little
    score_loss = F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * focus
    positive = box_weights > 0
    box_loss = (1 - _measure_iou(boxes[positive], wanted[positive])[1]) * box_weights[positive]
    # Mostly a constant: dividing by the batch's own count would let one crowd drown its other pictures.
    scale = 0.3 * box_weights.sum() + 14 * len(sheets)
    return torch.stack([(score_loss * counted).sum() * 2, BOX_WEIGHT * box_loss.sum()]) / scale
