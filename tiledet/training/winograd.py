"""A 3x3 convolution by Winograd's F(4x4, 3x3), which PyTorch lacks on the CPU.

It takes a quarter of the multiplications. Training is almost all such convolutions, so on a small machine
this buys accuracy: 1.27 times the speed on Zen 3 (`benchmarks/training.py`).
The exported model uses ordinary convolutions, which give the same values.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _make_transform(points: list[float], terms: int) -> Tensor:
    """Evaluates a polynomial of `terms` coefficients at each point, and at infinity."""
    rows = [[point**power for power in range(terms)] for point in points]
    return torch.tensor([*rows, [0] * (terms - 1) + [1]], dtype=torch.float64)


def _extend_to_2d(matrix: Tensor) -> Tensor:
    return torch.kron(matrix.contiguous(), matrix.contiguous()).float()


_POINTS = [0.0, 1.0, -1.0, 2.0, -0.5]
_KERNEL = _extend_to_2d(_make_transform(_POINTS, 3))
_INPUT = _extend_to_2d(_make_transform(_POINTS, 6).inverse().T)
_OUTPUT = _extend_to_2d(_make_transform(_POINTS, 4).T)


def _view_patches(padded: Tensor) -> Tensor:
    """A view of [N, H + 2, W + 2, C] as overlapping patches, [6, 6, N, H / 4, W / 4, C]."""
    return padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)


class _Patches(torch.autograd.Function):
    """Autograd's own gradient of `unfold` would cost more than the convolution."""

    @staticmethod
    def forward(ctx: Any, nhwc: Tensor) -> Tensor:
        return _view_patches(F.pad(nhwc, (0, 0, 1, 1, 1, 1))).contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        _, _, count, rows, columns, channels = gradient.shape
        padded = gradient.new_zeros(count, 4 * rows + 2, 4 * columns + 2, channels)
        patches = _view_patches(padded)
        for y in (slice(0, 4), slice(4, 6)):  # within each of these four parts no patches overlap
            for x in (slice(0, 4), slice(4, 6)):
                patches[y, x].add_(gradient[y, x])
        return padded[:, 1:-1, 1:-1]


def is_faster(x: Tensor, weight: Tensor) -> bool:
    """Whether `conv3x3` applies, and saves more than its transforms cost. They are too coarse in bfloat16."""
    fits = weight.shape[2] == 3 and x.shape[2] % 4 == x.shape[3] % 4 == 0
    return fits and min(weight.shape[:2]) >= 64 and x.shape[2] >= 16 and x.dtype == torch.float32


def conv3x3(x: Tensor, weight: Tensor) -> Tensor:
    """`F.conv2d(x, weight, padding=1)` for a channels-last `x` whose sides are multiples of 4."""
    count, channels, height, width = x.shape
    patches = _Patches.apply(x.permute(0, 2, 3, 1))  # type: ignore[no-untyped-call]
    inputs = (_INPUT @ patches.view(36, -1)).view(36, -1, channels)
    kernels = (_KERNEL @ weight.reshape(-1, 9).T).view(36, -1, channels)
    tiles = _OUTPUT @ torch.bmm(inputs, kernels.mT).view(36, -1)
    tiles = tiles.view(4, 4, count, height // 4, width // 4, -1).permute(2, 3, 0, 4, 1, 5)
    return tiles.reshape(count, height, width, -1).permute(0, 3, 1, 2)
