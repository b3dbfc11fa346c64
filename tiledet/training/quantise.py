"""Choose the int8 form of every tensor from what the model computes on some training sheets."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tiledet.training.architecture import TorchModel

LOGIT_RANGE = (-8.0, 6.0)  # scores from 0.0003 to 0.998
OUTLIER_SHARE = 1e-5  # of a tensor's values, which are clipped so that they do not coarsen the rest
# Seven bits. An x86 CPU without VNNI adds pairs of products in 16 bits, which 2 x 255 x 127 would overflow.
WEIGHT_LEVELS = 63
_BLOCK_TAPS = 64  # taps whose errors reach the later ones in one matrix product, which is many times faster


class Statistics(NamedTuple):
    ranges: dict[str, tuple[float, float]]  # of each tensor
    spreads: dict[str, Tensor]  # for each convolution, how much of a tap's error each later tap makes up


@torch.no_grad()
def measure_statistics(model: TorchModel, batches: Iterable[Tensor]) -> Statistics:
    spans = defaultdict(list)
    grams: dict[str, Tensor] = {}
    for images in batches:
        seen = model(images)
        for name, values in seen.items():
            tail = 0 if name.startswith("boxes") else OUTLIER_SHARE
            spans[name].append(np.quantile(values.permute(0, 2, 3, 1).numpy(), [tail, 1 - tail]))
        for name, conv in model.convs.items():
            x, kernel = seen[conv.layer.source], conv.layer.kernel
            stride = max(x.shape[2] // 10, 1)  # a hundred patches a sheet; neighbours would add little
            patches = F.unfold(x, kernel, padding=kernel // 2, stride=stride).mT.flatten(0, 1)
            grams[name] = patches.T @ patches + grams.get(name, 0)
    means = {name: np.mean(span, 0).tolist() for name, span in spans.items()}
    ranges = {name: (min(low, 0), max(high, 1e-3)) for name, (low, high) in means.items()}
    ranges |= {name: (0, float(np.max(spans[name], initial=1))) for name in spans if name.startswith("boxes")}
    ranges |= {name: LOGIT_RANGE for name in spans if name.startswith("scores")}
    spreads = {name: _find_spread(gram) for name, gram in grams.items()}
    return Statistics(ranges | {"image": (0, 1), "pack": (0, 1)}, spreads)


def _find_spread(gram: Tensor) -> Tensor:
    damped = gram.double() + (1e-3 * gram.diag().mean() + 1e-9) * torch.eye(len(gram))
    # The upper Cholesky factor of the inverse, without forming the inverse.
    factor = torch.linalg.cholesky(damped.flip(0, 1)).flip(0, 1).float()
    spread = torch.linalg.solve_triangular(factor, torch.eye(len(gram)), upper=True)
    return spread / spread.diag()[:, None]


def round_weights(levels: Tensor, spread: Tensor) -> Tensor:
    """Round filters, given in quantisation steps, one tap at a time, as GPTQ does.

    Each tap's error is made up by the taps still to come whose inputs resemble its own. Plain rounding
    makes the stem's edge detectors answer to brightness, which spoils every layer after them.
    """
    taps = levels.flatten(1).T.contiguous()
    errors = torch.zeros_like(taps)
    for first in range(0, len(taps), _BLOCK_TAPS):
        end = min(first + _BLOCK_TAPS, len(taps))
        for index in range(first, end):
            errors[index] = taps[index] - taps[index].round().clamp(-WEIGHT_LEVELS, WEIGHT_LEVELS)
            taps[index:end].addr_(spread[index, index:end], errors[index], alpha=-1)
        taps[end:] -= spread[first:end, end:].T @ errors[first:end]
    return taps.T.round().reshape(levels.shape).to(torch.int8)
