"""The detector, as a table of layers that both PyTorch and the exporter follow.

A narrowed ResNet-18, less its last block, under a feature pyramid with heads at strides 16 and 8.
"""

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tiledet.training.winograd import conv3x3, is_faster

SIZE_PX = 320  # the usual input of an Edge TPU detector, which the planning of tiles is tuned for
STRIDES = (8, 16)
FROZEN = ("pack", "conv1", "layer1")  # edges and textures need no retraining, and cost the most to train


class Layer(NamedTuple):
    """relu(op(source) + skip). Layers of the backbone keep the names they have in its checkpoint."""

    name: str
    source: str
    channels: int
    kernel: int = 3
    stride: int = 1
    skip: str | None = None
    relu: bool = True
    op: Literal["conv", "output", "pool", "upsample"] = "conv"

    @property
    def pads_top_left(self) -> bool:
        """ResNet's strided 3x3 must stay in line with its shortcut, which TFLite's SAME would not do."""
        return self.stride == 2 and self.kernel == 3


def _list_block(name: str, source: str, inner: int, channels: int, stride: int = 1) -> list[Layer]:
    shortcut = Layer(f"{name}.downsample.0", source, channels, 1, stride, relu=False)
    return [
        *([shortcut] if stride > 1 else []),
        Layer(f"{name}.conv1", source, inner, stride=stride),
        Layer(f"{name}.conv2", f"{name}.conv1", channels, skip=shortcut.name if stride > 1 else source),
    ]


def _list_head(stride: int, fine: str, coarse: str, channels: int, classes: int) -> list[Layer]:
    return [
        Layer(f"up_{stride}", coarse, channels, op="upsample", relu=False),
        Layer(f"join_{stride}", fine, channels, 1, skip=f"up_{stride}"),
        Layer(f"mix_{stride}", f"join_{stride}", channels),
        Layer(f"head_{stride}", f"mix_{stride}", channels),
        Layer(f"boxes_{stride}", f"head_{stride}", 4, 1, op="output", relu=False),
        Layer(f"scores_{stride}", f"head_{stride}", classes, 1, op="output", relu=False),
    ]


def list_layers(classes: int) -> list[Layer]:
    return [
        # ResNet's 7x7 stem in two steps: CPU kernels work on eight channels at once, and RGB wastes five.
        Layer("pack", "image", 8, 2, 2, relu=False),
        Layer("conv1", "pack", 64, 4),
        Layer("pool", "conv1", 64, 3, 2, op="pool", relu=False),
        *_list_block("layer1.0", "pool", 32, 64),
        *_list_block("layer1.1", "layer1.0.conv2", 32, 64),
        *_list_block("layer2.0", "layer1.1.conv2", 80, 128, 2),
        *_list_block("layer2.1", "layer2.0.conv2", 80, 128),
        *_list_block("layer3.0", "layer2.1.conv2", 160, 256, 2),
        *_list_block("layer3.1", "layer3.0.conv2", 160, 256),
        *_list_block("layer4.0", "layer3.1.conv2", 192, 192, 2),
        Layer("context_32", "layer4.0.conv2", 96),
        *_list_head(16, "layer3.1.conv2", "context_32", 96, classes),
        Layer("narrow_16", "mix_16", 64, 1, relu=False),
        *_list_head(8, "layer2.1.conv2", "narrow_16", 64, classes),
    ]


class Conv(nn.Module):
    """A convolution with batch normalisation, or with a plain bias if it is frozen or an output."""

    def __init__(self, layer: Layer, inputs: int) -> None:
        super().__init__()
        self.layer = layer
        frozen = layer.name.startswith(FROZEN)
        weight = torch.randn(layer.channels, inputs, layer.kernel, layer.kernel)
        self.weight = nn.Parameter(weight * (0.01 if layer.op == "output" else 0.03), not frozen)
        plain = frozen or layer.op == "output"
        self.norm = None if plain else nn.BatchNorm2d(layer.channels, momentum=0.03)
        start = {"boxes": 1.0, "scores": -4.0}.get(layer.name.split("_")[0], 0.0)
        self.bias = nn.Parameter(torch.full([layer.channels], start), plain and not frozen)
        self.gain = 3.0 if layer.name == "boxes_16" else 1.0  # its distances run to 20 strides

    def fold(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of the one convolution that this is at inference."""
        if self.norm is None:
            return self.weight * self.gain, self.bias * self.gain
        assert self.norm.running_var is not None and self.norm.running_mean is not None
        scale = self.norm.weight / (self.norm.running_var + self.norm.eps).sqrt()
        return self.weight * scale[:, None, None, None], self.norm.bias - self.norm.running_mean * scale

    def assign(self, x: Tensor, weight: Tensor, bias: Tensor) -> None:
        """Become this convolution, with the batch norm's statistics taken from the input `x`."""
        if self.norm is None:
            self.weight.copy_(weight / self.gain)
            self.bias.copy_(bias / self.gain)
            return
        # Filters of equal length learn at equal speed.
        lengths = weight.flatten(1).norm(dim=1).clamp(min=1e-8)
        self.weight.copy_(weight / lengths[:, None, None, None])
        variance, mean = torch.var_mean(self.convolve(x, self.weight), (0, 2, 3))
        self.norm.running_mean, self.norm.running_var = mean, variance
        self.norm.weight.copy_(lengths * (variance + self.norm.eps).sqrt())
        self.norm.bias.copy_(lengths * mean + bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.norm is not None and self.training:
            return self.norm(self.convolve(x, self.weight))
        weight, bias = self.fold()
        x = self.convolve(x, weight)
        return x.add_(bias.to(x.dtype)[:, None, None])

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        kernel, stride = self.layer.kernel, self.layer.stride
        if stride == 1 and is_faster(x, weight):
            return conv3x3(x, weight)
        if kernel % 2:
            return F.conv2d(x, weight, None, stride, kernel // 2)
        padding = kernel - stride  # TFLite's SAME puts the odd pixel at the bottom and right
        return F.conv2d(F.pad(x, (padding // 2, padding - padding // 2) * 2), weight, None, stride)


class TorchModel(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.layers = list_layers(classes)
        channels = {"image": 3} | {layer.name: layer.channels for layer in self.layers}
        weighted = [layer for layer in self.layers if layer.op in ("conv", "output")]
        self.convs = {layer.name: Conv(layer, channels[layer.source]) for layer in weighted}
        self.registered = nn.ModuleList(self.convs.values())  # a ModuleDict refuses dots in names

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Every layer's NCHW output for uint8 NHWC RGB images; `NAME/sum` is a term ahead of a skip."""
        seen = {"image": images.permute(0, 3, 1, 2) / 255}
        for layer in self.layers:
            x = seen[layer.source]
            if layer.op == "pool":
                x = F.max_pool2d(x, layer.kernel, layer.stride, ceil_mode=True)
            elif layer.op == "upsample":
                x = F.interpolate(x, scale_factor=2)
            else:
                x = self.convs[layer.name](x)
            if layer.skip and self.training:
                x = x.add_(seen[layer.skip])
            elif layer.skip:
                seen[f"{layer.name}/sum"] = x
                x = x + seen[layer.skip]
            seen[layer.name] = x.relu_() if layer.relu else x
        return seen


def decode_cells(outputs: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The cells of all strides: xyxy [N, cells, 4], logits [N, cells, C] and x, y, stride [cells, 3]."""
    boxes, logits, grids = [], [], []
    for stride in STRIDES:
        distances = outputs[f"boxes_{stride}"].float()
        y, x = torch.meshgrid(*(torch.arange(side) + 0.5 for side in distances.shape[2:]), indexing="ij")
        grid = torch.stack([x, y, torch.ones_like(x)], -1).view(-1, 3) * stride
        reach = distances.flatten(2).mT * stride
        reach = reach + (reach.relu() - reach).detach()  # clipped as on the host, but with a way back
        boxes.append(torch.cat([grid[:, :2] - reach[..., :2], grid[:, :2] + reach[..., 2:]], -1))
        logits.append(outputs[f"scores_{stride}"].float().flatten(2).mT)
        grids.append(grid)
    return torch.cat(boxes, 1), torch.cat(logits, 1), torch.cat(grids)
